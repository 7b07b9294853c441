//! Files that describe a machine or a server, and no run.

use ledger_schemas::{FactKey, Group, PRODUCER_REPLY};
use serde_json::Value;

use crate::device;
use crate::draft::Draft;
use crate::tree::{Object, Take};

/// The `producer` of what `nvidia-smi` and its like print.
pub(crate) const PRODUCER_DEVICE: &str = "device report";

/// Reads `text` if it is the output of `nvidia-smi`, `nvcc` or `collect_env`.
pub(crate) fn report(text: &str, draft: &mut Draft) -> bool {
    device::report(text)
        .map(|facts| add_report(facts, text.trim().into(), draft))
        .is_some()
}

/// Reads `document` if it is the output of `rocm-smi --json`.
pub(super) fn rocm(document: &Object, draft: &mut Draft) -> bool {
    device::rocm(document)
        .map(|facts| add_report(facts, document.clone().into(), draft))
        .is_some()
}

/// The rest of a report is clocks, temperatures and processes.
fn add_report(facts: Vec<(FactKey, Value)>, whole: Value, draft: &mut Draft) {
    // Where a report gives a fact twice, its first word is the more exact.
    for (key, value) in facts.into_iter().rev() {
        draft.set(key, value);
    }
    draft.hidden.put("report", &whole);
    draft.set_producer(PRODUCER_DEVICE);
}

/// Reads `document` if it is the reply to `GET /v1/models`.
pub(super) fn served_models(document: &mut Object, draft: &mut Draft) -> bool {
    let models = document
        .get("data")
        .and_then(Value::as_array)
        .map_or(&[][..], Vec::as_slice);
    if models.is_empty() || models.iter().any(|model| model["object"] != "model") {
        return false;
    }
    let first = &models[0];
    let facts = [
        (
            FactKey::ModelId,
            first
                .get("root")
                .filter(|root| root.is_string())
                .or(first.get("id")),
        ),
        (FactKey::EngineName, first.get("owned_by")),
        (
            FactKey::MaxModelLen,
            first.get("max_model_len").or(first.pointer("/meta/n_ctx")),
        ),
    ];
    for (key, value) in facts {
        draft.set(key, value.cloned());
    }
    draft.set(
        Group::Model.key("served"),
        models
            .iter()
            .map(|model| model["id"].clone())
            .collect::<Value>(),
    );
    for model in document.objects_mut("data") {
        draft.hidden.take(model, "id object created permission");
    }
    draft.add_in(Group::Model, &["listed"], document.take_value("data"));
    draft.hidden.put("models", &std::mem::take(document).into());
    draft.set_producer(PRODUCER_REPLY);
    true
}
