//! Review before a merge: baselines, the gate and its policy, signatures and provenance. See `docs/reference/gate.md`.
//!
//! The gate has two halves. `git`, `commit`, `merge`, `history`, `tree` and `records` read the repository, and offer it as a
//! `snapshot`. `invariant` rules on that snapshot alone, through `selection`, `freshness`, `attempts` and `judgement`.

mod advice;
mod attempts;
mod baselines;
mod commit;
mod contents;
mod dependencies;
mod error;
mod freshness;
mod gate;
mod git;
mod history;
mod intake;
mod invariant;
mod judgement;
mod merge;
mod panel;
mod past;
mod paths;
mod proposal;
mod provenance;
mod records;
mod rules;
mod selection;
mod sharing;
mod signatures;
mod snapshot;
mod statements;
mod tree;
mod without_base;
mod wording;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

pub use baselines::{Moved, set_baseline};
pub use error::ReviewError;
pub use gate::{GateRequest, gate};
pub(crate) use past::ever_in_git;
pub use provenance::in_toto;
pub(crate) use selection::crashed;
pub use sharing::sharing_warnings;
pub use signatures::{Signed, sign};
pub use statements::{Redacted, Vouched, redact, vouch};

use crate::{Error, POLICY_FILE, Project};

const POLICY_TEMPLATE: &str = include_str!("review/template.toml");

/// Writes a commented policy, and returns its path; `None` if the project has one already, which is left alone.
pub fn init(project: &Project) -> Result<Option<PathBuf>, Error> {
    let path = project.root().join(POLICY_FILE);
    match File::create_new(&path).and_then(|mut file| file.write_all(POLICY_TEMPLATE.as_bytes())) {
        Ok(()) => Ok(Some(path)),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
        Err(error) => Err(Error::io(format!("write {}", path.display()))(error)),
    }
}

#[cfg(test)]
mod tests {
    use ledger_schemas::Policy;

    use super::*;

    #[test]
    fn the_template_sets_nothing_and_each_of_its_examples_is_valid() {
        assert_eq!(
            toml::from_str::<Policy>(POLICY_TEMPLATE).unwrap(),
            Policy::default()
        );
        let examples = POLICY_TEMPLATE
            .lines()
            .filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')));
        let policy: Policy = toml::from_str(&examples.collect::<Vec<_>>().join("\n")).unwrap();
        assert_eq!(policy.rules("eval").unwrap().rows, Some(512));
    }
}
