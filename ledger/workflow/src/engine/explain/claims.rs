//! Decides what may be claimed. A slope of 1 proves nothing alone, so `reproduces` takes four tests:
//!
//! 1. The slope of the run's differences on the effect is far from 0, and near 1.
//! 2. What is left is the noise of an honest run that has this fault.
//! 3. The effect survives a joint regression with each of its competitors.
//! 4. All that holds on sequences that neither picked nor fitted it.

use ledger_engine::kernels::Dtype;
use ledger_schemas::{ExplanationStatus, Unit};

use super::candidate::{Candidate, Match, Part, setup_of};
use super::fit::{all_dials, fit, rounded};
use super::noise::Noise;
use super::probe::{Probe, Probes};
use super::search::Found;
use super::statistics::{Slope, are_collinear, joint_slope, minus, size, slope};
use super::survey::Pass;
use super::trials::Trials;
use crate::engine::Error;

/// No more single guesses than this are run on the whole survey.
const FINALISTS: usize = 3;
/// A finalist explains at least this part of what the best one does.
const NEAR_THE_BEST: f64 = 0.6;
/// A slope must lie this many standard errors above 0 on the held-out half. Only finalists meet that half, so chance
/// passes about one run in ten thousand.
const SIGNIFICANT: f64 = 4.0;
/// Beside a competitor, this many will do: it is one comparison, between two that are both plausible.
const SIGNIFICANT_BESIDE_A_COMPETITOR: f64 = 3.0;
/// A slope is near 1 within this distance. An inexact effect keeps less of its slope, and need only reach the second.
const NEAR_ONE: f64 = 0.3;
const LEAST_INEXACT_SLOPE: f64 = 0.25;
/// `partly` takes this part of the differences, or this part of them if it is inexact.
const REAL_FRACTION: f64 = 0.25;
const REAL_INEXACT_FRACTION: f64 = 0.08;
/// A pair's second guess must take away this part of what the first leaves.
const SECOND_FRACTION: f64 = 1.0 / 3.0;
/// Where the noise is only assumed, `reproduces` takes this part of the differences: a quieter engine could hide the
/// rest of another fault in it.
const FRACTION_UNDER_ASSUMED_NOISE: f64 = 0.9;
/// Past this size in nats, any two faults wreck the values alike, so an inexact match shows little.
const WRECKED: f64 = 1.0;

/// A candidate, after a pass over the whole survey.
pub struct Examined {
    pub candidate: Candidate,
    pub pass: Pass,
    /// On the held-out half.
    pub matched: Match,
    pub slope: Slope,
    /// `None` if it is not worth naming.
    pub status: Option<ExplanationStatus>,
    /// The ids of the competitors that it cannot be told from.
    pub competitors: Vec<String>,
}

pub struct Examiner<'a, 'b> {
    pub trials: &'a mut Trials<'b>,
    pub probes: &'a Probes<'a>,
    pub noise: &'a Noise<'a>,
}

fn effect(probe: &Probe<'_>, pass: &Pass) -> Vec<f64> {
    minus(&probe.numbers(pass), &probe.reference)
}

impl Examiner<'_, '_> {
    /// What can be claimed of the best single guesses and the best pair, best first.
    pub fn claims(&mut self, [singles, pairs]: &[Found; 2]) -> Result<Vec<Examined>, Error> {
        self.trials
            .progress
            .start("checking the best guesses", None, Unit::Tokens);
        let ranked = singles.ranked(self.noise.size);
        let best = ranked.first().map_or(0.0, |(_, explained)| *explained);
        let mut all = Vec::new();
        for &(candidate, explained) in ranked.iter().take(FINALISTS) {
            if explained >= (NEAR_THE_BEST * best).max(least_fraction(candidate) / 2.0) {
                all.extend(self.examine(candidate)?);
            }
        }
        all.extend(self.coarser_precision(singles)?);
        if !all.iter().any(reproduces)
            && let Some(&(pair, explained)) = pairs.ranked(self.noise.size).first()
            && explained >= SECOND_FRACTION
            && let Some(pair) = self.examine(pair)?
            && all.iter().all(|single| {
                1.0 - pair.matched.fraction
                    <= (1.0 - SECOND_FRACTION) * (1.0 - single.matched.fraction)
            })
        {
            // Its parts need no entries of their own.
            if pair.status.is_some() {
                all.clear();
            }
            all.push(pair);
        }
        self.trials.progress.finish();

        self.hold_against_competitors(&mut all);
        all.retain(|examined| examined.status.is_some());
        if all.iter().any(reproduces) {
            all.retain(reproduces);
        }
        all.sort_by(|a, b| b.matched.correlation.total_cmp(&a.matched.correlation));
        Ok(all)
    }

    /// Fits a candidate again on its half of the survey, and runs it on all. Applies every test but the third.
    fn examine(&mut self, screened: &Candidate) -> Result<Option<Examined>, Error> {
        let parts = rounded(&self.refit(screened)?);
        let setup = setup_of(&self.trials.plain, &parts);
        let Some(pass) = self.trials.run_all(&setup)? else {
            return Ok(None);
        };
        let Probes {
            whole, held_out, ..
        } = self.probes;
        let candidate = Candidate {
            parts,
            numbers: whole.numbers(&pass),
        };
        let (differences, effect) = (held_out.difference(), effect(held_out, &pass));
        let (matched, slope) = (
            Match::new(&differences, &effect),
            slope(&differences, &effect, &held_out.clusters),
        );
        let is_inexact = candidate.is_inexact();
        let has_slope = match is_inexact {
            true => {
                slope.value >= LEAST_INEXACT_SLOPE
                    && (matched.before < WRECKED || matched.fraction >= 0.5)
            }
            false => (slope.value - 1.0).abs() <= NEAR_ONE,
        };

        let is_real = slope.above(0.0) >= SIGNIFICANT
            && has_slope
            && matched.explained(is_inexact, self.noise.size) >= least_fraction(&candidate);
        let mut examined = Examined {
            candidate,
            pass,
            matched,
            slope,
            status: None,
            competitors: Vec::new(),
        };
        if is_real {
            examined.status = Some(match self.leaves_noise(&examined)? {
                true => ExplanationStatus::Reproduces,
                false => ExplanationStatus::Partly,
            });
        }
        Ok(Some(examined))
    }

