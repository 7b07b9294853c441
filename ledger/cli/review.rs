//! `gate`, `baseline`, `sign` and `init`.

use crate::error::CommandResult;
use crate::ui::Ui;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(_ui: &Ui, command: Command) -> CommandResult {
    match command {}
}
