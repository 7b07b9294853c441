//! A description of a model: its layers, their options and the names of their tensors. It holds no weights.
//!
//! A family of models is a function from a config to a [`Spec`], and one decoder computes them all. So a model that
//! differs in one respect, such as its rotary base, is an edited `Spec`.

mod rotary;

use ledger_kernels::{Activation, Delta, Routing};

pub use self::rotary::{Rotary, Scaling, Yarn, yarn_gain};

/// A whole model.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    /// The number of positions that it was made for, if it says.
    pub context: Option<usize>,
    /// The most positions that can be computed, if there is such a limit.
    pub capacity: Option<usize>,
    /// A row for each token.
    pub embedding: Linear,
    /// Multiplies each embedding.
    pub embedding_scale: Option<f32>,
    /// Learned positions, which are added to the embeddings.
    pub positions: Option<Linear>,
    /// The rotary tables, which layers name by index.
    pub rotaries: Vec<Rotary>,
    pub layers: Vec<Layer>,
    /// Before the head.
    pub norm: Norm,
    pub head: Linear,
    /// Whether the head and the embedding are one matrix.
    pub tied: bool,
    /// The soft cap of the logits.
    pub logit_cap: Option<f32>,
    /// How the names start of tensors that no next token depends on.
    pub skipped: Vec<String>,
    /// Why other engines disagree about this model, if they do. The description follows transformers.
    pub disputed: Option<&'static str>,
}

/// Two branches, each of which adds to the residual.
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    pub mixer: Branch<Mixer>,
    pub mlp: Branch<Mlp>,
    /// Whether the MLP reads the residual from before the mixer added to it.
    pub parallel: bool,
}

/// A block, with the norms of its input and of its output.
#[derive(Clone, Debug, PartialEq)]
pub struct Branch<Body> {
    pub before: Option<Norm>,
    pub body: Body,
    pub after: Option<Norm>,
}

/// An RMS norm, or a layer norm if it has a bias. One that is shorter than its input norms each head.
#[derive(Clone, Debug, PartialEq)]
pub struct Norm {
    pub weight: Vector,
    pub bias: Option<Vector>,
    pub epsilon: f32,
}

/// A small tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector {
    pub name: String,
    pub len: usize,
    pub form: Form,
}

/// What is made of a small tensor's stored values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    AsStored,
    /// `1 + w`.
    PlusOne,
    /// `-exp(w)`.
    NegativeExp,
    /// The kernel of a convolution, stored `[len, 1, taps]`, with a row for each of this many taps.
    Taps(usize),
    /// For the host's use. It is never rounded, since other engines keep it in float32 too.
    OnHost,
}

/// A linear layer.
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    /// The module's name, by which adapters know it too.
    pub name: String,
    pub outputs: usize,
    pub inputs: usize,
    pub has_bias: bool,
    pub storage: Storage,
}

/// Where a linear layer's weights lie.
#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    /// In `NAME.weight`, with a row for each output.
    ByOutput,
    /// In `NAME.weight`, with a row for each input.
    ByInput,
    /// In one tensor for all the experts of a layer, if the checkpoint has that; else as [`Self::ByOutput`].
    Stacked(Stack),
}

/// One expert's part of a tensor `[experts, outputs, inputs]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Stack {
    pub tensor: String,
    pub experts: usize,
    pub expert: usize,
    /// The outputs that the tensor has for each expert.
    pub outputs: usize,
    /// Output `i` of the layer is output `first + i * step` of its expert.
    pub first: usize,
    pub step: usize,
    /// Whether the tensor is `[experts, inputs, outputs]`, unless it is quantised.
    pub by_input: bool,
}

/// What lets tokens see earlier ones.
#[derive(Clone, Debug, PartialEq)]
pub enum Mixer {
    Attention(Box<Attention>),
    GatedDelta(Box<GatedDelta>),
}

/// Causal attention.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    pub shape: ledger_kernels::Attention,
    pub projections: Projections,
    /// Of the queries, and of the keys.
    pub norms: Option<[Norm; 2]>,
    /// An index into [`Spec::rotaries`].
    pub rotary: Option<usize>,
    /// A logit for each head, which joins its softmax and has no value.
    pub sinks: Option<Vector>,
    pub output: Linear,
}