    fn refit(&mut self, screened: &Candidate) -> Result<Vec<Part>, Error> {
        let (probe, trials) = (&self.probes.fitting, &mut *self.trials);
        let mut trial = |parts: &[Part]| {
            let pass = trials.run(&setup_of(&trials.plain, parts), probe.jobs(), None)?;
            Ok(pass.map(|pass| probe.numbers(&pass)))
        };
        let parts = screened.parts.clone();
        if parts.iter().all(|part| part.guess.dial().is_none()) {
            return Ok(parts);
        }
        let Some(numbers) = trial(&parts)? else {
            return Ok(parts);
        };
        let start = Candidate { parts, numbers };
        let free = all_dials(&start, &mut trial)?;
        Ok(fit(probe, start, free, &mut trial)?.parts)
    }

    /// The second test. The noise is measured under the fault, which can make a model more or less sensitive.
    fn leaves_noise(
        &mut self,
        Examined {
            candidate,
            pass,
            matched,
            ..
        }: &Examined,
    ) -> Result<bool, Error> {
        let least = if self.noise.is_assumed {
            FRACTION_UNDER_ASSUMED_NOISE
        } else {
            0.0
        };
        let setup = setup_of(&self.trials.plain, &candidate.parts);
        if matched.fraction <= least || setup.rounding.is_some() {
            return Ok(false);
        }
        let Some(rounded) = self.trials.run_all(&self.noise.rounding(&setup))? else {
            return Ok(false);
        };
        let is_noise_on = |probe: &Probe<'_>| {
            let noise = self.noise.between(probe, pass, &rounded);
            Match::new(&probe.difference(), &effect(probe, pass)).leaves_noise(noise)
        };
        Ok(is_noise_on(&self.probes.held_out)
            && is_noise_on(&self.probes.whole)
            && self.noise.is_within_limit(pass, &rounded))
    }

    /// No rounding can be repeated value by value. So a coarser precision reproduces a run if the run's own logits
    /// show that precision's steps, and it differs from the exact ones by that precision's noise and no more.
    fn coarser_precision(&mut self, singles: &Found) -> Result<Option<Examined>, Error> {
        let Some(dtype) = self.noise.coarser_than_said() else {
            return Ok(None);
        };
        let rounds_so = |candidate: &&Candidate| self.rounding_of(candidate) == Some(dtype);
        let Some(candidate) = singles
            .tried
            .iter()
            .map(|tried| &tried.candidate)
            .find(rounds_so)
        else {
            return Ok(None);
        };
        let Some(mut examined) = self.examine(candidate)? else {
            return Ok(None);
        };
        let whole = &self.probes.whole;
        let ratio = size(&whole.difference()) / size(&effect(whole, &examined.pass));
        let is_like_size = (ratio - 1.0).abs() <= NEAR_ONE;
        examined.status = Some(ExplanationStatus::Reproduces);
        Ok(
            (is_like_size && self.noise.is_noise_of_shown_precision(&examined.pass))
                .then_some(examined),
        )
    }

    fn rounding_of(&self, candidate: &Candidate) -> Option<Dtype> {
        setup_of(&self.trials.plain, &candidate.parts).rounding
    }

    /// The third test. One that a competitor makes needless is dropped; two that cannot be told apart are both named.
    fn hold_against_competitors(&self, all: &mut [Examined]) {
        let probe = &self.probes.whole;
        let differences = probe.difference();
        let effects: Vec<_> = all
            .iter()
            .map(|examined| effect(probe, &examined.pass))
            .collect();
        let ids: Vec<_> = all.iter().map(|examined| examined.candidate.id()).collect();
        let beside = |own: usize, competitor: usize| {
            joint_slope(
                &differences,
                &effects[own],
                &effects[competitor],
                &probe.clusters,
            )
        };
        for (own, examined) in all.iter_mut().enumerate() {
            for competitor in (0..ids.len()).filter(|&competitor| ids[competitor] != ids[own]) {
                if self.rounding_of(&examined.candidate).is_some()
                    || beside(own, competitor).above(0.0) >= SIGNIFICANT_BESIDE_A_COMPETITOR
                {
                    continue;
                }
                if beside(competitor, own).above(0.0) >= SIGNIFICANT_BESIDE_A_COMPETITOR {
                    examined.status = None;
                    continue;
                }
                examined.competitors.push(ids[competitor].clone());
                // Two ways to say the same thing are both right.
                if !are_collinear(&effects[own], &effects[competitor]) {
                    examined.status = examined.status.and(Some(ExplanationStatus::Partly));
                }
            }
        }
    }
}

fn reproduces(examined: &Examined) -> bool {
    examined.status == Some(ExplanationStatus::Reproduces)
}

fn least_fraction(candidate: &Candidate) -> f64 {
    if candidate.is_inexact() {
        REAL_INEXACT_FRACTION
    } else {
        REAL_FRACTION
    }
}
