//! The shared libraries of a running command that has no hook to report them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

/// Adds the libraries that process `root` and its descendants have mapped now.
pub(super) fn add_mapped(root: u32, libraries: &mut BTreeSet<PathBuf>) {
    let mut processes = vec![root];
    while let Some(pid) = processes.pop() {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
        let paths = maps
            .lines()
            .filter_map(|line| Some(&line[line.find('/')?..]));
        libraries.extend(
            paths
                .filter(|path| path.ends_with(".so") || path.contains(".so."))
                .map(PathBuf::from),
        );
        for thread in fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            processes.extend(
                children
                    .split_whitespace()
                    .filter_map(|child| child.parse::<u32>().ok()),
            );
        }
    }
}
