//! Whether a branch has moved a baseline in a way that the gate accepts.

use ledger_schemas::{Digest, Finding};
use ledger_store::{Baseline, FOLDER, Place};

use super::advice::{Advisor, baseline_command};

/// The baseline of one name in the base, at the fork and in the working tree.
#[derive(Clone, Copy, Default)]
pub(super) struct Versions<'a> {
    pub base: Option<&'a Baseline>,
    pub fork: Option<&'a Baseline>,
    pub here: Option<&'a Baseline>,
    /// Whether the reason in `here` was given for a move from `base`.
    pub reason_fits: bool,
}

impl<'a> Versions<'a> {
    /// Whether the base has moved the baseline since the fork.
    pub fn has_base_moved(&self) -> bool {
        self.base.map(Baseline::fingerprint) != self.fork.map(Baseline::fingerprint)
    }

    /// The baseline that the branch validly proposes for `name`, if it proposes one.
    pub fn proposal(&self, name: &str, advisor: &Advisor) -> Result<Option<&'a Baseline>, Finding> {
        let run = |baseline: Option<&'a Baseline>| baseline.map(|baseline| &baseline.run);
        if run(self.here) == run(self.base) || self.is_as_at_the_fork() {
            return Ok(None);
        }
        let Some(here) = self.here else {
            let path = advisor.path(&format!(
                "{FOLDER}/{}",
                Place::Baseline(name.to_owned()).path()
            ));
            let advice = format!(
                "Restore it: `git checkout {} -- {path}`. To give the name up, first merge retired = true in its table of ledger.toml.",
                advisor.base()
            );
            return Err(Finding::failure(
                "baseline-deleted",
                format!("this branch has deleted the baseline of {name}"),
            )
            .advise(advice));
        };
        if self.base.is_none() {
            return Ok(Some(here));
        }
        if self.has_base_moved() {
            let message =
                format!("both this branch and its base have moved the baseline of {name}");
            let advice = format!(
                "Merge the base, {}, and then decide again: {}",
                advisor.merge(),
                baseline_command(name, Some(&here.run), true)
            );
            return Err(Finding::failure("baseline-conflict", message).advise(advice));
        }
        if here
            .reason
            .as_ref()
            .is_none_or(|reason| reason.trim().is_empty())
        {
            return Err(unexplained(name, &here.run, "without a reason"));
        }
        if !self.reason_fits {
            return Err(unexplained(
                name,
                &here.run,
                "with the reason for another move",
            ));
        }
        Ok(Some(here))
    }

    fn is_as_at_the_fork(&self) -> bool {
        self.here.map(|here| &here.run) == self.fork.map(|fork| &fork.run)
    }
}

/// The failure for a baseline that was moved to `run` with no reason that fits. `how` says what it had instead.
pub(super) fn unexplained(name: &str, run: &Digest, how: &str) -> Finding {
    let message = format!(
        "the baseline of {name} was moved to {} {how}, which the gate does not accept",
        run.short()
    );
    Finding::failure("baseline-moved", message).advise(format!(
        "Say why: {}",
        baseline_command(name, Some(run), true)
    ))
}
