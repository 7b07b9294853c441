//! One test binary, since each costs a link.

mod literals;
mod schemas;
