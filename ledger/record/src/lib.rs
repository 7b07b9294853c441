//! Internal to `ledger`, with no stable interface: running a command and watching it.

pub mod hook;
pub mod server;
pub mod wrapper;
