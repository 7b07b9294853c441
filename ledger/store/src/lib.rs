//! Internal to `ledger`, with no stable interface: the ledger on disk. `docs/reference/formats.md` specifies its files.
//!
//! Every file but a baseline is written once, under the hash of its content, so writers need no lock.

mod baseline;
mod blob;
mod check;
mod columns;
mod disk;
mod error;
mod excerpt;
mod head;
mod local;
mod owner;
mod pending;
mod place;
mod portable;
mod remote;
mod sealed;
mod statement;
mod store;
mod strict;
#[cfg(test)]
mod tests;

pub use baseline::Baseline;
pub use check::Checked;
pub use error::StoreError;
pub use head::Head;
pub use local::blobs_named;
pub use pending::Pending;
pub use place::Place;
pub use remote::{Remote, RemoteError, Revision};
pub use sealed::{FORMAT, Sealed};
pub use statement::{Redaction, Vouch, texts_blob};
pub use store::{FOLDER, Store};
