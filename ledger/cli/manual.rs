//! Shell completions and the manual pages.

#[cfg(test)]
mod reference;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::CommandFactory;
use clap::builder::Resettable;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use ledger_verify::render::counted;
use ledger_workflow::Error;

use crate::Cli;
use crate::error::{CommandError, CommandResult};
use crate::ui::Ui;

#[derive(clap::Subcommand)]
pub enum Command {
    Completions(CompletionsArgs),
    Man(ManArgs),
}

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ledger completions bash > ~/.local/share/bash-completion/completions/ledger"
)]
pub struct CompletionsArgs {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

/// Print a manual page, or write them all to a folder
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ledger man verify | man -l -\n  ledger man --out ~/.local/share/man/man1"
)]
pub struct ManArgs {
    /// The command whose page to print [default: the page of `ledger` itself]
    command: Option<String>,

    /// Write every page into this folder
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    out: Option<PathBuf>,
}

pub fn run(ui: &Ui, command: Command) -> CommandResult {
    match command {
        Command::Completions(args) => cmd_completions(ui, args),
        Command::Man(args) => cmd_man(ui, args),
    }
}

fn cmd_completions(ui: &Ui, args: CompletionsArgs) -> CommandResult {
    // The generator panics if its writer fails, as a closed pipe would.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ledger", &mut script);
    ui.print_with(|out| out.write_all(&script))?;
    Ok(0)
}

fn cmd_man(ui: &Ui, args: ManArgs) -> CommandResult {
    // Pages take their names from the display name, which `--version` needs to be the package's.
    let mut ledger = Cli::command()
        .display_name("ledger")
        .disable_help_subcommand(true);
    ledger.build();
    if let Some(folder) = args.out {
        let commands: Vec<_> = [&ledger]
            .into_iter()
            .chain(ledger.get_subcommands())
            .collect();
        let write = |command: &&clap::Command| {
            let name = Man::new((*command).clone()).get_filename();
            write_page(command, &mut fs::File::create(folder.join(name))?)
        };
        let written =
            fs::create_dir_all(&folder).and_then(|()| commands.iter().try_for_each(write));
        written.map_err(Error::io(format!(
            "write the pages to {}",
            folder.display()
        )))?;
        ui.say(&format!(
            "wrote {} to {}",
            counted(commands.len() as u64, "page"),
            folder.display()
        ));
        return Ok(0);
    }
    let command = match &args.command {
        None => &ledger,
        Some(name) => ledger.find_subcommand(name).ok_or_else(|| {
            CommandError::usage(format!(
                "there is no command {name:?}; `ledger --help` lists them"
            ))
        })?,
    };
    ui.print_with(|out| write_page(command, out))?;
    Ok(0)
}

fn write_page(command: &clap::Command, out: &mut dyn Write) -> io::Result<()> {
    let page = Man::new(command.clone().after_help(Resettable::Reset));
    page.source(concat!("inference-ledger ", env!("CARGO_PKG_VERSION")))
        .render(out)?;

    // The generator would run the examples' lines together as one paragraph.
    let examples = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples
        .lines()
        .skip_while(|line| line.starts_with("Example"))
    {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).to_writer(out)
}
