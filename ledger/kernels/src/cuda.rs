//! The CUDA back end, loaded at run time.
