//! Internal to `ledger`, with no stable interface: facts about this machine. `docs/reference/recording.md` describes them.
//!
//! No probe returns an error. One that fails or hangs leaves its facts unknown, with the reason.

mod cargo;
mod code;
mod committed;
mod digest;
mod files;
mod folders;
pub mod git;
mod job;
mod libraries;
mod locks;
mod lookups;
mod machine;
mod models;
mod own_files;
mod packages;
mod phases;
mod runner;
mod subject;
mod task;
mod usage;
mod variables;
mod written;

use std::path::{Path, PathBuf};

pub use digest::{sha256_bytes, sha256_file};
pub use files::{expand, sha256_folder};
pub use job::{job, scheduler_shard};
pub use locks::is_lock_name;
pub use machine::machine;
pub use models::{is_model_file, models};
pub use own_files::{absolute, fact_name};
pub use packages::installed_in;
pub use phases::{Before, before, traced};
pub use runner::{is_own_script, is_script};
pub use subject::Subject;
pub use usage::traced_files;
pub use variables::{is_recorded_variable, is_setting_if_read, variables, variables_read};
pub use written::{Changed, FileTime, MOST_SEARCHED, changed_files};

/// The root of the repository that holds `folder`, or else `folder`.
pub fn project_root(folder: &Path) -> PathBuf {
    folder
        .ancestors()
        .find(|folder| own_files::is_repository(folder))
        .unwrap_or(folder)
        .to_owned()
}
