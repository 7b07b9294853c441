//! Says what a record lacks, so that a partial one never looks complete.

use std::path::Path;

use ledger_record::hook::{Crash, Unseen};
use ledger_record::server::Endpoint;
use ledger_record::wrapper::{Ended, Survivor};
use ledger_schemas::{Finding, Group, Run, Status};

use super::gather::Inside;
use super::name::is_python;

const OWN_READOUTS: &str =
    "Have the command append its values to $LEDGER_READOUTS, or name their file with --readout.";
/// The most characters of a command that a message repeats.
const COMMAND_SHOWN: usize = 80;
const CRASHES_SHOWN: usize = 3;

/// Adds a note or a capture failure to `run` for each thing that the command did out of sight.
pub(super) fn report(run: &mut Run, inside: &mut Inside, ended: &Ended, root: &Path) {
    let has_started = !matches!(ended.exit_code, 126 | 127);
    if has_started {
        report_skipped_hook(run, inside);
    }
    // A Python that has not said how it ended may be one that is still running.
    inside
        .crashes
        .retain(|crash| crash.how.is_some() || ended.survivors.is_empty());
    report_from_inside(run, inside);
    report_survivors(run, &ended.survivors, root);
}

/// The part of [`report`] that rests on the hook's word alone.
pub(super) fn report_from_inside(run: &mut Run, inside: &Inside) {
    for unseen in &inside.unseen {
        report_unseen(run, unseen, inside);
    }
    if run.manifest.outcome.status == Status::Succeeded {
        for crash in inside.crashes.iter().take(CRASHES_SHOWN) {
            report_crash(run, crash);
        }
    }
}

/// Warns if a Python ran that the hook could not reach. The gate then knows that it has not seen all the code.
fn report_skipped_hook(run: &mut Run, inside: &Inside) {
    let Some(recipe) = &run.manifest.recipe else {
        return;
    };
    let none_reported = inside.trace.interpreters.is_empty();
    let mut shell_text = vec![recipe.command.join(" ")];
    for (path, text) in &run.texts {
        if Group::CodeFiles.covers(path) && !path.ends_with(".py") && !path.ends_with(".rs") {
            shell_text.push(text.clone());
        }
    }
    let is_shut_out = shell_text
        .iter()
        .flat_map(|text| text.lines())
        .any(shuts_out_the_hook);
    // A script that only names Python may not have run it, but a command that does has.
    let should_have_reported = none_reported && super::name::runs_python(&recipe.command);
    if !is_shut_out && !should_have_reported {
        return;
    }

    let message = if none_reported {
        "the Python hook did not run, so nothing was seeded, traced or captured"
    } else {
        "the Python hook did not run in every Python of the command, so some code was not seeded, traced or captured"
    };
    let advice = "Python's -I, -E and -S flags, a replaced PYTHONPATH and a container all skip the hook. \
                  Write PYTHONPATH=$PYTHONPATH:src, or run ledger inside the container.";
    if recipe.capture && run.sequences().is_empty() && !inside.gave_readouts {
        run.manifest
            .capture_failures
            .push("the Python hook did not run".to_owned());
    }
    run.manifest
        .notes
        .push(Finding::warning("no-hook", message).advise(advice));
}

/// Whether a line of shell replaces `PYTHONPATH`, or starts a Python with a flag that makes it ignore that.
fn shuts_out_the_hook(line: &str) -> bool {
    let line = line.trim_start();
    if line.starts_with('#') {
        return false;
    }
    // Make's forms too. A line that names the variable twice extends it.
    let assigns = ["PYTHONPATH=", "PYTHONPATH =", "PYTHONPATH :="]
        .iter()
        .any(|form| line.contains(form));
    let replaces_path = assigns && line.matches("PYTHONPATH").count() == 1;
    let words: Vec<&str> = line.split_whitespace().collect();
    let isolates = (0..words.len())
        .filter(|at| is_python(words[*at]))
        .any(|at| {
            let mut flags = words[at + 1..]
                .iter()
                .take_while(|word| word.starts_with('-'));
            flags.any(|flag| {
                flag.len() <= 4 && !flag.starts_with("--") && flag.contains(['I', 'E', 'S'])
            })
        });
    replaces_path || isolates || line.starts_with("unset PYTHONPATH")
}

