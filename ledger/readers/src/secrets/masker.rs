//! Replaces what the scans find, and gives each secret a name of its own.

use std::borrow::Cow;
use std::collections::HashMap;

use super::names::variable_name;
use super::scan::{self, Found};
use super::{MARK, Redactor, marks, random};

/// How closely a text is searched. Each depth includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    /// For the values of secret variables.
    Variables,
    /// For what has an issuer's prefix, or is given to a secret's name.
    Names,
    /// For any string that looks generated.
    Randomness,
}

/// Masks texts that belong together, so that two secrets never share a name.
pub(super) struct Masker<'a> {
    redactor: &'a Redactor,
    name_of_value: HashMap<String, String>,
    /// How many secrets have asked for each name.
    uses_of_name: HashMap<String, usize>,
    has_news: bool,
}

impl<'a> Masker<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        Self {
            redactor,
            name_of_value: HashMap::new(),
            uses_of_name: HashMap::new(),
            has_news: false,
        }
    }

    /// `text` without its secrets. `label` is the flag or the key that it stands under, if any.
    pub fn text<'t>(&mut self, text: &'t str, label: &str, depth: Depth) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(text);
        for (name, value) in &self.redactor.known {
            let places = text.match_indices(value);
            let found = places
                .map(|(at, _)| Found::new(at..at + value.len(), name))
                .collect();
            text = self.replace(text, found);
        }
        if depth >= Depth::Names {
            let scans = [
                scan::private_keys,
                scan::tokens,
                scan::url_credentials,
                scan::authorizations,
                super::assignments::assignments,
            ];
            for scan in scans {
                let found = scan(&text);
                text = self.replace(text, found);
            }
        }
        if depth >= Depth::Randomness {
            let found = random::keys(&text, label);
            text = self.replace(text, found);
        }
        text
    }

    /// A command line without its secrets, which may also follow a flag such as `--api-key`.
    pub fn arguments(&mut self, arguments: &[String], depth: Depth) -> Vec<String> {
        let (mut previous, mut last_flag) = ("", "");
        let mut masked = Vec::new();
        for argument in arguments {
            if argument.starts_with('-') {
                last_flag = "";
            }
            let mut text = self.text(argument, "", depth.min(Depth::Names));
            if depth >= Depth::Names {
                let found = super::assignments::argument(previous, &text);
                text = self.replace(text, found);
            }
            if depth >= Depth::Randomness {
                let found = random::keys(&text, last_flag);
                text = self.replace(text, found);
            }
            masked.push(text.into_owned());
            previous = argument;
            if argument.starts_with('-') && !argument.contains('=') {
                last_flag = argument;
            }
        }
        masked
    }

    /// Masks the value of a secret variable that several tokens spell together. Their number stays the same.
    pub fn tokens(&mut self, tokens: &mut [String]) {
        for (name, value) in &self.redactor.known {
            let text = tokens.concat();
            let mut secrets = text
                .match_indices(value)
                .map(|(at, _)| at..at + value.len())
                .peekable();
            let mut end = 0;
            for token in tokens.iter_mut() {
                let start = end;
                end += token.len();
                while secrets.next_if(|secret| secret.end <= start).is_some() {}
                match secrets.peek() {
                    Some(secret) if secret.start >= end => {}
                    Some(secret) if secret.start >= start => *token = self.mark(value, name),
                    Some(_) => token.clear(),
                    None => break,
                }
            }
        }
    }

    /// All of `text` as one secret, unless part of it is masked already.
    pub fn whole(&mut self, text: &str, label: &str) -> String {
        let found = Found::new(0..text.len(), &variable_name(label));
        self.replace(text.into(), vec![found]).into_owned()
    }

    /// Whether anything was masked since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// The names of all that was masked, in order.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.name_of_value.values().cloned().collect();
        names.sort();
        names
    }

    /// Replaces what was found, which is in order, except where it overlaps an earlier find or a mark.
    fn replace<'t>(&mut self, text: Cow<'t, str>, found: Vec<Found>) -> Cow<'t, str> {
        if found.is_empty() {
            return text;
        }
        let marks: Vec<_> = marks(&text).map(|mark| mark.range).collect();
        let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
        for Found { range, name } in found {
            let next_mark = marks.get(marks.partition_point(|mark| mark.end <= range.start));
            if range.start >= done && next_mark.is_none_or(|mark| mark.start >= range.end) {
                masked += &text[done..range.start];
                done = range.end;
                masked += &self.mark(&text[range], &name);
            }
        }
        Cow::Owned(masked + &text[done..])
    }

    /// The mark for `value`. A second secret that asks for a name gets `NAME_2`.
    fn mark(&mut self, value: &str, wanted: &str) -> String {
        self.has_news = true;
        let name = self
            .name_of_value
            .entry(value.to_owned())
            .or_insert_with(|| {
                let uses = self.uses_of_name.entry(wanted.to_owned()).or_default();
                *uses += 1;
                match *uses {
                    1 => wanted.to_owned(),
                    uses => format!("{wanted}_{uses}"),
                }
            });
        format!("{MARK}{name}>")
    }
}
