//! How much the engine does at once. It changes no bit, so it is chosen for speed.

/// How much is done at once. With the weights, this bounds the memory in use.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    /// Sequences in progress.
    pub sequences: usize,
    /// Tokens in one trip through a layer.
    pub rows: usize,
    /// Rows of logits.
    pub logit_rows: usize,
    /// The bytes that the sequences in progress may keep. One always starts, whatever it needs.
    pub sequence_bytes: usize,
    /// The host's threads that sample from whole rows of logits.
    pub threads: usize,
}

impl Batching {
    /// Multiples of the CPU's tile, with activations that stay in its caches.
    pub const CPU: Self = Self {
        sequences: 24,
        rows: 384,
        logit_rows: 96,
        sequence_bytes: usize::MAX,
        threads: 1,
    };
    /// Enough to fill a large GPU.
    pub const GPU: Self = Self {
        sequences: 64,
        rows: 4096,
        logit_rows: 512,
        ..Self::CPU
    };

    /// Half as much of everything; `None` if it is already one row at a time.
    pub fn halved(self) -> Option<Self> {
        (self.rows > 1).then(|| Self {
            sequences: self.sequences.div_ceil(2),
            rows: self.rows.div_ceil(2),
            logit_rows: self.logit_rows.div_ceil(2),
            ..self
        })
    }
}
