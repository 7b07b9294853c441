//! Internal to `ledger`, with no stable interface: the comparison of two runs.

pub mod facts;
pub mod history;
mod judge;
pub mod render;
pub mod results;
pub mod speed;
mod values;

pub use judge::*;
