//! Internal to `ledger`, with no stable interface: what each command does.

pub mod bisect;
pub mod endpoint;
pub mod engine;
mod error;
mod files;
pub mod history;
pub mod log;
pub mod merge;
mod next_steps;
mod project;
pub mod record;
pub mod remote;
pub mod rerun;
mod resolve;
pub mod review;
mod save;
mod shell;
pub mod sync;
pub mod verify;

pub use error::Error;
pub use project::{POLICY_FILE, Project};
pub use save::{check_name, now, redact};
