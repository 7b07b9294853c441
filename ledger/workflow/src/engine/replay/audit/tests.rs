//! The audit and its judge, on runs that a bfloat16 engine is simulated to have sampled from made-up logits.

use ledger_schemas::{
    Choice, EngineEvidence, LimitFlags, Readouts, Replay, ReplayEvidence, Report, Sequence, Verdict,
};
use ledger_verify::{Options, compare};

use super::*;

const VOCABULARY: usize = 240;
const PROMPT: [u32; 4] = [3, 50, 97, 140];
/// The deviation of the error in a logit, before it is rounded.
const LOGIT_ERROR: f64 = 0.06;
/// The step of a bfloat16 between 16 and 32, where the best logits lie. It makes ties common.
const STEP: f64 = 0.125;

const PLAIN: Sampler = Sampler {
    temperature: 1.0,
    top_k: 0,
    top_p: 1.0,
    min_p: 0.0,
    presence_penalty: 0.0,
    repetition_penalty: 1.0,
};
const THINKING: Sampler = Sampler {
    top_k: 20,
    top_p: 0.95,
    presence_penalty: 1.5,
    ..PLAIN
};

struct Random {
    noise: Noise,
    used: usize,
}

impl Random {
    fn new(seed: u64, purpose: &str) -> Self {
        let noise = Noise::new(seed, purpose, 0);
        Self { noise, used: 0 }
    }

    fn uniform(&mut self) -> f64 {
        self.used += 1;
        self.noise.at(self.used)
    }

    /// A long list of standard normal numbers, from which slices are cheap to take.
    fn normals(&mut self) -> Vec<f64> {
        let mut normal = || {
            let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
            radius * (std::f64::consts::TAU * self.uniform()).cos()
        };
        (0..20 * VOCABULARY).map(|_| normal()).collect()
    }
}

/// Tokens and their exact logits, best first: a power law whose steepness varies from open to nearly certain.
fn logits(random: &mut Random) -> Vec<(u32, f32)> {
    let steepness = 1.1 + 4.0 * random.uniform().powi(2);
    let shift = 0.3 + 1.5 * random.uniform();
    let first = (random.uniform() * VOCABULARY as f64) as usize;
    let logit = |rank: usize| 26.0 - steepness * (1.0 + rank as f64 / shift).ln();
    (0..VOCABULARY)
        .map(|rank| (((first + rank) % VOCABULARY) as u32, logit(rank) as f32))
        .collect()
}

/// Samples as vLLM does from rounded logits, keeping every tie at the edge of top-k.
fn choose(
    sampler: &Sampler,
    exact: &[(u32, f32)],
    errors: &[f64],
    before: &[u32],
    uniform: f64,
) -> u32 {
    let mut ranked = Vec::new();
    for (&(id, logit), error) in exact.iter().zip(errors) {
        let mut logit = ((f64::from(logit) + LOGIT_ERROR * error) / STEP).round() * STEP;
        let is_repeat = before.contains(&id);
        if is_repeat || PROMPT.contains(&id) {
            logit /= sampler.repetition_penalty;
        }
        logit -= sampler.presence_penalty * f64::from(is_repeat);
        ranked.push((id, logit / sampler.temperature));
    }
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    if sampler.top_k > 0 {
        let edge = ranked[sampler.top_k - 1].1;
        ranked.retain(|token| token.1 >= edge);
    }
    let weights: Vec<_> = ranked
        .iter()
        .map(|token| (token.1 - ranked[0].1).exp())
        .collect();
    let whole: f64 = weights.iter().sum();
    let mut totals = Vec::new();
    let mut mass = 0.0;
    for weight in weights {
        if mass < sampler.top_p * whole && weight >= sampler.min_p {
            mass += weight;
            totals.push(mass);
        }
    }
    ranked[totals.partition_point(|&total| total <= uniform * mass)].0
}

/// The draws of a run. With `one_seed`, every sequence gets the same random numbers.
fn simulate(
    sampler: Sampler,
    [sequences, length]: [usize; 2],
    seed: u64,
    one_seed: bool,
) -> Vec<Draw> {
    let (mut model, mut dice) = (Random::new(seed, "model"), Random::new(seed, "dice"));
    let errors = model.normals();
    let mut draws = Vec::new();
    for _ in 0..sequences {
        if one_seed {
            dice = Random::new(seed, "dice");
        }
        let mut tokens = Vec::new();
        for _ in 0..length {
            let exact = logits(&mut model);
            let start = (model.uniform() * (errors.len() - VOCABULARY) as f64) as usize;
            tokens.push(choose(
                &sampler,
                &exact,
                &errors[start..],
                &tokens,
                dice.uniform(),
            ));
            let mut row = vec![0.0; VOCABULARY];
            for &(id, logit) in &exact {
                row[id as usize] = logit;
            }
            draws.extend(Draw::new(&row, &exact, &PROMPT, &tokens, &[]));
        }
    }
    draws
}

