//! Finds what is altered or missing, and notes what is withheld or dangling.

use std::collections::HashSet;

use ledger_schemas::{Digest, Finding, Readouts, ReadoutsSummary};
use ledger_schemas::{Progress, Unit};
use serde::Serialize;

use crate::{FOLDER, Place, Sealed, Store, StoreError};

const RESTORE: &str =
    "Restore it from git. A record is never edited or deleted: record a new run instead.";

/// The result of checking a ledger.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Checked {
    /// How many runs were checked.
    pub runs: usize,
    /// What is wrong, and what is only worth a note.
    pub findings: Vec<Finding>,
}

impl Store {
    /// Checks every entry, blob, baseline and statement, and the subject of every signature.
    pub fn check(&self, progress: &dyn Progress) -> Result<Checked, StoreError> {
        let ids = self.ids()?;
        let mut findings = Vec::new();
        let mut named_blobs = HashSet::new();
        progress.start("checking runs", Some(ids.len() as u64), Unit::Items);
        for id in &ids {
            match self.get(id) {
                Ok(run) => {
                    named_blobs.extend(run.manifest.blobs.values().map(|blob| blob.blake3.clone()));
                    findings.extend(self.check_run(&run));
                }
                Err(error) => findings.push(unreadable(&error)),
            }
            progress.advance(1);
        }
        progress.finish();

        for place in self.places("blobs/")? {
            if matches!(&place, Place::Blob(hash) if !named_blobs.contains(hash)) {
                findings.push(Finding::note(
                    "dangling",
                    format!("no run names {FOLDER}/{}", place.path()),
                ));
            }
        }
        for name in self.baseline_names()? {
            match self.baseline(&name) {
                Ok(baseline) => findings.extend(baseline.and_then(|baseline| {
                    self.lacks(&baseline.run, &format!("the baseline of {name}"))
                })),
                Err(error) => findings.push(unreadable(&error)),
            }
        }
        for place in self.places("signatures/")? {
            if let Place::Signature(run, _) = &place {
                findings.extend(self.lacks(run, &format!("signed by {FOLDER}/{}", place.path())));
            }
        }
        for vouch in self.vouches()? {
            match vouch {
                Ok(vouch) => findings.extend(self.lacks(&vouch.run, "vouched for")),
                Err(error) => findings.push(unreadable(&error)),
            }
        }
        for redaction in self.redactions()? {
            match redaction {
                Ok(redaction) if self.path(&Place::Blob(redaction.blob.clone())).exists() => {
                    let run = redaction.run.short();
                    let warning = Finding::warning(
                        "redacted",
                        format!("the source and patch of run {run} were redacted, but are back"),
                    );
                    findings.push(warning.advise(format!(
                        "Remove them again: `ledger redact {run} --reason \"why\"`"
                    )));
                }
                Ok(_) => {}
                Err(error) => findings.push(unreadable(&error)),
            }
        }
        findings.dedup();
        Ok(Checked {
            runs: ids.len(),
            findings,
        })
    }

    /// Checks the blobs and links of one run of this ledger.
    pub fn check_run(&self, run: &Sealed) -> Vec<Finding> {
        let id = run.id.short();
        let mut findings = Vec::new();
        for (name, blob) in &run.manifest.blobs {
            let place = Place::Blob(blob.blake3.clone());
            if !run.packed.contains_key(name) && self.is_redacted(&run.manifest, name) {
                let message = format!("the source and patch of run {id} were redacted");
                findings.push(Finding::note("redacted", message));
            } else if blob.local && !run.packed.contains_key(name) {
                findings.push(Finding::note(
                    "withheld",
                    format!("run {id} keeps its {name} out of git, and they are not here"),
                ));
            } else if !blob.local && !self.path(&place).is_file() {
                let message = format!(
                    "{FOLDER}/{} is missing: it holds the {name} of run {id}",
                    place.path()
                );
                let advice = format!(
                    "Commit all of {FOLDER}/ on the machine that made the run, or restore the file from git."
                );
                findings.push(Finding::failure("missing", message).advise(advice));
            }
        }
        match run.open(id).map(|opened| opened.readouts) {
            Ok(Readouts::Held(sequences)) => {
                if (!sequences.is_empty()).then(|| ReadoutsSummary::of(&sequences))
                    != run.manifest.readouts
                {
                    let message = format!(
                        "the digest or counts that run {id} states are not those of its readouts"
                    );
                    findings.push(Finding::failure("altered", message).advise(RESTORE));
                }
            }
            Ok(Readouts::Withheld(_)) => {}
            Err(error) => findings.push(unreadable(&error)),
        }
        for link in run
            .manifest
            .links
            .iter()
            .filter(|link| !self.contains(&link.run))
        {
            findings.push(Finding::note(
                "dangling",
                format!("run {id} names run {}, which is not here", link.run.short()),
            ));
        }
        findings
    }

    fn lacks(&self, run: &Digest, role: &str) -> Option<Finding> {
        let message = || format!("run {} is missing: it is {role}", run.short());
        (!self.contains(run)).then(|| Finding::failure("missing", message()).advise(RESTORE))
    }
}

fn unreadable(error: &StoreError) -> Finding {
    match error {
        StoreError::Newer { .. } | StoreError::Read { .. } => {
            Finding::failure("unreadable", error.to_string())
        }
        _ => Finding::failure("altered", error.to_string()).advise(RESTORE),
    }
}
