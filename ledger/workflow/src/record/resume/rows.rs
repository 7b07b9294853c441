//! The sequences and graded rows of a resumed run, in which work that was done twice counts once.

use std::collections::{HashMap, HashSet};

use ledger_record::server::CallId;
use ledger_schemas::{Finding, Origin, Readouts, ResultRow, Results, Run, Sequence};
use ledger_verify::render::counted;

/// Shorter outputs may well be drawn twice by chance.
const TELLING_TOKENS: usize = 8;
const TELLING_BYTES: usize = 32;

/// Puts the rows of `earlier` before those of `part`, which is part `number`. Its first `captured` were named by `ledger`.
///
/// Returns how many sequences are new or have changed, and what the user should know.
pub(super) fn join(
    earlier: &Run,
    part: &mut Run,
    captured: usize,
    number: usize,
) -> (usize, Vec<Finding>) {
    let recipe = part.manifest.recipe.as_ref();
    let rereads_files = recipe.is_some_and(|recipe| !recipe.readouts.is_empty());
    let has_proxy = recipe.is_some_and(|recipe| recipe.endpoint.is_some());
    join_tables(&earlier.results, &mut part.results);
    if has_proxy {
        part.results
            .calls
            .splice(..0, earlier.results.calls.clone());
    }
    let Readouts::Held(later) = &mut part.readouts else {
        return (0, Vec::new());
    };

    let mut kept = Kept::new(earlier.sequences());
    let (mut is_new, mut added, mut changed) = (Vec::new(), 0, 0);
    for (index, row) in later.iter().enumerate() {
        let replaced = if index < captured {
            let failed = kept.take(row, |old| old.error.is_some());
            failed.or_else(|| kept.take(row, |old| is_same_work(old, row)))
        } else if row.id.is_some() {
            kept.take(row, |old| is_same_row(old, row))
        } else {
            kept.take(row, |old| rereads_files && old == row)
        };
        let is_other = replaced.is_none_or(|old| old.values_hash() != row.values_hash());
        added += usize::from(is_other);
        changed += u64::from(is_other && replaced.is_some_and(|old| old.error.is_none()));
        is_new.push(replaced.is_none());
    }
    let kept = kept.rest();
    let mut findings = Vec::from_iter(made_again(changed, number));
    let new_rows = later.iter().zip(is_new).filter(|(_, is_new)| *is_new);
    findings.extend(repeated_draws(&kept, new_rows.map(|(row, _)| row), number));

    let captured = captured.min(later.len());
    number_on(&kept, &mut later[..captured]);
    later.splice(..0, kept.into_iter().cloned());
    (added, findings)
}

/// The earlier sequences that no later one has replaced yet.
struct Kept<'a> {
    rows: Vec<Option<&'a Sequence>>,
    /// The places of the rows of each [`family`].
    families: HashMap<Family, Vec<usize>>,
}

impl<'a> Kept<'a> {
    fn new(rows: &'a [Sequence]) -> Self {
        let mut families: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, row) in rows.iter().enumerate().rev() {
            families.entry(family(row)).or_default().push(index);
        }
        let rows = rows.iter().map(Some).collect();
        Self { rows, families }
    }

    /// Takes out the first of the family of `row` that it `replaces`.
    fn take(
        &mut self,
        row: &Sequence,
        replaces: impl Fn(&Sequence) -> bool,
    ) -> Option<&'a Sequence> {
        let places = self.families.get_mut(&family(row))?;
        let is_replaced = |index: &usize| self.rows[*index].is_some_and(&replaces);
        let index = places.remove(places.iter().rposition(is_replaced)?);
        self.rows[index].take()
    }

    fn rest(self) -> Vec<&'a Sequence> {
        self.rows.into_iter().flatten().collect()
    }
}

/// What a row shares with any that it could replace.
#[derive(PartialEq, Eq, Hash)]
enum Family {
    /// Its id; of a call to a server, without the call's number.
    Named(String),
    Unnamed([u8; 32]),
}

fn family(row: &Sequence) -> Family {
    let Some(id) = &row.id else {
        return Family::Unnamed(row.values_hash().into());
    };
    Family::Named(CallId::parse(id).map_or_else(|| id.clone(), |call| call.with_number(1)))
}

/// Whether the captured `row` is `old` done again. A further draw is new work.
fn is_same_work(old: &Sequence, row: &Sequence) -> bool {
    let is_same_input =
        old.prompt_token_ids == row.prompt_token_ids && old.sampling == row.sampling;
    let is_same_text = row.origin != Some(Origin::Forced) || old.token_ids == row.token_ids;
    !is_drawn(row) && is_same_input && is_same_text
}

/// Whether the command has written the row `old` again. If its prompt is another, the id was used twice by mistake.
fn is_same_row(old: &Sequence, row: &Sequence) -> bool {
    let is_same_prompt = old.prompt == row.prompt && old.prompt_token_ids == row.prompt_token_ids;
    old.id == row.id && old.sample == row.sample && (is_same_prompt || old.error.is_some())
}

