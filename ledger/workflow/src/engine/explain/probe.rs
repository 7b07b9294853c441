//! Some positions of a survey, as one list of numbers that can be regressed on another.

use std::ops::Range;

use ledger_engine::{Job, Task};

use super::statistics::{change_point, minus, size};
use super::survey::{Pass, Row};

/// With fewer sequences than this, runs of positions are the clusters.
const FEWEST_CLUSTERS: usize = 8;
const CLUSTER_POSITIONS: usize = 16;
/// A position that differs by more than this many times the mean is weighed down to that.
const WILD: f64 = 3.0;
/// The positions that the probe for screening has, by how many times the noise the run differs at least.
const SCREENING_POSITIONS: [(f64, usize); 3] = [(4.0, 96), (2.0, 176), (0.0, 320)];
/// A sequence gives it this many, so that it has several.
const POSITIONS_OF_ONE_ROW: usize = 48;
/// It stops short of its positions once it costs this many tokens, unless it has fewer than the least.
const SCREENING_TOKENS: usize = 448;
const LEAST_POSITIONS: usize = 4;
/// Before an onset, the differences are no more than this many times the noise. From it, they are this many times as
/// large as before.
const ONSET_RATIO: f64 = 1.6;

/// Consecutive positions of one row.
#[derive(Clone)]
struct Piece {
    row: usize,
    positions: Range<usize>,
}

pub struct Probe<'a> {
    rows: &'a [Row],
    pieces: Vec<Piece>,
    /// Of each number.
    weights: Vec<f64>,
    pub clusters: Vec<usize>,
    /// The run's numbers.
    pub recorded: Vec<f64>,
    /// Those of the checkpoint's own model.
    pub reference: Vec<f64>,
}

/// The probes of one survey.
pub struct Probes<'a> {
    /// Every position.
    pub whole: Probe<'a>,
    /// The half on which parameters are fitted.
    pub fitting: Probe<'a>,
    /// A small part of that half, on which every guess is tried.
    pub screening: Probe<'a>,
    /// The half that picks and fits nothing.
    pub held_out: Probe<'a>,
    /// The length of context from which the run differs, if it agrees before that.
    pub onset: Option<usize>,
}

/// One position's logprobs as their mean and their distances from it. All share the error of the normaliser, which so
/// counts once.
fn centred(values: &[f64], recorded: &[f64]) -> Vec<f64> {
    let usable = values
        .iter()
        .zip(recorded)
        .filter(|(_, recorded)| !recorded.is_nan());
    let mut values: Vec<f64> = usable.map(|(value, _)| *value).collect();
    if values.len() > 1 {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter_mut().for_each(|value| *value -= mean);
        values.push(mean);
    }
    values
}

impl Piece {
    /// The numbers at each position, from a pass or else as recorded. A summed score stands at the last position.
    fn numbers(&self, rows: &[Row], pass: Option<&Pass>) -> Vec<(usize, Vec<f64>)> {
        let (row, output) = (&rows[self.row], pass.map(|pass| &pass[self.row]));
        if let Some(recorded) = row.sum {
            let sum = output.map_or(recorded, |output| {
                output.logprobs.iter().copied().map(f64::from).sum()
            });
            // The noise of a sum grows as the root of its length.
            let length = row.recorded.len();
            return vec![(length - 1, vec![sum / (length as f64).sqrt()])];
        }
        let at = |position: usize| {
            let recorded = &row.recorded[position];
            let values =
                output.map_or_else(|| recorded.clone(), |output| row.computed(output, position));
            (position, centred(&values, recorded))
        };
        self.positions
            .clone()
            .map(at)
            .filter(|(_, values)| !values.is_empty())
            .collect()
    }
}

impl<'a> Probe<'a> {
    fn new(rows: &'a [Row], pieces: Vec<Piece>, reference: &Pass) -> Self {
        let in_runs = pieces.len() < FEWEST_CLUSTERS;
        let (mut gaps, mut clusters, mut cluster) = (Vec::new(), Vec::new(), 0);
        for piece in &pieces {
            let both = piece
                .numbers(rows, None)
                .into_iter()
                .zip(piece.numbers(rows, Some(reference)));
            for (index, ((_, recorded), (_, computed))) in both.enumerate() {
                cluster += usize::from(index == 0 || (in_runs && index % CLUSTER_POSITIONS == 0));
                clusters.extend(recorded.iter().map(|_| cluster - 1));
                gaps.extend(vec![size(&minus(&recorded, &computed)); recorded.len()]);
            }
        }
        let cap = WILD * size(&gaps);
        let weights = gaps
            .iter()
            .map(|&gap| if gap > cap { cap / gap } else { 1.0 });
        let mut probe = Self {
            rows,
            pieces,
            weights: weights.collect(),
            clusters,
            recorded: Vec::new(),
            reference: Vec::new(),
        };
        (probe.recorded, probe.reference) = (probe.weighed(None), probe.numbers(reference));
        probe
    }

    fn weighed(&self, pass: Option<&Pass>) -> Vec<f64> {
        let positions = self
            .pieces
            .iter()
            .flat_map(|piece| piece.numbers(self.rows, pass));
        let values = positions.flat_map(|(_, values)| values);
        values
            .zip(&self.weights)
            .map(|(value, weight)| value * weight)
            .collect()
    }

    /// Its numbers, from a pass that covers it.
    pub fn numbers(&self, pass: &Pass) -> Vec<f64> {
        self.weighed(Some(pass))
    }

    /// The run's numbers, less those of the checkpoint's own model.
    pub fn difference(&self) -> Vec<f64> {
        minus(&self.recorded, &self.reference)
    }

