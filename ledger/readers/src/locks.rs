//! Lock files, and whether what is installed agrees with one.
