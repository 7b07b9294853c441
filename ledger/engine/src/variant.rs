//! A model with a planted change, as a faulty engine might compute it. `explain` tries one after another.
//!
//! A variant is no part of the versioned arithmetic, and nothing that it computes is stored.

use std::collections::BTreeMap;

pub use ledger_kernels::quantiser::{Grid, Grouping, Quantiser};

use crate::spec::Spec;

/// A model's description, and the faults that a description cannot express.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    /// It must name the same tensors as the checkpoint's own.
    pub spec: Spec,
    /// All else.
    pub faults: Faults,
}

/// Departures from the model's mathematics. The default is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Faults {
    /// For some layers, what multiplies the output of the mixer and that of the MLP.
    pub gains: BTreeMap<usize, [f32; 2]>,
    /// β in `f(βx) / β`, for the activation `f` of each MLP. It makes quick GELU and ReLU out of SiLU.
    pub sharpness: Option<f32>,
    /// Multiplies the scale of each of the adapter's updates.
    pub adapter_gain: Option<f32>,
    /// Multiplies the logits.
    pub logit_gain: Option<f32>,
    /// How the weights are quantised.
    pub weights: Option<QuantisedWeights>,
    /// How the keys and values are.
    pub cache: Option<QuantisedCache>,
}

/// Which weights are quantised, and how.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuantisedWeights {
    /// For the matrices of the layers.
    pub quantiser: Quantiser,
    /// Whether the head is quantised too.
    pub head: bool,
    /// Whether the embeddings are. Tied ones follow the head.
    pub embedding: bool,
}

/// Which parts of the cache are quantised, and how. Each token's row is quantised alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QuantisedCache {
    /// For both.
    pub quantiser: Quantiser,
    /// Whether the keys are.
    pub keys: bool,
    /// Whether the values are.
    pub values: bool,
    /// Whether the keys are quantised before they are rotated.
    pub before_rotation: bool,
}

/// How many of the first layers compute the same in two variants. All of them, if only the head differs.
pub(crate) fn shared_layers(a: (&Spec, &Faults), b: (&Spec, &Faults)) -> usize {
    let everywhere = |faults: &Faults| Faults {
        gains: BTreeMap::new(),
        logit_gain: None,
        ..faults.clone()
    };
    if everywhere(a.1) != everywhere(b.1)
        || a.0.rotaries != b.0.rotaries
        || a.0.embedding_scale != b.0.embedding_scale
    {
        return 0;
    }
    let is_same = |&index: &usize| {
        a.0.layers[index] == b.0.layers[index] && a.1.gains.get(&index) == b.1.gains.get(&index)
    };
    (0..a.0.layers.len()).take_while(is_same).count()
}
