//! Which facts differ between runs, and how much that matters.

mod agreement;
mod classes;
mod compare;
mod diff;
mod group;
mod measurements;
mod summary;
#[cfg(test)]
mod tests;

pub use classes::Classes;
pub use compare::{FactComparison, compare_facts};
pub use group::{compare_by_name, compare_folder, compare_many};
pub use summary::side;
