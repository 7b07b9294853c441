//! `score`, `generate` and `replay`: runs of the exact engine.
