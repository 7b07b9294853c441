//! What a comparison says about lock files.

use std::collections::BTreeSet;

use ledger_schemas::{FactKey, Finding, Group, Run};
use serde_json::Value;

use super::{FactComparison, Pair};
use crate::facts::agreement::{Agreement, agreement};

/// Whether a version in `a` is one of those in `b`. A lock may allow several, one for each platform.
pub(super) fn allows(package: &FactKey, a: &Value, b: &Value) -> bool {
    fn versions(value: &Value) -> &[Value] {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    let agree = |a, b| agreement(package, a, b, false) != Agreement::Different;
    versions(a)
        .iter()
        .any(|a| versions(b).iter().any(|b| agree(a, b)))
}

pub(super) fn findings(pair: &Pair, found: &FactComparison) -> Option<Finding> {
    match pair.locked {
        Some((lock, run)) => Some(summary(lock, run, found)),
        None => changed_under_one_lock(pair, found),
    }
}

/// Says in one sentence whether a run matched the lock file that it is compared with.
fn summary(lock: &Run, run: &Run, found: &FactComparison) -> Finding {
    let (mut unlocked, mut other_version) = (0, 0);
    for change in &found.changes {
        if !FactKey::parse(&change.path)
            .general()
            .is_in(Group::Packages)
        {
            continue;
        }
        if change.a.is_null() || change.b.is_null() {
            unlocked += 1;
        } else {
            other_version += 1;
        }
    }
    let listed = run.manifest.facts.under(Group::Packages).count();
    let matching = listed.saturating_sub(unlocked + other_version);
    let unlisted = found
        .unknown
        .iter()
        .filter(|fact| lock.manifest.facts.value(&fact.path).is_some())
        .count();

    let mut message = format!("{matching} of the run's {listed} packages match the lock");
    for (count, what) in [
        (other_version, "at another version"),
        (unlocked, "not in it"),
        (unlisted, "locked but not listed"),
    ] {
        if count > 0 {
            message += &format!("; {count} {what}");
        }
    }
    let named = lock_hashes(run);
    if !named.is_disjoint(&lock_hashes(lock)) {
        message += "; the run names this lock by its hash";
    } else if !named.is_empty() {
        message += "; the run names another lock";
    }
    if listed > 0 && matching == listed {
        Finding::note("lock", message)
    } else {
        Finding::warning("lock", message)
    }
}

/// Warns where packages differ under an equal lock hash, which is often taken for an equal environment.
fn changed_under_one_lock(pair: &Pair, found: &FactComparison) -> Option<Finding> {
    let hashes = lock_hashes(pair.a);
    let changed = found
        .changes
        .iter()
        .filter(|change| Group::Packages.covers(&change.path))
        .count();
    if hashes.is_empty() || hashes != lock_hashes(pair.b) || changed == 0 {
        return None;
    }
    let packages = if changed == 1 {
        "package differs"
    } else {
        "packages differ"
    };
    let message = format!("both runs name the same lock, yet {changed} installed {packages}");
    Some(
        Finding::warning("same-lock", message)
            .advise("`ledger verify LOCK RUN` shows which run departs from it"),
    )
}

fn lock_hashes(run: &Run) -> BTreeSet<&str> {
    let hashes = run
        .manifest
        .facts
        .under(Group::Locks)
        .filter(|(name, _)| name.ends_with("sha256"));
    hashes.filter_map(|(_, hash)| hash.as_str()).collect()
}
