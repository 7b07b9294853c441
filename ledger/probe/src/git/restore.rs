//! A recorded tree, made again in a scratch folder. The user's tree and index are only read.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ledger_readers::secrets;
use ledger_schemas::{FactKey, Group, Run};
use tempfile::TempDir;

use super::links::{Lender, hide, outputs};
use super::scratch::{finish, has_digest, inside, real_folder, vacate};
use super::{command, is_repository};
use crate::digest::sha256_bytes;
use crate::own_files::import_roots_key;

/// Settings that decide what git makes of the files in a tree, and so must hold in the scratch tree too.
const INHERITED: &str = r"^(filter\..*|core\.(autocrlf|eol|excludesfile|filemode|sparsecheckout.*)|remote\.origin\.url)$";

/// Why a tree cannot be restored.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// The repository lacks a recorded commit.
    #[error(
        "commit {commit} is not in the repository at {folder}; fetch it with `git fetch origin {commit}`"
    )]
    NoCommit {
        /// The repository, or where it should be.
        folder: PathBuf,
        /// The commit.
        commit: String,
    },
    /// The run had a patch, which is not at hand.
    #[error(
        "the run's tree was dirty, but its patch is not here: it was kept out of git, or its blob is missing"
    )]
    NoPatch,
    /// A source file had secrets in it.
    #[error("{file} held secrets, which were not stored; set {}", .names.join(", "))]
    Secrets {
        /// The source file.
        file: String,
        /// The variables that are needed.
        names: Vec<String>,
    },
    /// Git or the file system failed.
    #[error("cannot restore the run's tree: {0}")]
    Io(#[from] io::Error),
}

/// A restored tree, which is removed when this is dropped.
#[derive(Debug)]
pub struct Worktree {
    _scratch: TempDir,
    repository: PathBuf,
    path: PathBuf,
    /// What the run wrote, from the repository's root.
    outputs: BTreeSet<PathBuf>,
    import_roots: Vec<PathBuf>,
    notes: Vec<String>,
}

impl Worktree {
    /// The restored project's root.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The restored repository's root, which is the project's or above it.
    pub fn repository(&self) -> &Path {
        &self.repository
    }

    /// Whether the run wrote the file at `path`, which starts at the repository's root.
    pub(super) fn is_output(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.outputs.contains(above))
    }

    /// Makes `place`, a path from the repository's root, a link to `folder`. A folder of the tree's own stays.
    pub fn lend_folder(&self, folder: &Path, place: &Path) -> io::Result<()> {
        let Some(place) = place.to_str().and_then(inside) else {
            return Ok(());
        };
        let link = vacate(&self.repository, place)?;
        if link.exists() {
            return Ok(());
        }
        std::os::unix::fs::symlink(folder, link)?;
        if is_repository(&self.repository) {
            hide(&self.repository, [place])?;
        }
        Ok(())
    }

    /// What could not be restored as it was.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The folders that must be on `PYTHONPATH`, or editable installs would import the user's present code.
    pub fn import_roots(&self) -> &[PathBuf] {
        &self.import_roots
    }

    /// Variables that keep launchers and Python from writing to the environments that are lent to this tree.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        [
            ("UV_NO_SYNC", "1"),
            ("PIXI_FROZEN", "true"),
            ("PIXI_NO_INSTALL", "true"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ]
        .into_iter()
    }
}

/// Restores the tree of `run`, from the project at `root` and the run's `patch`, whose secrets have been put back.
pub fn restore(root: &Path, run: &Run, patch: Option<&str>) -> Result<Worktree, RestoreError> {
    let repository = crate::project_root(root);
    let project = root.strip_prefix(&repository).unwrap_or(Path::new(""));
    if repository == root {
        return restore_repository(root, run, patch);
    }
    let mut tree = restore_repository(
        &repository,
        &super::monorepo::from_repository(run, project),
        patch,
    )?;
    tree.path = real_folder(&tree.path, project)?;
    Ok(tree)
}

fn restore_repository(
    root: &Path,
    run: &Run,
    patch: Option<&str>,
) -> Result<Worktree, RestoreError> {
    let facts = &run.manifest.facts;
    let temporary =
        Some(std::env::temp_dir().canonicalize()?).filter(|folder| !folder.starts_with(root));
    let scratch = tempfile::Builder::new()
        .prefix("ledger-rerun-")
        .tempdir_in(temporary.unwrap_or("/var/tmp".into()))?;
    let tree = scratch
        .path()
        .join(root.file_name().unwrap_or("project".as_ref()));
    fs::create_dir(&tree)?;

    let mut repositories = Vec::new();
    if let Some(commit) = facts.text(FactKey::GitCommit) {
        let submodules = facts
            .under(Group::Submodules)
            .filter_map(|(path, commit)| Some((inside(path)?, commit.as_str()?)));
        for (path, commit) in [(Path::new(""), commit)].into_iter().chain(submodules) {
            check_out(&root.join(path), commit, &real_folder(&tree, path)?)?;
            repositories.push(path);
        }
        match patch {
            Some(patch) => apply(&tree, patch)?,
            None if facts.value(FactKey::GitPatch).is_some() => return Err(RestoreError::NoPatch),
            None => {}
        }
    }

    let mut notes = Lender::new(root, &tree, &run.manifest).lend(&repositories)?;
    for (name, digest) in facts.under(Group::CodeFiles) {
        restore_source(
            root,
            &tree,
            run,
            name,
            digest.as_str().unwrap_or_default(),
            &mut notes,
        )?;
    }

    let import_roots = facts
        .value(import_roots_key())
        .and_then(|list| list.as_array())
        .into_iter()
        .flatten();
    let import_roots = import_roots
        .filter_map(|folder| Some(tree.join(folder.as_str()?)))
        .collect();
    Ok(Worktree {
        _scratch: scratch,
        repository: tree.clone(),
        path: tree,
        outputs: outputs(root, &run.manifest),
        import_roots,
        notes,
    })
}

