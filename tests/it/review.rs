//! `gate`, `baseline`, `sign` and `init`.
