//! Lists of scored tokens, in each shape that servers and harnesses give them.

use ledger_schemas::{Alternatives, Score, Sequence};
use serde_json::{Map, Value};

use crate::json;

type Object = Map<String, Value>;

const LOGPROB_KEYS: [&str; 9] = [
    "logprob",
    "log_prob",
    "logProbability",
    "log_probability",
    "logProb",
    "token_logprob",
    "logp",
    "lp",
    "logprobs",
];
const PROBABILITY_KEYS: [&str; 2] = ["prob", "probability"];
const ID_KEYS: [&str; 6] = ["token_id", "tokenId", "tok_id", "tid", "token", "id"];
/// Keys that hold nothing but a token, and keys that may hold one.
const TOKEN_KEYS: [&str; 7] = [
    "token",
    "decoded_token",
    "tok_str",
    "token_str",
    "token_text",
    "tok",
    "piece",
];
const TEXT_KEYS: [&str; 3] = ["text", "content", "token_id"];
const TOP_KEYS: [&str; 9] = [
    "top_logprobs",
    "topLogprobs",
    "top_probs",
    "probs",
    "top_tokens",
    "top",
    "top_k",
    "topk",
    "alternatives",
];

/// A token and its logprob.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scored {
    pub id: Option<u32>,
    pub text: Option<String>,
    pub score: Score,
}

/// One position: the token that is there, and its rivals.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    pub token: Scored,
    pub top: Vec<Scored>,
}

impl Scored {
    pub fn bare(score: Score) -> Self {
        Self {
            id: None,
            text: None,
            score,
        }
    }

    /// vLLM can be told to spell each token as `token_id:504`.
    pub fn name(&mut self, text: &str) {
        match text
            .strip_prefix("token_id:")
            .and_then(|id| id.parse().ok())
        {
            Some(id) => self.id = Some(id),
            None => self.text = Some(text.to_owned()),
        }
    }
}

impl From<Scored> for Step {
    fn from(token: Scored) -> Self {
        Self {
            token,
            top: Vec::new(),
        }
    }
}

/// A number, a number in a string, or `null`.
pub(crate) fn score(value: &Value) -> Option<Score> {
    if value.is_null() {
        Some(Score::ABSENT)
    } else {
        json::float(value).map(Score::new)
    }
}

fn first<'a, T>(
    object: &'a Object,
    keys: &[&str],
    read: impl Fn(&'a Value) -> Option<T>,
) -> Option<T> {
    keys.iter().find_map(|key| read(object.get(*key)?))
}

/// Whether `object` is a token with its logprob, rather than a row that has a score.
pub(crate) fn is_entry(object: &Object) -> bool {
    let names_token = TOKEN_KEYS
        .iter()
        .chain(&ID_KEYS[..4])
        .any(|key| object.get(*key).is_some_and(|v| !v.is_array()));
    names_token && own_score(object).is_some()
}

/// Takes out of `object` what [`entry`] reads, but for an `id`, which in a row is the row's.
pub(crate) fn take_entry(object: &mut Object) -> Option<Step> {
    let keys = [
        &LOGPROB_KEYS[..],
        &PROBABILITY_KEYS,
        &ID_KEYS[..4],
        &TOKEN_KEYS,
        &TOP_KEYS,
        &["bytes"],
    ]
    .concat();
    entry(
        &keys
            .iter()
            .filter_map(|key| object.remove_entry(*key))
            .collect(),
    )
}

fn own_score(object: &Object) -> Option<Score> {
    let probability = || first(object, &PROBABILITY_KEYS, json::float).map(|p| Score::new(p.ln()));
    first(object, &LOGPROB_KEYS, score).or_else(probability)
}

fn token_of(object: &Object, score: Score) -> Scored {
    if let Some(Value::Object(token)) = object.get("token") {
        return token_of(token, score);
    }
    let mut token = Scored {
        id: first(object, &ID_KEYS, json::whole),
        text: None,
        score,
    };
    let text = first(object, &TOKEN_KEYS, Value::as_str)
        .or_else(|| first(object, &TEXT_KEYS, Value::as_str));
    text.into_iter().for_each(|text| token.name(text));
    // Every part of a character prints as U+FFFD, and only the bytes tell two of them apart.
    if let Some(text) = token.text.as_mut().filter(|text| text.contains('\u{fffd}'))
        && let Some(bytes) = object
            .get("bytes")
            .and_then(json::wholes)
            .filter(|bytes| bytes != &[0xef, 0xbf, 0xbd])
    {
        *text = bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect();
    }
    token
}

