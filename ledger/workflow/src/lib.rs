//! Internal to `ledger`, with no stable interface: what each command does.

pub mod endpoint;
pub mod engine;
mod error;
mod files;
pub mod history;
pub mod merge;
mod project;
pub mod record;
pub mod rerun;
mod resolve;
pub mod review;
mod save;
pub mod verify;

pub use error::Error;
pub use project::{POLICY_FILE, Project};
pub use save::{check_name, now, redact};
