//! Internal to `ledger`, with no stable interface: readers of other programs' files.
//!
//! Reading runs one way. `text` gives UTF-8, and `syntax` splits that into trees. A tree is a line of the exchange
//! format (`readouts`), a server's reply (`wire`), a known program's output (`harness`), or home-made (`general`).
//! Each of those takes out of the tree what it understands (`tree`), and what is left becomes facts (`facts`).
//! `file` and `folder` put the steps together. `docs/reference/readers.md` states the rules.

mod device;
mod draft;
mod error;
mod facts;
mod file;
mod folder;
mod found;
mod general;
mod harness;
mod hints;
pub mod json;
mod leaves;
pub mod locks;
mod phrase;
mod python;
mod readouts;
mod reply;
mod request;
pub mod secrets;
mod steps;
mod syntax;
pub mod text;
mod tree;
mod wire;

pub use error::{Problem, ReadError};
pub use folder::{Folder, list_files, read_runs};
pub use readouts::read_readouts_lossy;
pub use reply::{Reply, read_reply};
pub use syntax::records::read_objects;
