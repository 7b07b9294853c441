//! What is asked of the engine for one sequence, and what comes back.

use ledger_kernels::Softmax;

use crate::draw::{Draw, KEPT_APART};
use crate::sampler::{Candidate, Noise, Sampler};

/// One sequence to score or to generate.
#[derive(Clone, Debug)]
pub struct Job {
    /// At least one token.
    pub prompt: Vec<u32>,
    /// Where the tokens after it come from.
    pub task: Task,
    /// Which other tokens to score at each position.
    pub others: Others,
}

/// Where a sequence's tokens come from.
#[derive(Clone, Debug)]
pub enum Task {
    /// They are given.
    Score {
        /// At least one.
        tokens: Vec<u32>,
        /// The sampler that is said to have chosen them, to check that it could have.
        chosen_by: Option<Sampler>,
        /// Tokens that this sampler may have been forbidden to choose, as an end is under a minimum length.
        maybe_banned: Vec<u32>,
        /// The positions, in order, of which to keep a [`Draw`].
        audited: Vec<usize>,
    },
    /// The model chooses them.
    Generate {
        /// How.
        sampler: Sampler,
        /// With which random numbers.
        noise: Noise,
        /// At least one.
        max_tokens: usize,
        /// Generation ends after any of these.
        stop: Vec<u32>,
    },
}

/// The alternatives to report.
#[derive(Clone, Debug)]
pub enum Others {
    /// This many of the likeliest.
    Top(usize),
    /// These, for each position; none past the end of the list.
    Named(Vec<Vec<u32>>),
    /// The first kind, and then the second.
    TopAndNamed(usize, Vec<Vec<u32>>),
}

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    /// It reached its length.
    #[default]
    Length,
    /// A stop token was chosen.
    Stop,
    /// The logits were not numbers, so no token could be chosen.
    NonFinite,
}

/// The result of a [`Job`]. The lists run in step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    /// The tokens after the prompt.
    pub tokens: Vec<u32>,
    /// Their raw logprobs.
    pub logprobs: Vec<f32>,
    /// The alternatives, with their raw logprobs.
    pub others: Vec<Vec<(u32, f32)>>,
    /// By how many nats each token missed being allowed; empty if that was not checked.
    pub shortfalls: Vec<f32>,
    /// What there was to choose from at the audited positions. This list alone is not in step.
    pub draws: Vec<Draw>,
    /// Why it ended.
    pub finish: Finish,
}

/// One position of an [`Output`].
pub(crate) struct Prediction {
    token: u32,
    logprob: f32,
    others: Vec<(u32, f32)>,
    shortfall: Option<f32>,
    draw: Option<Draw>,
    finish: Finish,
}

impl Output {
    pub(crate) fn push(&mut self, prediction: Prediction) {
        self.tokens.push(prediction.token);
        self.logprobs.push(prediction.logprob);
        self.others.push(prediction.others);
        self.shortfalls.extend(prediction.shortfall);
        self.draws.extend(prediction.draw);
        self.finish = prediction.finish;
    }
}

impl Job {
    /// The most tokens that can follow the prompt.
    pub fn length(&self) -> usize {
        match &self.task {
            Task::Score { tokens, .. } => tokens.len(),
            Task::Generate { max_tokens, .. } => *max_tokens,
        }
    }

    /// The most tokens that go through the model. The last token is only predicted.
    pub fn cost(&self) -> usize {
        (self.prompt.len() + self.length()).saturating_sub(1)
    }

    /// How many of those are known before the model runs.
    pub fn known_tokens(&self) -> usize {
        match self.task {
            Task::Score { .. } => self.cost(),
            Task::Generate { .. } => self.prompt.len(),
        }
    }

    /// How many other tokens it reports at a position.
    pub fn alternatives(&self) -> usize {
        self.likeliest() + self.named(0).len()
    }

    /// How many of the likeliest tokens it reports.
    fn likeliest(&self) -> usize {
        match self.others {
            Others::Top(count) | Others::TopAndNamed(count, _) => count,
            Others::Named(_) => 0,
        }
    }

    /// Every token id that it mentions.
    pub(crate) fn ids(&self) -> impl Iterator<Item = u32> {
        let given = match &self.task {
            Task::Score { tokens, .. } => &tokens[..],
            Task::Generate { .. } => &[],
        };
        let named = (0..given.len().max(1)).flat_map(|index| self.named(index));
        self.prompt.iter().chain(given).chain(named).copied()
    }

    fn named(&self, index: usize) -> &[u32] {
        match &self.others {
            Others::Named(positions) | Others::TopAndNamed(_, positions) => {
                positions.get(index).map_or(&[], |ids| ids)
            }
            Others::Top(_) => &[],
        }
    }

