//! What a sequence holds besides its values, such as why it ended. These are facts of the rows.
//!
//! They are compared only between sequences with equal tokens, since any of them may follow from other tokens.

use std::collections::BTreeMap;

use ledger_schemas::{Change, Class, FactKey, Group, Sampling, Sequence};
use serde::Serialize;
use serde_json::Value;

use super::{FactComparison, Pair};
use crate::values::matching_sequences;

/// One attribute that differs: its values in the first row where it does, and in how many rows.
struct Difference {
    row: String,
    a: Value,
    b: Value,
    rows: usize,
}

/// By the attribute's key, and by whether the difference is material.
type Differences = BTreeMap<(FactKey, bool), Difference>;

/// Adds one change for each attribute that differs.
pub(super) fn compare(pair: &Pair, found: &mut FactComparison) {
    let is_explained = |change: &Change| {
        let key = FactKey::parse(&change.path).general();
        key == FactKey::Seed || key.is_in(Group::Sampling)
    };
    // Two programs have their own words for one thing, and the facts may already say that sampling changed.
    let is_comparable = pair.one_producer && pair.one_reader;
    let is_sampling_news = is_comparable && !found.changes.iter().any(is_explained);

    let mut differences = Differences::new();
    for (index, a, b) in matching_sequences(pair.a.sequences(), pair.b.sequences()) {
        let mut row = Row {
            differences: &mut differences,
            a,
            b,
            index,
        };
        let settings = |sequence: &Sequence| {
            let sampling = sequence.sampling.as_deref()?;
            // What else is recorded of a sampler depends on the release that recorded it.
            let extra = if pair.a.manifest.imported {
                sampling.extra.clone()
            } else {
                Default::default()
            };
            Some(Sampling {
                extra,
                ..sampling.clone()
            })
        };
        row.note(
            Group::Sampling,
            "by_row",
            is_sampling_news,
            settings(a).as_ref(),
            settings(b).as_ref(),
        );
        if has_equal_tokens(a, b) {
            row.note_attributes(is_comparable);
        }
    }

    for ((key, is_material), Difference { row, a, b, rows }) in differences {
        let place = if rows == 1 {
            row
        } else {
            format!("{row} and {} more", rows - 1)
        };
        let shown = |value: Value| match value {
            Value::String(text) => Value::from(format!("{text} (in {place})")),
            other => Value::from(format!("{other} (in {place})")),
        };
        let class = if is_material {
            pair.classes.of(&key)
        } else {
            Class::Incidental
        };
        let change = Change {
            path: key.into(),
            class,
            a: shown(a),
            b: shown(b),
            diff: None,
        };
        if class == Class::Incidental {
            &mut found.hidden
        } else {
            &mut found.changes
        }
        .push(change);
    }
}

fn has_equal_tokens(a: &Sequence, b: &Sequence) -> bool {
    match (&a.token_ids, &b.token_ids, &a.tokens, &b.tokens) {
        (Some(a), Some(b), ..) => a == b,
        (.., Some(a), Some(b)) => a == b,
        _ => a.text == b.text,
    }
}

/// One sequence in both runs.
struct Row<'a> {
    differences: &'a mut Differences,
    a: &'a Sequence,
    b: &'a Sequence,
    index: usize,
}

impl Row<'_> {
    fn note_attributes(&mut self, is_comparable: bool) {
        let (a, b) = (self.a, self.b);
        let (output, input) = (Group::Output, Group::Input);
        self.note(
            output,
            "finish_reason",
            is_comparable,
            a.finish_reason.as_ref(),
            b.finish_reason.as_ref(),
        );
        self.note(
            output,
            "text",
            is_comparable,
            a.text.as_ref(),
            b.text.as_ref(),
        );
        self.note(
            output,
            "tokens",
            is_comparable,
            a.tokens.as_ref(),
            b.tokens.as_ref(),
        );
        self.note(
            output,
            "token_count",
            is_comparable,
            a.token_count.as_ref(),
            b.token_count.as_ref(),
        );
        self.note(
            output,
            "error",
            is_comparable,
            a.error.as_ref(),
            b.error.as_ref(),
        );
        self.note(
            output,
            "origin",
            is_comparable,
            a.origin.as_ref(),
            b.origin.as_ref(),
        );
        self.note(
            output,
            "meaning",
            is_comparable,
            a.meaning.as_ref(),
            b.meaning.as_ref(),
        );
        self.note(
            output,
            "alternatives",
            is_comparable,
            a.alternatives.as_ref(),
            b.alternatives.as_ref(),
        );
        // Rows that their prompts joined may have other ids, which some harnesses draw at random.
        self.note(input, "id", false, a.id.as_ref(), b.id.as_ref());
        self.note(input, "sample", false, Some(&a.sample), Some(&b.sample));
        if a.prompt_token_ids.is_some() && a.prompt_token_ids == b.prompt_token_ids {
            self.note(
                input,
                "prompt_text",
                is_comparable,
                a.prompt.as_ref(),
                b.prompt.as_ref(),
            );
        }
        if a.logprobs.is_some() && a.logprobs == b.logprobs {
            self.note(
                output,
                "logprob_sum",
                is_comparable,
                a.logprob_sum.as_ref(),
                b.logprob_sum.as_ref(),
            );
        }
    }

    /// Counts a difference in one attribute. One that only a single side has is never material.
    fn note<T: PartialEq + Serialize>(
        &mut self,
        group: Group,
        name: &str,
        may_be_material: bool,
        a: Option<&T>,
        b: Option<&T>,
    ) {
        if a == b {
            return;
        }
        let is_material = may_be_material && a.is_some() && b.is_some();
        let first = || Difference {
            row: self.a.label(self.index),
            a: serde_json::to_value(a).unwrap_or_default(),
            b: serde_json::to_value(b).unwrap_or_default(),
            rows: 0,
        };
        self.differences
            .entry((group.key(name), is_material))
            .or_insert_with(first)
            .rows += 1;
    }
}
