//! Nothing is lost: whichever leaf of a file changes, the report under `--all` changes too, or reading fails.

#[path = "../../../ledger/readers/tests/it/samples.rs"]
mod samples;

use std::ops::Range;
use std::path::Path;

use ledger_schemas::{Decision, FieldHints, Run, Silent};
use ledger_verify::{Options, compare};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::project::fixture;

/// Reads texts through one file.
struct Reader(tempfile::TempDir);

impl Reader {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn read(&self, text: &str) -> Option<Run> {
        let path = self.0.path().join("file");
        std::fs::write(&path, text).unwrap();
        ledger_readers::read_runs(&path, &FieldHints::default(), &Silent)
            .ok()?
            .pop()
    }
}

/// Where the leaves of `text` lie. In JSON they are the scalars that are no key; in other text, all words and numbers.
fn leaves(text: &str) -> Vec<Range<usize>> {
    let is_json = text.contains("{\"") || text.contains("{\n");
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'.';
    let (bytes, mut at, mut found) = (text.as_bytes(), 0, Vec::new());
    while at < bytes.len() {
        let start = at;
        if is_json && bytes[at] == b'"' {
            at += 1;
            while bytes[at] != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            at += 1;
        } else {
            at += bytes[at..]
                .iter()
                .take_while(|byte| is_in_word(byte))
                .count()
                .max(1);
        }
        let word = &text[start..at];
        let is_scalar = word.starts_with('"') || serde_json::from_str::<Value>(word).is_ok();
        let is_key = text[at..].starts_with(':');
        if !is_key
            && if is_json {
                is_scalar
            } else {
                is_in_word(&bytes[start])
            }
        {
            found.push(start..at);
        }
    }
    found
}

/// Another value of the same kind, as near as can be.
fn changed(leaf: &str) -> String {
    match (leaf, leaf.rfind(|letter: char| letter.is_ascii_digit())) {
        ("true", _) => "false".to_owned(),
        ("false", _) => "true".to_owned(),
        ("null", _) => "1".to_owned(),
        (_, Some(at)) => {
            let digit = (leaf.as_bytes()[at] - b'0') % 9 + 1;
            format!("{}{digit}{}", &leaf[..at], &leaf[at + 1..])
        }
        _ if leaf.starts_with('"') => format!("\"z{}", &leaf[1..]),
        _ => format!("z{leaf}"),
    }
}

/// Each edit of one leaf of `text` that `is_noticed` does not notice, with what comes before the leaf.
fn unnoticed(text: &str, is_noticed: impl Fn(&Run, &Run) -> bool) -> Vec<String> {
    let reader = Reader::new();
    let original = reader
        .read(text)
        .unwrap_or_else(|| panic!("cannot read {text}"));
    let mut lost = Vec::new();
    for leaf in leaves(text) {
        let edited = format!(
            "{}{}{}",
            &text[..leaf.start],
            changed(&text[leaf.clone()]),
            &text[leaf.end..]
        );
        if reader
            .read(&edited)
            .is_some_and(|run| !is_noticed(&original, &run))
        {
            lost.push(
                text[text.floor_char_boundary(leaf.start.saturating_sub(70))..leaf.end].to_owned(),
            );
        }
    }
    lost
}

fn changes_the_full_report(original: &Run, edited: &Run) -> bool {
    let options = Options {
        all: true,
        ..Options::default()
    };
    let report =
        |candidate| serde_json::to_string(&compare(original, candidate, &options)).unwrap();
    report(edited) != report(original)
}

fn fixture_texts(folder: &Path, texts: &mut Vec<String>) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            fixture_texts(&path, texts);
        } else {
            texts.push(std::fs::read_to_string(path).unwrap());
        }
    }
}

#[test]
fn no_leaf_of_a_fixture_changes_unseen() {
    let mut texts = samples::replies();
    texts.extend(
        samples::LAYOUTS
            .iter()
            .chain(samples::TOOL_CALLS)
            .map(|text| text.to_string()),
    );
    fixture_texts(Path::new(&fixture("foreign")), &mut texts);
    let lost: Vec<String> = texts
        .iter()
        .flat_map(|text| unnoticed(text, changes_the_full_report))
        .collect();
    assert!(lost.is_empty(), "{lost:#?}");
}

