//! The class of a foreign file's own field.
//!
//! A guess may promote a field, and never conceal it. So one word of a name is enough to make a field a result or an
//! input. To be hidden, or to be a measurement, the name as a whole must say so and the value must agree: those rules
//! are in `incidental` and `measurement`. What no rule knows is a setting.

mod incidental;
mod measurement;

use serde_json::Value;

use super::{Class, Name, looks};

/// Words that name a score, of one row or of a whole run.
const METRICS: &str = "accuracy acc f1 bleu rouge rouge1 rouge2 rouge_l chrf em exact_match pass passed perplexity ppl \
    loss mae mse rmse wer cer auc auroc recall precision correct reward score scores logprob nll ll loglikelihood \
    log_likelihood entropy kl delta diff gain margin overlap agreement stderr error errors failed failures success \
    successes succeeded finite nan nans mean avg median win wins winrate lose tie ties fraction frac bpb bits_per_byte grade solved pearson \
    spearman ndcg mrr map mcc";
/// Verbs that make a name that of a switch, as in `enable_nan_detection`.
const SWITCHES: &str = "enable enabled disable disabled use allow skip ignore require compute log return report no with \
    include save show force keep do higher";
const OUTPUT_TEXTS: &str = "completion response output outputs generation generated_text prediction pred preview head \
    excerpt snippet answer text content status finish_reason stop_reason verdict result";
const RESULT_BLOCKS: &str = "result results metrics scores summary eval_results evaluation aggregate aggregates stats \
    outputs output artifact artifacts";
const SETTINGS_BLOCKS: &str = "args arguments config configs configuration cfg params parameters settings options kwargs \
    hyperparameters hparams sampling request engine thresholds spec server_info";
/// Blocks that describe the machine and its software.
pub const ENVIRONMENT_BLOCKS: &str = "env environment runtime hardware system system_info machine platform stack gpu gpus cpu cuda device";
const INPUTS: &str = "input inputs dataset datasets data corpus prompt prompts messages question doc instruction \
    system_instruction instance references reference gold target";
const MODEL_PARTS: &str = "model weights tokenizer template adapter lora checkpoint ckpt";
const DIGESTS: &str = "sha256 sha sha1 md5 hash hashes digest checksum blake3";
/// Words that make a number a bound that someone chose.
const BOUNDS: &str = "timeout budget limit cap interval reserve threshold tolerance mem_fraction memory_fraction offload \
    swap_space deadline slo sla";

/// A field of a foreign file: the keys that lead to it, and its value.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    key: &'a Name,
    parents: &'a [Name],
    /// Of a list, its first item.
    value: &'a Value,
    is_in_row: bool,
}

impl<'a> Field<'a> {
    /// A field that describes a whole run.
    pub fn new(names: &'a [Name], value: &'a Value) -> Self {
        static NAMELESS: std::sync::LazyLock<Name> = std::sync::LazyLock::new(Name::default);
        let (key, parents) = names.split_last().unwrap_or((&NAMELESS, &[]));
        let mut value = value;
        while let Some(first) = value.get(0) {
            value = first;
        }
        Self {
            key,
            parents,
            value,
            is_in_row: false,
        }
    }

    /// A field of one row among several.
    pub fn in_row(names: &'a [Name], value: &'a Value) -> Self {
        Self {
            is_in_row: true,
            ..Self::new(names, value)
        }
    }

    /// Its class: the first that applies.
    pub fn class(&self) -> Class {
        if self.key.ends(DIGESTS) {
            self.class_of_digest()
        } else if self.is_incidental() {
            Class::Incidental
        } else if self.is_measurement() {
            Class::Measurement
        } else if self.is_result() {
            Class::Result
        } else if self.is_label() || self.is_shell_variable() {
            Class::Minor
        } else if self.key.starts("harness runner script code") && self.number().is_none() {
            Class::Code
        } else if self.is_of_model() {
            Class::Model
        } else if self.is_in_input()
            || (self.key.has(INPUTS) && self.value.is_string() && self.number().is_none())
        {
            Class::Input
        } else if !self.is_configured()
            && self
                .parents
                .iter()
                .any(|parent| parent.is(ENVIRONMENT_BLOCKS))
        {
            Class::Environment
        } else {
            Class::Settings
        }
    }

