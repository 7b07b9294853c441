//! The name of a fact, as a type. It prints as the dotted path that runs store, and any path parses.

use std::borrow::Cow;
use std::fmt;

use crate::Class;

/// Declares [`Group`] from rows of `Variant = "path", Class;`.
macro_rules! groups {
    ($($group:ident = $path:literal, $class:ident;)*) => {
        /// A family of facts, such as the installed packages. Its own path stands for all its members.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Group {
            $(#[doc = concat!("`", $path, ".*`")] $group,)*
        }

        impl Group {
            /// The path that its members' paths start with.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$group => $path,)* }
            }

            /// The class of a member that has no rule of its own.
            pub(crate) fn class(self) -> Class {
                match self { $(Self::$group => Class::$class,)* }
            }

            fn at(path: &str) -> Option<Self> {
                match path { $($path => Some(Self::$group),)* _ => None }
            }
        }
    };
}

/// Declares [`FactKey`] from rows of `Variant = "path", Class;`.
macro_rules! keys {
    ($($key:ident = $path:literal, $class:ident;)*) => {
        /// Which fact.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum FactKey {
            $(#[doc = concat!("`", $path, "`")] $key,)*
            /// A whole group, as when none of it could be observed.
            Whole(Group),
            /// A member of a group, by the rest of its path: a package, a file, a foreign file's own field.
            Member(Group, String),
            /// `stages.NAME.*`: a fact of one stage, file or shard, which the others do not share.
            Stage(String, Box<FactKey>),
            /// `server.*`: a fact of a remote server, kept apart from the client's.
            Server(Box<FactKey>),
            /// A path in no group.
            Other(String),
        }

        impl FactKey {
            /// The path and class of a key that has a row of its own.
            pub(crate) fn row(&self) -> Option<(&'static str, Class)> {
                match self { $(Self::$key => Some(($path, Class::$class)),)* _ => None }
            }

            fn at(path: &str) -> Option<Self> {
                match path { $($path => Some(Self::$key),)* _ => None }
            }
        }
    };
}

// Within a class, an earlier group is the likelier cause of drift.
groups! {
    Adapter = "model.adapter", Model;
    AdapterFiles = "model.adapter.files", Model;
    Model = "model", Model;
    ModelFiles = "model.files", Model;
    ConfigOverrides = "model.config_overrides", Model;
    Tokenizer = "model.tokenizer", Model;
    Models = "models", Model;
    Input = "input", Input;
    InputFiles = "input.files", Input;
    InputListed = "input.listed", Input;
    InputFolders = "input.folders", Input;
    CodeFiles = "code.files", Code;
    Code = "code", Code;
    Sampling = "settings.sampling", Settings;
    EngineArguments = "settings.engine", Settings;
    Resolved = "settings.resolved", Settings;
    Torch = "settings.torch", Settings;
    Settings = "settings", Settings;
    SetByLedger = "settings.set", Settings;
    Variables = "env", Settings;
    Residue = "residue", Settings;
    Crates = "code.crates", Environment;
    Engine = "engine", Environment;
    Packages = "packages", Minor;
    PackageSources = "package_sources", Minor;
    CondaBuilds = "conda_builds", Minor;
    Conda = "conda", Minor;
    Gpu = "gpu", Environment;
    Cuda = "cuda", Environment;
    Rocm = "rocm", Environment;
    Cpu = "cpu", Environment;
    Python = "python", Environment;
    Pythons = "pythons", Environment;
    Environment = "environment", Environment;
    Libraries = "libraries", Environment;
    Result = "result", Result;
    Output = "output", Result;
    OutputFiles = "output.files", Result;
    OutputContents = "output.contents", Result;
    Git = "git", Minor;
    Submodules = "git.submodules", Minor;
    GitStored = "git.stored", Incidental;
    Locks = "locks", Minor;
    Os = "os", Minor;
    Container = "container", Minor;
    Minor = "minor", Minor;
    Measurement = "measurement", Measurement;
    Host = "host", Incidental;
    Job = "job", Incidental;
    File = "file", Incidental;
    Incidental = "incidental", Incidental;
}

