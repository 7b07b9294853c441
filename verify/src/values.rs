//! Whether the values of a run are real, how far they moved, and why. The judge makes a verdict of that.
//!
//! [`ValueComparison`] joins the sequences of two runs (`join`), measures their differences in one pass (`pass`), holds
//! them against a model of rounding noise (`noise`, `bounds`, `limit`), and explains what is left over (`causes`).
//! `noise` derives the model.

mod alternatives;
mod bounds;
mod causes;
mod comparison;
mod detail;
mod divergence;
mod doubts;
mod errors;
mod join;
mod limit;
mod metrics;
mod noise;
mod pass;
mod precision;
mod recorded;
mod repeats;
mod rounding;
mod rows;
mod statistics;
mod validity;
mod wording;

pub(crate) use self::comparison::{Calibration, LimitRequest, ValueComparison, precision_of_limit};
pub(crate) use self::divergence::Kind as DivergenceKind;
pub(crate) use self::join::{Pair, join, matching_sequences};
pub(crate) use self::rows::{has_scores, has_values, is_metric};
pub(crate) use self::validity::{Inspection, inspect};
pub(crate) use self::wording::{count, some_of};
