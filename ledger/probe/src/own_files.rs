//! Whose a file is: the ledger's, an installed environment's, or the project's.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

const HASH_DIGITS: usize = 64;
/// The ledger's files under `runs/`, as what comes before and after a hash.
const HASHED: &[(&str, &str)] = &[
    ("runs/", ".json"),
    ("runs/blobs/", ".zst"),
    ("runs/signatures/", ".*.sig"),
];
const LOCAL: &str = "runs/.local";
const ATTRIBUTES: &str = "runs/blobs/.gitattributes";

/// Whether `relative`, a path from the project's root, is one of the ledger's. The user may keep others in `runs/`.
pub(crate) fn is_ledger_path(relative: &Path) -> bool {
    let Some(path) = relative.to_str().filter(|path| path.starts_with("runs/")) else {
        return false;
    };
    let is_hashed = |(before, after): &(&str, &str)| {
        let parts = path
            .strip_prefix(before)
            .and_then(|name| name.split_at_checked(HASH_DIGITS));
        parts.is_some_and(|(hash, rest)| {
            hash.bytes().all(|b| b.is_ascii_hexdigit())
                && rest.ends_with(after.trim_start_matches(".*"))
        })
    };
    HASHED.iter().any(is_hashed)
        || path.starts_with("runs/baselines/") && path.ends_with(".baseline")
        || path == ATTRIBUTES
        || relative.starts_with(LOCAL)
}

/// Pathspecs that spare git a look at each of the ledger's thousands of files.
pub(crate) fn ledger_exclusions() -> impl Iterator<Item = String> {
    // Sixty-four classes would take git several times as long, and eight already tell a hash from a name.
    let hash = "[0-9a-f]".repeat(8) + &"?".repeat(HASH_DIGITS - 8);
    HASHED
        .iter()
        .map(move |(before, after)| format!(":(exclude){before}{hash}{after}"))
}

/// Whether the ledger at `root` has so many runs that git takes milliseconds to pass over them.
pub(crate) fn has_large_ledger(root: &Path) -> bool {
    root.join("runs")
        .read_dir()
        .is_ok_and(|mut entries| entries.nth(300).is_some())
}

/// Whether `path` is what `--out` writes: a portable run, or the readouts beside one.
pub(crate) fn is_portable_run(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut start = Vec::new();
    name.ends_with(".readouts.zst")
        || name.starts_with(".ledger-tmp-")
        || path.is_file()
            && File::open(path)
                .and_then(|file| file.take(256).read_to_end(&mut start))
                .is_ok()
            && {
                start.retain(|byte| byte.is_ascii_graphic());
                start.starts_with(br#"{"format":"ledger-run""#)
            }
}

/// Whether `folder` holds installed packages, which are not the project's code.
pub(crate) fn is_environment(folder: &Path) -> bool {
    ["site-packages", "node_modules", ".pixi"]
        .iter()
        .any(|name| folder.ends_with(name))
        || folder.join("pyvenv.cfg").exists()
        || folder.join("conda-meta").exists()
}

/// The folders of the system, in case the project's root is `/`.
const SYSTEM: &[&str] = &[
    "/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr",
];

/// Whether `path` is the project's own.
pub(crate) fn is_first_party(root: &Path, path: &Path) -> bool {
    let path = absolute(root, path);
    let Ok(relative) = path.strip_prefix(root) else {
        return false;
    };
    !SYSTEM
        .iter()
        .any(|system| path.starts_with(system) && !root.starts_with(system))
        && !relative.starts_with(".git")
        && !is_ledger_path(relative)
        && !path
            .ancestors()
            .skip(1)
            .take_while(|folder| *folder != root)
            .any(is_environment)
}

/// How facts name `path`: from the project's root if it is inside, and in full if not.
pub(crate) fn fact_name(root: &Path, path: &Path) -> String {
    match path.strip_prefix(root) {
        Ok(relative) if relative.as_os_str().is_empty() => ".".to_owned(),
        relative => relative.unwrap_or(path).to_string_lossy().into_owned(),
    }
}

/// `path` from `folder`, without `.` and `..`. Links are kept where they can be, since a user knows a file by them.
pub(crate) fn absolute(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut absolute = PathBuf::new();
    for component in folder.join(path).components() {
        if component != Component::ParentDir {
            absolute.push(component);
            continue;
        }
        if absolute.is_symlink() {
            absolute = absolute.canonicalize().unwrap_or(absolute);
        }
        absolute.pop();
    }
    absolute
}

/// What `folder` holds, in order of name; nothing if it cannot be read.
pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths
}

/// The last part of `path`; empty if it has none, or is not UTF-8.
pub(crate) fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}
