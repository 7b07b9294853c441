//! One thing that was noticed about a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much a [`Finding`] matters, from least to most.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Worth knowing.
    Note,
    /// May mislead, but fails nothing.
    Warning,
    /// Fails a gate.
    Failure,
}

/// An observation, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The rule, as a stable name such as `non-finite`.
    pub id: String,
    /// How much it matters.
    pub level: Level,
    /// What was seen, and where.
    pub message: String,
    /// What to do next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// The fact or column that it is about, if it is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl Finding {
    /// A finding of [`Level::Note`].
    pub fn note(id: &str, message: impl Into<String>) -> Self {
        Self {
            id: id.to_owned(),
            level: Level::Note,
            message: message.into(),
            advice: None,
            path: None,
        }
    }

    /// A finding of [`Level::Warning`].
    pub fn warning(id: &str, message: impl Into<String>) -> Self {
        Self {
            level: Level::Warning,
            ..Self::note(id, message)
        }
    }

    /// A finding of [`Level::Failure`].
    pub fn failure(id: &str, message: impl Into<String>) -> Self {
        Self {
            level: Level::Failure,
            ..Self::note(id, message)
        }
    }

    /// Names the fact or column that it is about.
    pub fn about(self, path: impl Into<String>) -> Self {
        Self {
            path: Some(path.into()),
            ..self
        }
    }

    /// Adds what to do next.
    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self {
            advice: Some(advice.into()),
            ..self
        }
    }
}