    /// The sampler that chooses its tokens or is said to have, and how many tokens that one may have been forbidden.
    fn sampler(&self) -> Option<(&Sampler, usize)> {
        match &self.task {
            Task::Score {
                chosen_by,
                maybe_banned,
                ..
            } => Some((chosen_by.as_ref()?, maybe_banned.len())),
            Task::Generate { sampler, .. } => Some((sampler, 0)),
        }
    }

    pub(crate) fn has_sampler(&self) -> bool {
        self.sampler().is_some() || self.is_audited()
    }

    fn is_audited(&self) -> bool {
        matches!(&self.task, Task::Score { audited, .. } if !audited.is_empty())
    }

    /// How many of a row's best logits it needs.
    pub(crate) fn top(&self) -> usize {
        let shortlist = self
            .sampler()
            .and_then(|(sampler, spare)| Some(sampler.shortlist()? + spare));
        let kept_apart = if self.is_audited() { KEPT_APART } else { 0 };
        self.likeliest().max(shortlist.unwrap_or(0)).max(kept_apart)
    }

    /// The tokens whose logits it needs at this position: the named ones, and then the given one.
    pub(crate) fn picks(&self, index: usize) -> Vec<u32> {
        let mut picks = self.named(index).to_vec();
        if let Task::Score { tokens, .. } = &self.task {
            picks.push(tokens[index]);
        }
        picks
    }

    /// The result at position `index`, after the tokens `generated`. `None` if that takes the whole row of logits, and
    /// it is not given.
    pub(crate) fn predict(
        &self,
        index: usize,
        generated: &[u32],
        row: &Softmax,
        whole_row: Option<&[f32]>,
    ) -> Option<Prediction> {
        let candidates = |sampler: &Sampler, spare: usize, before: &[u32]| match whole_row {
            Some(logits) => Some(sampler.penalised(logits, &self.prompt, before)),
            None => sampler.shortlisted(&row.top, spare, &self.prompt, before),
        };
        let (mut shortfall, mut draw, mut finish) = (None, None, Finish::Length);
        let (token, logit) = match &self.task {
            Task::Score {
                tokens,
                chosen_by,
                maybe_banned,
                audited,
            } => {
                if audited.binary_search(&index).is_ok() {
                    let so_far = &tokens[..=index];
                    draw = Draw::new(whole_row?, &row.top, &self.prompt, so_far, maybe_banned);
                }
                let (token, logit, before) = (
                    tokens[index],
                    row.picked[row.picked.len() - 1],
                    &tokens[..index],
                );
                if let Some(sampler) = chosen_by {
                    let candidates = candidates(sampler, maybe_banned.len(), before)?;
                    let penalised = sampler.penalise((token, logit), &self.prompt, before);
                    shortfall = Some(least_shortfall(
                        sampler,
                        candidates,
                        (token, penalised),
                        maybe_banned,
                    ));
                }
                (token, logit)
            }
            Task::Generate { .. } if row.sum.is_nan() => {
                finish = Finish::NonFinite;
                (0, f32::NAN)
            }
            Task::Generate {
                sampler,
                noise,
                stop,
                ..
            } => {
                let token = sampler.choose(candidates(sampler, 0, generated)?, noise.at(index));
                if stop.contains(&token) {
                    finish = Finish::Stop;
                }
                match whole_row {
                    Some(logits) => (token, logits[token as usize]),
                    None => *row.top.iter().find(|(id, _)| *id == token)?,
                }
            }
        };
        let scored = |(id, logit)| (id, row.logprob(logit));
        let likeliest = row.top.iter().copied().take(self.likeliest());
        let named = self
            .named(index)
            .iter()
            .copied()
            .zip(row.picked.iter().copied());
        let others = likeliest.chain(named).map(scored).collect();
        Some(Prediction {
            token,
            logprob: row.logprob(logit),
            others,
            shortfall,
            draw,
            finish,
        })
    }
}

/// By how much a token missed being allowed, whether or not the tokens `maybe_banned` were.
fn least_shortfall(
    sampler: &Sampler,
    mut candidates: Vec<Candidate>,
    (token, logit): Candidate,
    maybe_banned: &[u32],
) -> f32 {
    let with_all = sampler.shortfall(candidates.clone(), logit);
    if with_all > 0.0 {
        candidates.retain(|(id, _)| *id == token || !maybe_banned.contains(id));
        with_all.min(sampler.shortfall(candidates, logit))
    } else {
        0.0
    }
}
