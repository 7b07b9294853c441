//! Whether the values of a run are real, whether they moved, and why.