/// Where the queries, keys and values come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Projections {
    Separate {
        qkv: Box<[Linear; 3]>,
        /// Whether each head's query is followed by a gate for that head's output.
        gated: bool,
    },
    Fused {
        qkv: Linear,
        /// Whether the outputs are a query, key and value for each head in turn, and not all queries first.
        by_head: bool,
    },
    Latent(Box<Latent>),
}

/// DeepSeek's low-rank projections. A query or key is `plain_dim` values of its own, and then a part that is rotated,
/// which all keys share.
#[derive(Clone, Debug, PartialEq)]
pub struct Latent {
    pub q_down: Option<(Linear, Norm)>,
    pub q_up: Linear,
    /// Gives the latent, and then the keys' rotated part.
    pub kv_down: Linear,
    pub kv_norm: Norm,
    /// Gives each head's plain part of its key, and then its value.
    pub kv_up: Linear,
    pub plain_dim: usize,
    pub rotated_dim: usize,
    pub value_dim: usize,
}

/// A Gated DeltaNet layer (arXiv 2412.06464).
#[derive(Clone, Debug, PartialEq)]
pub struct GatedDelta {
    pub shape: Delta,
    /// Of the queries, keys and values; of the output's gate; of `a`; and of `b`.
    pub inputs: [Linear; 4],
    pub convolution: Vector,
    pub rate: Vector,
    pub dt_bias: Vector,
    pub norm: Norm,
    pub output: Linear,
}

/// What works on each token alone.
#[derive(Clone, Debug, PartialEq)]
pub enum Mlp {
    Dense(Box<Dense>),
    Experts(Box<Experts>),
}

/// `down(inner(x))`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    pub inner: Inner,
    pub down: Linear,
}

/// The first half of an MLP. A pair of layers is the gate, then the up projection.
#[derive(Clone, Debug, PartialEq)]
pub enum Inner {
    /// `f(up x)`.
    Plain(Linear, Activation),
    /// `f(gate x) ⊙ up x`.
    Gated([Linear; 2], Activation),
    /// The same, from one layer whose first half is the gate.
    Fused(Linear, Activation),
    /// [`ledger_kernels::math::clamped_gate`].
    Clamped {
        layers: [Linear; 2],
        alpha: f32,
        limit: f32,
    },
}

/// A mixture of experts.
#[derive(Clone, Debug, PartialEq)]
pub struct Experts {
    pub router: Linear,
    pub routing: Routing,
    /// Added to the router's scores, only for choosing.
    pub choice_bias: Option<Vector>,
    pub experts: Vec<Dense>,
    /// An expert for every token.
    pub shared: Option<Dense>,
    /// The sigmoid of this weighs the shared expert.
    pub shared_gate: Option<Linear>,
}

/// The tensors that a part of a model needs.
#[derive(Default)]
pub struct Tensors<'a> {
    pub linears: Vec<&'a Linear>,
    pub vectors: Vec<&'a Vector>,
}

impl Spec {
    pub fn vocabulary(&self) -> usize {
        self.embedding.outputs
    }

    pub fn hidden(&self) -> usize {
        self.embedding.inputs
    }

    /// The most routed experts in a layer, if any has them.
    pub fn experts(&self) -> Option<usize> {
        let count = |layer: &Layer| match &layer.mlp.body {
            Mlp::Experts(mixture) => Some(mixture.experts.len()),
            Mlp::Dense(_) => None,
        };
        self.layers.iter().filter_map(count).max()
    }

    /// Each layer's attention, with the layer's index.
    pub fn attentions_mut(&mut self) -> impl Iterator<Item = (usize, &mut Attention)> {
        let layers = self.layers.iter_mut().enumerate();
        layers.filter_map(|(index, layer)| match &mut layer.mixer.body {
            Mixer::Attention(attention) => Some((index, &mut **attention)),
            Mixer::GatedDelta(_) => None,
        })
    }

    /// The same, to read.
    pub fn attentions(&self) -> impl Iterator<Item = (usize, &Attention)> {
        let layers = self.layers.iter().enumerate();
        layers.filter_map(|(index, layer)| match &layer.mixer.body {
            Mixer::Attention(attention) => Some((index, &**attention)),
            Mixer::GatedDelta(_) => None,
        })
    }

