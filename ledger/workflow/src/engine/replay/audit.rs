//! Gathers what the judge needs to tell whether the recorded sampler could have drawn a run's tokens.

mod distribution;
mod fit;
#[cfg(test)]
mod tests;

use ledger_engine::{Draw, Noise, Sampler, Seen};
use ledger_schemas::{Audit, Cut, Finding, Precision, ReplayedRow, Run, Sampling, Tail, Tilt};

use self::distribution::{Entry, Settings};
use super::choices::Choices;

/// The most positions that are audited. Past this, the allowance for rounding and not chance bounds what can be found.
const MOST_TOKENS: usize = 20_000;
/// Fewer tokens of one sampler show nothing, so they are not audited.
const FEWEST_TOKENS: usize = 32;
const CLUSTERS: usize = 64;
/// A token deeper than this counts as this deep, so that no single one decides the sum.
const MOST_DEPTH: f64 = 6.0;
/// A position is left out if an end token is within this many nats of the best, over the temperature. Engines forbid
/// the end under a minimum length, and do not always record that.
const END_IS_LIKELY: f64 = 4.0;
/// A token is in the core if it would pass under an error of this many times the usual one.
const CORE_MARGIN: f64 = 2.5;
/// The usual error in the gap between two logits, in nats: about one step of a bfloat16 logit between 16 and 32.
const BFLOAT16_NOISE: f64 = 0.15;
/// The same in a finer precision: about one step of a float16 logit.
const FINER_NOISE: f64 = 0.02;
/// The error in the scale of the logits that is always allowed for.
const SCALE_ERROR: f64 = 0.02;

/// The usual values of top-k, and a range of top-p and min-p.
const RANKS: [u32; 12] = [1, 2, 3, 5, 10, 20, 40, 50, 64, 100, 200, 1000];
const MASSES: [f64; 6] = [0.5, 0.75, 0.9, 0.95, 0.97, 0.99];
const RATIOS: [f64; 5] = [0.2, 0.1, 0.05, 0.02, 0.01];

/// A sampler that a run records.
struct Claim {
    sampler: Sampler,
    sampling: Sampling,
    /// How many tokens it is said to have drawn.
    tokens: usize,
}

/// Which tokens are audited, and against which sampler.
#[derive(Default)]
pub struct Plan {
    claims: Vec<Claim>,
    may_omit_defaults: bool,
}

impl Plan {
    /// Groups the randomly sampled `rows` by their sampler, and gives each the number of its audit.
    pub fn new(
        original: &Run,
        rows: &mut [ReplayedRow],
        choices: &Choices,
        findings: &mut Vec<Finding>,
    ) -> Self {
        let mut claims: Vec<Claim> = Vec::new();
        let mut claim_of_row = Vec::new();
        for row in rows.iter() {
            let recorded = &original.sequences()[row.index];
            let Some((sampler, sampling)) = choices.random_sampler(recorded) else {
                claim_of_row.push(None);
                continue;
            };
            let known = claims.iter().position(|claim| claim.sampler == sampler);
            let number = known.unwrap_or_else(|| {
                claims.push(Claim {
                    sampler,
                    sampling: Sampling {
                        seed: None,
                        ..sampling.clone()
                    },
                    tokens: 0,
                });
                claims.len() - 1
            });
            claims[number].tokens += super::sample::tokens_taken(recorded, row);
            claim_of_row.push(Some(sampler));
        }
        claims.retain(|claim| claim.tokens >= FEWEST_TOKENS);
        if let Some(path) = choices
            .other_shaping
            .as_ref()
            .filter(|_| !claims.is_empty())
        {
            let message =
                format!("the sampled tokens were not audited, since the engine lacks {path}");
            findings.push(Finding::note("audit", message));
            claims.clear();
        }
        for (row, sampler) in rows.iter_mut().zip(claim_of_row) {
            row.audit = claims
                .iter()
                .position(|claim| Some(claim.sampler) == sampler);
        }
        Self {
            claims,
            may_omit_defaults: choices.may_omit_defaults,
        }
    }

    /// Which of a row's `tokens` are audited: all, or in a long run a random part that does not depend on them.
    pub fn positions(&self, row: &ReplayedRow, tokens: usize) -> Vec<usize> {
        let Some(number) = row.audit else {
            return Vec::new();
        };
        let fraction = MOST_TOKENS as f64 / (self.claims.len() * self.claims[number].tokens) as f64;
        let noise = Noise::new(row.index as u64, "audit", 0);
        (0..tokens)
            .filter(|&position| noise.at(position) < fraction)
            .collect()
    }

    /// The audit of each sampler, from the `draws` of each. `noise` is that of [`logit_noise`].
    pub fn measure(&self, draws: &[Vec<Draw>], noise: f64) -> Vec<Audit> {
        let claims = self.claims.iter().zip(draws);
        claims
            .map(|(claim, draws)| measure(claim, draws, noise))
            .collect()
    }

