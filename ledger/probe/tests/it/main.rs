//! The probes, on real repositories in temporary folders.

mod files;
mod git;
mod models;
mod packages;
mod restore;
mod runner;
mod sandbox;
