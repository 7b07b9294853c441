//! Git's patch format, a section for each file.

use std::collections::HashMap;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const HEADER: &[u8] = b"diff --git ";

/// The line that begins the section of `path`.
pub(super) fn header(path: &Path) -> String {
    format!("diff --git {} {}\n", quoted("a/", path), quoted("b/", path))
}

/// The sections of `patch`, by their first line. A file that changes its type has two, which are joined.
pub(super) fn sections(patch: &[u8]) -> HashMap<&[u8], Vec<u8>> {
    let mut sections: HashMap<&[u8], Vec<u8>> = HashMap::new();
    let mut current: &[u8] = &[];
    for line in patch.split_inclusive(|&byte| byte == b'\n') {
        if line.starts_with(HEADER) {
            current = line;
        }
        sections.entry(current).or_default().extend(line);
    }
    sections
}

/// The section that creates `path`.
pub(super) fn new_file(path: &Path, text: &str, executable: bool) -> String {
    let mut section = format!(
        "{}new file mode 100{}\n",
        header(path),
        if executable { 755 } else { 644 }
    );
    if !text.is_empty() {
        let lines = text.split_inclusive('\n');
        let _ = writeln!(
            section,
            "--- /dev/null\n+++ {}\t\n@@ -0,0 +1,{} @@",
            quoted("b/", path),
            lines.clone().count()
        );
        lines.for_each(|line| section.extend(["+", line]));
        if !text.ends_with('\n') {
            section.push_str("\n\\ No newline at end of file\n");
        }
    }
    section
}

/// A name as git writes it: in quotes, with C's escapes, if it has any unusual byte.
fn quoted(prefix: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let mut name = prefix.to_owned();
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => name.extend(['\\', byte.into()]),
            7..=13 => name.extend(['\\', b"abtnvfr"[usize::from(byte - 7)].into()]),
            b' '..=b'~' => name.push(byte.into()),
            _ => _ = write!(name, "\\{byte:03o}"),
        }
    }
    if name.len() == prefix.len() + bytes.len() {
        name
    } else {
        format!("\"{name}\"")
    }
}
