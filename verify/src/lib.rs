//! Internal to `ledger`, with no stable interface: the comparison of two runs.

pub mod facts;
pub mod render;
mod values;

pub use values::*;
