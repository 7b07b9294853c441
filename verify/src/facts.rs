//! Which facts differ between runs, and how much that matters.
