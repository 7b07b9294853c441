//! The run that later runs of a name are compared with.

use std::path::Path;

use ledger_schemas::{Digest, Extra};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{StoreError, strict};

const FORMAT: &str = "ledger-baseline";
const VERSION: u32 = 1;

/// The content of a baseline file, the ledger's only file that changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// The run.
    pub run: Digest,
    /// The baseline before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Digest>,
    /// Why it was moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The fingerprints of the latest versions of this file that were known when the reason was given.
    ///
    /// The reason excuses a move from one of those, and from no other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub follows: Vec<String>,
    /// Keys of a later release.
    #[serde(flatten)]
    pub extra: Extra,
}

impl Baseline {
    /// Reads the text of the baseline file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, StoreError> {
        strict::parse_as(text, path, FORMAT, VERSION)
    }

    /// Tells this version of the file from every other, even from an earlier one that named the same run.
    pub fn fingerprint(&self) -> String {
        let content = json!([self.run, self.replaces, self.reason, self.follows]);
        Digest::of(content.to_string().as_bytes())
            .short()
            .to_owned()
    }

    pub(crate) fn to_text(&self) -> String {
        strict::to_text(self, FORMAT, VERSION)
    }
}