/// Names that some rule reads, and so might lose.
const KNOWN_NAMES: &str = "id name task model seed dtype temperature prompt messages output text response logprobs ll \
    logprob_sum top_logprobs tokens token_ids finish_reason error status score correct results metrics config args type \
    timestamp created_at host output_dir run_id latency_ms total_tokens usage packages gpus device command choices \
    request date phase index rows data columns notes revision driver";
/// Names that no rule may hide, though each has a word that once did.
const UNKNOWN_NAMES: &str = "zork variant date_range port_of_call url_filter time_travel context_tokens log_level \
    eval_file user_story job_title started_with memory_task";

/// Draws trees whose keys come from a list of names.
struct Trees {
    random: ChaCha8Rng,
    names: Vec<&'static str>,
}

impl Trees {
    fn new(seed: u64, names: &'static str) -> Self {
        Self {
            random: ChaCha8Rng::seed_from_u64(seed),
            names: names.split(' ').collect(),
        }
    }

    fn scalar(&mut self) -> Value {
        let number: u32 = self.random.random_range(1..9);
        let scalars = [
            json!(number),
            json!(-f64::from(number) / 4.0 - 0.125),
            json!(f64::from(number) / 16.0),
            json!(number > 4),
            json!(format!("word{number}")),
            json!(format!("2026-03-0{number}T10:00:00Z")),
            json!(format!("/data/v{number}/set.jsonl")),
            json!([-0.5, -f64::from(number) - 0.25]),
            json!([number, number + 7]),
        ];
        scalars[self.random.random_range(0..scalars.len())].clone()
    }

    fn object(&mut self, depth: u32) -> Value {
        let mut fields = serde_json::Map::new();
        for _ in 0..self.random.random_range(1..6) {
            let name = self.names[self.random.random_range(0..self.names.len())];
            let value = match self.random.random_range(0..8) {
                0 if depth > 0 => self.object(depth - 1),
                1 if depth > 0 => self.rows(depth - 1).into(),
                _ => self.scalar(),
            };
            fields.insert(name.to_owned(), value);
        }
        fields.into()
    }

    /// Rows of one shape, in which some fields differ.
    fn rows(&mut self, depth: u32) -> Vec<Value> {
        let mut rows = vec![self.object(depth); self.random.random_range(2..4)];
        for field in rows
            .iter_mut()
            .flat_map(|row| row.as_object_mut().unwrap().values_mut())
        {
            if !field.is_object() && !field.is_array() && self.random.random_bool(0.5) {
                *field = serde_json::from_str(&changed(&field.to_string())).unwrap();
            }
        }
        rows
    }

    /// A document or a file of lines that can be read.
    fn file(&mut self) -> String {
        loop {
            let text = if self.random.random_bool(0.5) {
                self.object(2).to_string()
            } else {
                self.rows(1).iter().map(|row| format!("{row}\n")).collect()
            };
            if Reader::new().read(&text).is_some() {
                return text;
            }
        }
    }
}

/// `LEDGER_TREES` lengthens the run.
fn seeds() -> Range<u64> {
    0..std::env::var("LEDGER_TREES").map_or(60, |count| count.parse().unwrap())
}

#[test]
fn no_leaf_of_a_generated_tree_changes_unseen() {
    let mut faults = Vec::new();
    for seed in seeds() {
        let text = Trees::new(seed, KNOWN_NAMES).file();
        let lost = unnoticed(&text, changes_the_full_report);
        faults.extend(
            lost.first()
                .map(|leaf| format!("seed {seed}: {leaf}\n  in {text}\n")),
        );
    }
    assert!(faults.is_empty(), "{}", faults.concat());
}

#[test]
fn a_field_that_no_rule_knows_fails_a_strict_comparison() {
    let strict = Options {
        strict: true,
        ..Options::default()
    };
    let fails = |original: &Run, edited: &Run| {
        compare(original, edited, &strict).decision != Decision::Pass
    };
    let mut faults = Vec::new();
    for seed in seeds().step_by(3) {
        let text = Trees::new(seed, UNKNOWN_NAMES).file();
        faults.extend(
            unnoticed(&text, fails)
                .first()
                .map(|leaf| format!("seed {seed}: {leaf}\n  in {text}\n")),
        );
    }
    assert!(faults.is_empty(), "{}", faults.concat());
}
