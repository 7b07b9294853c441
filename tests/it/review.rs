//! Baselines, policy, the gate and signatures, in real repositories; and the fingerprints that need a whole process.

mod advice;
mod attempts;
mod baselines;
mod dependencies;
mod fingerprints;
mod freshness;
mod history;
mod merging;
mod model;
mod policy;
mod projects;
mod remote;
mod signing;
mod statements;
mod team;
mod week;
