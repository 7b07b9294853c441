//! What a command line really starts, and the files that it names.

mod launchers;
mod shell;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::cargo::Build;
use crate::own_files::{absolute, file_name, is_first_party};

const SCRIPT_ENDINGS: &[&str] = &[
    ".R", ".bash", ".ipynb", ".jl", ".js", ".lua", ".mjs", ".pl", ".py", ".rb", ".sbatch", ".sh",
    ".slurm", ".ts", ".zsh",
];
const SHELLS: &[&str] = &["bash", "dash", "ksh", "sh", "zsh"];
const OTHER_INTERPRETERS: &[&str] = &[
    "Rscript", "bun", "deno", "julia", "lua", "node", "perl", "ruby",
];
/// Task runners, and the file whose recipes they run.
const RECIPE_FILES: &[(&str, &str)] = &[("make", "Makefile"), ("just", "justfile")];
/// Programs whose work happens where no probe can follow.
const REMOTE: &[&str] = &[
    "apptainer",
    "docker",
    "kubectl",
    "podman",
    "sbatch",
    "singularity",
    "ssh",
];

/// Whether `command`, run in `folder`, is a shell, code given inline, or one of the project's scripts or programs.
pub fn is_own_script(root: &Path, folder: &Path, command: &[String]) -> bool {
    let launch = Launch::of(root, folder, command);
    let is_shell = command
        .first()
        .is_some_and(|program| SHELLS.contains(&file_name(Path::new(program))));
    match launch.runner {
        _ if is_shell || !launch.scripts.is_empty() => true,
        Runner::File(path) => is_first_party(root, &path),
        Runner::Inline { .. } | Runner::Cargo => true,
        Runner::Module(_) | Runner::Missing(_) => false,
    }
}

/// The code that a command starts with.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Runner {
    /// A script or a program.
    File(PathBuf),
    /// Code on the command line, as after `python -c`.
    Inline {
        interpreter: &'static str,
        code: String,
    },
    /// `python -m`, of a module that is not in the working folder.
    Module(String),
    /// Whatever `cargo run` builds.
    Cargo,
    /// A program that was not found.
    Missing(String),
}

/// What can be told from a command line before it runs.
#[derive(Debug)]
pub(crate) struct Launch {
    pub runner: Runner,
    /// The working folder, after any launcher has changed it.
    pub folder: PathBuf,
    /// The project's scripts that the command starts or names, and those that they name in turn.
    pub scripts: Vec<PathBuf>,
    /// The other paths that it and its shell scripts may name. They need not exist.
    pub named: Vec<PathBuf>,
    /// Those of them that follow a flag such as `--lora`.
    pub adapters: Vec<PathBuf>,
    pub build: Option<Build>,
    /// Whether a launcher may write the lock before the runner starts.
    pub updates_lock: bool,
    /// The program that takes the work into a container or to another machine.
    pub remote: Option<&'static str>,
}

impl Launch {
    pub fn of(root: &Path, folder: &Path, command: &[String]) -> Self {
        let unwrapped = launchers::unwrap(root, folder, command);
        let words = unwrapped.words;
        let program = words.first().map_or("", String::as_str);
        let name = file_name(Path::new(program));
        let mut launch = Self {
            runner: locate(root, &unwrapped.folder, program)
                .map_or_else(|| Runner::Missing(program.to_owned()), Runner::File),
            folder: unwrapped.folder,
            scripts: Vec::new(),
            named: Vec::new(),
            adapters: Vec::new(),
            build: None,
            updates_lock: unwrapped.updates_lock,
            remote: REMOTE.iter().copied().find(|remote| *remote == name),
        };
        let arguments = words.get(1..).unwrap_or_default();
        if let Some(module) = unwrapped.module {
            launch.runner = launch.module(module);
        } else if is_python(name) {
            launch.python(arguments);
        } else if SHELLS.contains(&name) {
            launch.shell(arguments);
        } else if OTHER_INTERPRETERS.contains(&name) {
            launch.first_file(arguments);
        } else if let Some((_, recipes)) = RECIPE_FILES.iter().find(|(program, _)| *program == name)
        {
            launch.first_file(&[(*recipes).to_owned()]);
        } else if let Some(build) = cargo_run(&launch.folder, words) {
            (launch.runner, launch.build, launch.updates_lock) = (Runner::Cargo, Some(build), true);
        }

        match launch.runner.clone() {
            Runner::File(path) if is_first_party(root, &path) && !is_binary(&path) => {
                launch.add_script(root, path)
            }
            // A script under `target`, as of a Python environment there, is not Cargo's.
            Runner::File(path) if is_binary(&path) => launch.build = Build::of_binary(&path),
            Runner::Inline {
                interpreter: "sh -c",
                code,
            } => launch.read_shell(root, &code, None),
            _ => {}
        }
        launch.read_words(root, &command[command.len().min(1)..], None);
        launch
    }

