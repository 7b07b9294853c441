//! Programs that only start another: `env`, `uv run`, `torchrun` and their kind.

use std::path::{Path, PathBuf};

use super::{is_python, locate};
use crate::own_files::{absolute, file_name};

/// A launcher's name, and its subcommand if it has one.
#[rustfmt::skip]
const LAUNCHERS: &[&str] = &[
    "accelerate launch", "chrt", "conda run", "deepspeed", "env", "flock", "hatch run", "ionice", "mamba run", "micromamba run",
    "mpiexec", "mpirun", "nice", "nohup", "numactl", "pdm run", "pipenv run", "pipx run", "pixi run", "poetry run", "rye run",
    "setsid", "srun", "stdbuf", "taskset", "time", "timeout", "torchrun", "uv run", "uvx", "xvfb-run",
];
const LOCKING: &[&str] = &["pixi run", "uv run"];
/// Flags whose value could be mistaken for the program. Other values are passed over because they are no program.
#[rustfmt::skip]
const VALUED_FLAGS: &[&str] = &[
    "--environment", "--extra", "--from", "--group", "--job-name", "--name", "--package", "--partition", "--python", "--unset",
    "--with", "-J", "-e", "-n", "-p", "-u",
];
const FOLDER_FLAGS: &[&str] = &["--chdir", "--cwd", "--directory", "-C"];

/// A command without its launchers.
pub(super) struct Unwrapped<'a> {
    pub words: &'a [String],
    pub folder: PathBuf,
    /// The module that a launcher runs itself, as in `uv run -m`.
    pub module: Option<&'a str>,
    pub updates_lock: bool,
}

pub(super) fn unwrap<'a>(root: &Path, folder: &Path, command: &'a [String]) -> Unwrapped<'a> {
    let mut unwrapped = Unwrapped {
        words: command,
        folder: folder.to_owned(),
        module: None,
        updates_lock: false,
    };
    while let Some((launcher, rest)) = launcher(unwrapped.words) {
        unwrapped.updates_lock |= LOCKING.contains(&launcher);
        if !unwrapped.skip_options(root, rest) || unwrapped.module.is_some() {
            break;
        }
    }
    unwrapped
}

/// The launcher that `words` begin with, and what follows it.
fn launcher(words: &[String]) -> Option<(&'static str, &[String])> {
    let (program, rest) = words.split_first()?;
    let program = file_name(Path::new(program));
    if let [flag, module, rest @ ..] = rest
        && is_python(program)
        && flag == "-m"
        && matches!(
            module.as_str(),
            "torch.distributed.run" | "torch.distributed.launch"
        )
    {
        return Some(("torchrun", rest));
    }
    LAUNCHERS
        .iter()
        .find_map(|&launcher| match launcher.split_once(' ') {
            Some((name, subcommand)) if name == program => Some((
                launcher,
                &rest[rest.iter().position(|word| word == subcommand)? + 1..],
            )),
            _ => (launcher == program).then_some((launcher, rest)),
        })
}

impl<'a> Unwrapped<'a> {
    /// Moves on to the first of `words` that is a program, and says whether there is one.
    fn skip_options(&mut self, root: &Path, mut words: &'a [String]) -> bool {
        while let [word, rest @ ..] = words {
            let (flag, value, after) = match word.split_once('=') {
                Some((flag, value)) => (flag, Some(value), rest),
                None => (
                    word.as_str(),
                    rest.first().map(String::as_str),
                    rest.get(1..).unwrap_or_default(),
                ),
            };
            let is_module = matches!(flag, "-m" | "--module");
            if is_module
                || flag == word
                    && !word.starts_with('-')
                    && (is_python(word) || locate(root, &self.folder, word).is_some())
            {
                (self.words, self.module) = (words, value.filter(|_| is_module));
                return true;
            }
            if FOLDER_FLAGS.contains(&flag) {
                self.folder = absolute(&self.folder, value.unwrap_or_default());
            }
            words = if FOLDER_FLAGS.contains(&flag) || VALUED_FLAGS.contains(&flag) {
                after
            } else {
                rest
            };
        }
        false
    }
}
