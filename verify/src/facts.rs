//! Which facts differ between runs, and how much that matters.

mod agreement;
mod compare;
mod diff;
mod group;
mod measurements;
mod summary;
#[cfg(test)]
mod tests;

pub use compare::{FactComparison, compare_facts};
pub use group::{compare_by_name, compare_folder, compare_many};
pub use ledger_schemas::Classes;
pub use summary::side;