/// `{"token": "Hi", "logprob": -0.25, "top_logprobs": [...]}` and its other spellings.
pub(crate) fn entry(object: &Object) -> Option<Step> {
    let listed = first(object, &TOP_KEYS, |top| {
        (top.is_array() || top.is_object()).then_some(top)
    });
    let top = listed.map_or(Some(Vec::new()), alternatives)?;
    let mut token = token_of(object, Score::ABSENT);
    // Early builds of llama.cpp give the chosen token's probability only among the alternatives.
    let among_top = || {
        let rival = top.iter().find(|rival| rival.text == token.text);
        object
            .contains_key("probs")
            .then(|| rival.map_or(Score::new(-9999.0), |rival| rival.score))
    };
    token.score = own_score(object).or_else(among_top)?;
    Some(Step { token, top })
}

/// SGLang's `[logprob, id, text]`, or `[token, logprob]` in either order.
fn tuple(items: &[Value]) -> Option<Scored> {
    let is_token = |value: &Value| json::whole(value).is_some() || value.is_string();
    let (logprob, names) = match items {
        [logprob, id, text] if json::whole(id).is_some() && !text.is_number() => {
            (logprob, [id, text])
        }
        [id, text, logprob] if json::whole(id).is_some() && text.is_string() => {
            (logprob, [id, text])
        }
        [token, logprob]
            if is_token(token)
                && json::whole(logprob).is_none_or(|n| n == 0)
                && score(logprob).is_some() =>
        {
            (logprob, [token, &Value::Null])
        }
        [logprob, token] if is_token(token) => (logprob, [token, &Value::Null]),
        _ => return None,
    };
    let mut token = Scored {
        id: json::whole(names[0]),
        ..Scored::bare(score(logprob)?)
    };
    names
        .iter()
        .filter_map(|name| name.as_str())
        .for_each(|text| token.name(text));
    Some(token)
}

/// A map from token to logprob, in the file's order, with each entry's rank where it has one.
fn keyed(object: &Object) -> Option<Vec<(Scored, Option<u32>)>> {
    // A map of bare numbers is keyed by text, even `"1"`, unless all of several keys are numbers.
    let by_id = object.keys().all(|key| key.parse::<u32>().is_ok())
        && object.keys().any(|key| key.len() > 3);
    let read = |(key, value): (&String, &Value)| {
        let Value::Object(detail) = value else {
            let mut token = Scored::bare(score(value)?);
            if by_id {
                token.id = key.parse().ok()
            } else {
                token.name(key)
            }
            return Some((token, None));
        };
        let mut token = token_of(detail, own_score(detail)?);
        match key.parse() {
            Ok(id) => token.id = Some(id),
            Err(_) => token.name(key),
        }
        Some((token, detail.get("rank").and_then(json::whole)))
    };
    object.iter().map(read).collect()
}

/// The order of a map does not survive other programs, so it is not kept.
fn likeliest_first(entries: Vec<(Scored, Option<u32>)>) -> Vec<Scored> {
    let mut tokens: Vec<Scored> = entries.into_iter().map(|(token, _)| token).collect();
    tokens.sort_by(|a, b| {
        b.score
            .value()
            .total_cmp(&a.score.value())
            .then_with(|| (a.id, &a.text).cmp(&(b.id, &b.text)))
    });
    tokens
}

/// The alternatives at one position.
pub(crate) fn alternatives(value: &Value) -> Option<Vec<Scored>> {
    let one = |item: &Value| match item {
        Value::Array(items) => tuple(items),
        Value::Object(object) => Some(token_of(object, own_score(object)?)),
        _ => None,
    };
    match value {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(one).collect(),
        Value::Object(object) => keyed(object).map(likeliest_first),
        _ => None,
    }
}

/// vLLM's map from id to logprob, which holds the actual token among its rivals.
fn keyed_step(object: &Object, id: Option<u32>) -> Option<Step> {
    let entries = keyed(object)?;
    let is_actual = |token: &Scored| {
        id.is_some_and(|id| token.id == Some(id) || token.text == Some(id.to_string()))
    };
    let outside_top = |rank: Option<u32>| rank.is_some_and(|rank| rank as usize > entries.len());
    let actual = match id {
        Some(_) => entries.iter().find(|(token, _)| is_actual(token)),
        None => entries
            .iter()
            .find(|(_, rank)| outside_top(*rank))
            .or(entries.first()),
    };
    let mut token = actual.map_or(Scored::bare(Score::ABSENT), |(token, _)| token.clone());
    token.id = id.or(token.id);
    Some(Step {
        token,
        top: likeliest_first(entries),
    })
}

