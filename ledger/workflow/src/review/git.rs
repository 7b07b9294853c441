//! The repository around a project, through the `git` program. Nothing here writes to it.

use std::ffi::OsStr;
use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use super::error::ReviewError;
use super::paths;
use crate::{Error, Project};

/// A repository. Git runs at its top, so every path that goes in or comes out starts there.
pub(super) struct Repository {
    pub top: PathBuf,
    /// The project's root, from the top.
    pub prefix: String,
    /// Holds the objects of a trial merge, apart from the user's own.
    scratch: Option<TempDir>,
}

impl Repository {
    pub fn around(project: &Project) -> Self {
        let top = ledger_probe::project_root(project.root());
        let prefix = project.root().strip_prefix(&top).unwrap_or(Path::new(""));
        Self {
            prefix: prefix.to_string_lossy().into_owned(),
            top,
            scratch: None,
        }
    }

    /// The submodule at `path`.
    pub fn submodule(&self, path: &str) -> Option<Self> {
        let top = self.top.join(path);
        top.join(".git").exists().then(|| Self {
            top,
            prefix: String::new(),
            scratch: None,
        })
    }

    /// The path from the top of a file of the project.
    pub fn path_of(&self, in_project: &str) -> String {
        paths::join(&self.prefix, in_project)
    }

    /// The path from the project's root of a file of the repository.
    pub fn project_path(&self, from_top: &str) -> String {
        paths::relative(&self.prefix, from_top)
    }

    /// Makes git write new objects to a scratch folder from now on, and returns that folder.
    pub fn divert_objects(&mut self) -> Result<PathBuf, ReviewError> {
        let objects = self.own_file("objects")?;
        let create = || {
            let scratch = tempfile::tempdir()?;
            fs::create_dir_all(scratch.path().join("objects/info"))?;
            let alternates = scratch.path().join("objects/info/alternates");
            fs::write(alternates, objects.as_os_str().as_encoded_bytes())?;
            Ok(scratch)
        };
        let scratch = create().map_err(Error::io("create a temporary folder"))?;
        Ok(self.scratch.insert(scratch).path().to_owned())
    }

    /// Where git keeps its file `name`.
    pub fn own_file(&self, name: &str) -> Result<PathBuf, ReviewError> {
        Ok(self.top.join(self.ask(["rev-parse", "--git-path", name])?))
    }

    pub fn command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut git = ledger_probe::git::command(&self.top);
        if let Some(scratch) = &self.scratch {
            git.env("GIT_OBJECT_DIRECTORY", scratch.path().join("objects"));
        }
        git.args(arguments).stdin(Stdio::null());
        git
    }

    /// What git prints for `arguments`, without the last line end.
    pub fn ask(
        &self,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<String, ReviewError> {
        self.answer(&mut self.command(arguments))
    }

    /// What `git` prints, without the last line end.
    pub fn answer(&self, git: &mut Command) -> Result<String, ReviewError> {
        let output = self.succeed(git)?;
        Ok(String::from_utf8_lossy(&output)
            .trim_end_matches('\n')
            .to_owned())
    }

    /// What git prints for `arguments` and `input`, which goes through a file so that neither side waits for the other.
    pub fn ask_with(&self, arguments: &[&str], input: &str) -> Result<Vec<u8>, ReviewError> {
        let fill = || {
            let mut file = tempfile::tempfile()?;
            file.write_all(input.as_bytes())?;
            file.rewind()?;
            Ok(file)
        };
        let file = fill().map_err(Error::io("write a temporary file"))?;
        self.succeed(self.command(arguments).stdin(file))
    }

    fn succeed(&self, git: &mut Command) -> Result<Vec<u8>, ReviewError> {
        let output = git.output().map_err(Error::io("run git"))?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.failure(&output))
        }
    }

    pub fn failure(&self, output: &Output) -> ReviewError {
        ReviewError::Git {
            folder: self.top.clone(),
            complaint: String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        }
    }

    /// The content of each of `objects`; `None` for one that git does not have.
    pub fn contents(&self, objects: &[&str]) -> Result<Vec<Option<Vec<u8>>>, ReviewError> {
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        let names = objects.join("\n") + "\n";
        let output = self.ask_with(&["cat-file", "--batch=%(objectsize)"], &names)?;
        // Each answer is a line with the size, the content and a line end; or else the line `NAME missing`.
        let mut rest = output.as_slice();
        let mut contents = Vec::new();
        for _ in objects {
            let mut parts = rest.splitn(2, |&byte| byte == b'\n');
            let header = String::from_utf8_lossy(parts.next().unwrap_or_default());
            rest = parts.next().unwrap_or_default();
            let content = header.parse().ok().and_then(|size: usize| rest.get(..size));
            if let Some(content) = content {
                rest = rest.get(content.len() + 1..).unwrap_or_default();
            }
            contents.push(content.map(<[u8]>::to_vec));
        }
        Ok(contents)
    }

    /// Those of `paths` that git ignores. A tracked file is never among them.
    pub fn ignored<'a>(&self, paths: &[&'a str]) -> Vec<&'a str> {
        if paths.is_empty() {
            return Vec::new();
        }
        // `./` keeps a name from being a pathspec. A folder that is not here matches a rule such as `data/` only
        // if it is asked about with the slash.
        let mut question = String::new();
        for path in paths {
            question += &format!("./{path}\0");
            if self.top.join(path).symlink_metadata().is_err() {
                question += &format!("./{path}/\0");
            }
        }
        // Git also exits with 1 if it ignores none of them.
        let answer = self
            .ask_with(&["check-ignore", "--stdin", "-z"], &question)
            .unwrap_or_default();
        let answer = String::from_utf8_lossy(&answer);
        let ignored: std::collections::HashSet<&str> = fields(&answer)
            .filter_map(|name| name.trim_end_matches('/').strip_prefix("./"))
            .collect();
        paths
            .iter()
            .copied()
            .filter(|path| ignored.contains(path))
            .collect()
    }

    pub fn is_shallow(&self) -> bool {
        self.ask(["rev-parse", "--is-shallow-repository"])
            .is_ok_and(|answer| answer == "true")
    }

    /// The commits that the working tree descends from: `HEAD`, and during a merge the other side too.
    pub fn heads(&self) -> Vec<&'static str> {
        let is_merging = self
            .ask(["rev-parse", "--quiet", "--verify", "MERGE_HEAD"])
            .is_ok();
        if is_merging {
            vec!["HEAD", "MERGE_HEAD"]
        } else {
            vec!["HEAD"]
        }
    }
}

/// The fields of what git prints under `-z`.
pub(super) fn fields(output: &str) -> impl Iterator<Item = &str> {
    output.split('\0').filter(|field| !field.is_empty())
}

/// A pathspec for exactly `path`.
pub(super) fn literal(path: &str) -> String {
    format!(":(literal){path}")
}
