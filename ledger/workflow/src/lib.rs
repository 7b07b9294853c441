//! Internal to `ledger`, with no stable interface: what each command does.

pub mod engine;
pub mod review;
