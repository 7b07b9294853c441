//! Which facts differ between runs, and how much that matters.

mod agreement;
mod classes;
mod compare;
mod diff;
mod measurements;
mod summary;

pub use classes::Classes;
pub use compare::{FactComparison, compare_facts};
pub use summary::side;
