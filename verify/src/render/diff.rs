//! Unified diffs and pairs of values, cut down to the part that differs.

use serde::{Serialize, Serializer};

use super::printable::Safe;

/// What a line of a diff is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Header,
    Context,
    Removed,
    Added,
}

impl Kind {
    /// The character that starts such a line.
    pub fn marker(self) -> &'static str {
        match self {
            Self::Header => "",
            Self::Context => " ",
            Self::Removed => "-",
            Self::Added => "+",
        }
    }
}

/// One line of a diff, without its marker.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub kind: Kind,
    pub text: Safe,
}

impl Line {
    pub fn new(kind: Kind, text: impl Into<Safe>) -> Self {
        Self {
            kind,
            text: text.into(),
        }
    }

    pub fn is_change(&self) -> bool {
        matches!(self.kind, Kind::Removed | Kind::Added)
    }
}

/// The lines of a unified diff or of git's patch, without the lines that only git needs.
pub(super) fn parse(diff: &str) -> Vec<Line> {
    let mut rest: &[&str] = &diff.split_terminator('\n').collect::<Vec<_>>();
    let mut lines = Vec::new();
    loop {
        rest = match rest {
            [] => return lines,
            // The report names the fact, and git's patch names each file once more.
            [from, to, hunk, ..]
                if from.starts_with("--- ") && to.starts_with("+++ ") && hunk.starts_with("@@") =>
            {
                &rest[2..]
            }
            [index, later @ ..] if index.starts_with("index ") => later,
            [line, later @ ..] => {
                let (kind, text) = match line.split_at_checked(1) {
                    Some(("-", text)) => (Kind::Removed, text),
                    Some(("+", text)) => (Kind::Added, text),
                    Some((" ", text)) => (Kind::Context, text),
                    _ => (Kind::Header, *line),
                };
                lines.push(Line::new(kind, text.replace('\t', "→   ")));
                later
            }
        };
    }
}

/// Two values as a diff of two lines.
pub(super) fn of_values(a: &Safe, b: &Safe) -> Vec<Line> {
    vec![
        Line::new(Kind::Removed, a.clone()),
        Line::new(Kind::Added, b.clone()),
    ]
}

/// At most `height` lines of `width` characters. Context goes first, and a long line keeps the part that changed.
pub(super) fn excerpt(lines: &[Line], height: usize, width: usize) -> Vec<Line> {
    let partners = partners(lines);
    let mut shown: Vec<usize> = (0..lines.len()).collect();
    if shown.len() > height {
        shown.retain(|&at| lines[at].is_change());
    }
    let mut left_out = 0;
    if shown.len() > height {
        // Taking lines in pairs shows both sides of a long replacement.
        shown.sort_by_key(|&at| partners[at].unwrap_or(at).min(at));
        left_out = shown.split_off(height - 1).len();
        shown.sort_unstable();
    }
    let mut excerpt = Vec::new();
    for at in shown {
        let other = partners[at].map_or("", |partner| &lines[partner].text);
        excerpt.push(Line::new(
            lines[at].kind,
            focus(&lines[at].text, other, width),
        ));
    }
    if left_out > 0 {
        excerpt.push(Line::new(
            Kind::Header,
            format!("… {left_out} more changed lines"),
        ));
    }
    excerpt
}

/// Writes each line as its kind and three parts: before, within and after the part that its partner lacks.
pub(super) fn serialize_marked<S: Serializer>(
    lines: &[Line],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut marked = Vec::new();
    for (line, partner) in lines.iter().zip(partners(lines)) {
        let other: &str = partner.map_or(&line.text, |partner| &lines[partner].text);
        let head = common_bytes(line.text.chars(), other.chars());
        let (before, rest) = line.text.split_at(head);
        let tail = common_bytes(rest.chars().rev(), other[head..].chars().rev());
        let (within, after) = rest.split_at(rest.len() - tail);
        marked.push((line.kind, before, within, after));
    }
    serializer.collect_seq(marked)
}

/// How many bytes two texts have in common before they first differ.
fn common_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    let common = a.zip(b).take_while(|(a, b)| a == b);
    common.map(|(character, _)| character.len_utf8()).sum()
}

/// For each line, the one that it replaces or is replaced by.
fn partners(lines: &[Line]) -> Vec<Option<usize>> {
    let mut partners = vec![None; lines.len()];
    let mut unpaired = std::collections::VecDeque::new();
    for (at, line) in lines.iter().enumerate() {
        match line.kind {
            Kind::Removed => unpaired.push_back(at),
            Kind::Added => {
                if let Some(removed) = unpaired.pop_front() {
                    (partners[removed], partners[at]) = (Some(at), Some(removed));
                }
            }
            // "\ No newline at end of file" stands between the two halves of a replacement.
            Kind::Header if line.text.starts_with('\\') => {}
            Kind::Header | Kind::Context => unpaired.clear(),
        }
    }
    partners
}

/// At most `width` characters of `text`, starting shortly before it parts from `other`.
pub(super) fn focus(text: &str, other: &str, width: usize) -> String {
    let length = text.chars().count();
    if length.max(other.chars().count()) <= width {
        return text.to_owned();
    }
    let common = text[..common_bytes(text.chars(), other.chars())]
        .chars()
        .count();
    // A difference in the first half is in view anyway. A later one gets a quarter of the width before it.
    let start = if common < width / 2 {
        0
    } else {
        common - width / 4
    };
    let lead = if start > 0 { "…" } else { "" };
    let room = width - usize::from(start > 0);
    let (length, end) = if length - start > room {
        (room - 1, "…")
    } else {
        (room, "")
    };
    let kept: String = text.chars().skip(start).take(length).collect();
    format!("{lead}{kept}{end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(lines: &[Line]) -> Vec<String> {
        lines
            .iter()
            .map(|line| format!("{}{}", line.kind.marker(), line.text))
            .collect()
    }

    #[test]
    fn a_change_at_the_end_of_a_long_line_stays_in_view() {
        let start = "x".repeat(500);
        let lines = parse(&format!(
            "--- a\n+++ b\n@@ -1 +1 @@\n-{start} user\n+{start} human\n"
        ));
        assert_eq!(
            shown(&excerpt(&lines, 8, 20)),
            ["@@ -1 +1 @@", "-…xxxx user", "+…xxxx human"]
        );
    }

    #[test]
    fn the_file_names_of_a_patch_are_not_taken_for_changes() {
        let lines = parse(
            "diff --git a/x b/x\nindex 1..2\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- old\n+++ new\n",
        );
        assert_eq!(
            shown(&lines),
            ["diff --git a/x b/x", "@@ -1 +1 @@", "--- old", "+++ new"]
        );
    }

    #[test]
    fn a_long_replacement_shows_both_sides() {
        let lines = parse("@@ -1,5 +1,5 @@\n same\n-a\n-b\n-c\n-d\n+e\n+f\n+g\n+h\n");
        assert_eq!(
            shown(&excerpt(&lines, 5, 40)),
            ["-a", "-b", "+e", "+f", "… 4 more changed lines"]
        );
    }
}
