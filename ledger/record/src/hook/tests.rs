//! Runs the hook in a real Python.
