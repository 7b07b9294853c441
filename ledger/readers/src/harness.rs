//! Documents whose program is known, and which the general rules alone would read less exactly.

pub(crate) mod inspect;
pub(crate) mod lm_eval;

use ledger_schemas::PRODUCER_REPLY;
use serde_json::{Map, Value};

use crate::other_text::{self, PRODUCER_DEVICE};
use crate::reading::Reader;
use crate::{Problem, device};

type Object = Map<String, Value>;

/// Reads `document` if it is of a known kind.
pub(crate) fn read(document: &mut Object, reader: &mut Reader) -> Result<bool, Problem> {
    if let Some(facts) = device::rocm(document) {
        reader.reading.set_facts(facts, PRODUCER_DEVICE);
    } else if let Some(facts) = served_models(document) {
        reader.reading.set_facts(facts, PRODUCER_REPLY);
    } else if document.contains_key("_meta") && document.contains_key("default") {
        return other_text::lock(&Value::from(document.clone()).to_string(), reader);
    } else if lm_eval::is_results(document) {
        lm_eval::results(std::mem::take(document), reader)?;
    } else if inspect::is_log(document) {
        inspect::log(std::mem::take(document), reader)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// The reply to `GET /v1/models`.
fn served_models(document: &Object) -> Option<Vec<(String, Value)>> {
    let models = document
        .get("data")?
        .as_array()
        .filter(|models| models.iter().all(|model| model["object"] == "model"))?;
    let first = models.first()?;
    let facts = [
        (
            "model.id",
            first
                .get("root")
                .filter(|root| root.is_string())
                .or(first.get("id"))
                .cloned(),
        ),
        (
            "model.served",
            Some(models.iter().map(|model| model["id"].clone()).collect()),
        ),
        ("engine.name", first.get("owned_by").cloned()),
        (
            "settings.engine.max_model_len",
            first
                .get("max_model_len")
                .or(first.pointer("/meta/n_ctx"))
                .cloned(),
        ),
    ];
    Some(
        facts
            .into_iter()
            .filter_map(|(path, value)| Some((path.to_owned(), value?)))
            .collect(),
    )
}

/// Records each leaf of `value` below `path` as it is, with no guess at what it means.
fn set_leaves(reader: &mut Reader, path: &str, value: Value) {
    let mut leaves = Vec::new();
    crate::facts::flatten(&mut vec![path.to_owned()], value, &mut leaves);
    for leaf in leaves
        .into_iter()
        .filter(|leaf| !(leaf.value.is_string() && crate::secrets::is_secret_name(leaf.key())))
    {
        let value = crate::facts::tidy(&leaf.value, ledger_schemas::Class::Input);
        reader.reading.run.manifest.facts.set(leaf.dotted(), value);
    }
}
