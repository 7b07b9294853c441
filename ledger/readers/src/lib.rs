//! Internal to `ledger`, with no stable interface: readers of other programs' files.

pub mod locks;
pub mod secrets;
