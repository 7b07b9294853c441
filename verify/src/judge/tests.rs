//! The promises of `compare` and `judge`, on a simulated model and on readouts of a real one.

mod causes;
mod flags;
mod gate;
mod groups;
mod limits;
mod noise;
mod real;
mod targets;
mod verdicts;

use ledger_schemas::{Alternatives, Origin, Precision, Readouts, Report, Run, Sequence};
use serde_json::Value;

use crate::{Options, compare};

const VOCABULARY: usize = 24;
const PROMPT: usize = 8;

/// SplitMix64, so that every test draws the same numbers on every machine.
struct Chance(u64);

impl Chance {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((z ^ (z >> 31)) >> 11) as f64 + 0.5) / (1u64 << 53) as f64
    }

    fn gaussian(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

/// Changes the logits of (row, position).
type Fault = fn(usize, usize, &mut [f64], &mut Chance);

/// A made-up model on a made-up engine. The true logits depend only on the row and the position.
#[derive(Clone, Copy)]
struct Engine {
    rows: usize,
    length: usize,
    noise: f64,
    step: f64,
    greedy: bool,
    fault: Fault,
}

const FLOAT32: Engine = Engine {
    rows: 16,
    length: 32,
    noise: 4e-6,
    step: 0.0,
    greedy: false,
    fault: |_, _, _, _| {},
};
const BFLOAT16: Engine = Engine {
    noise: 0.045,
    step: 0.125,
    ..FLOAT32
};

impl Engine {
    fn with(self, fault: Fault) -> Self {
        Self { fault, ..self }
    }

    /// `seed` gives the noise.
    fn run(self, seed: u64) -> Run {
        let mut noise = Chance(!seed << 32);
        run_of(
            (0..self.rows)
                .map(|row| self.sequence(row, &mut noise))
                .collect(),
        )
    }

    fn sequence(self, row: usize, noise: &mut Chance) -> Sequence {
        let mut model = Chance(row as u64);
        let (mut tokens, mut logprobs, mut top) = (Vec::new(), Vec::new(), Vec::new());
        for position in 0..self.length {
            let (first_id, mut level) = ((model.uniform() * 5e4) as u32, 30.0);
            let mut logits = [0.0; VOCABULARY].map(|_| {
                level += 0.7 * model.uniform().ln();
                let logit = level + self.noise * noise.gaussian();
                if self.step > 0.0 {
                    (logit / self.step).round() * self.step
                } else {
                    logit
                }
            });
            (self.fault)(row, position, &mut logits, noise);
            let normaliser = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
            let entry =
                |index: usize| (first_id + index as u32, (logits[index] - normaliser) as f32);
            let mut ranked: Vec<_> = (0..VOCABULARY).map(entry).collect();
            ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
            let forced = entry((model.uniform().powi(3) * 6.0) as usize);
            let (token, logprob) = if self.greedy { ranked[0] } else { forced };
            tokens.push(token);
            logprobs.push(logprob);
            top.push(ranked[..5].to_vec());
        }
        Sequence {
            id: Some(format!("q{row}")),
            origin: Some(if self.greedy {
                Origin::Generated
            } else {
                Origin::Forced
            }),
            prompt_token_ids: Some(
                (0..PROMPT)
                    .map(|index| (row * PROMPT + index) as u32)
                    .collect(),
            ),
            token_ids: Some(tokens),
            logprobs: Some(logprobs.into_iter().collect()),
            top_logprobs: Some(Alternatives::from_ids(top)),
            ..Sequence::default()
        }
    }
}

fn run_of(sequences: Vec<Sequence>) -> Run {
    Run {
        readouts: Readouts::Held(sequences),
        ..Run::default()
    }
}

/// A run from a JSON list of readout lines.
fn parse(rows: Value) -> Run {
    run_of(serde_json::from_value(rows).unwrap())
}

fn edited(run: &Run, edit: impl FnOnce(&mut Vec<Sequence>)) -> Run {
    let mut rows = run.sequences().to_vec();
    edit(&mut rows);
    Run {
        readouts: Readouts::Held(rows),
        ..run.clone()
    }
}

fn each_edited(run: &Run, edit: impl FnMut(&mut Sequence)) -> Run {
    edited(run, |rows| rows.iter_mut().for_each(edit))
}

/// Changes the logprob of one token, and leaves its alternatives.
fn edit_value(row: &mut Sequence, position: usize, change: impl Fn(f64) -> f64) {
    let values = row.logprobs.take().unwrap();
    let edit = |(at, score): (usize, ledger_schemas::Score)| {
        if at == position {
            change(score.value()).into()
        } else {
            score
        }
    };
    row.logprobs = Some(values.iter().enumerate().map(edit).collect());
}

fn with_facts(mut run: Run, facts: &[(&str, &str)]) -> Run {
    facts
        .iter()
        .for_each(|&(path, value)| run.manifest.facts.set(path, value));
    run
}

fn recorded_as(run: Run, dtype: &str) -> Run {
    with_facts(run, &[("settings.dtype", dtype)])
}

/// Without its alternatives.
fn bare(run: &Run) -> Run {
    each_edited(run, |row| row.top_logprobs = None)
}

fn verify(a: &Run, b: &Run) -> Report {
    compare(a, b, &Options::default())
}

fn as_bfloat16() -> Options<'static> {
    Options {
        dtype: Some(Precision::Bfloat16),
        ..Options::default()
    }
}

/// Asserts the verdict's name, and a part of its reason.
#[track_caller]
fn expect(report: &Report, verdict: &str, reason: &str) {
    let holds = report.verdict.name() == verdict && report.reason.contains(reason);
    assert!(
        holds,
        "{}: {}\n{:#?}",
        report.verdict.name(),
        report.reason,
        report.limit
    );
}

#[track_caller]
fn first_cause(report: &Report) -> &str {
    expect(report, "drift", "");
    &report.causes[0].id
}
