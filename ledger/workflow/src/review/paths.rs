//! Paths as git and facts write them: relative, with `/` between their parts. The empty path is the root.

/// `path` from `folder`, without `.` and with `..` only at its start.
pub(super) fn join(folder: &str, path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// The way to `path` from `folder`, where both start at one root and `folder` is inside it.
pub(super) fn relative(folder: &str, path: &str) -> String {
    let parts = |path| str::split(path, '/').filter(|part| !part.is_empty());
    let shared = parts(folder)
        .zip(parts(path))
        .take_while(|(a, b)| a == b)
        .count();
    let up = parts(folder).skip(shared).map(|_| "..");
    let way: Vec<&str> = up.chain(parts(path).skip(shared)).collect();
    way.join("/")
}

/// The folder that holds `path`, and its name there.
pub(super) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The rest of `path`, if it is `folder` or lies below it.
pub(super) fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    if folder.is_empty() {
        return (!leaves_root(path)).then_some(path);
    }
    match path.strip_prefix(folder)? {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    }
}

/// Whether `path` is `folder` or lies below it.
pub(super) fn is_within(folder: &str, path: &str) -> bool {
    below(folder, path).is_some()
}

/// Whether `path` is absolute, or climbs out of the root.
pub(super) fn leaves_root(path: &str) -> bool {
    path.starts_with('/') || path == ".." || path.starts_with("../")
}

/// `path`, and each folder above it up to the root.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| split(path).0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_undoes_the_way_from_a_folder() {
        for folder in ["", "a", "a/b", "ab"] {
            for path in ["", "a", "a/b/c", "ab/c", "z"] {
                assert_eq!(join(folder, &relative(folder, path)), path);
            }
        }
        assert_eq!(join("a", "./../../x"), "../x");
    }

    #[test]
    fn a_longer_name_is_not_within_a_folder() {
        assert!(is_within("a", "a") && is_within("a", "a/b") && is_within("", "a"));
        assert!(!is_within("a", "ab") && !is_within("", "../a"));
    }
}
