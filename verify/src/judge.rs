//! The one judge: nothing else sets a verdict or a decision, or edits a report.
//!
//! [`compare`] gathers all that is known of two runs (`case`), takes the first row of the table that applies
//! (`verdict`), and holds that against the flags (`decision`).

mod bisection;
mod case;
mod decision;
mod diagnosis;
mod findings;
mod gate;
mod group;
mod likeness;
mod options;
mod replay;
mod report;
mod stacks;
#[cfg(test)]
mod tests;
mod verdict;

pub use self::bisection::{Conclusion, Search, conclude};
pub use self::gate::{GateOptions, check_run, judge};
pub use self::group::{compare_by_name, compare_folder, compare_many};
pub use self::likeness::{Observed, Referee};
pub use self::options::Options;
pub use self::replay::{precision_of, replay_precision};
pub use self::report::compare;
