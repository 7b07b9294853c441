//! Runs the hook in real Pythons: `python3`, or each in the colon-separated `LEDGER_TEST_PYTHONS`.

mod seeding;
mod sglang;
mod tracing;
mod vllm;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use ledger_schemas::{FactKey, Mode, Seed, Silent};
use tempfile::TempDir;

use super::{Collected, HOME, SOURCES, Settings, collect, install, search_path};

/// A project in a temporary folder, and one Python to run in it.
struct Project {
    _folder: TempDir,
    python: PathBuf,
    settings: Settings,
}

/// What a command printed, and what the hook reported.
struct Ran {
    output: Output,
    stdout: String,
    collected: Collected,
}

/// Runs `test` on a fresh project with `files`, for each Python.
fn with_project(files: &[(&str, &str)], test: impl Fn(&mut Project)) {
    for python in env::split_paths(&env::var_os("LEDGER_TEST_PYTHONS").unwrap_or("python3".into()))
    {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("a project");
        for (path, text) in files {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let settings = Settings {
            root,
            seed: Seed(7),
            mode: Mode::Seeded,
            capture: true,
            logprobs: None,
        };
        test(&mut Project {
            _folder: folder,
            python,
            settings,
        });
    }
}

impl Project {
    /// A shell line, in which `$PYTHON` is the interpreter.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", line])
            .current_dir(&self.settings.root)
            .env("PYTHON", &self.python);
        for name in [
            "PYTHONPATH",
            "PYTHONDONTWRITEBYTECODE",
            "RANK",
            "SLURM_PROCID",
            "OMPI_COMM_WORLD_RANK",
        ] {
            command.env_remove(name);
        }
        command
    }

    /// Runs a shell line under the hook, whose scratch folder is in the project and is `$SCRATCH`.
    fn try_run(&self, line: &str) -> Ran {
        let scratch = tempfile::tempdir_in(&self.settings.root).unwrap();
        let variables = install(scratch.path(), &self.settings).unwrap();
        let output = self
            .command(line)
            .envs(variables)
            .env("SCRATCH", scratch.path())
            .output()
            .unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        Ran {
            output,
            stdout,
            collected: collect(scratch.path(), &Silent),
        }
    }

    /// The same, for a line that must succeed in silence, with nothing lost.
    fn run(&self, line: &str) -> Ran {
        let ran = self.try_run(line);
        assert_eq!(
            String::from_utf8_lossy(&ran.output.stderr),
            "",
            "{}",
            self.python.display()
        );
        assert!(ran.output.status.success());
        assert_eq!(ran.collected.capture_failures, [""; 0]);
        ran
    }

    fn relative<'a>(&self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<&'a str> {
        let relative = |path: &'a PathBuf| {
            path.strip_prefix(&self.settings.root)
                .unwrap_or(path)
                .to_str()
                .unwrap()
        };
        paths.into_iter().map(relative).collect()
    }
}

impl Ran {
    fn notes(&self) -> Vec<&str> {
        self.collected
            .observations
            .notes
            .iter()
            .map(|note| note.id.as_str())
            .collect()
    }
}

#[test]
fn a_script_sees_and_does_the_same_with_the_hook() {
    let script = "import sys, os, random, importlib.util\n\
        print(sys.path, sys.argv, type(random.__loader__), type(random.__spec__.loader), os.open('.', 0))\n\
        print(importlib.util.find_spec('multiprocessing.spawn').loader.get_filename())\n\
        for path in ('missing', 'a\\0b', 3.5):\n    try: open(path)\n    except Exception as error: print(repr(error))\n\
        import numpy.missing";
    with_project(&[("main.py", script)], |project| {
        let line = "$PYTHON -W error -X dev main.py an-argument";
        assert_eq!(
            project.try_run(line).output,
            project.command(line).output().unwrap()
        );
    });
}

