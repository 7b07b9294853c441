//! The parts that most families share, under the options and names that transformers gives them.

use ledger_kernels::{Activation, MAX_HEAD_DIM, Routing};

use crate::config::Config;
use crate::error::{EngineError, Result};
use crate::spec::{
    Attention, Branch, Dense, Experts, Form, Inner, Layer, Linear, Mixer, Mlp, Norm, Projections,
    Rotary, Spec, Stack, Storage, Vector,
};

/// Far above any real model, and few enough that a wrong config is described and refused at once.
const MOST_LAYERS: usize = 1 << 10;
/// The same for the experts of all layers together.
const MOST_EXPERTS: usize = 1 << 17;

/// What nearly every part of a model needs to know.
pub struct Parts<'a> {
    pub config: &'a Config,
    pub hidden: usize,
    pub layers: usize,
    epsilon: f32,
    norm_form: Form,
}

/// The number of layers, which the option `key` gives.
pub fn layer_count(config: &Config, key: &str) -> Result<usize> {
    match config.size(key)? {
        count @ ..=MOST_LAYERS => Ok(count),
        count => Err(config.invalid(format!(
            "{key} is {count}; at most {MOST_LAYERS} is supported"
        ))),
    }
}

/// The activation that the option `key` names.
pub fn activation(config: &Config, key: &str, default: Activation) -> Result<Activation> {
    match config.get::<String>(key)?.as_deref() {
        None => Ok(default),
        Some("silu" | "swish") => Ok(Activation::Silu),
        Some("gelu_new" | "gelu_pytorch_tanh" | "gelu_fast") => Ok(Activation::GeluTanh),
        Some("gelu") => Ok(Activation::Gelu),
        Some(_) => Err(config.refuse(key)),
    }
}

/// Attention with the usual scale, and no window or cap.
pub fn attention_shape(
    config: &Config,
    [heads, kv_heads, head_dim]: [usize; 3],
) -> Result<ledger_kernels::Attention> {
    if heads % kv_heads != 0 {
        return Err(config.invalid(format!(
            "{heads} attention heads cannot share {kv_heads} key and value heads"
        )));
    }
    if !(1..=MAX_HEAD_DIM).contains(&head_dim) {
        return Err(config.invalid(format!(
            "head_dim is {head_dim}; at most {MAX_HEAD_DIM} is supported"
        )));
    }
    let scale = (1.0 / (head_dim as f64).sqrt()) as f32;
    Ok(ledger_kernels::Attention {
        heads,
        kv_heads,
        head_dim,
        scale,
        window: None,
        cap: None,
    })
}

/// `sliding_window`. Null means none, and a missing option means `default`.
pub fn window(config: &Config, default: Option<usize>) -> Result<Option<usize>> {
    match config.get::<usize>("sliding_window")? {
        Some(_) => config.size("sliding_window").map(Some),
        None => Ok(default.filter(|_| !config.has("sliding_window"))),
    }
}

/// A layer norm.
pub fn layer_norm(name: &str, len: usize, epsilon: f32) -> Norm {
    let vector = |part: &str| Vector::new(format!("{name}.{part}"), len, Form::AsStored);
    Norm {
        weight: vector("weight"),
        bias: Some(vector("bias")),
        epsilon,
    }
}

/// A layer whose two branches each have a norm of their input.
pub fn pre_norm_layer(
    [first, second]: [Norm; 2],
    mixer: impl Into<Mixer>,
    mlp: impl Into<Mlp>,
) -> Layer {
    Layer {
        mixer: Branch {
            before: Some(first),
            body: mixer.into(),
            after: None,
        },
        mlp: Branch {
            before: Some(second),
            body: mlp.into(),
            after: None,
        },
        parallel: false,
    }
}

/// A model with an embedding of this name, an `lm_head`, and no special steps.
pub fn model(
    config: &Config,
    embedding: &str,
    layers: Vec<Layer>,
    norm: Norm,
    tied_by_default: bool,
) -> Result<Spec> {
    let (vocabulary, hidden) = (config.size("vocab_size")?, norm.weight.len);
    Ok(Spec {
        context: config.get("max_position_embeddings")?,
        capacity: None,
        embedding: Linear::new(embedding, vocabulary, hidden),
        embedding_scale: None,
        positions: None,
        rotaries: Vec::new(),
        layers,
        norm,
        head: Linear::new("lm_head", vocabulary, hidden),
        tied: config.or("tie_word_embeddings", tied_by_default)?,
        logit_cap: None,
        skipped: Vec::new(),
        disputed: None,
    })
}

impl From<Attention> for Mixer {
    fn from(attention: Attention) -> Self {
        Self::Attention(Box::new(attention))
    }
}

