//! What any server's reply holds, and how that becomes sequences.

use ledger_schemas::{AlternativesKind, Finding, Meaning, Origin, Score, Sequence, TOOL_CALLS};
use serde_json::Value;

use crate::error::Problem;
use crate::json;
use crate::request::Request;
use crate::steps::{self, Step};
use crate::tree::{Hidden, Object, Take};

/// What a format's parser returns: `None` for an object of another format.
pub(super) type Parsed = Result<Option<Message>, Problem>;

/// A reply, or one event of a stream.
#[derive(Debug, Default)]
pub(crate) struct Message {
    /// Ties the events of one stream together.
    pub stream: Option<String>,
    pub choices: Vec<Choice>,
    /// Whether more may follow.
    pub is_partial: bool,
    /// Whether it repeats all that came before.
    pub is_cumulative: bool,
    pub prompt_tokens: Option<u32>,
    pub completion_tokens: Option<u32>,
    pub error: Option<String>,
}

/// One output of a reply, or a piece of one.
#[derive(Debug, Default)]
pub(crate) struct Choice {
    pub index: u32,
    /// `None` if logprobs were not asked for.
    pub steps: Option<Vec<Step>>,
    pub token_ids: Vec<u32>,
    pub text: Option<String>,
    pub tool_calls: Vec<ToolCall>,
    pub prompt: Option<String>,
    pub prompt_ids: Vec<u32>,
    pub prompt_steps: Vec<Step>,
    pub finish: Option<String>,
    pub meaning: Option<Meaning>,
    /// Whether the alternatives of the output, and of the prompt, are tokens that the caller named.
    pub has_named_alternatives: bool,
    pub prompt_has_named_alternatives: bool,
    /// Whether its server takes logprobs after the temperature, as SGLang does.
    pub is_after_temperature: bool,
    /// Whether its format can repeat the prompt before the output.
    pub may_echo: bool,
}

/// What the model asked a tool to do. In a stream, a piece with no name continues the call before it.
#[derive(Debug, Default)]
pub(crate) struct ToolCall {
    pub name: String,
    pub arguments: String,
}

impl ToolCall {
    /// Takes `name`, and the arguments under `key`, out of `call`.
    pub fn take(call: &mut Object, key: &str) -> Self {
        let arguments = match call.take_value(key) {
            Value::Null => String::new(),
            // A stream opens a call with no arguments, and sends them afterwards.
            Value::Object(none) if none.is_empty() => String::new(),
            arguments => json::plain(&arguments),
        };
        Self {
            name: call.take_text("name").unwrap_or_default(),
            arguments,
        }
    }

    /// `pay({"amount":10})`, however the JSON was spaced.
    fn spelt(&self) -> String {
        let arguments = json::parse(&self.arguments)
            .map_or(self.arguments.clone(), |parsed| json::plain(&parsed));
        format!("{}({arguments})", self.name)
    }
}

/// The message of a server's error, wherever it is nested.
pub(crate) fn error_text(error: &Value) -> Option<String> {
    match error {
        Value::Null | Value::Bool(false) | Value::Number(_) => None,
        Value::String(text) if text.trim().is_empty() || text == "None" => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(errors) => errors.iter().find_map(error_text),
        Value::Object(fields) if fields.is_empty() => None,
        other => error_text(&other["error"])
            .or(error_text(&other["message"]))
            .or(Some(other.to_string())),
    }
}

impl Message {
    /// A message with one output, which is partial until that has a reason to end.
    pub fn of(choice: Choice) -> Self {
        Self {
            is_partial: choice.finish.is_none(),
            choices: vec![choice],
            ..Self::default()
        }
    }

    /// The outputs, and each distinct scored prompt under an id that starts with `prompt:`.
    pub fn into_sequences(mut self, request: &Request, notes: &mut Vec<Finding>) -> Vec<Sequence> {
        if self.choices.is_empty() {
            self.error
                .get_or_insert_with(|| "the reply has no output".into());
            self.choices.push(Choice::default());
        }
        self.choices.sort_by_key(|choice| choice.index);
        let outputs = self.choices.len();
        let reported = self.completion_tokens.filter(|_| outputs == 1);
        let mut sequences: Vec<Sequence> = Vec::new();
        for mut choice in self.choices {
            let asked = request.prompt_of(choice.index, outputs);
            if choice.prompt_ids.is_empty() {
                choice.prompt_ids = asked.ids.unwrap_or_default();
            }
            let is_echo = choice.split_echo(self.prompt_tokens, reported);
            if let Some(prompt) = choice.take_scored_prompt()
                && sequences.iter().all(|earlier| earlier.id != prompt.id)
            {
                sequences.push(prompt);
            }

            let steps = choice.steps.take().filter(|steps| !steps.is_empty());
            let mut sequence = choice.into_sequence(asked.text, request);
            sequence.error = self.error.clone().or(sequence.error);
            match steps {
                Some(steps) => {
                    notes.extend(
                        reported.and_then(|reported| unscored_tokens(steps.len(), reported)),
                    );
                    steps::fill(&mut sequence, steps);
                }
                None if is_echo && sequence.error.is_none() => continue,
                None => sequence.token_count = reported,
            }
            sequences.push(sequence);
        }
        sequences
    }
}

