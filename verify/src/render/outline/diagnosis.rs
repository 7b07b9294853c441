//! The sections on what `explain` found.

use ledger_schemas::{Diagnosis, Explanation, ExplanationStatus};

use super::{Body, Note, Section, Topic};
use crate::render::wording::{short_digests, some_of};

/// An explanation names this many of the facts to look at.
const FACTS_NAMED: usize = 3;

pub(super) fn explanations(diagnosis: &Diagnosis) -> Section {
    let notes = diagnosis.explanations.iter().map(explanation);
    Section::new(Topic::Causes, "Explanations", Body::Notes(notes.collect()))
}

fn explanation(found: &Explanation) -> Note {
    let status = match found.status {
        ExplanationStatus::Reproduces => "Reproduces the run",
        ExplanationStatus::Partly => "Explains a part",
    };
    Note {
        facts: (!found.facts.is_empty())
            .then(|| short_digests(&some_of(&found.facts, FACTS_NAMED)).into()),
        advice: Some(found.next_step.as_str().into()),
        ..Note::new(found.id.as_str(), format!("{}. {status}.", found.summary))
    }
}

/// What was ruled out, and what could not be seen.
pub(super) fn others(diagnosis: &Diagnosis) -> Section {
    let mut notes = Vec::new();
    if !diagnosis.ruled_out.is_empty() {
        notes.push(Note::new("ruled out", diagnosis.ruled_out.join(", ")));
    }
    for unseen in &diagnosis.unseen {
        notes.push(Note::new(
            "not seen",
            format!("{}: {}", unseen.id, unseen.why),
        ));
    }
    Section::new(Topic::Hypotheses, "Other hypotheses", Body::Notes(notes))
}
