//! Tries one guess after another on the screening probe, stage by stage, until only noise is left.

use std::collections::HashSet;
use std::rc::Rc;

use ledger_engine::Residuals;
use ledger_schemas::Unit;

use super::candidate::{Candidate, Match, Part, setup_of};
use super::fit::{Free, all_dials, fit};
use super::hypotheses::{ALL, Clues, Guess, Hypothesis, Seen, Stage};
use super::probe::Probe;
use super::statistics::{dot, minus, size, slope};
use super::trials::Trials;
use crate::engine::Error;

/// A search stops at this many tokens, which SmolLM2-135M scores in about a minute on two cores.
const BUDGET: usize = 40_000;
/// Or at this many trials, if those take more.
const LEAST_TRIALS: usize = 40;
/// A hypothesis follows up its best guesses no more often than this.
const MOST_ROUNDS: usize = 6;
/// A dial is fitted if the slope of its first effect is this many standard errors from zero.
const WORTH_FITTING: f64 = 2.5;
/// Past this size in nats, differences no longer resemble the effect of a small step.
const FAR: f64 = 0.15;
/// A guess that explains this much and leaves noise has no competitor, so its stage need not be finished.
const CERTAIN: f64 = 0.995;
/// A second fault is looked for beside a guess that explains this much.
const WORTH_PAIRING: f64 = 0.15;
/// A pair is fitted as one if its second guess explains this much of what the first left.
const WORTH_FITTING_JOINTLY: f64 = 0.3;

/// A candidate, and how its newest guess matched what the others left.
pub struct Tried {
    pub candidate: Candidate,
    pub matched: Match,
    /// The guess as it was first tried, and the size of its effect then.
    pub first: (Part, f64),
    is_followed: bool,
}

/// The search for one guess to add to a base, which is none or one.
pub struct Search<'a, 'b> {
    trials: &'a mut Trials<'b>,
    probe: &'a Probe<'a>,
    clues: &'a Clues<'a>,
    noise: f64,
    /// Where [`Trials::spent`] ends the search.
    limit: usize,
    base: Candidate,
    kept: Residuals,
    seen: HashSet<String>,
    found: Found,
}

/// What a search found.
#[derive(Default)]
pub struct Found {
    pub tried: Vec<Tried>,
    /// The hypotheses that it tried in full.
    pub finished: Vec<&'static str>,
    /// Whether some candidate leaves only noise.
    pub is_settled: bool,
}

impl Found {
    /// The best candidate of each hypothesis, with the part that it explains, best first.
    pub fn ranked(&self, noise: f64) -> Vec<(&Candidate, f64)> {
        let mut ranked = Vec::new();
        for Tried {
            candidate, matched, ..
        } in &self.tried
        {
            ranked.push((
                candidate,
                matched.explained(candidate.newest().hypothesis.is_inexact, noise),
            ));
        }
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut ids = HashSet::new();
        ranked.retain(|(candidate, _)| ids.insert(candidate.id()));
        ranked
    }
}

/// The single guesses, and then the pairs if no single one settled it. What an inexact guess leaves is no sign of a
/// second fault.
pub fn search(
    trials: &mut Trials<'_>,
    probe: &Probe<'_>,
    clues: &Clues<'_>,
    noise: f64,
) -> Result<[Found; 2], Error> {
    let cost: usize = probe.jobs().iter().map(|(_, job)| job.cost()).sum();
    let limit = trials.spent + BUDGET.max(LEAST_TRIALS * cost);
    let mut on_top_of = |base| {
        let (kept, seen, found) = Default::default();
        Search {
            trials,
            probe,
            clues,
            noise,
            limit,
            base,
            kept,
            seen,
            found,
        }
        .run()
    };
    let singles = on_top_of(Candidate {
        parts: Vec::new(),
        numbers: probe.reference.clone(),
    })?;
    let mut pairs = Found::default();
    if let Some(&(best, explained)) = singles.ranked(noise).first()
        && !singles.is_settled
        && clues.is_past_noise
        && explained >= WORTH_PAIRING
        && !best.is_inexact()
    {
        pairs = on_top_of(best.clone())?;
    }
    Ok([singles, pairs])
}