    /// Every norm that takes the config's epsilon. Those of a low-rank attention have their own.
    pub fn norms_mut(&mut self) -> Vec<&mut Norm> {
        let mut norms = vec![&mut self.norm];
        for Layer { mixer, mlp, .. } in &mut self.layers {
            let of_branches = [
                &mut mixer.before,
                &mut mixer.after,
                &mut mlp.before,
                &mut mlp.after,
            ];
            norms.extend(of_branches.into_iter().flatten());
            match &mut mixer.body {
                Mixer::Attention(attention) => norms.extend(attention.norms.iter_mut().flatten()),
                Mixer::GatedDelta(delta) => norms.push(&mut delta.norm),
            }
        }
        norms
    }

    /// The activation of each MLP and expert that has a plain one.
    pub fn activations_mut(&mut self) -> Vec<&mut Activation> {
        let mut all: Vec<&mut Dense> = Vec::new();
        for layer in &mut self.layers {
            match &mut layer.mlp.body {
                Mlp::Dense(dense) => all.push(dense),
                Mlp::Experts(mixture) => {
                    all.extend(mixture.experts.iter_mut().chain(&mut mixture.shared))
                }
            }
        }
        let activations = all.into_iter().filter_map(|dense| match &mut dense.inner {
            Inner::Plain(_, f) | Inner::Gated(_, f) | Inner::Fused(_, f) => Some(f),
            Inner::Clamped { .. } => None,
        });
        activations.collect()
    }
}

impl Layer {
    pub fn tensors(&self) -> Tensors<'_> {
        let mut tensors = Tensors::default();
        let norms = [
            &self.mixer.before,
            &self.mixer.after,
            &self.mlp.before,
            &self.mlp.after,
        ];
        for norm in norms.into_iter().flatten() {
            tensors.add_norm(norm);
        }
        match &self.mixer.body {
            Mixer::Attention(attention) => tensors.add_attention(attention),
            Mixer::GatedDelta(delta) => {
                tensors
                    .linears
                    .extend(delta.inputs.iter().chain([&delta.output]));
                tensors
                    .vectors
                    .extend([&delta.convolution, &delta.rate, &delta.dt_bias]);
                tensors.add_norm(&delta.norm);
            }
        }
        match &self.mlp.body {
            Mlp::Dense(dense) => tensors.add_dense(dense),
            Mlp::Experts(mixture) => {
                tensors
                    .linears
                    .extend([&mixture.router].into_iter().chain(&mixture.shared_gate));
                tensors.vectors.extend(&mixture.choice_bias);
                for dense in mixture.experts.iter().chain(&mixture.shared) {
                    tensors.add_dense(dense);
                }
            }
        }
        tensors
    }
}

impl<'a> Tensors<'a> {
    pub fn add_norm(&mut self, norm: &'a Norm) {
        self.vectors
            .extend([&norm.weight].into_iter().chain(&norm.bias));
    }

    fn add_attention(&mut self, attention: &'a Attention) {
        match &attention.projections {
            Projections::Separate { qkv, .. } => self.linears.extend(qkv.iter()),
            Projections::Fused { qkv, .. } => self.linears.push(qkv),
            Projections::Latent(latent) => {
                if let Some((down, norm)) = &latent.q_down {
                    self.linears.push(down);
                    self.add_norm(norm);
                }
                self.linears
                    .extend([&latent.q_up, &latent.kv_down, &latent.kv_up]);
                self.add_norm(&latent.kv_norm);
            }
        }
        for norm in attention.norms.iter().flatten() {
            self.add_norm(norm);
        }
        self.vectors.extend(&attention.sinks);
        self.linears.push(&attention.output);
    }

    pub fn add_dense(&mut self, dense: &'a Dense) {
        match &dense.inner {
            Inner::Plain(layer, _) | Inner::Fused(layer, _) => self.linears.push(layer),
            Inner::Gated(layers, _) | Inner::Clamped { layers, .. } => self.linears.extend(layers),
        }
        self.linears.push(&dense.down);
    }
}

impl Linear {
    /// With no bias, stored as transformers' `Linear` is.
    pub fn new(name: impl Into<String>, outputs: usize, inputs: usize) -> Self {
        Self {
            name: name.into(),
            outputs,
            inputs,
            has_bias: false,
            storage: Storage::ByOutput,
        }
    }

    pub fn with_bias(self, has_bias: bool) -> Self {
        Self { has_bias, ..self }
    }
}

impl Vector {
    pub fn new(name: impl Into<String>, len: usize, form: Form) -> Self {
        Self {
            name: name.into(),
            len,
            form,
        }
    }
}
