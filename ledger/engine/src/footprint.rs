//! How much memory a model and its work take, and so how the work must be done to stay under a cap.
//!
//! Every size here is an upper estimate, in bytes.
//!
//! The engine estimates what the weights, the activations and the KV caches will take. It first makes its batches
//! smaller, and starts a sequence only when there is room for its cache. If the weights themselves do not fit, it loads
//! one layer, passes up to 16,384 tokens through it, drops it, and loads the next. The head is loaded in slices if it
//! must be.
//!
//! - Scoring then needs one layer, one layer's cache for the longest sequence, and 4 bytes for each token and hidden
//!   unit. The checkpoint is read once for each pass, and must not change meanwhile.
//! - Generating works too, but reads the whole checkpoint for each token.
//! - On the CPU the cap covers the whole process, with the input and the results. A cap that holds the model's work but
//!   not the program as well, some 50 MB, gives a note. A smaller one is an error that names the least that would do.
//! - On a GPU the cap, or else nine tenths of what is free there, bounds the GPU's memory.
//! - The second pass of `replay` holds quantised weights in the precision that it imitates, at 2 bytes each.

use ledger_kernels::rows::BLOCK;

use crate::batching::Batching;
use crate::error::Result;
use crate::files::Reader;
use crate::job::{Job, Task};
use crate::spec::{Layer, Mixer, Mlp, Spec, Tensors};

const FLOAT: usize = size_of::<f32>();
/// A buffer's size is rounded up to a power of two, and a dropped one is kept for reuse.
const SLACK: usize = 2;
/// Fewer rows than a tile of the CPU save little memory, and cost much time.
const FEWEST_ROWS: usize = 12;
/// The fewest outputs in a slice of the head: one panel.
const FEWEST_OUTPUTS: usize = 32;

/// How to do some jobs within a cap.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How much to do at once.
    pub batching: Batching,
    /// If the model must be loaded a layer at a time, how many of its head's outputs fit at once.
    pub streamed: Option<usize>,
}

/// The sizes of one model's parts.
pub struct Footprint<'a> {
    spec: &'a Spec,
    /// Every weight.
    pub weights: usize,
    /// The weights of the largest layer.
    pub layer: usize,
    head: usize,
    /// A matrix that is stored by input is in memory twice while it loads.
    loading: usize,
    /// The activations of one token, in the layer that has the most.
    row: usize,
}

/// What one layer keeps of a sequence of this many tokens.
fn layer_state(layer: &Layer, tokens: usize) -> usize {
    match &layer.mixer.body {
        Mixer::Attention(attention) => {
            let head = attention.shape.head_dim.next_power_of_two().max(32);
            2 * attention.shape.kv_heads * head * tokens.next_multiple_of(BLOCK) * FLOAT
        }
        Mixer::GatedDelta(delta) => {
            let matrices = delta.shape.value_heads * delta.shape.key_dim * delta.shape.value_dim;
            (matrices.next_power_of_two() + SLACK * 4 * delta.convolution.len) * FLOAT
        }
    }
}

/// What the whole model keeps of such a sequence.
pub fn state_bytes(spec: &Spec, tokens: usize) -> usize {
    spec.layers
        .iter()
        .map(|layer| layer_state(layer, tokens))
        .sum()
}

/// What a job keeps between the layers of a streamed model: its residuals, and its state if it is generating.
pub fn streamed_bytes(spec: &Spec, job: &Job) -> usize {
    let residuals = job.known_tokens() * spec.hidden() * FLOAT;
    match job.task {
        Task::Score { .. } => residuals,
        Task::Generate { .. } => residuals + state_bytes(spec, job.cost()),
    }
}

/// The activations of one token in one layer: each product's input and output, and a few copies of the residual.
fn row_bytes(layer: &Layer, hidden: usize) -> usize {
    let mut linears = layer.tensors().linears;
    if let Mlp::Experts(mixture) = &layer.mlp.body {
        // The experts take turns, so two stand for all: their numbers of rows differ, and so do their buffers.
        let mut others = Tensors::default();
        mixture
            .experts
            .iter()
            .skip(2)
            .for_each(|expert| others.add_dense(expert));
        let others: std::collections::HashSet<_> =
            others.linears.iter().map(|linear| &linear.name).collect();
        linears.retain(|linear| !others.contains(&linear.name));
    }
    let outputs: usize = linears.iter().map(|linear| linear.outputs).sum();
    let widest_input = linears
        .iter()
        .map(|linear| linear.inputs)
        .max()
        .unwrap_or(0);
    SLACK * (outputs + widest_input + 4 * hidden) * FLOAT
}

/// `usual`, then ever smaller batches.
fn batchings(usual: Batching) -> impl Iterator<Item = Batching> {
    std::iter::successors(Some(usual), |batching| {
        batching.halved().filter(|_| batching.rows > FEWEST_ROWS)
    })
}

impl<'a> Footprint<'a> {
    pub(crate) fn of(reader: Reader<'a>) -> Result<Self> {
        let spec = &reader.files.spec;
        let head = reader.head()?.held_bytes();
        let mut footprint = Self {
            spec,
            weights: head,
            layer: 0,
            head,
            loading: 0,
            row: 0,
        };
        if !spec.tied {
            footprint.weights += reader.embedding()?.held_bytes();
        }
        if let Some(table) = &spec.positions {
            footprint.weights += reader.matrix(table)?.held_bytes();
        }
        for layer in &spec.layers {
            let tensors = layer.tensors();
            let mut bytes: usize = tensors
                .vectors
                .iter()
                .map(|vector| SLACK * vector.len * FLOAT)
                .sum();
            for linear in tensors.linears {
                let held = reader.linear(linear)?.held_bytes();
                footprint.loading = footprint.loading.max(held);
                bytes += held;
            }
            footprint.weights += bytes;
            footprint.layer = footprint.layer.max(bytes);
            footprint.row = footprint.row.max(row_bytes(layer, spec.hidden()));
        }
        Ok(footprint)
    }