impl Search<'_, '_> {
    fn run(mut self) -> Result<Found, Error> {
        // This pass keeps each layer's input.
        self.trial(&self.base.parts.clone())?;
        for stage in [Stage::Suspected, Stage::Quick, Stage::Scan, Stage::Schemes] {
            for hypothesis in ALL {
                if (hypothesis.stage)(self.clues) == stage && !self.must_stop() {
                    self.explore(hypothesis)?;
                }
            }
            if stage == Stage::Quick && !self.found.is_settled {
                self.try_far_values()?;
            }
            if self.found.is_settled {
                break;
            }
        }
        self.trials.progress.finish();
        Ok(self.found)
    }

    fn must_stop(&self) -> bool {
        let is_certain = |tried: &Tried| tried.matched.fraction >= CERTAIN;
        self.trials.spent >= self.limit
            || (self.found.is_settled && self.found.tried.iter().any(is_certain))
    }

    /// Tries a hypothesis's first guesses, then those that follow from its best, and so on.
    fn explore(&mut self, hypothesis: &'static Hypothesis) -> Result<(), Error> {
        self.trials
            .progress
            .start(&format!("trying {}", hypothesis.id), None, Unit::Tokens);
        let mut guesses = (hypothesis.guesses)(self.clues);
        for _ in 0..MOST_ROUNDS {
            for guess in guesses {
                if self.must_stop() {
                    return Ok(());
                }
                self.attempt(hypothesis, guess)?;
            }
            guesses = self.follow(hypothesis);
        }
        self.found.finished.push(hypothesis.id);
        Ok(())
    }

    fn follow(&mut self, hypothesis: &Hypothesis) -> Vec<Rc<dyn Guess>> {
        let is_own = |tried: &&mut Tried| tried.first.0.hypothesis.id == hypothesis.id;
        let mut own: Vec<_> = self.found.tried.iter_mut().filter(is_own).collect();
        own.sort_by(|a, b| {
            b.matched
                .correlation
                .abs()
                .total_cmp(&a.matched.correlation.abs())
        });
        let mut next = Vec::new();
        if own.first().is_some_and(|best| {
            best.matched.leaves_noise(self.noise) && best.matched.after <= self.noise
        }) {
            return next;
        }
        for (rank, tried) in own.into_iter().enumerate() {
            let guess = &tried.first.0.guess;
            if !tried.is_followed && (rank < hypothesis.followed || guess.is_yardstick(self.clues))
            {
                let seen = Seen {
                    correlation: tried.matched.correlation,
                    size_ratio: tried.matched.size_ratio(self.noise),
                };
                next.extend(guess.follow(self.clues, seen));
                tried.is_followed = true;
            }
        }
        next
    }

    fn trial(&mut self, parts: &[Part]) -> Result<Option<Vec<f64>>, Error> {
        let setup = setup_of(&self.trials.plain, parts);
        let pass = self
            .trials
            .run(&setup, self.probe.jobs(), Some(&mut self.kept))?;
        Ok(pass.map(|pass| self.probe.numbers(&pass)))
    }

    /// The base with one more part.
    fn with(&mut self, part: Part) -> Result<Option<Candidate>, Error> {
        let parts = [self.base.parts.clone(), vec![part]].concat();
        Ok(self
            .trial(&parts)?
            .map(|numbers| Candidate { parts, numbers }))
    }

    fn left_by(&self, candidate: &Candidate) -> Vec<f64> {
        minus(&self.probe.recorded, &candidate.numbers)
    }