    /// How far apart two passes are on it.
    pub fn distance(&self, a: &Pass, b: &Pass) -> f64 {
        size(&minus(&self.numbers(a), &self.numbers(b)))
    }

    /// The jobs that cover it, each with its row.
    pub fn jobs(&self) -> Vec<(usize, Job)> {
        let mut jobs = Vec::new();
        for piece in &self.pieces {
            let mut job = self.rows[piece.row].job.clone();
            if let Task::Score { tokens, .. } = &mut job.task {
                tokens.truncate(piece.positions.end);
            }
            jobs.push((piece.row, job));
        }
        jobs
    }

    /// The shortest context among its positions, and the longest.
    pub fn contexts(&self) -> [usize; 2] {
        let context = |piece: &Piece, position| self.rows[piece.row].context(position);
        let firsts = self
            .pieces
            .iter()
            .map(|piece| context(piece, piece.positions.start));
        let lasts = self
            .pieces
            .iter()
            .map(|piece| context(piece, piece.positions.end - 1));
        [firsts.min().unwrap_or(0), lasts.max().unwrap_or(0)]
    }

    /// Every position of a survey.
    pub fn whole(rows: &'a [Row], reference: &Pass) -> Self {
        Self::new(rows, whole_rows(rows), reference)
    }
}

/// Every position of every row.
fn whole_rows(rows: &[Row]) -> Vec<Piece> {
    let whole = |(row, of): (usize, &Row)| Piece {
        row,
        positions: 0..of.recorded.len(),
    };
    rows.iter().enumerate().map(whole).collect()
}

impl<'a> Probes<'a> {
    /// `noise` is the size of an honest run's differences from the `reference`.
    pub fn new(rows: &'a [Row], reference: &Pass, noise: f64) -> Self {
        let onset = onset(rows, reference, noise);
        let [fitting, held_out] = halves(rows, onset);
        let half = Probe::new(rows, fitting.clone(), reference);
        let excess = size(&half.difference()) / noise;
        let mut sizes = SCREENING_POSITIONS.iter();
        let wanted = sizes
            .find(|(least, _)| excess >= *least)
            .map_or(0, |(_, positions)| *positions);
        Self {
            whole: Probe::whole(rows, reference),
            screening: Probe::new(rows, starts(rows, &fitting, wanted), reference),
            fitting: half,
            held_out: Probe::new(rows, held_out, reference),
            onset,
        }
    }
}

fn onset(rows: &[Row], reference: &Pass, noise: f64) -> Option<usize> {
    let mut sizes = Vec::new();
    for piece in whole_rows(rows) {
        let both = piece
            .numbers(rows, None)
            .into_iter()
            .zip(piece.numbers(rows, Some(reference)));
        for ((position, recorded), (_, computed)) in both {
            let gap = size(&minus(&recorded, &computed));
            sizes.push((rows[piece.row].context(position), gap.max(noise)));
        }
    }
    sizes.sort_by_key(|(context, _)| *context);
    let (onset, [before, after]) = change_point(&sizes)?;
    (before <= ONSET_RATIO * noise && after >= ONSET_RATIO * before).then_some(onset)
}

/// Deals the rows that reach the onset into two halves, the cheapest first. A single row is cut in two.
fn halves(rows: &[Row], onset: Option<usize>) -> [Vec<Piece>; 2] {
    let mut pieces = whole_rows(rows);
    for piece in &mut pieces {
        piece.positions.start = onset
            .unwrap_or(0)
            .saturating_sub(rows[piece.row].context(0));
    }
    pieces.retain(|piece| !piece.positions.is_empty());
    pieces.sort_by_key(|piece| rows[piece.row].context(piece.positions.start));
    if let [Piece { row, positions }] = &pieces[..]
        && rows[*row].sum.is_none()
    {
        let middle = positions.start + positions.len().div_ceil(2);
        let parts = [positions.start..middle, middle..positions.end];
        return parts.map(|positions| {
            vec![Piece {
                row: *row,
                positions,
            }]
        });
    }
    // The choices of one question share their prompt, and with it their noise. So they stay together.
    let same_prompt = |a: &Piece, b: &Piece| rows[a.row].job.prompt == rows[b.row].job.prompt;
    let mut groups: Vec<&[Piece]> = pieces.chunk_by(same_prompt).collect();
    if groups.len() < 2 {
        groups = pieces.chunks(1).collect();
    }
    let mut halves = [Vec::new(), Vec::new()];
    for (index, group) in groups.into_iter().enumerate() {
        halves[index % 2].extend_from_slice(group);
    }
    halves
}

/// The first positions of the first pieces: `wanted` in all, if they are cheap enough.
fn starts(rows: &[Row], pieces: &[Piece], wanted: usize) -> Vec<Piece> {
    let (mut taken, mut positions, mut tokens) = (Vec::new(), 0, 0);
    for piece in pieces {
        if positions >= wanted || (tokens >= SCREENING_TOKENS && positions >= LEAST_POSITIONS) {
            break;
        }
        let (row, mut piece) = (&rows[piece.row], piece.clone());
        if row.sum.is_none() {
            // Once a long prompt is paid for, more positions after it are the cheapest to be had.
            let most = POSITIONS_OF_ONE_ROW
                .max(wanted / pieces.len())
                .max(row.context(piece.positions.start));
            piece.positions.end = piece
                .positions
                .end
                .min(piece.positions.start + most.min(wanted - positions));
        }
        positions += if row.sum.is_some() {
            1
        } else {
            piece.positions.len()
        };
        tokens += row.context(piece.positions.end);
        taken.push(piece);
    }
    taken
}
