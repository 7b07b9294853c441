//! Saving a run. Every run that reaches the ledger is stamped and cleared of secrets here.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use ledger_readers::secrets::Redactor;
use ledger_schemas::Run;
use ledger_store::Sealed;

use crate::{Error, Project};

/// A baseline's file name is its run's name, escaped to up to three times this length.
const LONGEST_NAME: usize = 64;

/// The present time as runs store it. Its fixed width makes text order the same as time order.
pub fn now() -> String {
    stamp(Timestamp::now())
}

pub(crate) fn stamp(time: Timestamp) -> String {
    format!("{time:.9}")
}

/// When `run` began.
pub(crate) fn started(run: &Run) -> Option<SystemTime> {
    let time: Timestamp = run.manifest.started.as_ref()?.parse().ok()?;
    let since_epoch = Duration::from_nanos(time.as_nanosecond().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

/// `name`, if a run may be called that.
pub fn check_name(name: &str) -> Result<String, Error> {
    let valid = (1..=LONGEST_NAME).contains(&name.len())
        && !name.starts_with('@')
        && !name.contains(char::is_control);
    if valid {
        Ok(name.to_owned())
    } else {
        Err(Error::BadName(name.to_owned()))
    }
}

/// `path`, with the run's shard in place of `{shard}`, so that the ranks of one job write different files.
pub(crate) fn out_path(path: &Path, run: &Run) -> PathBuf {
    let index = run.manifest.shard.as_ref().map_or(0, |shard| shard.index);
    path.to_str().map_or_else(
        || path.to_owned(),
        |path| path.replace("{shard}", &index.to_string()).into(),
    )
}

impl Project {
    /// Stamps `run`, redacts it, gives it its id, and adds it to the ledger and to the portable file `out`.
    pub fn save(&self, run: &mut Run, out: Option<&Path>) -> Result<(), Error> {
        run.manifest.saved = Some(now());
        let sealed = self.seal(run)?;
        self.keep(&sealed, out.map(|out| out_path(out, run)).as_deref())
    }

    pub(crate) fn seal(&self, run: &mut Run) -> Result<Sealed, Error> {
        redact(run);
        Ok(Sealed::new(run, &self.policy().store)?)
    }

    /// Writes to both places even if one fails, and to the temporary folder if nothing else will take the run.
    pub(crate) fn keep(&self, run: &Sealed, out: Option<&Path>) -> Result<(), Error> {
        let in_ledger = self.store().add(run);
        let in_file = out
            .map(|out| run.write_portable(out).map(|()| out.to_owned()))
            .transpose();
        match (in_ledger, in_file) {
            (Ok(()), Ok(_)) => Ok(()),
            (Ok(()), Err(cause)) => Err(Error::SavedElsewhere {
                cause,
                kept: self.store().folder().to_owned(),
            }),
            (Err(cause), Ok(Some(kept))) => Err(Error::SavedElsewhere { cause, kept }),
            (Err(cause), _) => {
                let kept = std::env::temp_dir().join(format!("ledger-{}.json", run.id().short()));
                Err(if run.write_portable(&kept).is_ok() {
                    Error::SavedElsewhere { cause, kept }
                } else {
                    cause.into()
                })
            }
        }
    }
}

/// Masks the secrets in `run`, which then has a warning that says where they were.
pub fn redact(run: &mut Run) {
    Redactor::from_environment().run(run);
}
