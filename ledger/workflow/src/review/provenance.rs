//! A run as an in-toto Statement with SLSA provenance. It is an export: SLSA has no way to say "unknown".

use ledger_probe::sha256_bytes;
use ledger_schemas::{Facts, Progress, Run};
use serde_json::{Map, Value, json};

use crate::{Error, Project, history, redact};

/// Names the layout of the parameters, which `docs/gate.md` describes.
const BUILD_TYPE: &str = "urn:inference-ledger:run:v1";
const BUILDER: &str = "urn:inference-ledger:self-recorded";
/// The facts that the caller chose.
const EXTERNAL: &[&str] = &["settings.", "env.", "model.id", "model.adapter.id"];
/// The facts about the platform.
const INTERNAL: &[&str] = &[
    "gpu.",
    "cuda.",
    "cpu.",
    "os.",
    "container.",
    "python.",
    "engine.",
    "libraries.",
    "server.",
];

/// The provenance statement of the run that `spec` names. Its subjects are the run's outputs and readouts.
pub fn in_toto(project: &Project, spec: &str, progress: &dyn Progress) -> Result<Value, Error> {
    let mut run = project.resolve(spec, progress)?;
    redact(&mut run);
    let (manifest, facts) = (&run.manifest, &run.manifest.facts);

    let mut subjects: Vec<Value> = facts
        .under("output.files")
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

    let mut internal = parameters(facts, INTERNAL);
    internal.insert("outcome".to_owned(), manifest.outcome.status.name().into());
    internal.insert(
        "unknown".to_owned(),
        facts.unknown().collect::<Vec<_>>().into_iter().collect(),
    );
    let mut external = parameters(facts, EXTERNAL);
    external.insert("name".to_owned(), manifest.name.as_str().into());
    let times = [
        ("startedOn", &manifest.started),
        ("finishedOn", &manifest.saved),
    ]
    .into_iter();
    let times = times.filter_map(|(key, time)| {
        Some((
            key,
            format!("{:.0}", time.as_ref()?.parse::<jiff::Timestamp>().ok()?),
        ))
    });
    let metadata: Value = run
        .id
        .iter()
        .map(|id| ("invocationId", id.to_string()))
        .chain(times)
        .collect();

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

fn parameters(facts: &Facts, starts: &[&str]) -> Map<String, Value> {
    let chosen = facts
        .seen()
        .filter(|(path, _)| starts.iter().any(|start| path.starts_with(start)));
    chosen
        .map(|(path, value)| (path.to_owned(), value.clone()))
        .collect()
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
    if let Some(mut source) = facts.text("git.commit").map(|id| commit("source", id)) {
        if let Some(remote) = facts
            .text("git.remote")
            .filter(|remote| remote.contains("://"))
        {
            source["uri"] = format!("git+{remote}").into();
        }
        dependencies.push(source);
    }
    dependencies.extend(
        facts
            .under("git.submodules")
            .filter_map(|(path, id)| Some(commit(path, id.as_str()?))),
    );
    let revision = facts.text("model.revision").filter(|id| id.len() == 40);
    dependencies.extend(
        facts
            .text("model.id")
            .zip(revision)
            .map(|(model, id)| commit(model, id)),
    );
    let is_sha256 = |path: &str| {
        [
            "code.runner_sha256",
            "code.files.",
            "input.files.",
            "git.patch",
            "locks.",
        ]
        .iter()
        .any(|start| path.starts_with(start))
            || path.starts_with("model")
                && (path.contains(".files.") || path.ends_with(".chat_template"))
    };
    dependencies.extend(
        facts
            .seen()
            .filter(|(path, _)| is_sha256(path))
            .filter_map(|(path, digest)| file(path, digest)),
    );
    let package = |(name, version): (&str, &Value)| {
        Some(json!({ "uri": format!("pkg:pypi/{name}@{}", version.as_str()?.replace('+', "%2B")) }))
    };
    dependencies.extend(facts.under("packages").filter_map(package));
    dependencies
}
