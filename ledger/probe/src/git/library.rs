//! What libgit2 says about one working tree, on a machine without the `git` program.

use std::path::{Path, PathBuf};

use git2::{AttrCheckFlags, DiffFormat, DiffOptions, Error, Repository, StatusOptions};

use super::status::{Status, path};

pub(super) fn read(folder: &Path) -> Result<Status, Error> {
    let repository = Repository::open(folder)?;
    if repository
        .config()?
        .get_bool("core.sparseCheckout")
        .unwrap_or(false)
    {
        return Err(Error::from_str("the checkout is sparse"));
    }
    let head = repository.find_reference("HEAD")?;
    let mut status = Status {
        commit: repository
            .head()
            .ok()
            .and_then(|head| head.target())
            .map(|commit| commit.to_string()),
        branch: head
            .symbolic_target()?
            .map(|name| name.trim_start_matches("refs/heads/").to_owned()),
        ..Status::default()
    };
    let mut options = StatusOptions::new();
    options
        .include_untracked(true)
        .recurse_untracked_dirs(true)
        .include_ignored(true)
        .exclude_submodules(true);
    for entry in &repository.statuses(Some(&mut options))? {
        let path = path(entry.path_bytes());
        match entry.status() {
            git2::Status::IGNORED => status.ignored.push(path),
            git2::Status::WT_NEW => status.untracked.push(path),
            _ if repository
                .get_attr(&path, "filter", AttrCheckFlags::default())?
                .is_some() =>
            {
                return Err(Error::from_str(&format!(
                    "{} goes through a filter",
                    path.display()
                )));
            }
            _ => status.changed.push(path),
        }
    }
    status.submodule_moved = repository.submodules()?.iter().any(|module| {
        module
            .workdir_id()
            .is_some_and(|now| Some(now) != module.head_id())
    });
    Ok(status)
}

/// The same patch as [`super::status::diff`].
pub(super) fn diff(
    folder: &Path,
    prefix: &Path,
    paths: &[&PathBuf],
    as_binary: bool,
) -> Result<Vec<u8>, Error> {
    let repository = Repository::open(folder)?;
    let mut options = DiffOptions::new();
    options
        .disable_pathspec_match(true)
        .show_binary(true)
        .force_binary(as_binary)
        .id_abbrev(40)
        .indent_heuristic(true);
    options
        .old_prefix(Path::new("a").join(prefix))
        .new_prefix(Path::new("b").join(prefix));
    for path in paths {
        options.pathspec(path);
    }
    let mut patch = Vec::new();
    let diff = repository.diff_tree_to_workdir_with_index(
        Some(&repository.head()?.peel_to_tree()?),
        Some(&mut options),
    )?;
    diff.print(DiffFormat::Patch, |_, _, line| {
        patch.extend(
            u8::try_from(line.origin())
                .ok()
                .filter(|origin| b"+- ".contains(origin)),
        );
        patch.extend(line.content());
        true
    })?;
    Ok(patch)
}

pub(super) fn remote(folder: &Path) -> Option<String> {
    Some(
        Repository::open(folder)
            .ok()?
            .find_remote("origin")
            .ok()?
            .url()
            .ok()?
            .to_owned(),
    )
}