impl From<Dense> for Mlp {
    fn from(dense: Dense) -> Self {
        Self::Dense(Box::new(dense))
    }
}

impl From<Experts> for Mlp {
    fn from(experts: Experts) -> Self {
        Self::Experts(Box::new(experts))
    }
}

impl Attention {
    /// With the first rotary table, and no norms or sinks.
    pub(super) fn new(
        shape: ledger_kernels::Attention,
        projections: Projections,
        output: Linear,
    ) -> Self {
        Self {
            shape,
            projections,
            norms: None,
            rotary: Some(0),
            sinks: None,
            output,
        }
    }
}

impl<'a> Parts<'a> {
    /// For a model whose RMS norms are stored in this form.
    pub fn new(config: &'a Config, default_epsilon: f32, norm_form: Form) -> Result<Self> {
        Ok(Self {
            config,
            hidden: config.size("hidden_size")?,
            layers: layer_count(config, "num_hidden_layers")?,
            epsilon: config.or("rms_norm_eps", default_epsilon)?,
            norm_form,
        })
    }

    /// An RMS norm of the module `layers.LAYER.NAME`.
    pub fn norm(&self, layer: usize, name: &str, len: usize) -> Norm {
        self.rms_norm(&format!("layers.{layer}.{name}"), len)
    }

    fn rms_norm(&self, module: &str, len: usize) -> Norm {
        let weight = Vector::new(format!("{module}.weight"), len, self.norm_form);
        Norm {
            weight,
            bias: None,
            epsilon: self.epsilon,
        }
    }

    /// The linear layer `layers.LAYER.NAME`.
    pub fn linear(&self, layer: usize, name: &str, outputs: usize, inputs: usize) -> Linear {
        Linear::new(format!("layers.{layer}.{name}"), outputs, inputs)
    }

    /// The sizes that the usual options give. A head is by default an equal part of the hidden size.
    pub fn attention_shape(
        &self,
        default_head_dim: Option<usize>,
    ) -> Result<ledger_kernels::Attention> {
        let heads = self.config.size("num_attention_heads")?;
        let kv_heads = self.config.size_or("num_key_value_heads", heads)?;
        let head_dim = self
            .config
            .size_or("head_dim", default_head_dim.unwrap_or(self.hidden / heads))?;
        attention_shape(self.config, [heads, kv_heads, head_dim])
    }

    /// Attention with `q_proj`, `k_proj`, `v_proj` and `o_proj`. The first three have biases or not together.
    pub fn attention(
        &self,
        layer: usize,
        shape: ledger_kernels::Attention,
        [qkv_bias, o_bias]: [bool; 2],
    ) -> Attention {
        let (queries, keys) = (
            shape.heads * shape.head_dim,
            shape.kv_heads * shape.head_dim,
        );
        let qkv = [("q", queries), ("k", keys), ("v", keys)].map(|(name, outputs)| {
            self.linear(
                layer,
                &format!("self_attn.{name}_proj"),
                outputs,
                self.hidden,
            )
            .with_bias(qkv_bias)
        });
        let output = self
            .linear(layer, "self_attn.o_proj", self.hidden, queries)
            .with_bias(o_bias);
        Attention::new(
            shape,
            Projections::Separate {
                qkv: Box::new(qkv),
                gated: false,
            },
            output,
        )
    }

    /// `q_norm` and `k_norm`, of these lengths.
    pub fn qk_norms(&self, layer: usize, [queries, keys]: [usize; 2]) -> Option<[Norm; 2]> {
        Some([
            self.norm(layer, "self_attn.q_norm", queries),
            self.norm(layer, "self_attn.k_norm", keys),
        ])
    }

    /// `hidden_act`.
    pub fn activation(&self) -> Result<Activation> {
        activation(self.config, "hidden_act", Activation::Silu)
    }

    /// The module `layers.LAYER.NAME`, with `gate_proj`, `up_proj` and `down_proj`.
    pub fn gated_mlp(
        &self,
        layer: usize,
        name: &str,
        inner: usize,
        activation: Activation,
        has_bias: bool,
    ) -> Dense {
        let linear = |part: &str, outputs, inputs| {
            self.linear(layer, &format!("{name}.{part}_proj"), outputs, inputs)
                .with_bias(has_bias)
        };
        let layers = [
            linear("gate", inner, self.hidden),
            linear("up", inner, self.hidden),
        ];
        Dense {
            inner: Inner::Gated(layers, activation),
            down: linear("down", self.hidden, inner),
        }
    }

