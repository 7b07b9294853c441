//! Which precision the noise limit follows.

use ledger_schemas::{PRODUCER_REPLY, Precision, Run};
use serde_json::Value;

use super::rounding::Rounding;

/// A precision, and the clause that says why it was chosen.
pub(super) struct Choice {
    pub precision: Precision,
    pub why: String,
    /// Whether nothing showed it.
    pub assumed: bool,
    /// Whether the baseline is the reply of a server that says neither what it runs nor in what precision.
    pub unknown_server: bool,
}

/// `--dtype`, else the baseline's as recorded, else as its rounding shows, else what such a file usually holds.
pub(super) fn choose(asked: Option<Precision>, baseline: &Run, [a, b]: &[Rounding; 2]) -> Choice {
    let (recorded, facts) = (recorded(baseline), &baseline.manifest.facts);
    let is_named = facts
        .value("engine.name")
        .or(facts.value("server.engine.name"))
        .is_some();
    let unknown_server = is_reply(baseline) && !is_named && asked.is_none() && recorded.is_none();
    let known = |precision, why| Choice {
        precision,
        why,
        assumed: false,
        unknown_server,
    };
    let assumed = |precision, why: &str| Choice {
        precision,
        why: why.to_owned(),
        assumed: true,
        unknown_server,
    };
    // Large float16 logits look like small bfloat16 ones, but nothing is far coarser than bfloat16.
    let outdone = a.step.zip(b.step).is_some_and(|(a, b)| b >= 8.0 * a);
    let shown = a.precision().map(|(precision, evidence)| {
        (
            if outdone {
                Precision::Float16
            } else {
                precision
            },
            evidence,
        )
    });
    match (asked, recorded, shown) {
        (Some(precision), ..) => known(precision, "as asked".to_owned()),
        // Visible rounding outranks a recorded float32: something narrower is in the pipeline.
        (_, Some((precision, fact)), shown)
            if precision > Precision::Float32 || shown.is_none() =>
        {
            known(precision, format!("since A records {fact}"))
        }
        (.., Some((precision, evidence))) => {
            known(precision, format!("inferred because A's {evidence}"))
        }
        _ if is_reply(baseline) => {
            assumed(Precision::Bfloat16, "assumed because A is a server's reply")
        }
        _ => assumed(
            Precision::Float32,
            "assumed because A records no precision and shows no rounding",
        ),
    }
}

/// The narrowest precision that the run records, and the fact that says so.
pub(super) fn recorded(run: &Run) -> Option<(Precision, String)> {
    let facts = run.manifest.facts.seen();
    let settings = facts.filter(|(path, _)| {
        ["settings.", "server.", "models."]
            .iter()
            .any(|top| path.starts_with(top))
    });
    let found = settings.filter_map(|(path, value)| Some((implied_by(path, value)?, path, value)));
    // Of equals the last wins, so the shortest path goes last.
    let (precision, path, value) =
        found.max_by_key(|&(precision, path, _)| (precision, std::cmp::Reverse(path.len())))?;
    Some((
        precision,
        format!(
            "{path} = {}",
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        ),
    ))
}

fn implied_by(path: &str, value: &Value) -> Option<Precision> {
    let name = path.rsplit('.').next()?;
    // TF32 keeps float16's 11 bits. cuDNN's switch is on by default, and governs only convolutions.
    let tf32 = match value {
        Value::Bool(on) => *on && name.contains("tf32") && !path.contains("cudnn"),
        Value::String(mode) => {
            name.ends_with("matmul_precision")
                && matches!(mode.as_str(), "high" | "medium" | "tf32")
        }
        _ => false,
    };
    if tf32 {
        return Some(Precision::Float16);
    }
    let text = value.as_str()?;
    if name.contains("dtype") || name == "autocast" {
        // An 8-bit cache rounds afresh in each run, so it is at least as noisy as the coarsest format here.
        return text
            .parse()
            .ok()
            .or(text.contains('8').then_some(Precision::Bfloat16));
    }
    // So do the activations that quantised kernels take.
    let quantised = name == "quantization"
        && !matches!(text.to_lowercase().as_str(), "" | "none" | "null" | "false");
    quantised.then(|| text.parse().unwrap_or(Precision::Bfloat16))
}

fn is_reply(run: &Run) -> bool {
    let facts = &run.manifest.facts;
    let mut paths = facts
        .seen()
        .map(|(path, _)| path)
        .chain(facts.unknown().map(|(path, _)| path));
    run.manifest.producer == PRODUCER_REPLY
        || paths.any(|path| path.split('.').next() == Some("server"))
}
