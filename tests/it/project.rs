//! A temporary project with a home and an environment of its own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

pub const LEDGER: &str = env!("CARGO_BIN_EXE_ledger");

/// The caller's `PATH`, after the folder of the real `python3`: a version manager's shim needs the caller's home.
static PATH: LazyLock<std::ffi::OsString> = LazyLock::new(|| {
    let asked = Command::new("python3")
        .args(["-c", "import sys; print(sys.executable)"])
        .output();
    let python = String::from_utf8(asked.expect("these tests need python3").stdout).unwrap();
    let folder = Path::new(python.trim()).parent().unwrap().to_owned();
    env::join_paths(
        [folder]
            .into_iter()
            .chain(env::split_paths(&env::var_os("PATH").unwrap())),
    )
    .unwrap()
});

/// A file or folder under `fixtures/`.
pub fn fixture(path: &str) -> String {
    format!("{}/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Waits for something that another process is doing.
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct TestProject {
    /// Holds `project/` and `home/`.
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl TestProject {
    /// An empty folder that is no repository.
    pub fn new() -> Self {
        let project = Self {
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        };
        fs::create_dir(project.root()).unwrap();
        fs::create_dir(project.home()).unwrap();
        let git =
            "[user]\nname = test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n";
        fs::write(project.home().join(".gitconfig"), git).unwrap();
        project
    }

    /// A repository with no commit yet.
    pub fn with_git() -> Self {
        let project = Self::new();
        project.git(["init", "-q"]);
        project
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join("project")
    }

    pub fn home(&self) -> PathBuf {
        self.root().with_file_name("home")
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Any program, in the project and its environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.root())
            .stdin(Stdio::null())
            .env_clear();
        command
            .env("PATH", &*PATH)
            .env("HOME", self.home())
            .env("GIT_CONFIG_NOSYSTEM", "1");
        // No test may reach a hub, and a busy machine must not turn a fact into an unknown.
        command
            .env("HF_HUB_OFFLINE", "1")
            .env("LEDGER_PROBE_TIMEOUT", "120");
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn ledger(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
        Output::of(self.command(LEDGER).args(arguments))
    }

    /// `ledger` with a line of arguments, none of which holds a space.
    pub fn run(&self, line: &str) -> Output {
        self.ledger(line.split_whitespace())
    }

    /// The JSON report of a line of arguments, which must exit with `code`.
    #[track_caller]
    pub fn json(&self, line: &str, code: i32) -> Value {
        self.run(&format!("{line} --format json"))
            .exits(code)
            .json()
    }

    /// The output of a git command, which must succeed.
    #[track_caller]
    pub fn git(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        Output::of(self.command("git").args(arguments))
            .exits(0)
            .stdout
            .trim_end()
            .to_owned()
    }

    /// Commits everything.
    #[track_caller]
    pub fn commit(&self, message: &str) {
        self.git(["add", "-A"]);
        self.git(["commit", "-q", "--allow-empty", "-m", message]);
    }
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "\n--- stdout\n{}\n--- stderr\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that either stream holds `words`, however a report has wrapped them.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let all = [&self.stdout, &self.stderr]
            .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
        assert!(
            all.iter().any(|text| text.contains(words)),
            "no {words:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}