    /// Whether it is named as a score is, or lies in a block of scores.
    pub fn is_named_metric(&self) -> bool {
        self.key.has(METRICS)
            || self
                .parents
                .iter()
                .any(|parent| parent.is("metrics scores score"))
    }

    /// Whether it lies in a block of settings, such as `args`.
    pub fn is_configured(&self) -> bool {
        self.is_within(SETTINGS_BLOCKS)
    }

    /// Whether its name makes it a bound or a seed, which somebody chose.
    pub fn is_chosen(&self) -> bool {
        // `max_new_tokens` is a bound, and `max_abs_error` is the largest that was seen.
        let is_bound = self.key.starts("max min")
            && self.key.words().nth(1).is_some()
            && !self.key.has("abs diff delta error logprob score");
        is_bound || self.key.has(BOUNDS) || self.key.has("seed")
    }

    fn text(&self) -> &str {
        self.value.as_str().unwrap_or_default()
    }

    fn number(&self) -> Option<f64> {
        looks::quantity(self.value)
    }

    fn is_within(&self, blocks: &str) -> bool {
        self.parents.iter().any(|parent| parent.ends(blocks))
    }

    fn mentions(&self, words: &str) -> bool {
        self.key.has(words) || self.parents.iter().any(|parent| parent.has(words))
    }

    /// A digest has the class of what it is a digest of.
    fn class_of_digest(&self) -> Class {
        if self.mentions(INPUTS) {
            Class::Input
        } else if self.mentions("output outputs artifact result results completion response text") {
            Class::Result
        } else if self.mentions(MODEL_PARTS) {
            Class::Model
        } else if self.mentions("config") {
            Class::Settings
        } else {
            Class::Code
        }
    }

    fn is_in_input(&self) -> bool {
        self.parents
            .iter()
            .any(|parent| parent.is(INPUTS) && !parent.is("data"))
    }

    fn is_of_model(&self) -> bool {
        let is_in_model = self
            .parents
            .first()
            .is_some_and(|first| first.is("model tokenizer adapter lora"));
        (is_in_model && !self.is_within("kwargs"))
            || (self.key.starts("model adapter lora") && !self.is_configured())
    }

    fn is_result(&self) -> bool {
        let key = self.key;
        if self.is_configured()
            || self.is_chosen()
            || self.is_in_input()
            || key.ends("index idx id")
        {
            return false;
        }
        let is_named = match (self.value, self.number()) {
            (Value::Bool(_), _) => {
                key.has(METRICS) && !key.starts(SWITCHES) && !key.ends("enabled disabled")
            }
            (Value::Null, _) => key.has(METRICS),
            (_, Some(number)) => {
                let is_rate =
                    key.ends("rate") && !key.has("request learning arrival sample sampling");
                let is_count = key.has("completed generated");
                // Nobody types a setting with many digits, so such a number is something that the run worked out.
                let is_worked_out = looks::is_computed(number)
                    && !self.is_within(ENVIRONMENT_BLOCKS)
                    && !self.is_in_row;
                key.has(METRICS) || is_rate || is_count || (is_worked_out && !self.is_of_model())
            }
            _ => key.ends(OUTPUT_TEXTS) || key.starts("predicted"),
        };
        // A row's `outputs` holds all that came back, counts and flags too, and not only marks.
        let is_among_outputs = self.is_in_row && self.is_within("output outputs");
        is_named || (self.is_within(RESULT_BLOCKS) && !is_among_outputs && !key.is("name alias"))
    }
}

#[cfg(test)]
mod tests;