    fn python(&mut self, arguments: &[String]) {
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            let Some(flags) = word.strip_prefix('-') else {
                return self.first_file(std::slice::from_ref(word));
            };
            if flags.is_empty() {
                return;
            }
            // Short flags may be joined, as in `-um pytest`; the first that takes a value takes the rest.
            let Some(at) = flags
                .find(['c', 'm', 'W', 'X'])
                .filter(|_| !flags.starts_with('-'))
            else {
                continue;
            };
            let value = Some(&flags[at + 1..])
                .filter(|rest| !rest.is_empty())
                .or_else(|| words.next().map(String::as_str));
            self.runner = match (&flags[at..=at], value) {
                ("c", Some(code)) => Runner::Inline {
                    interpreter: "python -c",
                    code: code.to_owned(),
                },
                ("m", Some(module)) => self.module(module),
                _ => continue,
            };
            return;
        }
    }

    fn module(&self, module: &str) -> Runner {
        find_module(module, [&self.folder])
            .map_or_else(|| Runner::Module(module.to_owned()), Runner::File)
    }

    fn shell(&mut self, arguments: &[String]) {
        let is_option =
            |word: &String| word.starts_with(['-', '+']) || word == "pipefail" || word == "errexit";
        let (options, operands) =
            arguments.split_at(arguments.iter().take_while(|word| is_option(word)).count());
        let inline = options.iter().any(|option| {
            option.starts_with('-') && !option.starts_with("--") && option.contains('c')
        });
        match operands.first() {
            Some(code) if inline => {
                self.runner = Runner::Inline {
                    interpreter: "sh -c",
                    code: code.clone(),
                }
            }
            _ => self.first_file(operands),
        }
    }

    /// Takes the first of `words` that is a file, or a folder that Python can run, as the runner.
    fn first_file(&mut self, words: &[String]) {
        let paths = words.iter().map(|word| absolute(&self.folder, word));
        if let Some(file) = paths
            .flat_map(|path| [path.join("__main__.py"), path])
            .find(|path| path.is_file())
        {
            self.runner = Runner::File(file);
        }
    }
}

fn is_python(name: &str) -> bool {
    let version = ["python", "pypy"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix));
    version.is_some_and(|version| {
        version
            .trim_end_matches('t')
            .bytes()
            .all(|b| b.is_ascii_digit() || b == b'.')
    })
}

fn cargo_run(folder: &Path, words: &[String]) -> Option<Build> {
    let (program, rest) = words.split_first()?;
    let subcommand = rest.iter().position(|word| !word.starts_with(['+', '-']))?;
    let runs = file_name(Path::new(program)) == "cargo"
        && matches!(rest[subcommand].as_str(), "run" | "r");
    runs.then(|| Build::parse(folder, &rest[subcommand + 1..]))
}

/// The file that `python -m module` runs, in the first of `folders` that has it.
pub(crate) fn find_module<'a>(
    module: &str,
    folders: impl IntoIterator<Item = &'a PathBuf>,
) -> Option<PathBuf> {
    let relative = module.replace('.', "/");
    let candidates = |folder: &PathBuf| {
        [
            folder.join(&relative).join("__main__.py"),
            folder.join(format!("{relative}.py")),
        ]
    };
    folders
        .into_iter()
        .flat_map(candidates)
        .find(|path| path.is_file())
}

/// The program `name` on `PATH`.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(is_executable)
}

/// The file that `word` starts as a program. Launchers also take a script's name, and look in the project's environment.
fn locate(root: &Path, folder: &Path, word: &str) -> Option<PathBuf> {
    let here = || Some(absolute(folder, word)).filter(|path| path.is_file());
    if word.contains('/') {
        return here().filter(|path| is_script(path) || is_binary(path));
    }
    let in_environment = || {
        [folder, root]
            .map(|project| project.join(".venv/bin").join(word))
            .into_iter()
            .find(|path| path.is_file())
    };
    find_program(word)
        .map(|path| absolute(folder, path))
        .or_else(in_environment)
        .or_else(|| here().filter(|path| is_script(path)))
}

/// The start of a regular file.
fn first_bytes(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(128).read_to_end(&mut bytes));
    }
    bytes
}

/// Whether `path` is a file of source code, by its ending or its first line.
pub fn is_script(path: &Path) -> bool {
    SCRIPT_ENDINGS
        .iter()
        .any(|ending| file_name(path).ends_with(ending))
        && path.is_file()
        || first_bytes(path).starts_with(b"#!")
}

/// Whether `path` is a compiled program, for Linux or macOS.
pub(crate) fn is_binary(path: &Path) -> bool {
    let start = first_bytes(path);
    [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"]
        .iter()
        .any(|magic| start.starts_with(*magic))
}