keys! {
    ModelId = "model.id", Model;
    ModelRevision = "model.revision", Model;
    ModelExperts = "model.experts", Model;
    ModelPath = "model.path", Incidental;
    ChatTemplate = "model.chat_template", Model;
    AdapterId = "model.adapter.id", Model;
    AdapterRevision = "model.adapter.revision", Model;
    AdapterPath = "model.adapter.path", Incidental;
    TokenizerId = "model.tokenizer.id", Model;
    TokenizerRevision = "model.tokenizer.revision", Model;
    Prompts = "input.prompts", Input;
    TemplateDate = "input.template_date", Input;
    AbsentInputs = "input.absent", Input;
    Images = "input.images", Input;
    Audio = "input.audio", Input;
    Video = "input.video", Input;
    PastKeyValues = "input.past_key_values", Input;
    AdapterInProcess = "model.adapter.in_process", Model;
    ImportFolders = "incidental.imports.folders", Incidental;
    ImportNames = "incidental.imports.names", Incidental;
    Runner = "code.runner", Code;
    RunnerDigest = "code.runner_sha256", Code;
    BinaryDigest = "code.binary_sha256", Minor;
    Rustc = "code.rustc", Environment;
    GitPatch = "git.patch", Code;
    GitCommit = "git.commit", Minor;
    GitDirty = "git.dirty", Minor;
    GitBranch = "git.branch", Incidental;
    GitRemote = "git.remote", Incidental;
    GitUntracked = "git.untracked", Incidental;
    Dtype = "settings.dtype", Settings;
    Quantization = "settings.quantization", Settings;
    KvCacheDtype = "settings.kv_cache_dtype", Settings;
    Attention = "settings.attention", Settings;
    Device = "settings.device", Settings;
    Seed = "settings.seed", Settings;
    BatchSize = "settings.batch_size", Settings;
    Command = "settings.command", Settings;
    Mode = "settings.mode", Settings;
    RequestOrder = "settings.request_order", Settings;
    Stages = "settings.stages", Settings;
    Temperature = "settings.sampling.temperature", Settings;
    MaxTokens = "settings.sampling.max_tokens", Settings;
    MaxModelLen = "settings.engine.max_model_len", Settings;
    LogprobsMode = "settings.engine.logprobs_mode", Settings;
    EngineName = "engine.name", Environment;
    EngineVersion = "engine.version", Environment;
    EngineCommit = "engine.commit", Environment;
    EngineFingerprint = "engine.fingerprint", Environment;
    Arithmetic = "engine.arithmetic", Environment;
    GpuNames = "gpu.names", Environment;
    GpuDriver = "gpu.driver", Environment;
    GpuCount = "gpu.count", Environment;
    GpuComputeCapability = "gpu.compute_capability", Environment;
    GpuCores = "gpu.cores", Environment;
    GpuMig = "gpu.mig", Environment;
    GpuSelection = "gpu.selection", Environment;
    GpuTargets = "gpu.targets", Environment;
    GpuUsed = "gpu.used", Environment;
    GpuMemory = "gpu.memory_mib", Minor;
    GpuInstalled = "gpu.installed", Incidental;
    CudaDriver = "cuda.driver", Environment;
    CudaToolkit = "cuda.toolkit", Environment;
    CudaRuntime = "cuda.runtime", Environment;
    Cudnn = "cuda.cudnn", Environment;
    RocmVersion = "rocm.version", Environment;
    CpuModel = "cpu.model", Environment;
    CpuArch = "cpu.arch", Environment;
    CpuFeatures = "cpu.features", Environment;
    CpuCores = "cpu.cores", Minor;
    PythonVersion = "python.version", Environment;
    OsName = "os.name", Minor;
    OsKernel = "os.kernel", Minor;
    OsLibc = "os.libc", Minor;
    ContainerImage = "container.image", Minor;
    ContainerRuntime = "container.runtime", Minor;
    HostName = "host.name", Incidental;
    HostUrl = "host.url", Incidental;
    JobId = "job.id", Incidental;
    JobNode = "job.node", Incidental;
    JobRank = "job.rank", Incidental;
    Layout = "file.layout", Incidental;
}

