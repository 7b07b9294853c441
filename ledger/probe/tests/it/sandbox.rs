//! A project in a temporary folder, and a run of a command in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ledger_probe::Subject;
use ledger_schemas::{Fact, Observations, Silent, SourceFile, Trace};
use tempfile::TempDir;

pub struct Sandbox {
    _folder: TempDir,
    pub root: PathBuf,
}

impl Sandbox {
    /// A project that `script` sets up. Its parent folder is the script's too.
    pub fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("project");
        fs::create_dir(&root).unwrap();
        shell(&root, script);
        Self {
            _folder: folder,
            root,
        }
    }

    /// A repository whose first commit has what `script` makes.
    pub fn committed(script: &str) -> Self {
        Self::new(&format!(
            "git init -qb main\n{script}\ngit add -A; git commit -qm first"
        ))
    }

    pub fn shell(&self, script: &str) -> String {
        shell(&self.root, script)
    }

    pub fn subject(&self, command: &str) -> Subject {
        let command = shlex::split(command).unwrap();
        Subject {
            root: self.root.clone(),
            folder: self.root.clone(),
            command,
            ..Subject::default()
        }
    }

    /// The fingerprints of `command`, which is not run.
    pub fn probe(&self, command: &str) -> Observations {
        self.probe_traced(command, &Trace::default())
    }

    pub fn probe_traced(&self, command: &str, trace: &Trace) -> Observations {
        ledger_probe::before(&self.subject(command), &Silent).after(trace, &Silent)
    }

    /// A trace in which `files` ran.
    pub fn ran(&self, files: &[&str]) -> Trace {
        let source = |path: PathBuf| SourceFile {
            content: fs::read(&path).unwrap(),
            path,
        };
        Trace {
            code: self.paths(files).into_iter().map(source).collect(),
            ..Trace::default()
        }
    }

    pub fn paths(&self, files: &[&str]) -> Vec<PathBuf> {
        files.iter().map(|file| self.root.join(file)).collect()
    }
}

pub fn shell(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script])
        .current_dir(folder)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_ALLOW_PROTOCOL", "file");
    for role in ["AUTHOR", "COMMITTER"] {
        shell
            .env(format!("GIT_{role}_NAME"), "test")
            .env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    let output = shell.output().unwrap();
    assert!(
        output.status.success(),
        "{script}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout)
        .trim_end()
        .to_owned()
}

/// The names of the facts below `parent`.
pub fn names<'a>(seen: &'a Observations, parent: &str) -> Vec<&'a str> {
    seen.facts.under(parent).map(|(name, _)| name).collect()
}

pub fn is_dirty(seen: &Observations) -> bool {
    seen.facts
        .value("git.dirty")
        .unwrap_or_else(|| panic!("{:?}", seen.facts.get("git")))
        .as_bool()
        .unwrap()
}

pub fn why_unknown<'a>(seen: &'a Observations, path: &str) -> &'a str {
    match seen.facts.get(path) {
        Fact::Unknown(reason) => reason,
        other => panic!("{path} is {other:?}"),
    }
}
