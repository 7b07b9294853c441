//! From text to trees. Nothing here knows what a field means.

pub(crate) mod csv;
pub(crate) mod documents;
pub(crate) mod records;
