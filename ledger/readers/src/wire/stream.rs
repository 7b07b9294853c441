//! Puts the events of streams together again.

use std::collections::HashMap;

use super::{Choice, Message, Object};

/// A whole reply, and the fields of its events that describe the run.
pub(crate) type Assembled = (Message, Object);

/// The streams that have begun. Those of several requests may be interleaved.
#[derive(Default)]
pub(crate) struct Streams {
    begun: Vec<Assembled>,
    latest: HashMap<Option<String>, usize>,
}

impl Streams {
    /// Takes an event. A message that is a whole reply by itself is given back.
    pub fn push(&mut self, message: Message, rest: Object) -> Option<Assembled> {
        // An error has no id of its own, and belongs to the stream that it interrupts.
        let is_error = message.error.is_some() && message.choices.is_empty();
        let index = if is_error {
            self.begun.len().checked_sub(1)
        } else {
            self.latest.get(&message.stream).copied()
        };
        match index
            .map(|index| &mut self.begun[index])
            .filter(|(earlier, _)| earlier.continues_with(&message))
        {
            Some((earlier, fields)) => {
                fields.extend(rest.into_iter().filter(|(_, value)| !value.is_null()));
                earlier.absorb(message);
            }
            None if message.partial || message.may_be_only_chunk() => {
                self.latest.insert(message.stream.clone(), self.begun.len());
                self.begun.push((message, rest));
            }
            None => return Some((message, rest)),
        }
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
        let is_news = |new: &Choice| match self.choices.iter().find(|old| old.index == new.index) {
            Some(_) => {
                new.finish.is_none()
                    && new.steps.is_none()
                    && new.text.as_deref().is_none_or(str::is_empty)
            }
            None => true,
        };
        !self.is_finished()
            || (self.stream.is_some() && next.error.is_none() && next.choices.iter().all(is_news))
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
                Some(choice) if next.cumulative => *choice = piece,
                Some(choice) => choice.absorb(piece),
                None => self.choices.push(piece),
            }
        }
    }
}

impl Choice {
    fn absorb(&mut self, piece: Self) {
        self.append_text(piece.text.as_deref());
        if let Some(steps) = piece.steps {
            self.steps.get_or_insert_default().extend(steps);
        }
        self.token_ids.extend(piece.token_ids);
        if self.prompt_ids.is_empty() {
            self.prompt_ids = piece.prompt_ids;
        }
        if self.prompt_steps.is_empty() {
            self.prompt_steps = piece.prompt_steps;
        }
        self.prompt = piece.prompt.or(self.prompt.take());
        self.finish = piece.finish.or(self.finish.take());
        self.meaning = self.meaning.or(piece.meaning);
        self.may_echo |= piece.may_echo;
    }
}
