//! One run at a glance.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Digest, Status};

/// The facts that people ask for first. `null` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Summary {
    /// The hub id, served name or folder.
    pub model: Option<String>,
    /// The model's commit.
    pub revision: Option<String>,
    /// The name of each GPU.
    pub gpus: Option<Vec<String>>,
    /// The GPU driver's version.
    pub driver: Option<String>,
    /// How many packages are listed.
    pub packages: Option<u64>,
    /// How many sequences there are.
    pub sequences: u64,
    /// How many scored tokens and summed scores there are.
    pub logprobs: u64,
    /// How many values are NaN or infinite.
    pub non_finite: u64,
}

/// A run as a report names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Side {
    /// The path or name that the user gave.
    pub label: String,
    /// The run's id, if it is stored.
    pub id: Option<Digest>,
    /// The run's name.
    pub name: String,
    /// How it ended.
    pub status: Status,
    /// Its main facts.
    pub summary: Summary,
}
