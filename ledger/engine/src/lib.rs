//! Internal to `ledger`, with no stable interface: the exact engine's models, tokenizer and sampler.
//!
//! [`Hub`] finds a model, [`Package`] opens it and loads it onto a device, and the [`Engine`] runs [`Job`]s.

mod adapter;
mod batching;
mod checkpoint;
mod config;
mod decoder;
mod draw;
mod encodings;
mod error;
mod families;
mod files;
mod footprint;
mod hub;
mod job;
mod loader;
pub mod memory;
mod package;
mod pass;
mod runner;
mod sampler;
#[allow(missing_docs, reason = "its fields are named as in checkpoints")]
pub mod spec;
mod text;
pub mod variant;

pub use batching::Batching;
pub use draw::{BIN_WIDTH, Draw, Pool, Seen};
pub use encodings::Quantisation;
pub use error::EngineError;
pub use files::Planted;
pub use footprint::{Footprint, Plan};
pub use hub::{Hub, Wanted};
pub use job::{Finish, Job, Others, Output, Task};
pub use ledger_kernels as kernels;
pub use package::Package;
pub use runner::{Engine, Listener, Residuals};
pub use sampler::{Noise, Sampler};
pub use text::Text;
