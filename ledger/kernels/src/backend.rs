//! The operations from which every model is built.

use crate::{Dtype, Shaped, Weights};

/// Why a device could not do its work. Shapes that disagree are the caller's bug, and panic.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    /// The device or its driver failed.
    #[error("{0}")]
    Device(String),
    /// Its memory ran out. Less work at once may still fit.
    #[error("{0}")]
    OutOfMemory(String),
}

/// The result of an operation.
pub type Result<T, E = BackendError> = std::result::Result<T, E>;

/// A function of one value; [`crate::math`] defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// The logistic function σ.
    Sigmoid,
    /// x σ(x).
    Silu,
    /// GELU in its tanh form.
    GeluTanh,
    /// GELU in its erf form.
    Gelu,
}

/// The consecutive rows of a batch that belong to one sequence. A batch's spans cover its rows in order.
#[derive(Debug)]
pub struct Span<'a, State> {
    /// How many rows; at least one.
    pub rows: usize,
    /// How many tokens of the sequence came before the first row.
    pub position: usize,
    /// What the layer remembers of those tokens. The operation brings it up to date.
    pub state: &'a mut State,
}

/// The sizes of an attention layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// Query heads. Head `h` uses key and value head `h / (heads / kv_heads)`.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// The length of one head; at most [`MAX_HEAD_DIM`].
    pub head_dim: usize,
    /// Multiplies each product of query and key.
    pub scale: f32,
    /// How many keys a query sees, its own included; all earlier ones if `None`.
    pub window: Option<usize>,
    /// The [`crate::math::cap`] of each score, after the scale.
    pub cap: Option<f32>,
}

/// The longest head of any layer, so that a sum over one is a single block.
pub const MAX_HEAD_DIM: usize = crate::rows::BLOCK;

/// The sizes of a Gated DeltaNet layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delta {
    /// Query and key heads. Value head `h` uses head `h / (value_heads / key_heads)`.
    pub key_heads: usize,
    /// Value heads.
    pub value_heads: usize,
    /// The length of a query or key; at most [`MAX_HEAD_DIM`].
    pub key_dim: usize,
    /// The length of a value; at most [`MAX_HEAD_DIM`].
    pub value_dim: usize,
}

/// What steers the delta rule. Each has a column for each value head.
#[derive(Debug)]
pub struct DeltaGates<'a, Tensor> {
    /// A row for each token. The state decays by `exp(rate * softplus(a + dt_bias))`.
    pub a: &'a Tensor,
    /// A row for each token. The correction is weighted by `sigmoid(b)`.
    pub b: &'a Tensor,
    /// One row: `-exp(A_log)`.
    pub rate: &'a Tensor,
    /// One row.
    pub dt_bias: &'a Tensor,
}

/// Which columns to copy: `width` of them from `start`, out of every `period`.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    /// The first column within a period.
    pub start: usize,
    /// How many.
    pub width: usize,
    /// Divides the length of a row.
    pub period: usize,
}

/// What is kept of one row of logits.
#[derive(Clone, Debug)]
pub struct Softmax {
    /// The largest logit that is not NaN, or -∞; never -0.
    pub max: f32,
    /// The sum of `exp(logit - max)`.
    pub sum: f64,
    /// The largest logits with their ids, best first. Ties go to the lowest id, and NaN ranks as -∞.
    pub top: Vec<(u32, f32)>,
    /// The logits of the ids that were asked for.
    pub picked: Vec<f32>,
}

impl Softmax {
    /// The logprob of a token with this logit. Every NaN comes out as the same one.
    pub fn logprob(&self, logit: f32) -> f32 {
        let value = ((f64::from(logit) - f64::from(self.max)) - crate::wide::ln(self.sum)) as f32;
        if value.is_nan() {
            f32::from_bits(0x7fc0_0000)
        } else {
            value
        }
    }
}

/// A device that holds tensors and computes on them. [`crate::Scalar`] defines every result.
///
/// No tensor is empty. A row's result never depends on the other rows, except on earlier ones of its own [`Span`].
pub trait Backend {
    /// `f32` values on the device.
    type Tensor: Shaped;
    /// Weights on the device, in their stored type and in any layout.
    type Matrix;
    /// The keys and values of one sequence in one layer.
    type Cache;

    /// Gives back the memory that is kept for reuse.
    fn trim(&self) {}

    /// Copies `values` to the device, as rows of `columns`.
    fn tensor(&self, values: &[f32], columns: usize) -> Result<Self::Tensor>;

    /// A tensor of +0.
    fn zeros(&self, rows: usize, columns: usize) -> Result<Self::Tensor>;

    /// Copies a tensor to the host.
    fn read(&self, x: &Self::Tensor) -> Result<Vec<f32>>;

