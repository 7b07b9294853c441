//! The real binary, in temporary projects. One test binary, since each costs a link.

mod bisect;
mod docs;
mod engine;
mod foreign;
mod history;
mod log;
mod merge;
mod project;
mod record;
mod release;
mod reports;
mod rerun;
mod results;
mod review;
mod servers;
mod version_1;
mod wrapper;