    /// Adds to each audit the settings that fit better, if there are any.
    pub fn fit(&self, audits: &mut [Audit], draws: &[Vec<Draw>], noise: f64) {
        for ((claim, draws), audit) in self.claims.iter().zip(draws).zip(audits) {
            audit.fit = fit::fit(claim, self.may_omit_defaults, draws, noise);
        }
    }

    /// How many samplers are audited.
    pub fn samplers(&self) -> usize {
        self.claims.len()
    }
}

/// The usual error, in nats, in the gap between two of the original's logits.
///
/// `calibrated` is the RMS by which rounding moved the chosen tokens' logprobs. A likely token's hardly moves, so gaps
/// move about twice as far.
pub fn logit_noise(precision: Option<Precision>, calibrated: f64) -> f64 {
    let least = match precision {
        Some(Precision::Bfloat16) | None => BFLOAT16_NOISE,
        Some(_) => FINER_NOISE,
    };
    least.max(2.0 * calibrated)
}

/// By what fraction noise in the logits seems to raise the temperature.
///
/// A logistic curve blurred by normal noise of deviation s is flatter by √(1 + πs²/8).
fn flattening(noise: f64, temperature: f64) -> f64 {
    let blur = std::f64::consts::FRAC_PI_8 * (noise / temperature).powi(2);
    1.0 - 1.0 / (1.0 + blur).sqrt()
}

/// Whether the sequence could well have ended here. That depends on the logits alone, so leaving it out biases nothing.
fn may_end(draw: &Draw, settings: &Settings) -> bool {
    let mut best = f64::NEG_INFINITY;
    for pool in &draw.pools {
        best = best.max(settings.penalised(pool));
    }
    best - f64::from(draw.end_logit) < END_IS_LIKELY * settings.sampler.temperature
}

fn measure(claim: &Claim, draws: &[Draw], noise: f64) -> Audit {
    let cuts = [
        &RANKS.map(Cut::Rank)[..],
        &MASSES.map(Cut::Mass),
        &RATIOS.map(Cut::Ratio),
    ];
    let empty_tail = |cut| Tail {
        cut,
        observed: 0,
        expected: 0.0,
    };
    let mut audit = Audit {
        sampling: claim.sampling.clone(),
        tails: cuts.concat().into_iter().map(empty_tail).collect(),
        clusters: vec![Tilt::default(); CLUSTERS],
        rounding: SCALE_ERROR + flattening(noise, claim.sampler.temperature),
        ..Audit::default()
    };
    let settings = Settings::from(claim.sampler);
    for draw in draws {
        if !may_end(draw, &settings) {
            add_draw(&mut audit, draw, &settings.distribution(draw), noise);
        }
    }
    audit
}

fn add_draw(audit: &mut Audit, draw: &Draw, entries: &[Entry], noise: f64) {
    let Some(chosen) = entries.iter().find(|entry| entry.pool == draw.chosen) else {
        return;
    };
    let allowed = &entries[..entries.partition_point(|entry| entry.probability > 0.0)];
    for tail in &mut audit.tails {
        tail.observed += u64::from(chosen.is_past(tail.cut));
        let before = allowed.partition_point(|entry| !entry.is_past(tail.cut));
        tail.expected += allowed.get(before).map_or(0.0, |first| 1.0 - first.above);
    }

    // Rounding and ties move tokens over the sampler's edge, so only the choice within the core is weighed.
    let is_core = |entry: &Entry| entry.sure_margin() >= CORE_MARGIN * noise;
    if !is_core(chosen) {
        return;
    }
    let core: Vec<&Entry> = allowed.iter().filter(|entry| is_core(entry)).collect();
    let was_in = |entry: &Entry, places| f64::from(draw.pools[entry.pool].seen.is_in(places));
    let depth = tilt(&core, chosen, |entry| entry.depth.min(MOST_DEPTH));
    audit.depth.add(depth);
    audit.clusters[draw.position % CLUSTERS].add(depth);
    let repeats = tilt(&core, chosen, |entry| was_in(entry, Seen::GENERATED));
    audit.repeats.add(repeats);
    let echoes = tilt(&core, chosen, |entry| was_in(entry, Seen::PROMPT));
    audit.echoes.add(echoes);
}

/// One token's `feature`, with its mean and variance over the `core`.
fn tilt(core: &[&Entry], chosen: &Entry, feature: impl Fn(&Entry) -> f64) -> Tilt {
    let (mut mass, mut sum, mut squares) = (0.0, 0.0, 0.0);
    for entry in core {
        let value = feature(entry);
        mass += entry.probability;
        sum += entry.probability * value;
        squares += entry.probability * value * value;
    }
    if mass == 0.0 {
        return Tilt::default();
    }
    let expected = sum / mass;
    Tilt {
        tokens: 1,
        observed: feature(chosen),
        expected,
        variance: (squares / mass - expected * expected).max(0.0),
    }
}
