//! The floating-point formats that set a noise limit.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A floating-point format, ordered from finest to coarsest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 53 significant bits.
    Float64,
    /// 24 significant bits.
    Float32,
    /// 11 significant bits.
    Float16,
    /// 8 significant bits.
    Bfloat16,
}

/// Text that names no [`Precision`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not one of float64, float32, float16 and bfloat16")]
pub struct UnknownPrecision(String);

impl FromStr for Precision {
    type Err = UnknownPrecision;

    /// Takes the spellings of torch, vLLM, safetensors and GGUF.
    fn from_str(text: &str) -> Result<Self, UnknownPrecision> {
        match text.to_ascii_lowercase().trim_start_matches("torch.") {
            "float64" | "fp64" | "f64" | "double" => Ok(Self::Float64),
            "float32" | "fp32" | "f32" | "float" => Ok(Self::Float32),
            "float16" | "fp16" | "f16" | "half" => Ok(Self::Float16),
            "bfloat16" | "bf16" => Ok(Self::Bfloat16),
            _ => Err(UnknownPrecision(text.to_owned())),
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Float64 => "float64",
            Self::Float32 => "float32",
            Self::Float16 => "float16",
            Self::Bfloat16 => "bfloat16",
        })
    }
}
