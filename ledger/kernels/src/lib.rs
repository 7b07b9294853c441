//! Internal to `ledger`, with no stable interface: the exact engine's arithmetic.

#[cfg(feature = "cuda")]
pub mod cuda;
