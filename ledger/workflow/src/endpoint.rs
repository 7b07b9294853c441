//! `replay --endpoint`: whether a deployment still computes what a run recorded.

use std::path::Path;

use ledger_record::server;
pub use ledger_record::server::{Endpoint, Limits};
use ledger_schemas::{
    FactKey, LimitFlags, Link, Manifest, Outcome, Progress, Readouts, Relation, Replay,
    ReplayEvidence, Report, Run,
};
use ledger_verify::compare;

use crate::{Error, Project, history, now};

const PRODUCER: &str = "ledger replay --endpoint";

/// Where and how to ask.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The server.
    pub endpoint: &'a Endpoint,
    /// The served model, if it is not the recorded one.
    pub model: Option<&'a str>,
    /// How hard to press it.
    pub limits: Limits,
    /// The limit that the user asked for.
    pub flags: LimitFlags,
    /// Whether the report lists incidental facts too.
    pub all: bool,
    /// Where to write a portable file too.
    pub out: Option<&'a Path>,
}

/// Records the server's answers as a run of their own, and compares that with `original`.
pub fn replay(
    project: &Project,
    original: &Run,
    request: &Request,
    progress: &dyn Progress,
) -> Result<(Run, Report), Error> {
    history::readouts(original)?;
    let manifest = Manifest {
        name: original.manifest.name.clone(),
        producer: PRODUCER.to_owned(),
        started: Some(now()),
        outcome: Outcome::succeeded(),
        links: original
            .id
            .iter()
            .map(|id| Link {
                relation: Relation::Replays,
                run: id.clone(),
            })
            .collect(),
        ..Manifest::default()
    };
    let replayed = server::replay(
        request.endpoint,
        original,
        request.model,
        request.limits,
        progress,
    );
    let replayed = replayed.map_err(Error::io(format!("ask {}", request.endpoint)))?;
    let (label, readouts) = (
        request.endpoint.to_string(),
        Readouts::Held(replayed.sequences),
    );
    let evidence = ReplayEvidence {
        original: original.replay_digest(),
        flags: request.flags,
        findings: Vec::new(),
        engine: None,
    };
    let mut run = Run {
        label,
        manifest,
        readouts,
        replay: Some(Box::new(Replay {
            evidence,
            calibration: Run::default(),
        })),
        ..Run::default()
    };
    replayed.observations.add_to(&mut run);
    run.manifest
        .facts
        .set(FactKey::HostUrl.on_server(), run.label.as_str());
    project.save(&mut run, request.out)?;

    let report = compare(original, &run, &project.verify_options(request.all));
    Ok((run, report))
}