/// The positions in `value`. `ids` are the actual tokens, where they are given apart. `None` if it is no such list.
pub(crate) fn read(value: &Value, ids: &[u32]) -> Option<Vec<Step>> {
    let step = |(position, item): (usize, &Value)| match item {
        Value::Object(object) => {
            entry(object).or_else(|| keyed_step(object, ids.get(position).copied()))
        }
        Value::Array(items) => tuple(items).map(Step::from),
        scalar => score(scalar).map(|score| Scored::bare(score).into()),
    };
    match value {
        Value::Array(items) => items.iter().enumerate().map(step).collect(),
        Value::Object(object) if object.contains_key("token_logprobs") => {
            let mut steps = read(&object["token_logprobs"], ids)?;
            object
                .get("tokens")
                .map_or(Some(()), |tokens| add_tokens(&mut steps, tokens))?;
            object
                .get("top_logprobs")
                .map_or(Some(()), |top| add_top(&mut steps, top))?;
            Some(steps)
        }
        Value::Object(object)
            if object.contains_key("content") || object.contains_key("refusal") =>
        {
            let lists = ["content", "refusal"]
                .into_iter()
                .filter_map(|key| object.get(key))
                .filter(|v| !v.is_null());
            lists
                .map(|list| read(list, ids))
                .collect::<Option<Vec<_>>>()
                .map(|lists| lists.concat())
        }
        _ => None,
    }
}

/// Names each step from a parallel list of texts or ids. A token with no step gets a null score, which fails a gate.
pub(crate) fn add_tokens(steps: &mut Vec<Step>, tokens: &Value) -> Option<()> {
    let Value::Array(tokens) = tokens else {
        return tokens.is_null().then_some(());
    };
    if steps.len() < tokens.len() {
        steps.resize(tokens.len(), Scored::bare(Score::ABSENT).into());
    }
    for (step, token) in steps.iter_mut().zip(tokens) {
        match token {
            Value::String(text) => step.token.name(text),
            id => step.token.id = Some(json::whole(id)?),
        }
    }
    Some(())
}

/// Gives each step its alternatives from a parallel list.
pub(crate) fn add_top(steps: &mut [Step], top: &Value) -> Option<()> {
    let Value::Array(positions) = top else {
        return top.is_null().then_some(());
    };
    for (step, position) in steps.iter_mut().zip(positions) {
        step.top = alternatives(position)?;
    }
    Some(())
}

/// Puts `steps` in the columns of `sequence`. Token ids that it already has are kept, unless the steps have their own.
pub(crate) fn fill(sequence: &mut Sequence, steps: Vec<Step>) {
    let ids: Option<Vec<u32>> = steps.iter().map(|step| step.token.id).collect();
    if !steps.is_empty() {
        sequence.token_ids = ids.or(sequence.token_ids.take());
        sequence.tokens = steps.iter().map(|step| step.token.text.clone()).collect();
    }
    sequence.logprobs = Some(steps.iter().map(|step| step.token.score).collect());
    if steps.iter().all(|step| step.top.is_empty()) {
        return;
    }
    let by_id = steps
        .iter()
        .flat_map(|step| &step.top)
        .all(|rival| rival.id.is_some());
    let positions = steps.into_iter().map(|step| step.top.into_iter());
    sequence.top_logprobs = Some(if by_id {
        Alternatives::from_ids(
            positions.map(|top| top.map(|rival| (rival.id.unwrap_or_default(), rival.score))),
        )
    } else {
        let text = |rival: Scored| {
            rival
                .text
                .or(rival.id.map(|id| id.to_string()))
                .unwrap_or_default()
        };
        Alternatives::from_texts(positions.map(|top| {
            top.map(|rival| (rival.score, text(rival)))
                .map(|(s, t)| (t, s))
        }))
    });
}

/// Makes `sequence` the scoring of a prompt. Its first token has no context, and so no value: it becomes the prompt.
pub(crate) fn fill_prompt(sequence: &mut Sequence, mut steps: Vec<Step>, ids: &[u32]) {
    // Inspect leaves the first position out, so the ids are matched from the end.
    for (step, id) in steps.iter_mut().rev().zip(ids.iter().rev()) {
        step.token.id = Some(*id);
    }
    if steps
        .first()
        .is_some_and(|step| step.token.score == Score::ABSENT)
    {
        let first = steps.remove(0).token;
        sequence.prompt_token_ids = first.id.map(|id| vec![id]);
        sequence.prompt = first.text;
    }
    if ids.len() > steps.len() {
        sequence.prompt_token_ids = Some(ids[..ids.len() - steps.len()].to_vec());
    }
    sequence.origin = Some(ledger_schemas::Origin::Forced);
    fill(sequence, steps);
}
