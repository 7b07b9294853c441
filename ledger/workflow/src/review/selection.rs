//! Which run speaks for the tree, among all the runs of one name.
//!
//! It is the newest whose dependencies equal the tree's, whoever recorded it and when. The clock alone decides nothing.

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use ledger_schemas::{Finding, Relation, Rules, Run};

use super::dependencies::{Dependencies, has_link};
use super::freshness::Freshness;
use super::snapshot::Snapshot;
use super::wording::word;

/// How far ahead the clock of a recording machine may be.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);

/// A run, without its values, and how it stands to the tree.
pub(super) struct Candidate {
    pub run: Rc<Run>,
    /// Whether the branch brings it.
    pub is_added: bool,
    pub dependencies: Dependencies,
    pub freshness: Freshness,
    /// The reason of a vouch that covers exactly what has changed since.
    pub vouched: Option<String>,
}

impl Candidate {
    pub fn new(snapshot: Snapshot, rules: &Rules, run: Rc<Run>, is_added: bool) -> Self {
        let unwatched = rules.unwatched.as_deref().unwrap_or_default();
        let dependencies = Dependencies::of(&run, snapshot.files, unwatched);
        let freshness = Freshness::of(&run, &dependencies, snapshot.files, unwatched);
        let mut vouched = None;
        if let Some(id) = run
            .id
            .as_ref()
            .filter(|_| freshness.is_stale() && rules.allow_vouch())
        {
            let mut vouches = snapshot.records.vouches(id).into_iter();
            vouched = vouches
                .find(|vouch| freshness.is_excused_by(vouch, unwatched))
                .map(|vouch| vouch.reason.clone());
        }
        Self {
            run,
            is_added,
            dependencies,
            freshness,
            vouched,
        }
    }

    pub fn is_of_the_tree(&self) -> bool {
        self.dependencies.is_of_the_tree(&self.run)
    }

    /// Whether the tree has changed under it, and nobody has vouched for that.
    pub fn is_stale(&self) -> bool {
        self.freshness.is_stale() && self.vouched.is_none()
    }

    /// Whether its dependencies are all known, and equal the tree's.
    fn is_exact(&self) -> bool {
        !self.freshness.is_stale() && self.freshness.unknown.is_empty()
    }

    /// Whether it shows that `older`, though fresh, missed a dependency which has changed since.
    ///
    /// That is so if it is stale only by files which `older` says nothing about. If it is stale by another file too,
    /// it is a run of other code, which may well have had other dependencies.
    fn outdates(&self, older: &Candidate) -> bool {
        let (this, that) = (&self.run.manifest, &older.run.manifest);
        self.is_stale()
            && this.saved > that.saved
            && !crashed(&self.run)
            && !has_link(&self.run, Relation::Reruns)
            && !has_link(&self.run, Relation::Replays)
            && !self
                .freshness
                .differences
                .keys()
                .any(|path| older.dependencies.concern(path))
    }
}

/// Whether `run` ended before it had done its work.
pub(crate) fn crashed(run: &Run) -> bool {
    let manifest = &run.manifest;
    manifest.outcome.status.is_failure()
        || manifest.notes.iter().any(|note| note.id == "python-failed")
}

/// Whether `run` crashed or holds a NaN, as far as its entry tells.
fn is_broken(run: &Run) -> bool {
    crashed(run)
        || run
            .manifest
            .readouts
            .as_ref()
            .is_some_and(|readouts| readouts.non_finite > 0)
}

/// Whether `a` and `b` are one run. A run that is in no ledger is known by its label.
pub(super) fn is_same(a: &Run, b: &Run) -> bool {
    a.id == b.id && (a.id.is_some() || a.label == b.label)
}

/// The runs of one name that must pass.
#[derive(Default)]
pub(super) struct Selection {
    /// The run that speaks for the tree. If none can, it is the one that comes nearest, and will fail as stale.
    pub speaker: Option<Rc<Candidate>>,
    /// The newest added run, if it is an import or a replay beside runs that hashed the project's files.
    pub bystander: Option<Rc<Candidate>>,
}

