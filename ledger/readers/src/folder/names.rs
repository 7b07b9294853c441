//! What a file's name says: the run that it belongs to, and its sidecar.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

const SIDECAR_ENDS: [&str; 2] = [".meta.json", ".metadata.json"];
/// The extensions that are no part of a run's name, in the order in which they are taken off.
const EXTENSIONS: &str =
    ".gz .zst .json .meta .metadata .jsonl .ndjson .sse .eval .csv .txt .yaml .toml";

/// `path` without its extensions and its timestamp, so that a file has the same name in every run.
pub(super) fn run_name(path: &Path) -> String {
    static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("[_-]?20[0-9]{2}-?[0-9]{2}-?[0-9]{2}[T_-][0-9][0-9:.-]{3,}(\\+[0-9-]+)?")
            .expect("valid")
    });
    let path = path.to_string_lossy().replace('\\', "/");
    let mut name = path.as_str();
    for extension in EXTENSIONS.split(' ') {
        name = name
            .strip_suffix(extension)
            .filter(|stem| !stem.is_empty())
            .unwrap_or(name);
    }
    if !name.contains("20") {
        return name.trim_start_matches(['_', '-']).to_owned();
    }
    match TIMESTAMP.replace(name, "").trim_start_matches(['_', '-']) {
        "" => name.to_owned(),
        undated => undated.to_owned(),
    }
}

/// The name of the last part of `path`.
pub(super) fn own_name(path: &Path) -> String {
    run_name(Path::new(path.file_name().unwrap_or_default()))
}

pub(super) fn uncompressed(path: &Path) -> PathBuf {
    if path
        .extension()
        .is_some_and(|end| end == "gz" || end == "zst")
    {
        path.with_extension("")
    } else {
        path.to_owned()
    }
}

pub(super) fn ends_with(path: &Path, ends: &[&str]) -> bool {
    let path = uncompressed(path);
    ends.iter().any(|end| path.to_string_lossy().ends_with(end))
}

/// `X.jsonl.meta.json` or `X.meta.json`, beside `X.jsonl`.
pub(super) fn sidecar(path: &Path) -> Option<PathBuf> {
    if ends_with(path, &SIDECAR_ENDS) {
        return None;
    }
    for stem in [
        path.to_owned(),
        uncompressed(path),
        uncompressed(path).with_extension(""),
    ] {
        for end in SIDECAR_ENDS {
            let mut candidate = stem.clone().into_os_string();
            candidate.push(end);
            if Path::new(&candidate).is_file() {
                return Some(candidate.into());
            }
        }
    }
    None
}
