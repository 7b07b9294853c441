//! How a result, such as an accuracy, differs between two runs.

use schemars::JsonSchema;
use serde::Serialize;

/// What accounts for the difference in a result. Ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MetricFinding {
    /// It does not differ.
    #[default]
    Equal,
    /// Only one run has it. This does not change the verdict.
    Unknown,
    /// Rounding noise could have moved it this far, or its interval lies inside the margin.
    Noise,
    /// It differs, and the runs cannot show whether that is chance.
    Undecided,
    /// It differs, and noise does not account for that.
    Moved,
}

impl MetricFinding {
    /// The word used in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Equal => "equal",
            Self::Unknown => "unknown",
            Self::Noise => "noise",
            Self::Undecided => "undecided",
            Self::Moved => "moved",
        }
    }
}

/// One result in both runs: a metric of the rows, or an aggregate. `null` does not apply, or is not finite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Metric {
    /// The field of the rows, or the aggregate's path below `result.`.
    pub name: String,
    /// Its value in A; for a metric of the rows, their mean.
    pub a: Option<f64>,
    /// Its value in B.
    pub b: Option<f64>,
    /// How many rows were paired.
    pub n: Option<u64>,
    /// How many questions those rows are samples of. The test and the interval count questions.
    pub questions: Option<u64>,
    /// B minus A, over the questions that both have.
    pub delta: Option<f64>,
    /// The 95% interval of `delta`.
    pub interval: Option<[f64; 2]>,
    /// In how many paired rows it fell.
    pub broke: Option<u64>,
    /// In how many paired rows it rose.
    pub fixed: Option<u64>,
    /// Whether every row holds 0 or 1.
    pub binary: bool,
    /// The two-sided p-value of the test for a shift, before the correction for several metrics.
    pub p_value: Option<f64>,
    /// The smallest true difference that these rows would show four times in five.
    pub decidable: Option<f64>,
    /// `--margin`, where it was held against the interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<f64>,
    /// What accounts for the difference.
    pub finding: MetricFinding,
    /// Why that is the finding, in a few words.
    pub why: String,
    /// For an aggregate, the metric of the rows that it was computed from in both runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
    /// The rows in which it differs, the largest fall first; at most 100.
    pub flips: Vec<Flip>,
}

/// A row whose metric differs.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Flip {
    /// The row.
    pub row: String,
    /// The metric in A.
    pub a: f64,
    /// The metric in B.
    pub b: f64,
    /// The output that A graded; a long one is cut in the middle.
    pub output_a: Option<String>,
    /// The output that B graded.
    pub output_b: Option<String>,
}
