//! Internal to `ledger`, with no stable interface: readers of other programs' files.
//!
//! A file is split into records (`records`). Each record is a line of the exchange format (`readouts`), a server's
//! reply (`wire`), a known harness's output (`harness`), or home-made (`document`, `rows`). What is left when the
//! values have been taken out becomes facts (`facts`). `docs/reading.md` states the rules.

mod delimited;
mod device;
mod document;
mod error;
mod facts;
mod folder;
mod harness;
mod join;
pub mod json;
pub mod locks;
mod name;
mod other_text;
mod phrase;
mod reading;
mod readouts;
mod records;
mod rows;
pub mod secrets;
mod steps;
pub mod text;
mod wire;

pub use error::{Problem, ReadError};
pub use folder::read_runs;
pub use readouts::read_readouts_lossy;
pub use records::read_objects;
pub use wire::{Reply, read_reply};
