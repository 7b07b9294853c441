//! `score`, `generate` and `replay`.
