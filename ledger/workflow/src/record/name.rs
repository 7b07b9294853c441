//! What can be told from a command line alone.

use std::path::Path;

use crate::check_name;

const SCRIPT_ENDINGS: [&str; 8] = ["py", "sh", "bash", "js", "mjs", "ts", "R", "jl"];
/// Programs that start what is really meant, and their subcommands.
const LAUNCHERS: [&str; 12] = [
    "env", "uv", "uvx", "poetry", "pixi", "pipenv", "run", "nice", "time", "nohup", "srun",
    "stdbuf",
];
const PYTHON_PROGRAMS: [&str; 5] = ["torchrun", "accelerate", "lm_eval", "lm-eval", "vllm"];

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// The script's stem, else the module after `-m`, else the program.
pub(super) fn default_name(command: &[String]) -> String {
    for name in [script_name(command), program_name(command)]
        .into_iter()
        .flatten()
    {
        if let Ok(name) = check_name(name) {
            return name;
        }
    }
    "run".to_owned()
}

fn script_name(command: &[String]) -> Option<&str> {
    let has_python = command.iter().any(|word| is_python(word));
    for (index, word) in command.iter().enumerate() {
        // A word with a space in it is inline code.
        if word.contains(char::is_whitespace) {
            continue;
        }
        if has_python && index > 0 && command[index - 1] == "-m" {
            return Some(word);
        }
        if let Some((stem, ending)) = file_name(word).rsplit_once('.')
            && SCRIPT_ENDINGS.contains(&ending)
        {
            return Some(stem);
        }
    }
    None
}

/// The first word that is no launcher, flag or assignment.
fn program_name(command: &[String]) -> Option<&str> {
    let mut names = command.iter().map(|word| file_name(word));
    names.find(|name| !LAUNCHERS.contains(name) && !name.contains('=') && !name.starts_with('-'))
}

pub(super) fn is_python(word: &str) -> bool {
    let name = file_name(word);
    let version = name.strip_prefix("python");
    version.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || c == '.'))
        || PYTHON_PROGRAMS.contains(&name)
}

/// Whether the command names a Python, which should then have reported.
pub(super) fn runs_python(command: &[String]) -> bool {
    command.iter().any(|word| is_python(word))
        || command
            .first()
            .is_some_and(|program| program.ends_with(".py"))
}

/// The command without the places that differ from one checkout to the next.
pub(super) fn portable_command(command: &[String], root: &Path) -> Vec<String> {
    let root = format!("{}/", root.display());
    let mut words: Vec<String> = command.iter().map(|word| word.replace(&root, "")).collect();
    if let Some(program) = words.first_mut().filter(|program| program.starts_with('/')) {
        *program = file_name(program).to_owned();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_named_for_what_it_runs() {
        for (command, name) in [
            ("python3 -u evals/gsm8k.py --config x.py", "gsm8k"),
            ("uv run python -m lm_eval --tasks t", "lm_eval"),
            ("env A=1 /opt/bin/llama-cli -m model.gguf", "llama-cli"),
            ("./nightly.sh", "nightly"),
            ("@odd", "run"),
        ] {
            assert_eq!(
                default_name(&command.split(' ').map(str::to_owned).collect::<Vec<_>>()),
                name
            );
        }
    }
}
