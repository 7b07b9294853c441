//! Blobs that stay out of git: fetching them when a command needs them, and `push`, `pull` and `gc`.

mod gc;
mod transfer;

use std::sync::OnceLock;

use ledger_readers::secrets::Redactor;
use ledger_schemas::{Digest, Progress, READOUTS_BLOB, Readouts, Run};
use ledger_store::{Remote, RemoteError, Sealed, StoreError};

pub use self::gc::{Collected, Fate, GcRequest, Swept, gc};
pub use self::transfer::{Transferred, pull, push};
use crate::resolve::Target;
use crate::{Error, Project};

/// A project's client of its object store, made when it is first needed.
#[derive(Debug, Default)]
pub(crate) struct Connection {
    client: OnceLock<Result<Remote, RemoteError>>,
    /// Why the store did not answer. One command does not wait for it a second time.
    outage: OnceLock<RemoteError>,
}

/// A blob that is not at hand, by its name in the manifest, and why the store did not give it.
pub(crate) struct Unfetched {
    name: String,
    reason: String,
}

impl Project {
    /// The object store that the policy names.
    fn remote(&self) -> Result<&Remote, Error> {
        let url = self.policy().store.remote.as_ref().ok_or(Error::NoRemote)?;
        let client = &self.connection().client;
        let client = client.get_or_init(|| Remote::new(url, self.store()));
        Ok(client.as_ref().map_err(|error| error.clone())?)
    }

    /// The run `id` of the ledger, with its values.
    pub(crate) fn open(
        &self,
        id: &Digest,
        label: &str,
        progress: &dyn Progress,
    ) -> Result<Run, Error> {
        self.open_entry(&mut self.store().get(id)?, label, progress)
    }

    /// Unpacks `entry`, after fetching what it lacks. Values that the store cannot give are withheld, with the reason.
    pub(crate) fn open_entry(
        &self,
        entry: &mut Sealed,
        label: &str,
        progress: &dyn Progress,
    ) -> Result<Run, Error> {
        let unfetched = self.fetch(entry, progress)?;
        let mut run = entry.open(label)?;
        if let Some(readouts) = unfetched.iter().find(|blob| blob.name == READOUTS_BLOB) {
            run.readouts = Readouts::Withheld(readouts.reason.clone());
        } else {
            for Unfetched { name, reason } in &unfetched {
                progress.note(&format!("{label} lacks its {name}: {reason}"));
            }
        }
        Ok(run)
    }

    /// Gives `entry` its blobs that stay out of git, and returns those that cannot be had. An altered one is an error.
    pub(crate) fn fetch(
        &self,
        entry: &mut Sealed,
        progress: &dyn Progress,
    ) -> Result<Vec<Unfetched>, Error> {
        let lacking = self.store().lend_blobs(entry);
        if self.policy().store.remote.is_none() {
            return Ok(Vec::new());
        }
        let (outage, run) = (&self.connection().outage, entry.id().short().to_owned());
        let mut unfetched = Vec::new();
        for (name, blob) in lacking {
            let fetched = match (outage.get(), self.remote()) {
                (Some(error), _) => Err(error.clone().into()),
                (None, Ok(remote)) => remote
                    .fetch(&blob, self.store(), progress)
                    .map_err(Error::from),
                (None, Err(error)) => Err(error),
            };
            let reason = match fetched {
                Ok(()) => continue,
                Err(Error::Store(StoreError::Remote(error))) => match error {
                    RemoteError::Altered { .. } => {
                        return Err(Error::AlteredInStore { cause: error, run });
                    }
                    RemoteError::Absent { .. } => {
                        format!("{error}; run `ledger push` where run {run} was recorded")
                    }
                    _ => outage.get_or_init(|| error).to_string(),
                },
                Err(error) => return Err(error),
            };
            let reason = Redactor::from_environment().text(&reason).into_owned();
            unfetched.push(Unfetched { name, reason });
        }
        self.store().lend_blobs(entry);
        Ok(unfetched)
    }

    /// The ids of the runs of the ledger that `specs` name.
    fn entries(&self, specs: &[String], progress: &dyn Progress) -> Result<Vec<Digest>, Error> {
        let mut ids = Vec::new();
        for spec in specs {
            let id = match self.target(spec, progress)? {
                Target::Entry(id) => Some(id),
                Target::Path(_) => self.resolve(spec, progress)?.id,
            };
            let id = id.filter(|id| self.store().contains(id));
            ids.push(id.ok_or_else(|| Error::NotInLedger { spec: spec.clone() })?);
        }
        Ok(ids)
    }
}
