//! A run as an in-toto Statement with SLSA provenance. It is an export: SLSA has no way to say "unknown".
//!
//! | Field | Content |
//! | --- | --- |
//! | `subject` | the output files, and `readouts.jsonl` as `--format readouts` prints it; with neither, `run.json` as `--format run` does |
//! | `buildType` | `urn:inference-ledger:run:v1` |
//! | `externalParameters` | the name, command, settings, variables and model id, by the paths of their facts |
//! | `internalParameters` | the machine's facts, the `outcome`, and what is `unknown` with the reasons |
//! | `resolvedDependencies` | the commits of source and model, each hashed file, and the packages |

use ledger_probe::sha256_bytes;
use ledger_schemas::{FactKey, Facts, Group, Progress, Run};
use serde_json::{Map, Value, json};

use crate::{Error, Project, history, redact};

/// Names the layout of the parameters, which the table above describes.
const BUILD_TYPE: &str = "urn:inference-ledger:run:v1";
const BUILDER: &str = "urn:inference-ledger:self-recorded";
/// The facts that the caller chose.
const EXTERNAL: [FactKey; 4] = [
    FactKey::Whole(Group::Settings),
    FactKey::Whole(Group::Variables),
    FactKey::ModelId,
    FactKey::AdapterId,
];
/// The facts about the platform, beside those of a server.
const INTERNAL: [Group; 8] = [
    Group::Gpu,
    Group::Cuda,
    Group::Cpu,
    Group::Os,
    Group::Container,
    Group::Python,
    Group::Engine,
    Group::Libraries,
];
const COMMIT_DIGITS: usize = 40;

/// The provenance statement of the run that `spec` names. Its subjects are the run's outputs and readouts.
pub fn in_toto(project: &Project, spec: &str, progress: &dyn Progress) -> Result<Value, Error> {
    let mut run = project.resolve(spec, progress)?;
    redact(&mut run);
    let (manifest, facts) = (&run.manifest, &run.manifest.facts);

    let mut subjects: Vec<Value> = facts
        .under(Group::OutputFiles)
        .filter_map(|(name, digest)| file(name, digest))
        .collect();
    if !run.sequences().is_empty() {
        let mut exported = Vec::new();
        history::write_readouts(run.sequences(), &mut exported)
            .map_err(Error::io("write the readouts"))?;
        subjects.extend(file("readouts.jsonl", &sha256_bytes(&exported).into()));
    }
    if subjects.is_empty() {
        subjects.extend(file(
            "run.json",
            &sha256_bytes(history::portable_text(project, spec, progress)?.as_bytes()).into(),
        ));
    }

    let mut internal = parameters(facts, is_internal);
    internal.insert("outcome".to_owned(), manifest.outcome.status.name().into());
    internal.insert(
        "unknown".to_owned(),
        facts.unknown().collect::<Vec<_>>().into_iter().collect(),
    );
    let mut external = parameters(facts, is_external);
    external.insert("name".to_owned(), manifest.name.as_str().into());
    let mut metadata = Map::new();
    if let Some(id) = &run.id {
        metadata.insert("invocationId".to_owned(), id.as_str().into());
    }
    for (key, time) in [
        ("startedOn", &manifest.started),
        ("finishedOn", &manifest.saved),
    ] {
        if let Some(Ok(time)) = time.as_ref().map(|time| time.parse::<jiff::Timestamp>()) {
            metadata.insert(key.to_owned(), format!("{time:.0}").into());
        }
    }

    Ok(json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": BUILD_TYPE,
                "externalParameters": external,
                "internalParameters": internal,
                "resolvedDependencies": dependencies(&run),
            },
            "runDetails": { "builder": { "id": BUILDER }, "metadata": metadata },
        },
    }))
}

fn is_external(key: &FactKey) -> bool {
    EXTERNAL.iter().any(|chosen| match chosen {
        FactKey::Whole(group) => key.is_in(*group),
        chosen => key == chosen,
    })
}

fn is_internal(key: &FactKey) -> bool {
    matches!(key, FactKey::Server(_)) || INTERNAL.iter().any(|group| key.is_in(*group))
}

fn parameters(facts: &Facts, is_wanted: fn(&FactKey) -> bool) -> Map<String, Value> {
    let wanted = facts
        .seen()
        .filter(|(path, _)| is_wanted(&FactKey::parse(path)));
    wanted
        .map(|(path, value)| (path.to_owned(), value.clone()))
        .collect()
}

/// Whether the fact `key` is the SHA-256 digest of something that went into the run.
fn is_digest_of_dependency(key: &FactKey) -> bool {
    let of_any_model = if key.is_in(Group::Models) {
        key.general()
    } else {
        key.clone()
    };
    let is_model_file =
        of_any_model.is_in(Group::Model) && of_any_model.to_string().contains(".files.");
    is_model_file
        || [
            FactKey::RunnerDigest,
            FactKey::GitPatch,
            FactKey::ChatTemplate,
        ]
        .contains(&of_any_model)
        || [
            Group::CodeFiles,
            Group::InputFiles,
            Group::InputFolders,
            Group::Locks,
        ]
        .iter()
        .any(|group| key.is_in(*group))
}

fn file(name: &str, digest: &Value) -> Option<Value> {
    let digest = digest.as_str().filter(|digest| {
        digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
    })?;
    Some(json!({ "name": name, "digest": { "sha256": digest } }))
}

/// The source, the model, each hashed file under the path of its fact, and the packages.
fn dependencies(run: &Run) -> Vec<Value> {
    let facts = &run.manifest.facts;
    let commit =
        |name: &str, commit: &str| json!({ "name": name, "digest": { "gitCommit": commit } });
    let mut dependencies = Vec::new();
    if let Some(id) = facts.text(FactKey::GitCommit) {
        let mut source = commit("source", id);
        if let Some(remote) = facts
            .text(FactKey::GitRemote)
            .filter(|remote| remote.contains("://"))
        {
            source["uri"] = format!("git+{remote}").into();
        }
        dependencies.push(source);
    }
    for (path, id) in facts.under(Group::Submodules) {
        dependencies.extend(id.as_str().map(|id| commit(path, id)));
    }
    if let Some(model) = facts.text(FactKey::ModelId)
        && let Some(revision) = facts.text(FactKey::ModelRevision)
        && revision.len() == COMMIT_DIGITS
    {
        dependencies.push(commit(model, revision));
    }
    for (path, digest) in facts.seen() {
        if is_digest_of_dependency(&FactKey::parse(path)) {
            dependencies.extend(file(path, digest));
        }
    }
    for (name, version) in facts.under(Group::Packages) {
        if let Some(version) = version.as_str() {
            dependencies
                .push(json!({ "uri": format!("pkg:pypi/{name}@{}", version.replace('+', "%2B")) }));
        }
    }
    dependencies
}
