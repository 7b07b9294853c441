use super::*;
use crate::Outcome;

const KINDS: [PartKind; 3] = [PartKind::Files, PartKind::Results, PartKind::Shards];

fn combined(kind: PartKind, edits: [&dyn Fn(&mut Manifest); 3]) -> Manifest {
    let mut parts = Vec::new();
    for (name, edit) in ["a", "b", "c"].into_iter().zip(edits) {
        let mut run = Run::default();
        edit(&mut run.manifest);
        parts.push(Part {
            name: name.into(),
            run,
        });
    }
    combine(parts, kind, &Classes::default()).unwrap().manifest
}

#[test]
fn both_sides_of_a_dispute_are_kept() {
    let seed = |seed: u32| move |part: &mut Manifest| part.facts.set(FactKey::Seed, seed);
    for kind in KINDS {
        let facts = combined(kind, [&seed(1), &seed(2), &seed(1)]).facts;
        let first = facts
            .value(FactKey::Seed)
            .or(facts.value("stages.a.settings.seed"));
        assert_eq!(first, Some(&1.into()), "{kind:?}");
        assert_eq!(
            facts.value("stages.b.settings.seed"),
            Some(&2.into()),
            "{kind:?}"
        );
    }
}

#[test]
fn a_false_claim_survives_a_later_true_one() {
    let passed =
        |holds: bool| move |part: &mut Manifest| part.claims.extend([("passed".to_owned(), holds)]);
    for kind in KINDS {
        let claims = combined(kind, [&passed(true), &passed(false), &passed(true)]).claims;
        assert!(claims.values().any(|holds| !holds), "{kind:?}");
    }
}

#[test]
fn a_failure_survives_a_later_success() {
    let succeeded = |part: &mut Manifest| part.outcome = Outcome::succeeded();
    let failed =
        |part: &mut Manifest| part.outcome = Outcome::ended(Status::Failed, "out of memory");
    for kind in KINDS {
        let whole = combined(kind, [&succeeded, &failed, &succeeded]);
        let is_noted = whole.notes.iter().any(|note| note.id == "failed");
        assert!(whole.outcome.status.is_failure() || is_noted, "{kind:?}");
    }
}

#[test]
fn what_a_file_could_not_observe_stays_unknown() {
    let blank = |part: &mut Manifest| part.facts.set_unknown(FactKey::GpuDriver, "it is blank");
    let facts = combined(PartKind::Files, [&|_| {}, &blank, &|_| {}]).facts;
    assert!(matches!(
        facts.get(FactKey::GpuDriver),
        Fact::Unknown("it is blank")
    ));
}
