//! Files whose program is known, and which the general rules alone would read less exactly.

mod devices;
pub(crate) mod inspect;
pub(crate) mod lm_eval;
mod perplexity;

use ledger_schemas::{Group, PRODUCER_LOCK};
use serde_json::Value;

pub(crate) use self::devices::{PRODUCER_DEVICE, report as device_report};
pub(crate) use self::perplexity::log as perplexity_log;
use crate::draft::Draft;
use crate::error::Problem;
use crate::tree::Object;
use crate::{locks, phrase};

/// Lists of rows for the general reader, each with the keys under which it lay.
pub(crate) type Tables = Vec<(Vec<String>, Vec<Object>)>;

/// Reads `document` into `draft` if it is of a known kind, and gives back its rows.
pub(crate) fn read(document: &mut Object, draft: &mut Draft) -> Result<Option<Tables>, Problem> {
    if lm_eval::is_results(document) {
        return Ok(Some(lm_eval::results(std::mem::take(document), draft)));
    }
    if inspect::is_log(document) {
        return Ok(Some(vec![(
            Vec::new(),
            inspect::log(std::mem::take(document), draft),
        )]));
    }
    let is_pipfile = document.contains_key("_meta") && document.contains_key("default");
    let is_read = devices::rocm(document, draft)
        || devices::served_models(document, draft)
        || (is_pipfile && lock(&Value::from(document.clone()).to_string(), draft)?);
    Ok(is_read.then(Vec::new))
}

/// Reads `text` if it is a lock file. Its digest stands for all in it that is not a package's version.
pub(crate) fn lock(text: &str, draft: &mut Draft) -> Result<bool, Problem> {
    let Some(lock) = locks::parse_lock(text) else {
        return Ok(false);
    };
    draft.run.manifest.facts = lock
        .map_err(|error| Problem::Malformed(error.to_string()))?
        .facts();
    draft.set(Group::Locks.key("file.sha256"), phrase::sha256(text));
    draft.set_producer(PRODUCER_LOCK);
    Ok(true)
}
