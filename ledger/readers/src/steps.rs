//! Lists of scored tokens, in each shape that servers and harnesses give them.

use ledger_schemas::{Alternatives, Origin, Score, Sequence};
use serde_json::Value;

use crate::error::Problem;
use crate::tree::{Hidden, Object};
use crate::{json, phrase, python};

const LOGPROB_KEYS: &str =
    "logprob log_prob logProbability log_probability logProb token_logprob logp lp logprobs";
const PROBABILITY_KEYS: &str = "prob probability";
/// Keys that hold nothing but a token's id, and nothing but its text.
const ID_KEYS: &str = "token_id tokenId tok_id tid";
const TEXT_KEYS: &str = "token decoded_token tok_str token_str token_text tok piece";
/// Keys that hold a token's id or text inside a list of tokens, and something else in a row.
const LOOSE_ID_KEYS: &str = "token id";
const LOOSE_TEXT_KEYS: &str = "text content token_id";
const TOP_KEYS: &str =
    "top_logprobs topLogprobs top_probs probs top_tokens top top_k topk alternatives";
/// Keys that follow from a token and its logprob.
const DERIVED_KEYS: &str = "bytes rank special text_offset";
/// The keys of an object that holds a whole list, as OpenAI's replies have it.
const WRAPPER_KEYS: &str = "content refusal tokens token_logprobs top_logprobs text_offset";
/// What OpenAI gives for a token outside its list of alternatives.
const CENSORED: f64 = -9999.0;

/// A token and its logprob.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scored {
    pub id: Option<u32>,
    pub text: Option<String>,
    pub score: Score,
}

