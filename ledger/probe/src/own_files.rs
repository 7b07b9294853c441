//! Whose a file is: the ledger's, an installed environment's, or the project's.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use ledger_schemas::{FactKey, Group};

const HASH_DIGITS: usize = 64;
/// The ledger's files under `runs/`, as what comes before and after a hash.
const HASHED: &[(&str, &str)] = &[
    ("runs/", ".json"),
    ("runs/blobs/", ".zst"),
    ("runs/signatures/", ".*.sig"),
];
const LOCAL: &str = "runs/.local";
/// Its other files, by their folder and the end of their name.
const NAMED: &[(&str, &str)] = &[
    ("runs/baselines/", ".baseline"),
    ("runs/vouches/", ".json"),
    ("runs/redactions/", ".json"),
    ("runs/", "/.gitattributes"),
];

/// Whether `relative`, a path from a repository's or a project's root, is a ledger's. The user may keep others in `runs/`.
pub(crate) fn is_ledger_path(relative: &Path) -> bool {
    let path = relative.to_str().unwrap_or_default();
    // A repository may hold several projects, each with its ledger.
    let mut starts = path.match_indices("runs/").map(|(at, _)| at);
    starts.any(|at| (at == 0 || path[..at].ends_with('/')) && is_in_ledger(&path[at..]))
}

fn is_in_ledger(path: &str) -> bool {
    let is_hashed = |(before, after): &(&str, &str)| {
        let name = path.strip_prefix(before);
        let Some((hash, rest)) = name.and_then(|name| name.split_at_checked(HASH_DIGITS)) else {
            return false;
        };
        hash.bytes().all(|b| b.is_ascii_hexdigit())
            && rest.ends_with(after.trim_start_matches(".*"))
    };
    let is_named =
        |(folder, ending): &(&str, &str)| path.starts_with(folder) && path.ends_with(ending);
    HASHED.iter().any(is_hashed) || NAMED.iter().any(is_named) || Path::new(path).starts_with(LOCAL)
}

/// Pathspecs that spare git a look at each of the thousands of files in the ledger of the project at `project`.
pub(crate) fn ledger_exclusions(project: &Path) -> impl Iterator<Item = String> {
    // Sixty-four classes would take git several times as long, and eight already tell a hash from a name.
    let hash = "[0-9a-f]".repeat(8) + &"?".repeat(HASH_DIGITS - 8);
    HASHED.iter().map(move |(before, after)| {
        format!(":(exclude){}{hash}{after}", project.join(before).display())
    })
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

/// `root`, or for a path outside it the repository around it: a project in a monorepo may use its neighbours' files.
fn home_of<'a>(root: &'a Path, path: &Path) -> &'a Path {
    if path.starts_with(root) {
        return root;
    }
    root.ancestors()
        .find(|folder| is_repository(folder))
        .unwrap_or(root)
}

/// Whether `path` is the project's own, or lies elsewhere in its repository.
pub(crate) fn is_first_party(root: &Path, path: &Path) -> bool {
    let path = absolute(root, path);
    let root = home_of(root, &path);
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

/// How facts name `path`: from the project's root if it is in the same repository, and in full if not.
pub fn fact_name(root: &Path, path: &Path) -> String {
    if !path.starts_with(home_of(root, path)) {
        return path.to_string_lossy().into_owned();
    }
    let mut name = PathBuf::new();
    for folder in root.ancestors() {
        match path.strip_prefix(folder) {
            Ok(below) => {
                name.extend(below);
                break;
            }
            Err(_) => name.push(".."),
        }
    }
    if name.as_os_str().is_empty() {
        ".".to_owned()
    } else {
        name.to_string_lossy().into_owned()
    }
}

/// `path` from `folder`, without `.` and `..`. Links are kept where they can be, since a user knows a file by them.
pub fn absolute(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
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

/// The fact that lists the project's folders from which editable installs are imported.
pub(crate) fn import_roots_key() -> FactKey {
    Group::Host.key("import_roots")
}

/// Whether `folder` is the root of a working tree.
pub(crate) fn is_repository(folder: &Path) -> bool {
    let marker = folder.join(".git");
    marker.is_file() || marker.join("HEAD").is_file()
}
