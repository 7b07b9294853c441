//! Puts the events of streams together again.

use std::collections::HashMap;

use serde_json::Value;

use super::message::{Choice, Message};
use crate::tree::{Hidden, Object};

/// A whole reply, and what its parser left of its events.
pub(crate) type Assembled = (Message, Object);

/// The streams that have begun. Those of several requests may be interleaved.
#[derive(Default)]
pub(crate) struct Streams {
    begun: Vec<Assembled>,
    /// The newest stream of each id, by its place in `begun`.
    latest: HashMap<Option<String>, usize>,
}

impl Streams {
    /// Takes an event. A message that is a whole reply by itself is given back.
    pub fn push(
        &mut self,
        message: Message,
        rest: Object,
        hidden: &mut Hidden,
    ) -> Option<Assembled> {
        // An error has no id of its own, and belongs to the stream that it interrupts.
        let is_error = message.error.is_some() && message.choices.is_empty();
        let index = if is_error {
            self.begun.len().checked_sub(1)
        } else {
            self.latest.get(&message.stream).copied()
        };
        if let Some((earlier, fields)) = index.map(|index| &mut self.begun[index])
            && earlier.continues_with(&message)
        {
            merge_fields(fields, rest, hidden);
            earlier.absorb(message);
            return None;
        }
        if !message.is_partial && !message.may_be_only_chunk() {
            return Some((message, rest));
        }
        self.latest.insert(message.stream.clone(), self.begun.len());
        self.begun.push((message, rest));
        None
    }

    /// Whether any stream has begun.
    pub fn is_empty(&self) -> bool {
        self.begun.is_empty()
    }

    /// Every stream as one reply. One that never said why it ended has an error.
    pub fn finish(&mut self) -> Vec<Assembled> {
        self.latest.clear();
        for (message, _) in self
            .begun
            .iter_mut()
            .filter(|(message, _)| !message.is_finished())
        {
            message
                .error
                .get_or_insert_with(|| "the stream was cut before its end".into());
        }
        std::mem::take(&mut self.begun)
    }
}

/// Adds what is left of a later event. Counts and timings are running totals, so the last stands.
fn merge_fields(fields: &mut Object, later: Object, hidden: &mut Hidden) {
    for (key, value) in later.into_iter().filter(|(_, value)| !is_hollow(value)) {
        match (fields.get_mut(&key), value) {
            (Some(earlier), value) if *earlier == value => {}
            (Some(Value::Array(earlier)), Value::Array(more)) => earlier.extend(more),
            (Some(earlier), value) => hidden.put(&key, &std::mem::replace(earlier, value)),
            (None, value) => _ = fields.insert(key, value),
        }
    }
}

/// Whether nothing but nulls is left in `value`.
fn is_hollow(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_hollow),
        Value::Object(fields) => fields.values().all(is_hollow),
        other => other.is_null(),
    }
}

impl Message {
    fn is_finished(&self) -> bool {
        self.error.is_some()
            || (!self.choices.is_empty()
                && self.choices.iter().all(|choice| choice.finish.is_some()))
    }

    /// A legacy stream of one token looks like a whole reply, until its usage follows.
    fn may_be_only_chunk(&self) -> bool {
        self.stream.is_some() && self.completion_tokens.is_none() && !self.choices.is_empty()
    }

    /// After its end a stream may still send its usage, or begin another of its outputs.
    fn continues_with(&self, next: &Self) -> bool {
        let repeats_nothing = |new: &Choice| {
            let is_empty = new.finish.is_none()
                && new.steps.is_none()
                && new.text.as_deref().is_none_or(str::is_empty);
            is_empty || self.choices.iter().all(|old| old.index != new.index)
        };
        !self.is_finished()
            || (self.stream.is_some()
                && next.error.is_none()
                && next.choices.iter().all(repeats_nothing))
    }

    fn absorb(&mut self, next: Self) {
        self.prompt_tokens = next.prompt_tokens.or(self.prompt_tokens);
        self.completion_tokens = next.completion_tokens.or(self.completion_tokens);
        self.error = self.error.take().or(next.error);
        for piece in next.choices {
            match self
                .choices
                .iter_mut()
                .find(|choice| choice.index == piece.index)
            {
                Some(choice) if next.is_cumulative => *choice = piece,
                Some(choice) => choice.absorb(piece),
                None => self.choices.push(piece),
            }
        }
    }
}

impl Choice {
    fn absorb(&mut self, piece: Self) {
        self.append_text(piece.text);
        if let Some(steps) = piece.steps {
            self.steps.get_or_insert_default().extend(steps);
        }
        self.token_ids.extend(piece.token_ids);
        for call in piece.tool_calls {
            match self.tool_calls.last_mut() {
                Some(open) if call.name.is_empty() => open.arguments += &call.arguments,
                _ => self.tool_calls.push(call),
            }
        }
        if self.prompt_ids.is_empty() {
            self.prompt_ids = piece.prompt_ids;
        }
        if self.prompt_steps.is_empty() {
            self.prompt_steps = piece.prompt_steps;
        }
        self.prompt = piece.prompt.or(self.prompt.take());
        self.finish = piece.finish.or(self.finish.take());
        self.meaning = self.meaning.or(piece.meaning);
        self.has_named_alternatives |= piece.has_named_alternatives;
        self.prompt_has_named_alternatives |= piece.prompt_has_named_alternatives;
        self.is_after_temperature |= piece.is_after_temperature;
        self.may_echo |= piece.may_echo;
    }
}
