//! Internal to `ledger`, with no stable interface: readers of other programs' files.

mod error;
pub mod json;
pub mod locks;
pub mod secrets;
pub mod text;

pub use error::{Problem, ReadError};
