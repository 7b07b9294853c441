//! `ledger push`, `pull` and `gc`.

use indicatif::DecimalBytes;
use ledger_schemas::{Level, Run};
use ledger_verify::render::counted;
use ledger_workflow::remote::{self, Fate, GcRequest, Swept, Transferred};
use ledger_workflow::{Project, review};

use crate::error::CommandResult;
use crate::ui::Ui;

/// A ledger may have a warning for every run of every colleague.
const WARNINGS_SHOWN: usize = 10;

const PUSH_HELP: &str = "\
Name the store in ledger.toml, by an s3://, gs://, az:// or file:/// URL:
  [store]
  remote = \"s3://bucket/project\"

Credentials and the endpoint come from the environment, as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY,
AWS_REGION and AWS_ENDPOINT_URL do for S3.

Example:
  ledger push && git push

Exit codes: 0 done, 1 something is missing or altered, 2 error.";

const PULL_HELP: &str = "\
Other commands fetch what they need by themselves; this one prepares for work without the store.

Example:
  ledger pull eval

Exit codes: 0 done, 1 something is missing or altered, 2 error.";

const GC_HELP: &str = "\
It removes the blobs that no run on any branch names, and this clone's copies of those that the object
store gives back unaltered. It removes nothing from git or from the store.

Example:
  ledger gc --dry-run";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send the readouts that are too large or private for git to the object store
    #[command(after_help = PUSH_HELP)]
    Push {
        /// Only these runs; what the store has of them is checked, and replaced if altered [default: all]
        #[arg(value_name = "RUN")]
        runs: Vec<String>,
    },
    /// Fetch the readouts that this clone lacks from the object store
    #[command(after_help = PULL_HELP)]
    Pull {
        /// Only these runs [default: all]
        #[arg(value_name = "RUN")]
        runs: Vec<String>,
    },
    /// Free disk space, without losing anything that a run names
    #[command(after_help = GC_HELP)]
    Gc(GcArgs),
}

#[derive(clap::Args)]
pub struct GcArgs {
    /// Only the blobs of these runs, which other runs may share [default: all]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,

    /// List what would go, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Also remove the only copy of what stays out of git; those runs can then never be judged
    #[arg(long)]
    force: bool,
}

pub fn run(ui: &Ui, command: Command) -> CommandResult {
    match command {
        Command::Push { runs } => {
            let done = remote::push(&ui.project()?, &runs, ui)?;
            Ok(tell(ui, &done, ["pushed", "to", "there"]))
        }
        Command::Pull { runs } => {
            let done = remote::pull(&ui.project()?, &runs, ui)?;
            Ok(tell(ui, &done, ["pulled", "from", "here"]))
        }
        Command::Gc(args) => cmd_gc(ui, args),
    }
}

/// Warns if committing `runs/` would not be enough to share `run`, which has just been saved.
pub fn tell_if_unshared(ui: &Ui, project: &Project, run: &Run) {
    for warning in review::sharing_warnings(project, run) {
        ui.finding(&warning);
    }
}

/// Says what was copied and what was not, and gives the exit code.
fn tell(ui: &Ui, done: &Transferred, [verb, direction, side]: [&str; 3]) -> u8 {
    let (failures, others): (Vec<_>, Vec<_>) = done
        .findings
        .iter()
        .partition(|finding| finding.level == Level::Failure);
    for finding in failures.iter().chain(others.iter().take(WARNINGS_SHOWN)) {
        ui.finding(finding);
    }
    if let more @ 1.. = others.len().saturating_sub(WARNINGS_SHOWN) {
        ui.say(&format!("and {more} more like these"));
    }
    let copied = amount(done.copied, done.bytes);
    let mut summary = format!("{verb} {copied} {direction} {}", done.url);
    if done.present > 0 {
        summary += &format!("; {} already {side}", counted(done.present, "blob"));
    } else if done.copied == 0 && done.findings.is_empty() {
        summary += "; git holds all that these runs have";
    }
    ui.say(&summary);
    u8::from(!failures.is_empty())
}

fn amount(blobs: u64, bytes: u64) -> String {
    match blobs {
        0 => "nothing".to_owned(),
        _ => format!("{} ({})", counted(blobs, "blob"), DecimalBytes(bytes)),
    }
}

fn cmd_gc(ui: &Ui, args: GcArgs) -> CommandResult {
    let request = GcRequest {
        runs: args.runs,
        force: args.force,
        dry_run: args.dry_run,
    };
    let collected = remote::gc(&ui.project()?, &request, ui)?;
    let removed = if args.dry_run {
        "would remove"
    } else {
        "removed"
    };
    if args.dry_run {
        ui.print(&collected.blobs.iter().map(line).collect::<String>())?;
    }
    let mut has_removed = false;
    for (fate, why) in [
        (Fate::Unnamed, "that no run names"),
        (Fate::Shared, "that the object store has"),
        (Fate::Forced, "with no other known copy"),
        (
            Fate::OnlyCopy,
            "with no other known copy; `ledger push` makes one",
        ),
        (
            Fate::OnlySoundCopy,
            "altered in the object store; `ledger push RUN` mends that",
        ),
    ] {
        let blobs = || collected.blobs.iter().filter(|blob| blob.fate == fate);
        if let count @ 1.. = blobs().count() as u64 {
            let verb = if fate.is_removal() { removed } else { "kept" };
            let bytes = blobs().map(|blob| blob.bytes).sum();
            ui.say(&format!("{verb} {} {why}", amount(count, bytes)));
            has_removed |= fate.is_removal();
        }
    }
    if !has_removed {
        ui.say(&format!("{removed} nothing"));
    }
    collected.outage.map_or(Ok(0), |error| Err(error.into()))
}

fn line(blob: &Swept) -> String {
    let verb = if blob.fate.is_removal() {
        "remove"
    } else {
        "keep"
    };
    let owner = match &blob.run {
        Some(run) => format!("run {}", run.short()),
        None => "no run".to_owned(),
    };
    let size = DecimalBytes(blob.bytes).to_string();
    format!("{verb:6}  {}  {size:>9}  of {owner}\n", blob.hash.short())
}