/// Whether chance may have chosen the tokens of `row`.
fn is_drawn(row: &Sequence) -> bool {
    let sampling = row.sampling.as_deref();
    let is_greedy =
        sampling.is_some_and(|how| how.temperature == Some(0.0) || how.top_k == Some(1));
    // One step of a forward pass has alternatives, and chooses nothing.
    let is_one_step = row.id.as_ref().is_some_and(|id| id.starts_with("next/"));
    row.origin != Some(Origin::Forced) && !is_greedy && !is_one_step
}

/// Gives `captured` rows the numbers that they would have had in a run that was never stopped.
fn number_on(kept: &[&Sequence], captured: &mut [Sequence]) {
    let mut samples: HashSet<(String, u32)> = HashSet::new();
    let mut calls: HashSet<String> = HashSet::new();
    for row in kept {
        let id = row.id.clone().unwrap_or_default();
        calls.extend(CallId::parse(&id).map(|call| call.whole_call()));
        samples.insert((id, row.sample));
    }
    let mut next: HashMap<String, u32> = HashMap::new();
    let mut numbers: HashMap<String, u32> = HashMap::new();
    for row in captured {
        let Some(id) = &mut row.id else {
            continue;
        };
        let Some(call) = CallId::parse(id) else {
            let sample = next.entry(id.clone()).or_default();
            while samples.contains(&(id.clone(), *sample)) {
                *sample += 1;
            }
            row.sample = *sample;
            *sample += 1;
            continue;
        };
        // All the rows of one call get one number.
        let number = *numbers.entry(call.whole_call()).or_insert_with(|| {
            let number = next.entry(call.prompt.to_owned()).or_default();
            loop {
                *number += 1;
                let free = CallId {
                    number: *number,
                    ..call
                };
                if !calls.contains(&free.whole_call()) {
                    return *number;
                }
            }
        });
        *id = call.with_number(number);
    }
}

fn made_again(count: u64, number: usize) -> Option<Finding> {
    (count > 0).then(|| {
        let message = format!(
            "part {number} made {} again, and its values replace the earlier ones",
            counted(count, "sequence")
        );
        Finding::warning("made-again", message)
    })
}

/// Warns if new draws equal earlier ones, where the earlier ones never equal each other.
fn repeated_draws<'a>(
    kept: &[&'a Sequence],
    new: impl Iterator<Item = &'a Sequence>,
    number: usize,
) -> Option<Finding> {
    let draw = |row: &'a Sequence| {
        let tokens = row.token_ids.as_ref().map_or(0, Vec::len);
        let bytes = row.text.as_ref().map_or(0, String::len);
        let is_telling = is_drawn(row) && (tokens >= TELLING_TOKENS || bytes >= TELLING_BYTES);
        let prompt = (&row.prompt_token_ids, &row.prompt);
        is_telling.then_some((prompt, &row.token_ids, &row.text))
    };
    let mut seen = HashSet::new();
    if !kept
        .iter()
        .filter_map(|row| draw(row))
        .all(|draw| seen.insert(draw))
    {
        return None;
    }
    let repeats = new
        .filter_map(draw)
        .filter(|draw| seen.contains(draw))
        .count();
    (repeats > 0).then(|| {
        let message = format!(
            "part {number} repeats {} of an earlier part, token for token",
            counted(repeats as u64, "sample")
        );
        let advice = "If the command or its engine sets its own seed, take that from $LEDGER_SEED, which is another in each part.";
        Finding::warning("repeated-samples", message).advise(advice)
    })
}

/// Adds the earlier rows that the last part did not read again.
///
/// A table's name depends on which other files a part wrote, so a table is also known by its metrics.
fn join_tables(earlier: &Results, results: &mut Results) {
    for (name, rows) in &earlier.tables {
        let has_same_metrics = |others: &[ResultRow]| match (rows.first(), others.first()) {
            (Some(ours), Some(theirs)) => ours.metrics.keys().eq(theirs.metrics.keys()),
            _ => false,
        };
        let alike = results
            .tables
            .iter()
            .find(|(_, others)| has_same_metrics(others));
        let name = match alike {
            Some((other, _)) if !results.tables.contains_key(name) => other.clone(),
            _ => name.clone(),
        };
        let table = results.tables.entry(name).or_default();
        let read: HashSet<(&str, u32)> = table
            .iter()
            .map(|row| (row.id.as_str(), row.sample))
            .collect();
        let is_lacking = |row: &&ResultRow| !read.contains(&(row.id.as_str(), row.sample));
        let lacking: Vec<ResultRow> = rows.iter().filter(is_lacking).cloned().collect();
        table.splice(..0, lacking);
    }
}