/// The most parts that a group's path has, as `model.adapter.files`.
const DEEPEST_GROUP: usize = 3;
/// Stages nest when runs that were combined are combined again. Any deeper path is [`FactKey::Other`].
const DEEPEST_SCOPE: usize = 8;

impl Group {
    /// The key of the member called `name`. That may be a key with a row of its own, or one of an inner group.
    pub fn key(self, name: impl fmt::Display) -> FactKey {
        FactKey::parse(&format!("{}.{name}", self.as_str()))
    }

    /// The rest of `path`, if it lies below this group.
    pub fn member(self, path: &str) -> Option<&str> {
        path.strip_prefix(self.as_str())?.strip_prefix('.')
    }

    /// Whether `path` is this group's own, or lies below it.
    pub fn covers(self, path: &str) -> bool {
        path == self.as_str() || self.member(path).is_some()
    }

    /// The group for a foreign file's own fields of `class`.
    pub fn for_fields(class: Class) -> Self {
        match class {
            Class::Model => Self::Model,
            Class::Input => Self::Input,
            Class::Code => Self::Code,
            Class::Settings => Self::Settings,
            Class::Environment => Self::Environment,
            Class::Result => Self::Result,
            Class::Minor => Self::Minor,
            Class::Measurement => Self::Measurement,
            Class::Incidental => Self::Incidental,
        }
    }
}

impl FactKey {
    /// The key that prints as `path`.
    pub fn parse(path: &str) -> Self {
        Self::parse_within(path, 0)
    }

    fn parse_within(path: &str, scopes: usize) -> Self {
        if scopes < DEEPEST_SCOPE {
            let inner = |rest| Box::new(Self::parse_within(rest, scopes + 1));
            if let Some(rest) = path.strip_prefix("server.") {
                return Self::Server(inner(rest));
            }
            if let Some((stage, rest)) = split_stage(path) {
                return Self::Stage(stage.to_owned(), inner(rest));
            }
        }
        if let Some(key) = Self::at(path).or(Group::at(path).map(Self::Whole)) {
            return key;
        }
        let mut innermost = None;
        for (dot, _) in path.match_indices('.').take(DEEPEST_GROUP) {
            if let Some(group) = Group::at(&path[..dot]) {
                innermost = Some((group, &path[dot + 1..]));
            }
        }
        match innermost {
            Some((group, name)) => Self::Member(group, name.to_owned()),
            None => Self::Other(path.to_owned()),
        }
    }

    /// This fact, as a remote server's.
    pub fn on_server(self) -> Self {
        Self::Server(Box::new(self))
    }

    /// This fact, as one stage's. A dot in the stage's name becomes `_`, since dots part a path.
    pub fn in_stage(self, stage: &str) -> Self {
        Self::Stage(stage.replace('.', "_"), Box::new(self))
    }

    /// The key without its stages.
    pub fn unstaged(&self) -> &Self {
        match self {
            Self::Stage(_, inner) => inner.unstaged(),
            other => other,
        }
    }

    /// The key whose class this one takes, whichever stage, server, model or environment it is about:
    /// `models.2.id` gives `model.id`, and `conda.numpy` gives `packages.numpy`.
    pub fn general(&self) -> Self {
        match self {
            Self::Stage(_, inner) | Self::Server(inner) => inner.general(),
            Self::Member(Group::Models, rest) => match rest.split_once('.') {
                Some((_number, rest)) => Group::Model.key(rest),
                None => Self::Whole(Group::Model),
            },
            Self::Member(Group::Pythons, rest) => match rest.split_once('.') {
                Some((_number, rest)) if rest.starts_with("package") => Self::parse(rest).general(),
                Some((_number, rest)) => Group::Python.key(rest),
                None => Self::Whole(Group::Python),
            },
            Self::Member(Group::Conda | Group::CondaBuilds | Group::PackageSources, name) => {
                Group::Packages.key(name)
            }
            Self::Whole(Group::PackageSources) => Self::Whole(Group::Packages),
            other => other.clone(),
        }
    }