/// A record that names only the settings that do something.
fn claim(sampler: Sampler) -> Claim {
    let sampling = Sampling {
        temperature: Some(sampler.temperature),
        top_k: Some(sampler.top_k as u32).filter(|&count| count > 0),
        top_p: Some(sampler.top_p).filter(|&mass| mass < 1.0),
        ..Sampling::default()
    };
    Claim {
        sampler,
        sampling,
        tokens: 0,
    }
}

fn audit(claimed: Sampler, draws: &[Draw]) -> Audit {
    measure(&claim(claimed), draws, BFLOAT16_NOISE)
}

/// The report on a run with no logprobs whose replay holds this audit.
fn judge(audit: Audit) -> Report {
    let original = Run {
        readouts: Readouts::Held(vec![Sequence {
            prompt_token_ids: Some(PROMPT.to_vec()),
            token_ids: Some(vec![1]),
            ..Sequence::default()
        }]),
        ..Run::default()
    };
    let row = ReplayedRow {
        tokens: 1,
        choice: Some(Choice::Random),
        audit: Some(0),
        ..ReplayedRow::default()
    };
    let evidence = ReplayEvidence {
        original: original.replay_digest(),
        flags: LimitFlags::default(),
        findings: Vec::new(),
        engine: Some(EngineEvidence {
            rows: vec![row],
            audits: vec![audit],
            ..EngineEvidence::default()
        }),
    };
    let replay = Run {
        replay: Some(Box::new(Replay {
            evidence,
            calibration: Run::default(),
        })),
        ..original.clone()
    };
    compare(&original, &replay, &Options::default())
}

/// `LEDGER_AUDIT_RUNS=200` gives the rate of false alarms in the docs.
#[test]
fn honest_runs_pass() {
    let runs = std::env::var("LEDGER_AUDIT_RUNS").map_or(4, |runs| runs.parse().unwrap());
    let cool = Sampler {
        temperature: 0.6,
        min_p: 0.05,
        repetition_penalty: 1.05,
        ..PLAIN
    };
    let mut others = Vec::new();
    for seed in 0..runs {
        let sampler = [THINKING, PLAIN, THINKING, cool][seed as usize % 4];
        let report = judge(audit(sampler, &simulate(sampler, [30, 100], seed, false)));
        if report.verdict != Verdict::Consistent {
            others.push((seed, report.reason));
        }
    }
    assert_eq!(others, []);
}

#[test]
fn a_run_of_any_length_gives_a_bounded_number_of_tokens_and_those_pass() {
    let length = 200_000;
    let plan = Plan {
        claims: vec![Claim {
            tokens: length,
            ..claim(THINKING)
        }],
        may_omit_defaults: false,
    };
    let row = ReplayedRow {
        audit: Some(0),
        ..ReplayedRow::default()
    };
    let positions = plan.positions(&row, length);
    assert!(positions.len().abs_diff(MOST_TOKENS) < 500);
    assert!(positions[positions.len() - 1] > length - 100);

    let draws = simulate(THINKING, [MOST_TOKENS / 50, 50], 0, false);
    assert_eq!(judge(audit(THINKING, &draws)).verdict, Verdict::Consistent);
}

#[test]
fn sequences_that_share_their_random_numbers_are_too_few_and_not_a_fault() {
    for (seed, shape) in [(0, [100, 24]), (1, [100, 24]), (2, [600, 2]), (3, [900, 1])] {
        let report = judge(audit(THINKING, &simulate(THINKING, shape, seed, true)));
        assert_eq!(report.verdict, Verdict::Inconclusive, "{}", report.reason);
    }
}

#[test]
fn a_wrong_record_is_drift_and_the_true_settings_are_named() {
    let draws = simulate(THINKING, [24, 100], 0, false);
    let cases = [
        (
            Sampler {
                presence_penalty: 0.0,
                ..THINKING
            },
            "presence penalty 1.5",
        ),
        (
            Sampler {
                temperature: 1.3,
                ..THINKING
            },
            "temperature 1",
        ),
    ];
    for (claimed, truth) in cases {
        let mut audit = audit(claimed, &draws);
        audit.fit = fit::fit(&claim(claimed), false, &draws[..800], BFLOAT16_NOISE);
        let report = judge(audit);
        assert_eq!(report.verdict, Verdict::Drift, "{claimed:?}");
        let evidence = &report.causes[0].evidence;
        assert!(evidence.contains(&format!("with {truth}:")), "{evidence}");
    }
}

#[test]
fn a_narrower_sampler_is_drift_unless_a_partial_record_may_have_left_it_out() {
    let draws = simulate(Sampler { top_k: 5, ..PLAIN }, [8, 50], 0, false);
    for (may_omit_defaults, verdict) in [(true, Verdict::Inconclusive), (false, Verdict::Drift)] {
        let mut audit = audit(PLAIN, &draws);
        audit.fit = fit::fit(&claim(PLAIN), may_omit_defaults, &draws, BFLOAT16_NOISE);
        assert_eq!(audit.fit.as_ref().unwrap().settings, ["top-k 5"]);
        assert_eq!(judge(audit).verdict, verdict);
    }
}
