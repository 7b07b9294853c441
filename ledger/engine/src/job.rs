//! What is asked of the engine for one sequence, and what comes back.

use ledger_kernels::Softmax;

use crate::sampler::{Noise, Sampler};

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
    /// Why it ended.
    pub finish: Finish,
}

/// What a job must know of one row of logits.
pub(crate) struct Needs {
    pub top: usize,
    /// The named tokens, and then the given one.
    pub picks: Vec<u32>,
    pub whole_row: bool,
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
            Others::Named(positions) => positions.get(index).map_or(&[], |ids| ids),
            Others::Top(_) => &[],
        }
    }

    pub(crate) fn needs(&self, index: usize) -> Needs {
        let (sampler, given, spare) = match &self.task {
            Task::Score {
                tokens,
                chosen_by,
                maybe_banned,
            } => (*chosen_by, Some(tokens[index]), maybe_banned.len()),
            Task::Generate { sampler, .. } => (Some(*sampler), None, 0),
        };
        let shortlist = sampler.map_or(Some(0), |sampler| {
            sampler.shortlist().map(|count| count + spare)
        });
        let reported = if let Others::Top(count) = self.others {
            count
        } else {
            0
        };
        let picks = self.named(index).iter().copied().chain(given).collect();
        Needs {
            top: reported.max(shortlist.unwrap_or(0)),
            picks,
            whole_row: shortlist.is_none(),
        }
    }

    /// Adds the next token to `output`, given what [`Self::needs`] asked for.
    pub(crate) fn extend(&self, output: &mut Output, row: &Softmax, logits: &[f32]) {
        let index = output.tokens.len();
        let candidates = |sampler: &Sampler| match sampler.shortlist() {
            Some(_) => row.top.clone(),
            None => sampler.penalised(logits, &self.prompt, &output.tokens),
        };
        let logit_in = |candidates: &[(u32, f32)], token| {
            candidates
                .iter()
                .find(|found| found.0 == token)
                .map(|found| found.1)
        };
        let (token, logit) = match &self.task {
            Task::Score {
                tokens,
                chosen_by,
                maybe_banned,
            } => {
                let (token, logit) = (tokens[index], row.picked[row.picked.len() - 1]);
                if let Some(sampler) = chosen_by {
                    let mut candidates = candidates(sampler);
                    let penalised = logit_in(&candidates, token).unwrap_or(logit);
                    let as_is = sampler.shortfall(candidates.clone(), penalised);
                    candidates.retain(|(id, _)| *id == token || !maybe_banned.contains(id));
                    output.shortfalls.push(if as_is > 0.0 {
                        as_is.min(sampler.shortfall(candidates, penalised))
                    } else {
                        0.0
                    });
                }
                (token, logit)
            }
            Task::Generate { .. } if row.sum.is_nan() => {
                output.finish = Finish::NonFinite;
                (0, f32::NAN)
            }
            Task::Generate {
                sampler,
                noise,
                stop,
                ..
            } => {
                let token = sampler.choose(candidates(sampler), noise.at(index));
                if stop.contains(&token) {
                    output.finish = Finish::Stop;
                }
                (
                    token,
                    logit_in(&row.top, token).unwrap_or_else(|| logits[token as usize]),
                )
            }
        };
        let scored = |(id, logit)| (id, row.logprob(logit));
        output.tokens.push(token);
        output.logprobs.push(row.logprob(logit));
        output.others.push(match self.others {
            Others::Top(count) => row.top.iter().copied().take(count).map(scored).collect(),
            Others::Named(_) => self
                .named(index)
                .iter()
                .copied()
                .zip(row.picked.iter().copied())
                .map(scored)
                .collect(),
        });
    }
}