/// Selects among the `added` runs of `name`, which are newest first, and the earlier ones.
pub(super) fn select(
    snapshot: Snapshot,
    name: &str,
    rules: &Rules,
    added: &[Rc<Run>],
    baseline: Option<&Rc<Run>>,
) -> Selection {
    let examine = |run, is_added| Rc::new(Candidate::new(snapshot, rules, run, is_added));
    let is_added = |run: &Run| added.iter().any(|other| is_same(other, run));
    let baseline = baseline.map(|run| examine(run.clone(), is_added(run)));

    // The earlier runs are read only as far as is needed, which is seldom beyond the first.
    let earlier = std::iter::once_with(|| snapshot.records.earlier_runs(name)).flatten();
    let added_ones = added.iter().map(|run| examine(run.clone(), true));
    let mut seen: Vec<Rc<Candidate>> = Vec::new();
    for candidate in added_ones.chain(earlier.map(|run| examine(run, false))) {
        let settles_it =
            candidate.is_of_the_tree() && candidate.is_exact() && can_speak(&candidate, &seen);
        seen.push(candidate);
        if settles_it {
            break;
        }
    }
    seen.extend(
        baseline
            .clone()
            .filter(|baseline| !seen.iter().any(|other| is_same(&other.run, &baseline.run))),
    );

    // Once a name has a run that hashed the project's files, no run that did not can stand for them.
    let newest_added = seen.first().filter(|newest| newest.is_added).cloned();
    let is_watched = seen.iter().any(|candidate| candidate.is_of_the_tree());
    if is_watched {
        seen.retain(|candidate| candidate.is_of_the_tree());
    }
    let baseline = baseline.filter(|baseline| !is_watched || baseline.is_of_the_tree());
    Selection {
        speaker: best(&seen, baseline.as_ref()).cloned(),
        bystander: newest_added.filter(|newest| is_watched && !newest.is_of_the_tree()),
    }
}

/// Whether `candidate` may speak for the tree, given the `others` that have been seen.
fn can_speak(candidate: &Candidate, others: &[Rc<Candidate>]) -> bool {
    // A run that crashed and was merged had been superseded then. A NaN is no accident: it tells of these very files.
    if candidate.is_stale() || !candidate.is_added && crashed(&candidate.run) {
        return false;
    }
    // What an import or a replay hashed says nothing against a run of the project's own files.
    let has_a_say = |other: &Candidate| other.is_of_the_tree() || !candidate.is_of_the_tree();
    !others
        .iter()
        .any(|other| has_a_say(other) && other.outdates(candidate))
}

/// The speaker among `candidates`, which are in the order added, then earlier.
fn best<'a>(
    candidates: &'a [Rc<Candidate>],
    baseline: Option<&'a Rc<Candidate>>,
) -> Option<&'a Rc<Candidate>> {
    let is_rerun = |candidate: &Candidate| has_link(&candidate.run, Relation::Reruns);
    // A rerun restores an old tree, so it is no fault of the branch that it is stale.
    let newest = candidates
        .iter()
        .find(|candidate| !(is_rerun(candidate) && candidate.is_stale()));
    // The branch's last word must not be a broken run, even of code that has since been undone.
    if let Some(newest) = newest.filter(|newest| newest.is_added && is_broken(&newest.run)) {
        return Some(newest);
    }

    let (added, earlier): (Vec<_>, Vec<_>) =
        candidates.iter().partition(|candidate| candidate.is_added);
    let mut able: Vec<&Rc<Candidate>> = added.into_iter().chain(baseline).chain(earlier).collect();
    able.retain(|candidate| can_speak(candidate, candidates));
    // What a run of this very tree shows counts for more than a person's word about another.
    let is_first_rate = |candidate: &&&Rc<Candidate>| {
        candidate.is_exact() || candidate.is_added && candidate.vouched.is_none()
    };
    if let Some(speaker) = able.iter().find(is_first_rate).or(able.first()) {
        return Some(speaker);
    }

    let is_telling = |candidate: &&Rc<Candidate>| {
        candidate.is_stale() && !is_rerun(candidate) && !crashed(&candidate.run)
    };
    candidates.iter().find(is_telling).or(candidates.first())
}

/// When `run` was saved, by the clock of the machine that saved it.
pub(super) fn saved(run: &Run) -> Option<Timestamp> {
    run.manifest.saved.as_ref()?.parse().ok()
}

/// Why `run` cannot stand for the `others` that the branch adds under its name, if it cannot.
pub(super) fn cannot_supersede(run: &Run, others: &[&Rc<Run>], now: Timestamp) -> Option<Finding> {
    let is_sibling = |other: &&&Rc<Run>| match (&run.manifest.shard, &other.manifest.shard) {
        (Some(ours), Some(theirs)) => ours.index != theirs.index && ours.count == theirs.count,
        _ => false,
    };
    if let Some(other) = others.iter().find(is_sibling) {
        let message = format!(
            "this run and {} are shards of one whole, and neither speaks for it",
            other.label
        );
        let advice = format!(
            "Join the shards, and commit runs/: `ledger merge {}`",
            word(&run.manifest.name)
        );
        return Some(Finding::failure("unmerged", message).advise(advice));
    }
    let saved = saved(run).filter(|saved| !others.is_empty() && *saved > now + CLOCK_SKEW)?;
    let message = format!("the run is dated {saved:.0}, in the future, so it may hide newer runs");
    let advice =
        "Set the recording machine's clock, take this run out of the branch, and record it again.";
    Some(Finding::failure("future-run", message).advise(advice))
}