    /// Llama's MLP.
    pub fn mlp(&self, layer: usize) -> Result<Dense> {
        let (inner, has_bias) = (
            self.config.size("intermediate_size")?,
            self.config.or("mlp_bias", false)?,
        );
        Ok(self.gated_mlp(layer, "mlp", inner, self.activation()?, has_bias))
    }

    /// The number of experts, and how many of them a token goes to.
    pub fn expert_counts(&self) -> Result<(usize, usize)> {
        let config = self.config;
        // transformers takes these names as one option.
        let names = ["num_local_experts", "num_experts", "n_routed_experts"];
        let key = names
            .into_iter()
            .find(|key| config.has(key))
            .unwrap_or(names[0]);
        let (count, top_k) = (config.size(key)?, config.size("num_experts_per_tok")?);
        for name in names {
            config.only(name, count)?;
        }
        if top_k > count {
            return Err(config.invalid(format!(
                "num_experts_per_tok is {top_k}, but there are {count} experts"
            )));
        }
        if count * self.layers > MOST_EXPERTS {
            return Err(config.invalid(format!(
                "{key} is {count}; at most {MOST_EXPERTS} in all layers are supported"
            )));
        }
        Ok((count, top_k))
    }

    /// Gated experts under the softmax router `mlp.gate`. They are stored apart, or stacked with the gates first.
    pub fn experts(&self, layer: usize, inner: usize, renormalise: bool) -> Result<Experts> {
        let ((count, top_k), activation) = (self.expert_counts()?, self.activation()?);
        let expert = |expert: usize| {
            let linear =
                |part: &str, [outputs, inputs]: [usize; 2], stack: &str, stacked_outputs, first| {
                    let tensor = format!("layers.{layer}.mlp.experts.{stack}");
                    let stack = Stack {
                        tensor,
                        experts: count,
                        expert,
                        outputs: stacked_outputs,
                        first,
                        step: 1,
                        by_input: false,
                    };
                    let own = self.linear(
                        layer,
                        &format!("mlp.experts.{expert}.{part}"),
                        outputs,
                        inputs,
                    );
                    Linear {
                        storage: Storage::Stacked(stack),
                        ..own
                    }
                };
            let gate = linear(
                "gate_proj",
                [inner, self.hidden],
                "gate_up_proj",
                2 * inner,
                0,
            );
            let up = linear(
                "up_proj",
                [inner, self.hidden],
                "gate_up_proj",
                2 * inner,
                inner,
            );
            let down = linear(
                "down_proj",
                [self.hidden, inner],
                "down_proj",
                self.hidden,
                0,
            );
            Dense {
                inner: Inner::Gated([gate, up], activation),
                down,
            }
        };
        Ok(Experts {
            router: self.linear(layer, "mlp.gate", count, self.hidden),
            routing: Routing {
                top_k,
                renormalise,
                grouped: None,
            },
            choice_bias: None,
            experts: (0..count).map(expert).collect(),
            shared: None,
            shared_gate: None,
        })
    }

    /// For each layer, whether `layer_types` calls it `special` and not `full_attention`. Without that option,
    /// `by_default` says.
    pub fn layers_of_type(
        &self,
        special: &str,
        by_default: impl Fn(usize) -> bool,
    ) -> Result<Vec<bool>> {
        let Some(types) = self.config.get::<Vec<String>>("layer_types")? else {
            return Ok((0..self.layers).map(by_default).collect());
        };
        if types.len() != self.layers {
            return Err(self
                .config
                .invalid("layer_types does not have num_hidden_layers entries".to_owned()));
        }
        match types
            .iter()
            .find(|&kind| kind != special && kind != "full_attention")
        {
            Some(kind) => Err(EngineError::unsupported(
                self.config.path(),
                format!("{kind:?} in layer_types"),
            )),
            None => Ok(types.iter().map(|kind| kind == special).collect()),
        }
    }

    /// Llama's layer: `input_layernorm` before the mixer, and `post_attention_layernorm` before the MLP.
    pub fn layer(&self, layer: usize, mixer: impl Into<Mixer>, mlp: impl Into<Mlp>) -> Layer {
        let norms = ["input_layernorm", "post_attention_layernorm"]
            .map(|name| self.norm(layer, name, self.hidden));
        pre_norm_layer(norms, mixer, mlp)
    }

    /// Llama's ends, around the layers that `layer` gives by number.
    pub fn model(
        &self,
        rotaries: Vec<Rotary>,
        layer: impl Fn(usize) -> Result<Layer>,
    ) -> Result<Spec> {
        let layers = (0..self.layers).map(layer).collect::<Result<_>>()?;
        let norm = self.rms_norm("norm", self.hidden);
        Ok(Spec {
            rotaries,
            ..model(self.config, "embed_tokens", layers, norm, false)?
        })
    }
}
