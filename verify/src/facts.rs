//! Which facts differ between runs, and how much that matters.

mod agreement;
mod compare;
mod diff;
mod measurements;
mod summary;
#[cfg(test)]
mod tests;

pub use compare::{FactComparison, compare_facts};
pub use diff::text_diff;
pub use ledger_schemas::Classes;
pub use summary::side;