#[test]
fn start_up_imports_nothing_slow() {
    with_project(
        &[("main.py", "import sys; print(*sys.modules)")],
        |project| {
            let plain =
                String::from_utf8(project.command("$PYTHON main.py").output().unwrap().stdout)
                    .unwrap();
            let hooked = project.run("$PYTHON main.py").stdout;
            // Where a `.pth` file imports `random`, it is seeded at once.
            let own = ["", ".journal", ".files", ".imports", ".process", ".seeds"]
                .map(|part| format!("_ledger_hook{part}"));
            let allowed = format!("{plain} {} atexit __future__ sitecustomize", own.join(" "));
            for name in hooked.split_whitespace() {
                assert!(
                    allowed.split_whitespace().any(|known| known == name),
                    "{name}"
                );
            }
        },
    );
}

#[test]
fn an_existing_sitecustomize_still_runs_and_still_fails() {
    let files = [
        ("good/sitecustomize.py", "answer = 42"),
        ("bad/sitecustomize.py", "import missing_module"),
    ];
    with_project(&files, |project| {
        let script = "import sitecustomize, random; print(sitecustomize.answer, random.random())";
        let ran = project.run(&format!(
            "PYTHONPATH=$PYTHONPATH:good $PYTHON -c '{script}'"
        ));
        assert_eq!(ran.stdout, "42 0.32383276483316237\n");
        let line = "PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}bad $PYTHON -c pass";
        let plain = project.command(line).output().unwrap();
        assert!(String::from_utf8_lossy(&plain.stderr).contains("missing_module"));
        assert_eq!(project.try_run(line).output, plain);
    });
}

#[test]
fn every_fact_that_the_hook_reports_has_a_known_key() {
    let mut paths = Vec::new();
    for (_, source) in SOURCES {
        for call in ["fact(", "\"fact\", ", "\"checksum\", "] {
            for (at, _) in source.match_indices(call) {
                let argument = source[at + call.len()..]
                    .trim_start()
                    .trim_start_matches('f');
                paths.extend(
                    argument
                        .strip_prefix('"')
                        .and_then(|rest| rest.split('"').next()),
                );
            }
        }
    }
    assert!(
        paths.contains(&"model.chat_template") && paths.contains(&"input.{kind}"),
        "{paths:?}"
    );
    for path in paths {
        // A path with a part in braces names a member of a group. Any other is a key, or a group whose members follow.
        let is_known = match FactKey::parse(path) {
            FactKey::Member(..) => path.contains('{'),
            key => !matches!(key, FactKey::Other(_)),
        };
        assert!(is_known, "{path}");
    }
}

#[test]
fn the_hook_of_an_outer_record_is_replaced() {
    let path =
        |inherited: &str| search_path(Path::new("/new").join(HOME), inherited.as_ref()).unwrap();
    assert_eq!(path(""), "/new/ledger-hook");
    assert_eq!(
        path("/old/ledger-hook:src::lib"),
        "/new/ledger-hook:src::lib"
    );
}

#[test]
fn a_report_that_cannot_be_written_is_a_failure_and_the_script_goes_on() {
    with_project(&[("main.py", "print('done')")], |project| {
        let ran = project.try_run("rmdir \"$SCRATCH/ledger-hook/journals\"; $PYTHON main.py");
        assert_eq!(
            (ran.stdout.as_str(), ran.output.stderr.len()),
            ("done\n", 0)
        );
        assert!(ran.collected.capture_failures[0].contains("could not write"));
    });
}

#[test]
fn a_journal_that_is_cut_keeps_its_whole_events() {
    with_project(&[("main.py", "")], |project| {
        let ran =
            project.try_run("$PYTHON main.py; truncate -s -3 \"$SCRATCH\"/ledger-hook/journals/*");
        assert_eq!(ran.collected.trace.code.len(), 1);
        assert!(ran.collected.capture_failures[0].contains("ends in the middle"));
    });
}
