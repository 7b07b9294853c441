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
    /// Keys of a later release.
    #[serde(flatten)]
    pub extra: Extra,
}

impl Baseline {
    /// Reads the text of the baseline file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, StoreError> {
        let value = strict::parse(text, path, FORMAT, VERSION)?;
        let mut baseline: Self =
            serde_json::from_value(value).map_err(|error| StoreError::malformed(path, error))?;
        baseline
            .extra
            .retain(|key, _| key != "format" && key != "version");
        Ok(baseline)
    }

    pub(crate) fn to_text(&self) -> String {
        #[derive(Serialize)]
        struct File<'a> {
            format: &'a str,
            version: u32,
            #[serde(flatten)]
            baseline: &'a Baseline,
        }
        format!(
            "{:#}\n",
            json!(File {
                format: FORMAT,
                version: VERSION,
                baseline: self
            })
        )
    }
}