    /// Whether this is `group` or lies below it. A stage's or a server's fact is not: see [`Self::general`].
    pub fn is_in(&self, group: Group) -> bool {
        group.covers(&self.path())
    }
}

/// The stage and the rest of a path such as `stages.scores.gpu.driver`.
pub fn split_stage(path: &str) -> Option<(&str, &str)> {
    path.strip_prefix("stages.")?.split_once('.')
}

/// What names a fact: a key, a group, or a path that came from a run or from the user.
pub trait FactPath {
    /// The dotted path.
    fn path(&self) -> Cow<'_, str>;
}

impl FactPath for FactKey {
    fn path(&self) -> Cow<'_, str> {
        match self {
            Self::Whole(group) => group.as_str().into(),
            Self::Member(group, name) => format!("{}.{name}", group.as_str()).into(),
            Self::Stage(stage, inner) => format!("stages.{stage}.{inner}").into(),
            Self::Server(inner) => format!("server.{inner}").into(),
            Self::Other(path) => path.into(),
            listed => listed.row().map_or("", |(path, _)| path).into(),
        }
    }
}

impl FactPath for Group {
    fn path(&self) -> Cow<'_, str> {
        self.as_str().into()
    }
}

impl FactPath for str {
    fn path(&self) -> Cow<'_, str> {
        self.into()
    }
}

impl FactPath for String {
    fn path(&self) -> Cow<'_, str> {
        self.into()
    }
}

impl FactPath for Cow<'_, str> {
    fn path(&self) -> Cow<'_, str> {
        Cow::Borrowed(self)
    }
}

impl<T: FactPath + ?Sized> FactPath for &T {
    fn path(&self) -> Cow<'_, str> {
        (**self).path()
    }
}

impl fmt::Display for FactKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path())
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl From<Group> for FactKey {
    fn from(group: Group) -> Self {
        Self::Whole(group)
    }
}

impl From<FactKey> for String {
    fn from(key: FactKey) -> Self {
        key.path().into_owned()
    }
}

impl From<&FactKey> for String {
    fn from(key: &FactKey) -> Self {
        key.path().into_owned()
    }
}

impl From<Group> for String {
    fn from(group: Group) -> Self {
        group.as_str().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_parses_and_prints_as_it_was() {
        let deep = "server.".repeat(10_000) + "model.id";
        let paths = [
            "",
            ".",
            "model",
            "model.",
            "model.adapter.files.a.bin",
            "stages.x",
            "stages..a",
            "zork.1",
            &deep,
        ];
        for path in paths {
            assert_eq!(FactKey::parse(path).to_string(), path);
        }
    }

    #[test]
    fn one_path_has_one_key() {
        assert_eq!(Group::Sampling.key("temperature"), FactKey::Temperature);
        assert_eq!(
            Group::Code.key("files.a.py"),
            FactKey::Member(Group::CodeFiles, "a.py".into())
        );
        let staged = FactKey::ModelId.on_server().in_stage("a.b");
        assert_eq!(FactKey::parse("stages.a_b.server.model.id"), staged);
    }

    #[test]
    fn the_general_key_drops_which_model_or_environment() {
        let general = |path| FactKey::parse(path).general();
        assert_eq!(
            general("stages.x.models.2.revision"),
            FactKey::ModelRevision
        );
        assert_eq!(
            general("pythons.2.package_sources.torch"),
            Group::Packages.key("torch")
        );
        assert_eq!(general("pythons.2.version"), FactKey::PythonVersion);
    }
}