impl Choice {
    pub fn append_text(&mut self, piece: Option<String>) {
        if let Some(piece) = piece {
            self.text.get_or_insert_default().push_str(&piece);
        }
    }

    /// Takes the text under `key`: a string, or a list of parts that each have some.
    pub fn take_content(&mut self, object: &mut Object, key: &str, hidden: &mut Hidden) {
        self.append_text(object.take_text(key));
        for part in object
            .objects_mut(key)
            .into_iter()
            .filter(|part| part.contains_key("text"))
        {
            self.append_text(part.take_text("text"));
            hidden.take(part, "type");
        }
    }

    /// Everything but the logprobs.
    fn into_sequence(self, asked: Option<String>, request: &Request) -> Sequence {
        let temperature = request
            .sampling
            .as_ref()
            .and_then(|sampling| sampling.temperature);
        let is_scaled =
            self.is_after_temperature && temperature.is_some_and(|t| t != 0.0 && t != 1.0);
        let mut sequence = Sequence {
            sample: self.index,
            origin: Some(Origin::Generated),
            prompt: asked.or(self.prompt),
            prompt_token_ids: Some(self.prompt_ids).filter(|ids| !ids.is_empty()),
            token_ids: Some(self.token_ids).filter(|ids| !ids.is_empty()),
            text: self.text,
            alternatives: self
                .has_named_alternatives
                .then_some(AlternativesKind::Named),
            meaning: if is_scaled {
                Some(Meaning::Processed)
            } else {
                self.meaning
            },
            sampling: request.sampling.clone(),
            error: self.finish.as_deref().and_then(aborted),
            finish_reason: self.finish,
            ..Sequence::default()
        };
        if !self.tool_calls.is_empty() {
            let calls: Vec<String> = self.tool_calls.iter().map(ToolCall::spelt).collect();
            sequence
                .extra
                .insert(TOOL_CALLS.to_owned(), calls.join("\n").into());
        }
        sequence
    }

    fn take_scored_prompt(&mut self) -> Option<Sequence> {
        if self.prompt_steps.len() <= 1 {
            return None;
        }
        let mut prompt =
            steps::scored_prompt(std::mem::take(&mut self.prompt_steps), &self.prompt_ids);
        prompt.alternatives = self
            .prompt_has_named_alternatives
            .then_some(AlternativesKind::Named);
        Some(prompt)
    }

    /// Under `echo` the steps begin with the prompt's, the first of them null. Moves those apart, and says if it did.
    fn split_echo(&mut self, prompt_tokens: Option<u32>, completion_tokens: Option<u32>) -> bool {
        let Some(steps) = self.steps.as_mut().filter(|_| self.may_echo) else {
            return false;
        };
        let starts_null = steps
            .first()
            .is_some_and(|step| step.token.score == Score::ABSENT);
        // With no more steps than generated tokens there was no echo, and the null is a lost value.
        let is_all_generated =
            steps.len() == self.token_ids.len() || Some(steps.len() as u32) == completion_tokens;
        if !starts_null || is_all_generated {
            return false;
        }
        let known_lengths = [
            self.prompt_ids.len(),
            self.prompt_steps.len(),
            prompt_tokens.unwrap_or_default() as usize,
        ];
        let prompt_length = known_lengths
            .into_iter()
            .find(|&length| length > 0)
            .unwrap_or(steps.len());
        let generated = steps.split_off(prompt_length.min(steps.len()));
        self.prompt_steps = std::mem::replace(steps, generated);
        self.prompt = self
            .prompt_steps
            .iter()
            .map(|step| step.token.text.as_deref())
            .collect();
        if let (Some(text), Some(prompt)) = (&mut self.text, &self.prompt)
            && text.starts_with(prompt)
        {
            text.drain(..prompt.len());
        }
        true
    }
}

fn aborted(finish: &str) -> Option<String> {
    matches!(finish, "abort" | "error" | "failed" | "cancelled")
        .then(|| format!("generation ended with {finish:?}"))
}

/// The token that ends an output often has no entry, so only a larger shortfall is worth a word.
fn unscored_tokens(entries: usize, reported: u32) -> Option<Finding> {
    if entries + 1 >= reported as usize {
        return None;
    }
    let message = format!("a reply scores {entries} of the {reported} tokens that it reports");
    let advice =
        "servers leave out hidden reasoning, tool calls and tokens that end inside a character";
    Some(Finding::warning("unscored-tokens", message).advise(advice))
}
