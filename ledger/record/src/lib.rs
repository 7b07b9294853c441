//! Internal to `ledger`, with no stable interface: running a command and watching it.

pub mod hook;
