//! The Python hook under `record`.
