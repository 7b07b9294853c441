//! The files that a command line or a shell script names. Nothing is run or expanded, so a computed name is missed.

use std::path::{Path, PathBuf};

use super::{Launch, SHELLS, cargo_run, find_module, first_bytes, is_script};
use crate::own_files::{absolute, file_name, is_first_party};

/// Bounds the work on a script that holds a large here-document.
const MOST_NAMED: usize = 2000;
const LONGEST_PATH: usize = 1024;
const ADAPTER_FLAGS: &[&str] = &["--adapter", "--lora", "--lora-scaled", "peft"];

impl Launch {
    pub(super) fn add_script(&mut self, root: &Path, path: PathBuf) {
        if self.scripts.contains(&path) {
            return;
        }
        self.scripts.push(path.clone());
        if is_shell_script(&path)
            && let Ok(text) = std::fs::read(&path)
        {
            self.read_shell(root, &String::from_utf8_lossy(&text), path.parent());
        }
    }

    /// `home` is the script's own folder, from which scripts often name one another.
    pub(super) fn read_shell(&mut self, root: &Path, script: &str, home: Option<&Path>) {
        let mut entered = home.map(Path::to_owned);
        for line in script.replace("\\\n", " ").lines() {
            let words = words_of(line);
            if self.build.is_none() {
                self.build =
                    (0..words.len()).find_map(|start| cargo_run(&self.folder, &words[start..]));
            }
            if let Some([_, target]) = words.array_windows().find(|[word, _]| word == "cd") {
                entered = Some(absolute(&self.folder, target))
                    .filter(|folder| folder.is_dir())
                    .or(entered);
            }
            self.read_words(root, &words, entered.as_deref());
        }
    }

    pub(super) fn read_words(&mut self, root: &Path, words: &[String], home: Option<&Path>) {
        let mut previous = "";
        // A path may be the whole word, or a value inside it: `--data=a.json`, `pretrained=./model,dtype=auto`.
        let values = |word| {
            std::iter::once(word)
                .chain(str::split(word, ['=', ',']).filter(move |part| *part != word))
        };
        for word in words.iter().flat_map(|word| values(word.as_str())) {
            let flag = std::mem::replace(&mut previous, word);
            if word.is_empty()
                || word.starts_with('-')
                || word.len() > LONGEST_PATH
                || self.named.len() >= MOST_NAMED
            {
                continue;
            }
            // What precedes the last variable cannot be known: `$ROOT/eval.py` is looked for as `eval.py`.
            let name = word
                .rsplit_once('$')
                .and_then(|(_, rest)| rest.split_once('/'))
                .map_or(word, |(_, name)| name);
            let folders = [Some(self.folder.as_path()), home, home.map(|_| root)];
            let found = folders
                .into_iter()
                .flatten()
                .map(|folder| absolute(folder, name))
                .find(|path| path.exists());
            let module = || find_module(word, [&self.folder]).filter(|_| flag == "-m");
            let path = module()
                .or(found)
                .unwrap_or_else(|| absolute(&self.folder, name));
            if is_script(&path) && is_first_party(root, &path) {
                self.add_script(root, path);
            } else if !self.named.contains(&path) {
                self.adapters
                    .extend(ADAPTER_FLAGS.contains(&flag).then(|| path.clone()));
                self.named.push(path);
            }
        }
    }
}

/// The words of a line, and those of the commands that it has inside quotes.
fn words_of(line: &str) -> Vec<String> {
    let split = |text: &str| {
        shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect())
    };
    let mut words = split(&line.replace([';', '|', '&', '<', '>', '(', ')', '`'], " "));
    if ["$(", "`", "sh -c "].iter().any(|sign| line.contains(sign)) {
        let inner: Vec<String> = words
            .iter()
            .filter(|word| word.contains(' '))
            .flat_map(|word| split(word))
            .collect();
        words.extend(inner);
    }
    words
}

fn is_shell_script(path: &Path) -> bool {
    let start = first_bytes(path);
    let start = String::from_utf8_lossy(&start);
    match start
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("#!"))
    {
        Some(interpreter) => interpreter
            .split([' ', '/'])
            .any(|word| SHELLS.contains(&word)),
        None => [".sh", ".bash", ".zsh", ".sbatch", ".slurm"]
            .iter()
            .any(|ending| file_name(path).ends_with(ending)),
    }
}