/// One position: the token that is there, and the alternatives to it.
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

    /// Sets the token's text. vLLM can be told to spell each token as `token_id:504`.
    fn name(&mut self, text: &str) {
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

/// A number, a number in a string such as `"-2.5"` or `"tensor(-2.5)"`, or `null`.
pub(crate) fn score(value: &Value) -> Option<Score> {
    if value.is_null() {
        return Some(Score::ABSENT);
    }
    let printed = || json::float(&python::literal(value.as_str()?)?);
    json::float(value).or_else(printed).map(Score::new)
}

/// The first of `keys` that `read` can make something of.
fn first<'a, T>(
    object: &'a Object,
    keys: &str,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Option<T> {
    keys.split(' ').find_map(|key| read(object.get(key)?))
}

fn is_listed(key: &str, lists: &[&str]) -> bool {
    lists
        .iter()
        .any(|list| list.split(' ').any(|listed| listed == key))
}

/// Whether `key` is one that [`entry`] reads in a row which is one token.
pub(crate) fn is_entry_key(key: &str) -> bool {
    is_listed(
        key,
        &[
            LOGPROB_KEYS,
            PROBABILITY_KEYS,
            ID_KEYS,
            TEXT_KEYS,
            TOP_KEYS,
            "bytes",
        ],
    )
}

/// Whether `object` is a token with its logprob, rather than a row that has a score.
pub(crate) fn is_entry(object: &Object) -> bool {
    let is_one_token = |value: &Value| (!value.is_array()).then_some(());
    let names_token = first(object, TEXT_KEYS, is_one_token)
        .or(first(object, ID_KEYS, is_one_token))
        .is_some();
    names_token && own_score(object).is_some()
}

fn own_score(object: &Object) -> Option<Score> {
    let probability = || first(object, PROBABILITY_KEYS, json::float).map(|p| Score::new(p.ln()));
    first(object, LOGPROB_KEYS, score).or_else(probability)
}

fn token_of(object: &Object, score: Score) -> Scored {
    if let Some(Value::Object(token)) = object.get("token") {
        return token_of(token, score);
    }
    let id = first(object, ID_KEYS, json::whole).or(first(object, LOOSE_ID_KEYS, json::whole));
    let mut token = Scored {
        id,
        text: None,
        score,
    };
    if let Some(text) =
        first(object, TEXT_KEYS, Value::as_str).or(first(object, LOOSE_TEXT_KEYS, Value::as_str))
    {
        token.name(text);
    }
    // Every part of a character prints as U+FFFD, and only the bytes tell two of them apart.
    if let Some(text) = token
        .text
        .as_mut()
        .filter(|text| text.contains(char::REPLACEMENT_CHARACTER))
        && let Some(bytes) = object.get("bytes").and_then(json::wholes)
        && bytes != [0xef, 0xbf, 0xbd]
    {
        *text = bytes
            .iter()
            .map(|byte| format!("\\x{}", hex::encode([*byte as u8])))
            .collect();
    }
    token
}

/// `{"token": "Hi", "logprob": -0.25, "top_logprobs": [...]}` and its other spellings.
pub(crate) fn entry(object: &Object) -> Option<Step> {
    let top = match first(object, TOP_KEYS, |top| {
        (top.is_array() || top.is_object()).then_some(top)
    }) {
        Some(listed) => alternatives(listed)?,
        None => Vec::new(),
    };
    let mut token = token_of(object, Score::ABSENT);
    token.score = match own_score(object) {
        Some(score) => score,
        // Early builds of llama.cpp give the chosen token's probability only among the alternatives.
        None if object.contains_key("probs") => {
            let itself = top
                .iter()
                .find(|alternative| alternative.text == token.text);
            itself.map_or(Score::new(CENSORED), |itself| itself.score)
        }
        None => return None,
    };
    Some(Step { token, top })
}

/// SGLang's `[logprob, id, text]`, or `[token, logprob]` in either order.
fn tuple(items: &[Value]) -> Option<Scored> {
    let is_id = |value: &Value| json::whole(value).is_some();
    let is_token = |value: &Value| is_id(value) || value.is_string();
    let is_logprob = |value: &Value| {
        json::whole(value).is_none_or(|number| number == 0) && score(value).is_some()
    };
    let (logprob, names) = match items {
        [logprob, id, text] if is_id(id) && !text.is_number() => (logprob, [id, text]),
        [id, text, logprob] if is_id(id) && text.is_string() => (logprob, [id, text]),
        [token, logprob] if is_token(token) && is_logprob(logprob) => {
            (logprob, [token, &Value::Null])
        }
        [logprob, token] if is_token(token) => (logprob, [token, &Value::Null]),
        _ => return None,
    };
    let mut token = Scored {
        id: json::whole(names[0]),
        ..Scored::bare(score(logprob)?)
    };
    for text in names.iter().filter_map(|name| name.as_str()) {
        token.name(text);
    }
    Some(token)
}

/// A map from token to logprob, in the file's order, with each entry's rank where it has one.
fn keyed(object: &Object) -> Option<Vec<(Scored, Option<u32>)>> {
    // A map of bare numbers is keyed by text, even `"1"`, unless all its keys are numbers and one is a long one.
    let is_by_id = object.keys().all(|key| key.parse::<u32>().is_ok())
        && object.keys().any(|key| key.len() > 3);
    let mut entries = Vec::new();
    for (key, value) in object {
        let (mut token, rank) = match value {
            Value::Object(detail) => (
                token_of(detail, own_score(detail)?),
                detail.get("rank").and_then(json::whole),
            ),
            bare => (Scored::bare(score(bare)?), None),
        };
        match key.parse() {
            Ok(id) if is_by_id || value.is_object() => token.id = Some(id),
            _ => token.name(key),
        }
        entries.push((token, rank));
    }
    Some(entries)
}

/// The order of a map does not survive other programs, so it is not kept.
fn likeliest_first(entries: Vec<(Scored, Option<u32>)>) -> Vec<Scored> {
    let mut tokens: Vec<Scored> = entries.into_iter().map(|(token, _)| token).collect();
    tokens.sort_by(|a, b| {
        let by_score = b.score.value().total_cmp(&a.score.value());
        by_score.then_with(|| (a.id, &a.text).cmp(&(b.id, &b.text)))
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

/// vLLM's map from id to logprob, which holds the actual token among its alternatives.
fn keyed_step(object: &Object, id: Option<u32>) -> Option<Step> {
    let entries = keyed(object)?;
    let actual = match id {
        Some(id) => entries
            .iter()
            .find(|(token, _)| token.id == Some(id) || token.text == Some(id.to_string())),
        None => {
            let is_outside_top =
                |rank: Option<u32>| rank.is_some_and(|rank| rank as usize > entries.len());
            entries
                .iter()
                .find(|(_, rank)| is_outside_top(*rank))
                .or(entries.first())
        }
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
    let mut steps = Vec::new();
    match value {
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                steps.push(match item {
                    Value::Object(object) => {
                        entry(object).or_else(|| keyed_step(object, ids.get(position).copied()))?
                    }
                    Value::Array(items) => tuple(items)?.into(),
                    scalar => Scored::bare(score(scalar)?).into(),
                });
            }
        }
        Value::Object(object) if object.contains_key("token_logprobs") => {
            steps = read(&object["token_logprobs"], ids)?;
            add_tokens(&mut steps, &value["tokens"])?;
            add_top(&mut steps, &value["top_logprobs"])?;
        }
        Value::Object(object)
            if object.contains_key("content") || object.contains_key("refusal") =>
        {
            for list in [&value["content"], &value["refusal"]]
                .into_iter()
                .filter(|list| !list.is_null())
            {
                steps.extend(read(list, ids)?);
            }
        }
        _ => return None,
    }
    Some(steps)
}

/// Takes the list of scored tokens under `key` out of `object`. `None` if it is missing or null.
pub(crate) fn take(
    object: &mut Object,
    key: &str,
    ids: &[u32],
    hidden: &mut Hidden,
) -> Result<Option<Vec<Step>>, Problem> {
    let Some(list) = object.get(key).filter(|list| !list.is_null()) else {
        return Ok(None);
    };
    let steps = read(list, ids).ok_or_else(|| not_scores(key))?;
    leave_unread(object, key, hidden);
    Ok(Some(steps))
}

/// Replaces a list that has been read by what was not understood in it, such as an entropy beside each token.
///
/// A sequence keeps one name for each token, so the list as it was written is hidden too.
pub(crate) fn leave_unread(object: &mut Object, key: &str, hidden: &mut Hidden) {
    let Some(list) = object.remove(key) else {
        return;
    };
    if !list
        .as_array()
        .is_some_and(|items| items.iter().all(Value::is_number))
    {
        hidden.put(key, &list);
    }
    let mut unread = Object::new();
    collect_unread(&list, &mut unread);
    if !unread.is_empty() {
        object.insert(format!("{key}[]"), unread.into());
    }
}

fn collect_unread(list: &Value, unread: &mut Object) {
    const READ: [&str; 8] = [
        LOGPROB_KEYS,
        PROBABILITY_KEYS,
        ID_KEYS,
        TEXT_KEYS,
        LOOSE_ID_KEYS,
        LOOSE_TEXT_KEYS,
        TOP_KEYS,
        DERIVED_KEYS,
    ];
    if let Value::Object(wrapper) = list {
        for (key, value) in wrapper {
            if is_listed(key, &[WRAPPER_KEYS]) {
                collect_unread(value, unread);
            } else {
                unread.insert(key.clone(), value.clone());
            }
        }
    }
    let items = list.as_array().map_or(&[][..], Vec::as_slice);
    for entry in items
        .iter()
        .filter_map(Value::as_object)
        .filter(|entry| is_scored_entry(entry))
    {
        for (key, value) in entry.iter().filter(|(key, _)| !is_listed(key, &READ)) {
            if let Value::Array(column) = unread.entry(key).or_insert(Value::Array(Vec::new())) {
                column.push(value.clone());
            }
        }
    }
}

/// Whether `object` has a logprob in a field, and is no map from tokens to logprobs.
fn is_scored_entry(object: &Object) -> bool {
    own_score(object).is_some() || object.contains_key("probs")
}

pub(crate) fn not_scores(field: &str) -> Problem {
    Problem::field(field, "is not a list of logprobs in any known shape")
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

/// Gives each step its alternatives from a parallel list. `None`, with nothing changed, if that is no such list.
pub(crate) fn add_top(steps: &mut [Step], top: &Value) -> Option<()> {
    let Value::Array(positions) = top else {
        return top.is_null().then_some(());
    };
    let positions: Vec<Vec<Scored>> = positions.iter().map(alternatives).collect::<Option<_>>()?;
    if positions.len() > steps.len() {
        return None;
    }
    for (step, top) in steps.iter_mut().zip(positions) {
        step.top = top;
    }
    Some(())
}

/// Whether a reply lists more tokens than it scores. Its list is then kept, so that the gate sees the fault.
fn lacks_scores(listed: &[u32], scored: &[u32], text: &str) -> bool {
    /// Some releases of SGLang begin their list with up to this many tokens of the prompt.
    const PROMPT_TAIL: usize = 5;
    // llama.cpp gives no entry to a token that ends inside a character.
    let inner_bytes = text.len() - text.chars().count();
    let unscored = listed.len().saturating_sub(scored.len() + inner_bytes);
    // The token that ends an output often has no entry.
    unscored > 1 && !(unscored <= PROMPT_TAIL && listed.ends_with(scored))
}

/// Puts `steps` in the columns of `sequence`.
pub(crate) fn fill(sequence: &mut Sequence, steps: Vec<Step>) {
    if !steps.is_empty() {
        let own_ids: Option<Vec<u32>> = steps.iter().map(|step| step.token.id).collect();
        if let Some(own_ids) = own_ids
            && !lacks_scores(
                sequence.token_ids.as_deref().unwrap_or_default(),
                &own_ids,
                sequence.text.as_deref().unwrap_or_default(),
            )
        {
            sequence.token_ids = Some(own_ids);
        }
        sequence.tokens = steps.iter().map(|step| step.token.text.clone()).collect();
    }
    sequence.logprobs = Some(steps.iter().map(|step| step.token.score).collect());
    if steps.iter().all(|step| step.top.is_empty()) {
        return;
    }
    let is_by_id = steps
        .iter()
        .flat_map(|step| &step.top)
        .all(|token| token.id.is_some());
    let positions = steps.into_iter().map(|step| step.top.into_iter());
    let with_id = |token: Scored| (token.id.unwrap_or_default(), token.score);
    let with_text = |token: Scored| {
        (
            token
                .text
                .or(token.id.map(|id| id.to_string()))
                .unwrap_or_default(),
            token.score,
        )
    };
    sequence.top_logprobs = Some(if is_by_id {
        Alternatives::from_ids(positions.map(|top| top.map(with_id)))
    } else {
        Alternatives::from_texts(positions.map(|top| top.map(with_text)))
    });
}

/// The scoring of a prompt whose tokens are `ids`, named after them so that it meets its match in another run.
///
/// Its first token has no context, and so no value: that token becomes the sequence's own prompt.
pub(crate) fn scored_prompt(mut steps: Vec<Step>, ids: &[u32]) -> Sequence {
    let mut sequence = Sequence {
        origin: Some(Origin::Forced),
        ..Sequence::default()
    };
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
    fill(&mut sequence, steps);
    let tokens = match &sequence.token_ids {
        Some(ids) => format!("{ids:?}"),
        None => format!("{:?}", sequence.tokens),
    };
    Sequence {
        id: Some(format!("prompt:{}", phrase::short_digest(tokens))),
        ..sequence
    }
}
