//! Internal to `ledger`, with no stable interface: the exact engine's arithmetic.
//!
//! [`Scalar`] defines the result of every operation of [`Backend`]. Every other back end equals it bit for bit,
//! except that any NaN may stand for any other.

mod backend;
pub mod conformance;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod half;
pub mod math;
pub mod quantiser;
mod routing;
pub mod rows;
mod scalar;
mod tensor;
mod weights;
pub mod wide;

pub use backend::*;
pub use cpu::{Cpu, Isa, exponentiate};
pub use routing::{GroupedSigmoid, Routing};
pub use scalar::Scalar;
pub use tensor::{Dtype, HostTensor, Shaped};
pub use weights::{Codes, Encoding, Format, Offsets, Scales, StoredRow, Weights, codes, ggml};

/// The version of the arithmetic. Stored runs name it, so no result of a released version may ever change.
pub const ARITHMETIC: u32 = 1;