/// Inference that was not captured makes the run inconclusive, unless the run shows its outcome in another way.
fn report_unseen(run: &mut Run, unseen: &Unseen, inside: &Inside) {
    let endpoint = run
        .manifest
        .recipe
        .as_ref()
        .and_then(|recipe| recipe.endpoint.as_ref());
    let endpoint = endpoint.and_then(|url| url.parse::<Endpoint>().ok());
    // A reward model or a judge shows in the results that are made of it.
    let has_results =
        !run.results.tables.is_empty() || run.manifest.facts.under(Group::Result).next().is_some();
    let (what, is_covered) = match unseen {
        Unseen::Engine(name) => (
            format!("the command used {name}, which the hook cannot capture in that way"),
            inside.called_server,
        ),
        Unseen::Body(class) => (
            format!(
                "the command called {class} without its output layer, so the hook saw no logits"
            ),
            false,
        ),
        Unseen::Head(class) => (
            format!("the command ran {class}, which gives no logprobs"),
            has_results,
        ),
        Unseen::Server(host) if endpoint.is_some_and(|endpoint| endpoint.is_at(host)) => {
            let reason = format!(
                "calls to {host} went round the proxy and were not captured; take the server's URL from a variable"
            );
            return run.manifest.capture_failures.push(reason);
        }
        Unseen::Server(host) => (
            format!("the command called the server at {host}, which only --endpoint captures"),
            has_results || !run.results.calls.is_empty() && !inside.called_server,
        ),
    };
    if is_covered || inside.gave_readouts {
        run.manifest.notes.push(Finding::note("not-captured", what));
    } else {
        run.manifest.capture_failures.push(what);
        let note = Finding::note(
            "not-captured",
            "some of the command's inference was not captured",
        )
        .advise(OWN_READOUTS);
        if !run.manifest.notes.contains(&note) {
            run.manifest.notes.push(note);
        }
    }
}

fn report_crash(run: &mut Run, crash: &Crash) {
    let how = crash.how.as_deref().unwrap_or("was killed");
    let message = format!(
        "the command exited with 0, but the Python that ran {:.COMMAND_SHOWN$} {how}",
        crash.command
    );
    let advice =
        "A pipe or a later command hid its exit code. In bash, `set -eo pipefail` passes it on.";
    run.manifest
        .notes
        .push(Finding::failure("python-failed", message).advise(advice));
}

/// The project's own code may yet write rows, which would be lost. An installed program, such as a server, will not.
fn report_survivors(run: &mut Run, survivors: &[Survivor], root: &Path) {
    let own = survivors
        .iter()
        .find(|survivor| ledger_probe::is_own_script(root, &survivor.folder, &survivor.command));
    let Some(survivor) = own.or(survivors.first()) else {
        return;
    };
    let shown = survivor.command.join(" ");
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    let message = format!(
        "a child process outlived the command and is still running: {shown:.COMMAND_SHOWN$}"
    );
    if own.is_some() {
        let reason = format!(
            "{message}; what it writes is not in this run, so have the command wait for it or stop it"
        );
        run.manifest.capture_failures.push(reason);
    } else {
        run.manifest
            .notes
            .push(Finding::warning("still-running", message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_that_drop_the_hook_shut_it_out() {
        for line in [
            "export PYTHONPATH=.",
            "env PYTHONPATH=src python3 a.py",
            "python3 -u -I a.py",
            "  .venv/bin/python -sE a.py",
        ] {
            assert!(shuts_out_the_hook(line), "{line}");
        }
        for line in [
            "PYTHONPATH=$PYTHONPATH:src python a.py",
            "# PYTHONPATH=. python a.py",
            "python a.py -I",
            "grep -E python",
        ] {
            assert!(!shuts_out_the_hook(line), "{line}");
        }
    }
}
