//! Baselines, policy, the gate and signatures, in real repositories; and the fingerprints that need a whole process.

mod baselines;
mod fingerprints;
mod freshness;
mod history;
mod policy;
mod signing;
mod team;
mod week;
