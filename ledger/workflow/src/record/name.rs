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
    let is_program =
        |word: &&str| !LAUNCHERS.contains(word) && !word.contains('=') && !word.starts_with('-');
    let program = command.iter().map(|word| file_name(word)).find(is_program);
    let is_python = command.iter().any(|word| is_python(word));
    let previous = std::iter::once("").chain(command.iter().map(String::as_str));
    let mut words = previous
        .zip(command)
        .filter(|(_, word)| !word.contains(char::is_whitespace));
    let script = words.find_map(|(flag, word)| match file_name(word).rsplit_once('.') {
        _ if flag == "-m" && is_python => Some(word.as_str()),
        Some((stem, ending)) if SCRIPT_ENDINGS.contains(&ending) => Some(stem),
        _ => None,
    });
    script
        .into_iter()
        .chain(program)
        .find_map(|name| check_name(name).ok())
        .unwrap_or_else(|| "run".to_owned())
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