    /// The same on a GPU, where the head is there twice while it is laid out.
    pub fn on_gpu(self) -> Self {
        Self {
            head: 2 * self.head,
            loading: self.loading.max(self.head),
            ..self
        }
    }

    /// One row of logits, with the residual that gave it.
    fn logit_row(&self, jobs: &[&Job]) -> usize {
        let copies = if jobs.iter().any(|job| job.has_sampler()) {
            SLACK + 1
        } else {
            SLACK
        };
        (copies * self.spec.vocabulary() + 4 * SLACK * self.spec.hidden()) * FLOAT
    }

    /// The best plan that fits in `room`, with batches up to `usual`.
    pub fn plan(&self, jobs: &[&Job], usual: Batching, room: usize) -> Option<Plan> {
        let longest = jobs.iter().map(|job| job.cost()).max().unwrap_or(0);
        self.resident(jobs, usual, room, longest)
            .or_else(|| self.streamed(jobs, usual, room))
    }

    /// A plan that keeps every weight loaded, with room for a sequence of `longest` tokens.
    pub fn resident(
        &self,
        jobs: &[&Job],
        usual: Batching,
        room: usize,
        longest: usize,
    ) -> Option<Plan> {
        let (state, logit_row) = (state_bytes(self.spec, longest), self.logit_row(jobs));
        let spare = room
            .checked_sub(self.weights)
            .filter(|&spare| spare >= self.loading)?;
        batchings(usual).find_map(|batching| {
            let work = batching.rows * self.row + batching.logit_rows * logit_row;
            let sequence_bytes = spare.checked_sub(work).filter(|&left| left >= state)?;
            // Memory limits the sequences from here on.
            let sequences = usual.sequences.min(batching.rows);
            Some(Plan {
                batching: Batching {
                    sequences,
                    sequence_bytes,
                    ..batching
                },
                streamed: None,
            })
        })
    }

    fn streamed(&self, jobs: &[&Job], usual: Batching, room: usize) -> Option<Plan> {
        let state = |tokens| {
            self.spec
                .layers
                .iter()
                .map(|layer| layer_state(layer, tokens))
                .max()
                .unwrap_or(0)
        };
        let longest = jobs.iter().map(|job| job.cost()).max().unwrap_or(0);
        let kept: Vec<usize> = jobs
            .iter()
            .map(|job| streamed_bytes(self.spec, job))
            .collect();
        let (largest, all) = (
            kept.iter().copied().max().unwrap_or(0),
            kept.iter().sum::<usize>(),
        );

        // A trip holds the end of one long sequence, and the starts of some others.
        let spare = room.checked_sub(self.layer + largest + state(longest))?;
        let work = |batching: &Batching| {
            let others = (batching.sequences - 1).min(jobs.len().saturating_sub(1));
            self.loading
                .max(batching.rows * self.row + others * state(batching.rows))
        };
        let smallest = Batching {
            sequences: 1,
            ..batchings(usual).last()?
        };
        let batching = batchings(usual)
            .find(|batching| work(batching) <= spare / 2)
            .unwrap_or(smallest);
        // More residuals mean fewer passes over the file. They get half of what is left, and the head the rest.
        let sequence_bytes = all.min(largest + spare.checked_sub(work(&batching))? / 2);
        let (logit_rows, head_outputs) = self.plan_head(jobs, usual, room - sequence_bytes)?;
        Some(Plan {
            batching: Batching {
                logit_rows,
                sequence_bytes,
                ..batching
            },
            streamed: Some(head_outputs),
        })
    }

    /// How many rows of logits, and how many of the head's outputs, fit in `room` together.
    fn plan_head(&self, jobs: &[&Job], usual: Batching, room: usize) -> Option<(usize, usize)> {
        let (vocabulary, logit_row) = (self.spec.vocabulary(), self.logit_row(jobs));
        let beside_whole_head = room.saturating_sub(self.head) / logit_row;
        if beside_whole_head >= FEWEST_ROWS.min(usual.logit_rows) {
            return Some((beside_whole_head.min(usual.logit_rows), vocabulary));
        }
        // The head is then read again for each batch of logits, so those get most of the room.
        let rows = (room / 4 * 3 / logit_row).min(usual.rows).max(FEWEST_ROWS);
        let each_output = self.head.div_ceil(vocabulary) + SLACK * rows * FLOAT;
        let outputs =
            room.checked_sub(rows * logit_row)? / each_output / FEWEST_OUTPUTS * FEWEST_OUTPUTS;
        (outputs > 0).then_some((rows, outputs))
    }

    /// The least room for which there is a plan.
    pub fn least(&self, jobs: &[&Job], usual: Batching) -> usize {
        let (mut too_small, mut enough) = (0, usize::MAX / 2);
        while enough - too_small > 1 {
            let room = too_small + (enough - too_small) / 2;
            match self.plan(jobs, usual, room) {
                Some(_) => enough = room,
                None => too_small = room,
            }
        }
        enough
    }
}
