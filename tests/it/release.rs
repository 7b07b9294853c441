//! What the first release offered, which every later one must keep.
