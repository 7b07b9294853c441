//! Why the values moved: the signatures that known faults leave, each tied to the facts that could explain it.

mod evidence;
mod inputs;
mod places;
mod shapes;

use ledger_schemas::{Cause, Change, Class, FactKey, Group};

pub(super) use self::evidence::Evidence;
pub(super) use self::places::{few_sequences, single_token};

/// A known cause.
struct Signature {
    id: &'static str,
    /// Gives the evidence, if the values show this cause.
    find: fn(&Evidence<'_>) -> Option<String>,
    /// A changed fact could explain it if its path holds one of these.
    words: &'static [&'static str],
    next_step: &'static str,
}

/// The words of a cause that any change could explain.
const ANY_FACT: &[&str] = &[""];

/// A change in the user's code or in the engine can cause anything.
fn is_software(key: &FactKey) -> bool {
    match key {
        FactKey::EngineName | FactKey::EngineVersion | FactKey::EngineFingerprint => true,
        FactKey::Member(Group::Packages, name) => ["vllm", "sglang", "transformers"]
            .iter()
            .any(|engine| name.starts_with(engine)),
        _ => key.is_in(Group::Code) || key.is_in(Group::Git),
    }
}

/// The most specific first.
const SIGNATURES: [Signature; 14] = [
    Signature {
        id: "shifted",
        find: shapes::shifted,
        words: &["echo", "speculative"],
        next_step: "check the slicing: the logits at one position score the next token",
    },
    Signature {
        id: "tokenisation",
        find: inputs::tokenisation,
        words: &["token", "template", "vocab", "merges", "bos"],
        next_step: "compare the tokenizer, the chat template and whether special tokens are added",
    },
    Signature {
        id: "prompts",
        find: inputs::prompts,
        words: &["input", "template", "tokenizer", "prompt", "fewshot"],
        next_step: "compare the inputs, and the code or template that builds the prompts",
    },
    Signature {
        id: "temperature",
        find: shapes::temperature,
        words: &[
            "temperature",
            "logprobs_mode",
            "logprob",
            "logit",
            "generation_config",
        ],
        next_step: "ask both engines for raw logprobs, taken before temperature",
    },
    Signature {
        id: "renormalised",
        find: shapes::renormalised,
        words: &[
            "top_k",
            "top_p",
            "min_p",
            "logprob",
            "grammar",
            "guided",
            "vocab",
            "generation_config",
        ],
        next_step: "ask both engines for raw logprobs, taken before top-k, top-p and any grammar",
    },
    Signature {
        id: "long-context",
        find: places::long_context,
        words: &[
            "window",
            "rope",
            "max_model_len",
            "ctx",
            "context",
            "chunk",
            "attention",
            "trunc",
            "config.json",
        ],
        next_step: "compare the attention window, RoPE scaling, truncation and chunked prefill",
    },
    Signature {
        id: "precision",
        find: shapes::precision,
        words: &["dtype", "tf32", "precision", "autocast", "quantiz"],
        next_step: "run both at one precision, or give the coarser one with `--dtype` if the change is meant",
    },
    Signature {
        id: "rounding",
        find: shapes::rounding,
        words: &[
            "gpu",
            "cpu",
            "cuda",
            "batch",
            "attention",
            "torch",
            "libraries",
        ],
        next_step: "leave out `--tolerance` for a limit that follows the precision, or run in a finer one",
    },
    Signature {
        id: "decoding",
        find: inputs::decoding,
        words: &["sampling", "seed", "generation_config", "penalty"],
        next_step: "compare the sampling settings",
    },
    Signature {
        id: "scoring",
        find: inputs::scoring,
        words: &["input", "metric"],
        next_step: "compare the code that turns the logprobs into that metric",
    },
    Signature {
        id: "offset",
        find: shapes::offset,
        words: &["batch", "pad", "bos", "eos", "token"],
        next_step: "check whether one side scores padding, or a first or last special token",
    },
    Signature {
        id: "single-token",
        find: places::single_token,
        words: &["speculative", "chunk", "parallel"],
        next_step: "look at the edges of chunks and shards there, and at whatever wrote or copied the file",
    },
    Signature {
        id: "few-sequences",
        find: places::few_sequences,
        words: &[
            "batch",
            "max_num_seqs",
            "prefix_cach",
            "speculative",
            "pad",
            "input",
        ],
        next_step: "run those sequences alone; look at padding, prefix caching and speculative decoding",
    },
    Signature {
        id: "outputs",
        find: inputs::outputs,
        words: ANY_FACT,
        next_step: "record logprobs on both sides: they tell a near-tie from a real change",
    },
];

const UNDO_CHANGES: &str = "undo the changes one at a time, first to last";
const LOOK_FURTHER: &str =
    "`ledger replay` shows which run is right; `ledger record` sees more facts";

/// The causes that the values show, likeliest first.
pub(super) fn causes(evidence: &Evidence<'_>, changes: &[Change]) -> Vec<Cause> {
    let mut found = Vec::new();
    for known in &SIGNATURES {
        if let Some(shown) = (known.find)(evidence) {
            found.push(cause(
                known.id,
                shown,
                suspects(changes, known.words),
                known.next_step,
            ));
        }
    }
    if found.is_empty() {
        found.push(no_signature(evidence, changes));
    }
    found
}

/// Says what the differences look like, and claims no more. Every changed fact is a suspect.
fn no_signature(evidence: &Evidence<'_>, changes: &[Change]) -> Cause {
    let facts = suspects(changes, ANY_FACT);
    if let Some(shown) = shapes::unrelated(evidence) {
        return cause(
            "unrelated",
            shown,
            facts,
            "check that both sides scored the same tokens, with the same model",
        );
    }
    let next_step = if facts.is_empty() {
        LOOK_FURTHER
    } else {
        UNDO_CHANGES
    };
    match places::diffuse(evidence) {
        Some(shown) => cause("diffuse", shown, facts, next_step),
        None => cause(
            "unexplained",
            "the differences fit no known pattern".to_owned(),
            facts,
            next_step,
        ),
    }
}

fn cause(id: &str, mut evidence: String, facts: Vec<String>, next_step: &str) -> Cause {
    if facts.is_empty() {
        evidence += "; no recorded change explains it";
    }
    Cause {
        id: id.to_owned(),
        evidence,
        facts,
        next_step: next_step.to_owned(),
    }
}

/// The changed facts whose path holds one of `words`, then those of the software.
fn suspects(changes: &[Change], words: &[&str]) -> Vec<String> {
    let (mut named, mut software) = (Vec::new(), Vec::new());
    for change in changes {
        // A result is an effect of drift, not a cause.
        if !change.class.is_material() || change.class == Class::Result {
            continue;
        }
        let path = change.path.to_lowercase();
        if words.iter().any(|word| path.contains(word)) {
            named.push(change.path.clone());
        } else if is_software(&FactKey::parse(&change.path).general()) {
            software.push(change.path.clone());
        }
    }
    named.extend(software);
    named
}
