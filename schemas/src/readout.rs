//! One sequence of a readout: a line of the JSONL exchange format.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Alternatives, Extra, Score, Scores, Token};

/// The key of [`Sequence::tool_calls`] among the other keys of a sequence.
pub const TOOL_CALLS: &str = "tool_calls";

/// Stored as a decimal string, because canonical JSON rounds integers above 2^53.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(into = "String")]
#[schemars(with = "String")]
pub struct Seed(pub u64);

impl From<Seed> for String {
    fn from(seed: Seed) -> Self {
        seed.0.to_string()
    }
}

impl<'de> Deserialize<'de> for Seed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let seed = value.as_u64().or_else(|| value.as_str()?.parse().ok());
        seed.map(Self)
            .ok_or_else(|| serde::de::Error::custom(format!("{value} is not a seed")))
    }
}

/// Who chose a sequence's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The model.
    Generated,
    /// The caller; the model only scored them.
    Forced,
}

/// What a sequence's values mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Meaning {
    /// Logprobs before temperature, penalties and truncation.
    Raw,
    /// Logprobs after some of those.
    Processed,
    /// Not a logprob, but a metric of the row, such as a gain or an error. It may be positive.
    Metric,
}

/// Which tokens the alternatives are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AlternativesKind {
    /// The likeliest.
    Top,
    /// Those that the caller named.
    Named,
}

/// How generated tokens were chosen. A missing key is unknown, or was not in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sampling {
    /// 0 means greedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// Only this many of the likeliest tokens could be chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<u32>,
    /// Only the likeliest tokens up to this total probability could be chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// Only tokens with this fraction of the best one's probability could be chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f64>,
    /// Subtracted from the logit of each token already generated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presence_penalty: Option<f64>,
    /// Divides the logit of each token already seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f64>,
    /// The seed of the sampler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<Seed>,
    /// Other settings that shaped the choice, such as beams or a grammar.
    #[serde(flatten)]
    pub extra: Extra,
}

/// The values of one sequence. `token_ids`, `tokens`, `logprobs` and `top_logprobs` run in step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "Readout")]
pub struct Sequence {
    /// Joins this sequence to the matching one in another run. Without one, the prompt does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Which of several samples of one id this is.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub sample: u32,
    /// Whether the tokens were generated or forced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The tokens before the first scored one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_token_ids: Option<Vec<u32>>,
    /// The prompt as text, or a producer's digest of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The scored tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_ids: Option<Vec<u32>>,
    /// The text of each scored token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Vec<String>>,
    /// The complete output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The natural logarithm of each scored token's probability.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Score>>")]
    pub logprobs: Option<Scores>,
    /// Pairs of token and logprob at each position.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<Vec<(Token<'static>, Score)>>>")]
    pub top_logprobs: Option<Alternatives>,
    /// Which tokens `top_logprobs` holds; the likeliest, if not given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternatives: Option<AlternativesKind>,
    /// One score for the whole sequence, where there is none for each token.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "null_is_absent"
    )]
    pub logprob_sum: Option<Score>,
    /// How many tokens the producer says that it scored or generated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_count: Option<u32>,
    /// What the values mean, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meaning: Option<Meaning>,
    /// How the tokens were chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Box<Sampling>>,
    /// Why generation ended, in the producer's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    /// Why this row has no values, or only some: it counts as missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Any other keys. They are kept, and a reader makes facts of them.
    #[serde(flatten)]
    pub extra: Extra,
}

fn is_zero(sample: &u32) -> bool {
    *sample == 0
}

fn null_is_absent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Score>, D::Error> {
    Score::deserialize(deserializer).map(Some)
}

impl Sequence {
    /// The scored values: one for each token, else the summed score. Alternatives are not among them.
    pub fn scores(&self) -> impl Iterator<Item = Score> + '_ {
        let sum = self.logprob_sum.filter(|_| self.logprobs.is_none());
        self.logprobs.iter().flat_map(Scores::iter).chain(sum)
    }

    /// Drops the last `count` of its token ids, with their values and all that describes the whole output.
    pub fn drop_last(&mut self, count: usize) {
        let Some(ids) = self.token_ids.as_mut().filter(|_| count > 0) else {
            return;
        };
        let kept = ids.len().saturating_sub(count);
        ids.truncate(kept);
        if let Some(tokens) = &mut self.tokens {
            tokens.truncate(kept);
        }
        if let Some(logprobs) = &mut self.logprobs {
            *logprobs = logprobs.iter().take(kept).collect();
        }
        if let Some(alternatives) = &mut self.top_logprobs {
            alternatives.truncate(kept);
        }
        (self.text, self.finish_reason) = (None, None);
        (self.logprob_sum, self.token_count) = (None, None);
    }

    /// The tools that the model called, with their arguments. A server's logprobs do not cover these.
    pub fn tool_calls(&self) -> Option<&serde_json::Value> {
        self.extra.get(TOOL_CALLS).filter(|calls| !calls.is_null())
    }

    /// The name that a report uses for this sequence, which is row `index` (from 0) of its run.
    pub fn label(&self, index: usize) -> String {
        let id = self
            .id
            .clone()
            .unwrap_or_else(|| format!("row {}", index + 1));
        if self.sample == 0 {
            id
        } else {
            format!("{id} (sample {})", self.sample)
        }
    }

    /// The hash of the id, tokens and values; not of how they came about, so scoring a generation gives the same.
    ///
    /// Stored runs hold digests made this way: the bytes hashed here are a format.
    pub fn values_hash(&self) -> blake3::Hash {
        let mut bytes = Vec::new();
        let mut field = |tag: u8, content: &mut dyn FnMut(&mut Vec<u8>)| {
            let start = bytes.len();
            content(&mut bytes);
            bytes.extend(((bytes.len() - start) as u64).to_le_bytes());
            bytes.push(tag);
        };
        let put_ids =
            |out: &mut Vec<u8>, ids: &[u32]| ids.iter().for_each(|id| out.extend(id.to_le_bytes()));
        let put_text = |out: &mut Vec<u8>, text: &str| {
            out.extend((text.len() as u64).to_le_bytes());
            out.extend(text.as_bytes());
        };

        field(b'i', &mut |out| {
            self.id.iter().for_each(|id| put_text(out, id))
        });
        field(b's', &mut |out| put_ids(out, &[self.sample]));
        match &self.prompt_token_ids {
            Some(ids) => field(b'p', &mut |out| put_ids(out, ids)),
            None => field(b'P', &mut |out| {
                self.prompt.iter().for_each(|text| put_text(out, text))
            }),
        }
        match (&self.token_ids, &self.tokens) {
            (Some(ids), _) => field(b't', &mut |out| put_ids(out, ids)),
            (None, Some(texts)) => field(b'T', &mut |out| {
                texts.iter().for_each(|text| put_text(out, text))
            }),
            (None, None) => field(b'x', &mut |out| {
                self.text.iter().for_each(|text| put_text(out, text))
            }),
        }
        field(b'l', &mut |out| {
            self.scores()
                .for_each(|score| out.extend(score.to_bits().to_le_bytes()))
        });
        if let Some((ends, keys, scores, texts)) =
            self.top_logprobs.as_ref().map(Alternatives::columns)
        {
            field(b'e', &mut |out| put_ids(out, ends));
            field(b'k', &mut |out| put_ids(out, keys));
            field(b'a', &mut |out| {
                scores
                    .iter()
                    .for_each(|score| out.extend(score.to_bits().to_le_bytes()))
            });
            field(b'n', &mut |out| {
                texts.iter().for_each(|text| put_text(out, text))
            });
        }
        blake3::hash(&bytes)
    }
}