    /// Copies weights to the device.
    fn matrix(&self, weights: &Weights<'_>) -> Result<Self::Matrix>;

    /// An empty cache that will never hold more than `capacity` positions. It may take its memory as it grows.
    fn cache(&self, shape: &Attention, capacity: usize) -> Result<Self::Cache>;

    /// The rows `ids` of `table`, widened.
    fn embed(&self, table: &Self::Matrix, ids: &[u32]) -> Result<Self::Tensor>;

    /// A copy of the given rows of `x`.
    fn select_rows(&self, x: &Self::Tensor, rows: &[u32]) -> Result<Self::Tensor>;

    /// A copy of the given columns of `x`.
    fn select_columns(&self, x: &Self::Tensor, columns: Columns) -> Result<Self::Tensor>;

    /// `x Wᵀ`, plus the one row of `bias`.
    fn linear(
        &self,
        x: &Self::Tensor,
        weights: &Self::Matrix,
        bias: Option<&Self::Tensor>,
    ) -> Result<Self::Tensor>;

    /// [`Self::linear`] for several layers that share their input, which a device may fuse.
    fn linears(
        &self,
        x: &Self::Tensor,
        layers: &[(&Self::Matrix, Option<&Self::Tensor>)],
    ) -> Result<Vec<Self::Tensor>> {
        layers
            .iter()
            .map(|&(weights, bias)| self.linear(x, weights, bias))
            .collect()
    }

    /// `x ← fma(scale, y, x)`.
    fn add(&self, x: &mut Self::Tensor, y: &Self::Tensor, scale: f32) -> Result<()>;

    /// `x[rows[i]] ← fma(weights[i], y[i], x[rows[i]])` for each row `i` of `y`. `rows` ascend.
    fn add_rows(
        &self,
        x: &mut Self::Tensor,
        y: &Self::Tensor,
        rows: &[u32],
        weights: &[f32],
    ) -> Result<()>;

    /// For each pair `[from, to]`, copies that column of `y` to that of `x`. No column is written twice.
    fn copy_columns(
        &self,
        x: &mut Self::Tensor,
        y: &Self::Tensor,
        pairs: &[[u32; 2]],
    ) -> Result<()>;

    /// `x ← x factor`.
    fn scale(&self, x: &mut Self::Tensor, factor: f32) -> Result<()>;

    /// Replaces each value by its [`crate::math::cap`].
    fn cap(&self, x: &mut Self::Tensor, limit: f32) -> Result<()>;

    /// Replaces each value by its [`crate::math::clamped_gate`].
    fn clamped_gate(
        &self,
        x: &mut Self::Tensor,
        gate: &Self::Tensor,
        alpha: f32,
        limit: f32,
    ) -> Result<()>;

    /// `x ← f(x)`.
    fn activate(&self, x: &mut Self::Tensor, f: Activation) -> Result<()>;

    /// `x ← x f(gate)`.
    fn gate(&self, x: &mut Self::Tensor, gate: &Self::Tensor, f: Activation) -> Result<()>;

    /// Rounds each value to `dtype`, to imitate an engine that computes in it.
    fn round(&self, x: &mut Self::Tensor, dtype: Dtype) -> Result<()>;

    /// Normalises each run of as many values as the one row of `weight` has: a whole row, or a head.
    fn rms_norm(
        &self,
        x: &Self::Tensor,
        weight: &Self::Tensor,
        epsilon: f32,
    ) -> Result<Self::Tensor>;

    /// Centres and normalises each row.
    fn layer_norm(
        &self,
        x: &Self::Tensor,
        weight: &Self::Tensor,
        bias: &Self::Tensor,
        epsilon: f32,
    ) -> Result<Self::Tensor>;

    /// Rotates the pairs `(i, i + n)` of each head, where the row of `cos_sin` for that token is n cosines, then n sines.
    fn rotate(&self, x: &mut Self::Tensor, head_dim: usize, cos_sin: &Self::Tensor) -> Result<()>;

    /// Appends `k` and `v` to each sequence's cache, and attends causally. The result has the shape of `q`.
    ///
    /// `sinks` is one row, with a logit for each head.
    fn attend(
        &self,
        shape: &Attention,
        qkv: [&Self::Tensor; 3],
        sinks: Option<&Self::Tensor>,
        spans: &mut [Span<'_, Self::Cache>],
    ) -> Result<Self::Tensor>;

    /// A causal convolution of each column, then SiLU.
    ///
    /// `taps` has a row for each step in time, oldest first, from 2 to 256 of them. A state is the last `taps.rows() - 1`
    /// rows of input, oldest first, and starts as zeros.
    fn convolve(
        &self,
        x: &Self::Tensor,
        taps: &Self::Tensor,
        spans: &mut [Span<'_, Self::Tensor>],
    ) -> Result<Self::Tensor>;

    /// The gated delta rule, token by token. The result has `value_heads * value_dim` columns.
    ///
    /// A row of `qkv` is all queries, all keys, then all values; queries and keys are normalised here. A state has
    /// `value_heads * key_dim` rows of `value_dim`, and starts as zeros.
    fn delta(
        &self,
        shape: &Delta,
        qkv: &Self::Tensor,
        gates: &DeltaGates<'_, Self::Tensor>,
        spans: &mut [Span<'_, Self::Tensor>],
    ) -> Result<Self::Tensor>;

    /// For each row: the normaliser, the `top` best logits (0 up to the whole row), and those of the ids in `picks[row]`.
    fn softmax(
        &self,
        logits: &Self::Tensor,
        top: usize,
        picks: &[Vec<u32>],
    ) -> Result<Vec<Softmax>>;
}