    fn attempt(
        &mut self,
        hypothesis: &'static Hypothesis,
        guess: Rc<dyn Guess>,
    ) -> Result<(), Error> {
        // A second guess of the first one's kind would only undo or refine it.
        let is_repeat = self
            .base
            .parts
            .iter()
            .any(|part| part.hypothesis.id == hypothesis.id);
        if is_repeat || !self.seen.insert(format!("{} {guess:?}", hypothesis.id)) {
            return Ok(());
        }
        let dial = guess.dial();
        let part = Part {
            hypothesis,
            guess,
            value: dial.as_ref().map_or(0.0, |dial| dial.start),
            error: 0.0,
        };
        let Some(mut candidate) = self.with(part.clone())? else {
            return Ok(());
        };
        let effect = minus(&candidate.numbers, &self.base.numbers);
        let slope = slope(&self.left_by(&self.base), &effect, &self.probe.clusters);
        if let Some(dial) = dial
            && slope.above(0.0).abs() >= WORTH_FITTING
        {
            let neutral = Candidate {
                parts: [
                    self.base.parts.clone(),
                    vec![Part {
                        value: dial.neutral,
                        ..part.clone()
                    }],
                ]
                .concat(),
                numbers: self.base.numbers.clone(),
            };
            candidate = self.fit_between(candidate, neutral)?;
        }
        self.keep(candidate, (part, size(&effect)))
    }

    /// Fits the newest dial, from the better of two of its values.
    fn fit_between(&mut self, a: Candidate, b: Candidate) -> Result<Candidate, Error> {
        let (best, other) = if self.is_better(&a, &b) {
            (a, b)
        } else {
            (b, a)
        };
        let Some(dial) = best.newest().guess.dial() else {
            return Ok(best);
        };
        let free = Free::between(
            &best,
            best.parts.len() - 1,
            dial,
            (other.newest().value, &other.numbers),
        );
        fit(self.probe, best, vec![free], &mut |parts| self.trial(parts))
    }

    fn is_better(&self, a: &Candidate, b: &Candidate) -> bool {
        let [a, b] = [a, b].map(|candidate| self.left_by(candidate));
        dot(&a, &a) < dot(&b, &b)
    }

    fn fit_all(&mut self, candidate: Candidate) -> Result<Candidate, Error> {
        let free = all_dials(&candidate, &mut |parts| self.trial(parts))?;
        fit(self.probe, candidate, free, &mut |parts| self.trial(parts))
    }

    fn matched(&self, candidate: &Candidate) -> Match {
        Match::new(
            &self.left_by(&self.base),
            &minus(&candidate.numbers, &self.base.numbers),
        )
    }

    fn keep(&mut self, mut candidate: Candidate, first: (Part, f64)) -> Result<(), Error> {
        let base_has_dial = self
            .base
            .parts
            .iter()
            .any(|part| part.guess.dial().is_some());
        if base_has_dial && self.matched(&candidate).fraction >= WORTH_FITTING_JOINTLY {
            candidate = self.fit_all(candidate)?;
        }
        let whole = Match::new(
            &self.probe.difference(),
            &minus(&candidate.numbers, &self.probe.reference),
        );
        self.found.is_settled |= whole.leaves_noise(self.noise);
        let matched = self.matched(&candidate);
        self.found.tried.push(Tried {
            candidate,
            matched,
            first,
            is_followed: false,
        });
        Ok(())
    }

    /// Starts each fit again from any far value that does better than the fit did.
    fn try_far_values(&mut self) -> Result<(), Error> {
        if size(&self.left_by(&self.base)) < FAR {
            return Ok(());
        }
        for index in 0..self.found.tried.len() {
            let first = self.found.tried[index].first.clone();
            let (mut best, mut has_improved) = (self.found.tried[index].candidate.clone(), false);
            for value in first.0.guess.dial().map_or(Vec::new(), |dial| dial.far) {
                if !self.must_stop()
                    && let Some(far) = self.with(Part {
                        value,
                        ..first.0.clone()
                    })?
                    && self.is_better(&far, &best)
                    && self.is_better(&far, &self.base)
                {
                    (best, has_improved) = (far, true);
                }
            }
            if has_improved {
                let best = self.fit_all(best)?;
                self.keep(best, first)?;
            }
        }
        Ok(())
    }
}
