//! How the timed calls of two runs differ.

use schemars::JsonSchema;
use serde::Serialize;

use crate::Decision;

/// Whether B's calls are slower than A's. Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SpeedFinding {
    /// The interval rules out a change that matters.
    Same,
    /// Surely faster.
    Faster,
    /// The calls are too few, or vary too much, to say.
    Undecided,
    /// Surely slower.
    Slower,
}

impl SpeedFinding {
    /// The word used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Faster => "faster",
            Self::Undecided => "undecided",
            Self::Slower => "slower",
        }
    }
}

/// Which part of a group's calls is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Statistic {
    /// The middle call.
    Median,
    /// The call that a tenth are slower than; up to a quarter, in a group of under 40.
    Tail,
    /// The call that a hundredth are slower than, in a group of 400 or more.
    P99,
    /// The slowest call, in a group too small to have a tail.
    Slowest,
}

impl Statistic {
    /// The word used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Median => "median",
            Self::Tail => "tail",
            Self::P99 => "p99",
            Self::Slowest => "slowest",
        }
    }
}

/// One time or rate of one group of calls, in both runs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Speed {
    /// The field of the calls; or `draft_acceptance` or `time_per_step_ms`, which are worked out from them.
    pub name: String,
    /// What was asked, then cold or warm. `all calls` pools the groups, each as a multiple of its median in A.
    pub group: String,
    /// Which part of the group.
    pub statistic: Statistic,
    /// How many calls A and B have.
    pub calls: [u64; 2],
    /// Its value in A.
    pub a: f64,
    /// Its value in B.
    pub b: f64,
    /// B over A.
    pub ratio: f64,
    /// The 90% interval of `ratio`; `null` if the calls are too few.
    pub interval: Option<[f64; 2]>,
    /// How many times slower B is: `ratio` for a time, and its inverse for a rate.
    pub slowdown: f64,
    /// Whether B is slower.
    pub finding: SpeedFinding,
    /// `--max-slowdown`, where it applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bound: Option<f64>,
    /// Whether it keeps within the bound. `null` if there is none, or if it is within it on too few calls to tell.
    pub decision: Option<Decision>,
}

impl Speed {
    /// The name of the group that pools the others.
    pub const ALL_CALLS: &str = "all calls";
}