/// Makes sure that a file which ran is as it was: from its recorded text, or else from the user's tree.
fn restore_source(
    root: &Path,
    tree: &Path,
    run: &Run,
    name: &str,
    digest: &str,
    notes: &mut Vec<String>,
) -> Result<(), RestoreError> {
    let Some(relative) = inside(name).filter(|relative| !has_digest(&tree.join(relative), digest))
    else {
        return Ok(());
    };
    let (original, recorded) = (
        root.join(relative),
        run.texts.get(&Group::CodeFiles.key(name).to_string()),
    );
    let content = match recorded {
        Some(text) if sha256_bytes(text.as_bytes()) == digest => text.clone().into_bytes(),
        _ if has_digest(&original, digest) => fs::read(&original)?,
        Some(text) => {
            let restored = secrets::restore(text, |name| std::env::var(name).ok());
            restored
                .map_err(|names| RestoreError::Secrets {
                    file: name.to_owned(),
                    names,
                })?
                .into_bytes()
        }
        None => {
            notes.push(format!(
                "{name} cannot be restored: it has changed, and its text was not stored"
            ));
            let Ok(content) = fs::read(&original) else {
                return Ok(());
            };
            content
        }
    };
    let path = vacate(tree, relative)?;
    fs::write(&path, &content)?;
    if content.starts_with(b"#!") {
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

fn answer(git: &mut Command) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&finish(git)?).trim_end().to_owned())
}

/// Fills `tree` with `commit`, as a repository of its own that borrows the objects of the one at `source`.
///
/// `git worktree add` would leave a trace in the user's repository, and a clone would lack its filters and promisors.
fn check_out(source: &Path, commit: &str, tree: &Path) -> Result<(), RestoreError> {
    let is_hash = matches!(commit.len(), 40 | 64) && commit.bytes().all(|b| b.is_ascii_hexdigit());
    if !is_hash
        || !is_repository(source)
        || !command(source)
            .args(["cat-file", "-e", commit])
            .output()?
            .status
            .success()
    {
        return Err(RestoreError::NoCommit {
            folder: source.to_owned(),
            commit: commit.to_owned(),
        });
    }
    let common = source.join(answer(
        command(source).args(["rev-parse", "--git-common-dir"]),
    )?);
    let own = tree.join(".git");
    let mut init = command(tree);
    finish(init.args(["init", "--quiet", "--template="]).env(
        "GIT_DEFAULT_HASH",
        if commit.len() == 64 { "sha256" } else { "sha1" },
    ))?;
    fs::write(
        own.join("objects/info/alternates"),
        common.join("objects").as_os_str().as_encoded_bytes(),
    )?;
    fs::create_dir_all(own.join("info"))?;
    for name in [
        "shallow",
        "info/attributes",
        "info/exclude",
        "info/sparse-checkout",
    ] {
        if common.join(name).is_file() {
            fs::copy(common.join(name), own.join(name))?;
        }
    }
    let inherited = answer(command(source).args(["config", "--null", "--get-regexp", INHERITED]))
        .unwrap_or_default();
    for (key, value) in inherited
        .split('\0')
        .filter_map(|setting| setting.split_once('\n'))
    {
        finish(command(tree).args(["config", "--", key, value]))?;
    }
    finish(
        command(tree)
            .args(["config", "lfs.storage"])
            .arg(common.join("lfs")),
    )?;
    finish(command(tree).args([
        "-c",
        "core.hooksPath=/dev/null",
        "update-ref",
        "--no-deref",
        "HEAD",
        commit,
    ]))?;

    let mut read = command(source);
    for setting in [
        "core.hooksPath=/dev/null",
        "core.fsmonitor=false",
        "core.splitIndex=false",
        "index.sparse=false",
    ] {
        read.args(["-c", setting]);
    }
    read.arg("--work-tree")
        .arg(tree)
        .env("GIT_INDEX_FILE", own.join("index"));
    finish(read.args([
        "read-tree",
        "--reset",
        "-u",
        "--no-recurse-submodules",
        commit,
    ]))?;
    Ok(())
}

fn apply(tree: &Path, patch: &str) -> io::Result<()> {
    let file = tree.join(".git/recorded.patch");
    fs::write(&file, patch)?;
    finish(
        command(tree)
            .args(["apply", "--whitespace=nowarn"])
            .arg(file),
    )?;
    // A file that had been staged must be tracked here too, or the rerun's own patch would lack it.
    let created = super::patch::sections(patch.as_bytes());
    let untracked = finish(command(tree).args(["ls-files", "-z", "--others"]))?;
    let was_staged = |name: &&[u8]| {
        let section = created.get(super::patch::header(&super::status::path(name)).as_bytes());
        section.is_some_and(|section| {
            section
                .split(|&byte| byte == b'\n')
                .nth(2)
                .is_some_and(|line| line.starts_with(b"index "))
        })
    };
    let mut staged = fs::File::create(tree.join(".git/staged"))?;
    for name in untracked
        .split_inclusive(|&byte| byte == 0)
        .filter(|name| was_staged(&&name[..name.len() - 1]))
    {
        staged.write_all(name)?;
    }
    let add = [
        "--literal-pathspecs",
        "add",
        "--force",
        "--intent-to-add",
        "--pathspec-file-nul",
        "--pathspec-from-file=.git/staged",
    ];
    finish(command(tree).args(add)).map(drop)
}
