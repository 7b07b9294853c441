//! Writes the manual's page of commands from their help, and checks that the committed page is that one.

use std::fs;

use clap::{Arg, Command, CommandFactory};

use crate::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/commands.md");

const HEAD: &str = "\
# Commands

<!-- Generated: UPDATE_DOCS=1 cargo test --workspace --bin ledger -->

`ledger COMMAND --help` also has examples. A RUN is a file or folder, ours or another program's; an id's first digits; a
name, which means its baseline or else its newest run; `@`, the latest run; or `@~1`, the one before. A file comes before
a name, and a name before a folder.
";

/// `--name <NAME>`, or `<RUN>...`.
fn spelling(argument: &Arg) -> String {
    let choices: Vec<_> = argument.get_possible_values();
    match argument.get_long() {
        Some(long) if argument.get_action().takes_values() && !choices.is_empty() => {
            let names: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
            format!("--{long} {}", names.join("|"))
        }
        _ => argument.to_string().replace(['<', '>'], ""),
    }
}

fn item(argument: &Arg) -> String {
    let help = argument.get_help().map(ToString::to_string);
    let mut item = format!("- `{}`: {}", spelling(argument), help.unwrap_or_default());
    if let [default] = argument.get_default_values()
        && argument.get_action().takes_values()
    {
        item += &format!(" [default: {}]", default.display());
    }
    item + "\n"
}

/// `described` holds the items of the commands before this one, which are only named again.
fn section(command: &Command, described: &mut Vec<String>) -> String {
    let mut usage = format!("ledger {}", command.get_name());
    let (mut items, mut repeated) = (String::new(), Vec::new());
    for argument in command.get_arguments() {
        if argument.is_hide_set() || argument.get_id() == "help" {
            continue;
        }
        if argument.is_positional() || argument.is_required_set() {
            usage += &format!(" {}", spelling(argument));
        }
        let item = item(argument);
        match argument.get_long() {
            Some(long) if described.contains(&item) => repeated.push(format!("`--{long}`")),
            _ => items += &item,
        }
        described.push(item);
    }
    if !repeated.is_empty() {
        items += &format!("- As above: {}\n", repeated.join(", "));
    }
    let about = command.get_about().map(ToString::to_string);
    let section = format!(
        "\n## `{usage}`\n\n{}.\n\n{items}",
        about.unwrap_or_default()
    );
    format!("{}\n", section.trim_end())
}

#[test]
fn the_page_of_commands_is_current() {
    let mut ledger = Cli::command().disable_help_subcommand(true);
    ledger.build();
    let (mut page, mut described) = (HEAD.to_owned(), Vec::new());
    for command in ledger.get_subcommands() {
        page += &section(command, &mut described);
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == page,
        "{PAGE} is out of date; run `UPDATE_DOCS=1 cargo test --workspace --bin ledger`"
    );
}
