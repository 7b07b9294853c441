//! The probability that a sampler gives each pool of a draw, and how near each is to being cut off.

use ledger_engine::{BIN_WIDTH, Draw, Pool, Sampler, Seen};
use ledger_schemas::Cut;

/// A sampler, as one engine or another applies it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub sampler: Sampler,
    /// Whether penalties count only the last 64 tokens, and the temperature comes after the cuts.
    pub as_llama_cpp: bool,
}

impl From<Sampler> for Settings {
    fn from(sampler: Sampler) -> Self {
        Self {
            sampler,
            as_llama_cpp: false,
        }
    }
}

/// One pool under one sampler.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its place in the draw.
    pub pool: usize,
    count: f64,
    /// How many nats below the best token it is, after the penalties.
    gap: f64,
    /// The same, over the temperature.
    pub depth: f64,
    /// Of its middle token, from 0.
    rank: f64,
    /// By how many nats the logits would have to be off to cut it off; negative if it is cut off.
    pub margin: f64,
    /// Of all its tokens together.
    pub probability: f64,
    /// The probability of all better pools.
    pub above: f64,
}

impl Entry {
    /// Its probability relative to the best token's, if nothing were cut off.
    pub fn weight(&self) -> f64 {
        self.count * (-self.depth).exp()
    }

    /// The margin of the worst of its tokens.
    pub fn sure_margin(&self) -> f64 {
        if self.count > 1.0 {
            self.margin - f64::from(BIN_WIDTH)
        } else {
            self.margin
        }
    }

    pub fn is_past(&self, cut: Cut) -> bool {
        match cut {
            Cut::Rank(rank) => self.rank >= f64::from(rank),
            Cut::Mass(mass) => self.above >= mass,
            Cut::Ratio(ratio) => self.depth > -ratio.ln(),
        }
    }
}

impl Settings {
    /// The pool's logit after the penalties.
    pub fn penalised(&self, pool: &Pool) -> f64 {
        let (repeated, present) = if self.as_llama_cpp {
            (Seen::RECENT, Seen::RECENT)
        } else {
            (Seen::PROMPT | Seen::GENERATED, Seen::GENERATED)
        };
        let mut logit = f64::from(pool.logit);
        if pool.seen.is_in(repeated) {
            let penalty = self.sampler.repetition_penalty;
            logit *= if logit > 0.0 { 1.0 / penalty } else { penalty };
        }
        if pool.seen.is_in(present) {
            logit -= self.sampler.presence_penalty;
        }
        logit
    }

    /// Every pool, best first. A pool is kept or cut off as its middle token is.
    pub fn distribution(&self, draw: &Draw) -> Vec<Entry> {
        let sampler = &self.sampler;
        let mut entries = self.ranked(draw);
        let cutting_temperature = if self.as_llama_cpp {
            1.0
        } else {
            sampler.temperature
        };
        let mut kept = entries.len();
        if sampler.top_k > 0 {
            kept = cut_top_k(&mut entries, sampler.top_k);
        }
        if sampler.top_p < 1.0 {
            kept = cut_top_p(&mut entries, kept, sampler.top_p, cutting_temperature);
        }
        if sampler.min_p > 0.0 {
            let edge = -cutting_temperature * sampler.min_p.min(1.0).ln();
            kept = kept.min(entries.partition_point(|entry| entry.gap <= edge));
            for entry in entries.iter_mut().skip(1) {
                entry.margin = entry.margin.min(edge - entry.gap);
            }
        }

        let mut whole = 0.0;
        for entry in &mut entries[..kept] {
            entry.probability = entry.weight();
            whole += entry.probability;
        }
        let mut above = 0.0;
        for entry in &mut entries {
            entry.probability /= whole;
            entry.above = above;
            above += entry.probability;
        }
        entries
    }

    fn ranked(&self, draw: &Draw) -> Vec<Entry> {
        let mut logits = Vec::with_capacity(draw.pools.len());
        for (index, pool) in draw.pools.iter().enumerate() {
            logits.push((index, self.penalised(pool)));
        }
        logits.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut entries = Vec::with_capacity(logits.len());
        let mut better = 0.0;
        for &(pool, logit) in &logits {
            let count = f64::from(draw.pools[pool].count);
            let gap = logits[0].1 - logit;
            entries.push(Entry {
                pool,
                count,
                gap,
                depth: gap / self.sampler.temperature,
                rank: better + (count - 1.0) / 2.0,
                margin: f64::INFINITY,
                probability: 0.0,
                above: 0.0,
            });
            better += count;
        }
        entries
    }
}

/// How far the entry at `index` is from changing places with the nearest one on the other side of the first `kept`.
fn to_swap(entries: &[Entry], index: usize, kept: usize) -> f64 {
    let other = if index < kept { kept } else { kept - 1 };
    let edge = entries.get(other).map_or(f64::INFINITY, |other| other.gap);
    edge - entries[index].gap
}

/// Returns how many entries are kept.
fn cut_top_k(entries: &mut [Entry], top_k: usize) -> usize {
    let kept = entries
        .partition_point(|entry| entry.rank < top_k as f64)
        .max(1);
    for index in 0..entries.len() {
        entries[index].margin = to_swap(entries, index, kept);
    }
    kept
}

/// Returns how many of the first `candidates` entries are kept.
fn cut_top_p(entries: &mut [Entry], candidates: usize, top_p: f64, temperature: f64) -> usize {
    let mut whole = 0.0;
    let mut masses_above = Vec::with_capacity(candidates);
    for entry in &entries[..candidates] {
        let each = (-entry.gap / temperature).exp();
        masses_above.push(whole + each * (entry.count - 1.0) / 2.0);
        whole += each * entry.count;
    }
    let kept = masses_above
        .partition_point(|&above| above < top_p * whole)
        .max(1);
    let odds = |probability: f64| probability / (1.0 - probability);
    for index in 0..entries.len() {
        // A token crosses the edge if it changes places, or if the odds of those above it change enough.
        let by_swap = to_swap(entries, index, kept);
        let by_odds = match masses_above.get(index) {
            Some(above) => temperature * (odds(top_p) / odds(above / whole)).ln(),
            None => f64::NEG_INFINITY,
        };
        let margin = if index < kept {
            by_swap.min(by_odds)
        } else {
            by_swap.max(by_odds)
        };
        entries[index].margin = entries[index].margin.min(margin);
    }
    kept
}
