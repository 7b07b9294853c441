//! `gate`, `baseline`, `sign` and `init`: what a team does before a merge.
