//! Values that were saved as Python prints them: `{'a': (1, None)}`, `[-0.5, nan]`, `tensor(-2.5, device='cuda:0')`.

use ledger_schemas::json_number;
use serde_json::{Map, Value};

use crate::json;

/// Calls that only wrap a number or a list, by the last part of their name.
const WRAPPERS: [&str; 7] = [
    "tensor", "array", "Array", "float16", "float32", "float64", "int64",
];

/// The list, dictionary or wrapped number that is all of `text`, in Python's spelling or in JSON's.
pub(crate) fn literal(text: &str) -> Option<Value> {
    let text = text.trim();
    if !text.ends_with([']', '}', ')']) {
        return None;
    }
    if let Ok(value) = json::parse(text) {
        return Some(value);
    }
    let mut parser = Parser { rest: text };
    let value = parser.value(0)?;
    parser.rest.is_empty().then_some(value)
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// Moves past `mark`, if it comes next.
    fn eat(&mut self, mark: char) -> bool {
        let after = self.rest.trim_start().strip_prefix(mark);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > json::DEPTH_LIMIT {
            None
        } else if self.eat('[') {
            self.items(']', depth)
        } else if self.eat('(') {
            self.items(')', depth)
        } else if self.eat('{') {
            self.dictionary(depth)
        } else if self.eat('\'') {
            self.string('\'')
        } else if self.eat('"') {
            self.string('"')
        } else {
            self.word(depth)
        }
    }

    /// NumPy prints no commas between the items, so they are optional.
    fn items(&mut self, end: char, depth: usize) -> Option<Value> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(self.value(depth + 1)?);
            self.eat(',');
        }
        Some(items.into())
    }

    fn dictionary(&mut self, depth: usize) -> Option<Value> {
        let mut fields = Map::new();
        while !self.eat('}') {
            let key = json::plain(&self.value(depth + 1)?);
            if !self.eat(':') || fields.insert(key, self.value(depth + 1)?).is_some() {
                return None;
            }
            self.eat(',');
        }
        Some(fields.into())
    }

    /// An escape that is not known is kept as it was written.
    fn string(&mut self, quote: char) -> Option<Value> {
        let mut text = String::new();
        let mut letters = self.rest.chars();
        loop {
            match letters.next()? {
                '\\' => match letters.next()? {
                    'n' => text.push('\n'),
                    't' => text.push('\t'),
                    plain @ ('\\' | '\'' | '"') => text.push(plain),
                    other => text.extend(['\\', other]),
                },
                letter if letter == quote => break,
                letter => text.push(letter),
            }
        }
        self.rest = letters.as_str();
        Some(text.into())
    }

    /// A number, a constant, or a call such as `np.float32(…)`.
    fn word(&mut self, depth: usize) -> Option<Value> {
        let text = self.rest.trim_start();
        let end =
            text.find(|letter: char| !letter.is_ascii_alphanumeric() && !"+-._".contains(letter))?;
        let (word, rest) = text.split_at(end);
        self.rest = rest;
        match word {
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            "None" => Some(Value::Null),
            _ if WRAPPERS.contains(&word.rsplit('.').next()?) && self.eat('(') => {
                let wrapped = self.value(depth + 1)?;
                // What follows says only where the value lay, and in which type.
                (_, self.rest) = self.rest.split_once(')')?;
                Some(wrapped)
            }
            _ => word
                .parse::<i64>()
                .map(Value::from)
                .or(word.parse().map(json_number))
                .ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn words_inside_strings_stay_as_they_are() {
        let text =
            r#"{'fruit': ["banana", 'info'], 'it\'s': (nan, -inf, None, True), 3: ': True'}"#;
        let expected = json!({"fruit": ["banana", "info"], "it's": ["NaN", "-Infinity", null, true], "3": ": True"});
        assert_eq!(literal(text), Some(expected));
    }

    #[test]
    fn a_tensor_is_its_numbers() {
        assert_eq!(literal("tensor(-2.5, device='cuda:0')"), Some(json!(-2.5)));
        assert_eq!(
            literal("[np.float32(-0.5) tensor([nan])]"),
            Some(json!([-0.5, ["NaN"]]))
        );
    }

    #[test]
    fn prose_and_cut_lists_are_no_literals() {
        for text in [
            "[see note]",
            "f(x)",
            "[1, 2, ..., 9]",
            "[1] or [2]",
            "{'a': 1, 'a': 2}",
        ] {
            assert_eq!(literal(text), None, "{text}");
        }
    }
}
