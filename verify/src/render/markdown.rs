//! The report for a pull request, in GitHub's dialect of Markdown.

use super::outline::{Body, Bounds, ChangedFact, List, Note, Outline, Section, Table, Tone, Topic};
use super::{Document, Style, diff};

/// GitHub refuses a comment of more than 65,536 characters.
const LARGEST_COMMENT: usize = 60_000;

/// Tried in turn until the report fits. The last fits whatever the report holds.
const BOUNDS: [Bounds; 4] = [
    Bounds {
        parts: 50,
        entries: 25,
        diff_lines: 24,
        sentence: 1000,
        value: 160,
    },
    Bounds {
        parts: 25,
        entries: 6,
        diff_lines: 8,
        sentence: 500,
        value: 100,
    },
    Bounds {
        parts: 6,
        entries: 3,
        diff_lines: 5,
        sentence: 300,
        value: 80,
    },
    Bounds {
        parts: 1,
        entries: 1,
        diff_lines: 3,
        sentence: 100,
        value: 40,
    },
];

pub(super) fn render(document: Document, style: &Style) -> String {
    let mut markdown = String::new();
    for bounds in BOUNDS {
        let mut outline = Outline::of(document);
        if !style.all {
            outline.abridge(bounds);
        }
        markdown = blocks(&outline, true).join("\n\n") + "\n";
        if style.all || markdown.len() <= LARGEST_COMMENT {
            break;
        }
    }
    markdown
}

/// The paragraphs, lists and tables of an outline and of its parts.
fn blocks(outline: &Outline, is_top: bool) -> Vec<String> {
    let level = if is_top { "##" } else { "###" };
    let mut heading = format!("{level} {} {}", symbol(outline.tone), outline.word);
    if !outline.subject.is_empty() {
        heading += &format!(" {}", code(&outline.subject));
    }
    let mut out = vec![heading];
    if !outline.reason.is_empty() {
        out.push(prose(&outline.reason));
    }

    let is_passing_part = !is_top && outline.tone == Tone::Good;
    let is_folded = |section: &&Section| match section.topic {
        Topic::Failures | Topic::Accepted | Topic::Warnings => false,
        Topic::Results | Topic::Speed if section.stands_out() => false,
        Topic::Minor | Topic::Unknown | Topic::Hidden => true,
        Topic::Notes | Topic::Outputs | Topic::Flips | Topic::Trials => true,
        _ => is_passing_part,
    };
    let (folded, open): (Vec<_>, Vec<_>) = outline.sections.iter().partition(is_folded);
    out.extend(open.into_iter().flat_map(section));
    if !folded.is_empty() {
        out.push(format!("<details><summary>{}</summary>", titles(&folded)));
        out.extend(folded.into_iter().flat_map(section));
        out.push("</details>".to_owned());
    }
    for part in &outline.parts {
        out.extend(blocks(part, false));
    }
    out.extend(omission(outline.omitted));
    out
}

/// What folded sections hold. Titles are our own words, which need no escape.
fn titles(sections: &[&Section]) -> String {
    let mut titles: Vec<&str> = sections.iter().map(|section| &*section.title).collect();
    titles.retain(|title| !title.is_empty());
    if titles.is_empty() {
        return "Runs".to_owned();
    }
    titles.join(" · ")
}

fn symbol(tone: Tone) -> &'static str {
    match tone {
        Tone::Bad => "❌",
        Tone::Doubtful => "⚠️",
        Tone::Good => "✅",
        Tone::Neutral => "",
    }
}

fn omission(count: usize) -> Option<String> {
    (count > 0).then(|| format!("… and {count} more, which `--all` shows."))
}

fn section(section: &Section) -> Vec<String> {
    let mut out = Vec::new();
    match (section.title.is_empty(), section.caption.is_empty()) {
        (true, _) => {}
        (false, true) => out.push(format!("**{}**", section.title)),
        (false, false) => out.push(format!(
            "**{}**: {}",
            section.title,
            prose(&section.caption)
        )),
    }
    match &section.body {
        Body::Notes(notes) => out.push(notes.iter().map(note).collect::<Vec<_>>().join("\n")),
        Body::Table(rows) => out.push(table(rows)),
        Body::Changes(facts) => out.extend(changes(facts)),
        Body::Lists(lists) => out.push(lists.iter().map(list).collect::<Vec<_>>().join("\n")),
    }
    out.extend(omission(section.omitted));
    out
}

fn note(note: &Note) -> String {
    let label = if note.label.is_empty() {
        String::new()
    } else {
        format!("**{}**: ", prose(&note.label))
    };
    let mut lines = vec![format!("- {label}{}", prose(&note.text))];
    lines.extend(note.rows.iter().map(|row| format!("  - {}", prose(row))));
    if let Some(facts) = &note.facts {
        lines.push(format!("  - Changed: {}", code(facts)));
    }
    if let Some(text) = &note.advice {
        lines.push(format!("  - Next: {}", advice(text)));
    }
    if !note.diff.is_empty() {
        lines.extend(fenced(&note.diff).lines().map(|line| format!("  {line}")));
    }
    lines.join("\n")
}

fn table(table: &Table) -> String {
    let mut lines = vec![
        format!("| {} |", table.columns.join(" | ")),
        "| --- | ---: | ---: | --- |".to_owned(),
    ];
    for row in &table.rows {
        let [name, a, b, standing] = &row.cells;
        let mark = if row.tone == Tone::Bad { "❌ " } else { "" };
        let detail = match row.detail.is_empty() {
            true => String::new(),
            false => format!(": {}", words(&row.detail)),
        };
        let name = prose(name);
        lines.push(format!("| {name} | {a} | {b} | {mark}{standing}{detail} |"));
    }
    lines.join("\n")
}

/// A table of the changes, and then each diff.
fn changes(changes: &[ChangedFact]) -> Vec<String> {
    let mut table = "| fact | class | A | B |\n| --- | --- | --- | --- |".to_owned();
    let mut diffs = Vec::new();
    for change in changes {
        let [path, a, b] = [&change.path, &change.a, &change.b].map(|text| code(text));
        table += &format!("\n| {path} | {} | {a} | {b} |", change.class.name());
        if !change.diff.is_empty() {
            diffs.push(format!("{path}\n{}", fenced(&change.diff)));
        }
    }
    [vec![table], diffs].concat()
}

fn list(list: &List) -> String {
    let items: Vec<String> = list.items.iter().map(|item| code(item)).collect();
    match list.label.is_empty() {
        true => format!("- {}", items.join(", ")),
        false => format!("- {}: {}", prose(&list.label), items.join(", ")),
    }
}

/// A diff in a fence longer than any run of backticks inside it.
fn fenced(lines: &[diff::Line]) -> String {
    let body: String = lines
        .iter()
        .map(|line| format!("{}{}\n", line.kind.marker(), line.text))
        .collect();
    let longest_run = body.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}diff\n{body}{fence}")
}

/// Text in code type. Parsers disagree on a pipe or backtick inside backticks, so those take the element.
fn code(text: &str) -> String {
    if text.is_empty() || text.contains(['`', '|', '<']) || text.trim() != text {
        format!("<code>{}</code>", escaped(text))
    } else {
        format!("`{text}`")
    }
}

/// Advice, whose commands are in backticks.
fn advice(text: &str) -> String {
    if text.matches('`').count() % 2 == 1 || text.contains("``") {
        return prose(text);
    }
    let mut out = String::new();
    for (index, piece) in text.split('`').enumerate() {
        let is_command = index % 2 == 1;
        out += &if is_command {
            code(piece)
        } else {
            words(piece)
        };
    }
    out
}

/// Text that shows as written. GitHub links mentions, issues and addresses even when escaped, but not in code.
fn words(text: &str) -> String {
    let word = |word: &str| {
        let would_link = word.contains(['@', '#']) || word.contains("://") || word.contains("www.");
        if would_link {
            code(word)
        } else {
            escaped(word)
        }
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

/// The same, for text that may start a line.
fn prose(text: &str) -> String {
    let text = words(text);
    // What would begin a list, a rule or a block of code.
    let digits = text.len() - text.trim_start_matches(|c: char| c.is_ascii_digit()).len();
    match text[digits..].chars().next() {
        Some(first @ ('-' | '+' | '=' | ' ')) if digits == 0 => {
            format!("&#{};{}", u32::from(first), &text[1..])
        }
        Some('.' | ')') if digits > 0 => format!("{}\\{}", &text[..digits], &text[digits..]),
        _ => text,
    }
}

fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        match c {
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '&' => out.push_str("&amp;"),
            '|' => out.push_str("&#124;"),
            // Inside a word an underscore is no emphasis, and most names have one.
            '_' if before.ends_with(char::is_alphanumeric)
                && after.starts_with(char::is_alphanumeric) =>
            {
                out.push(c)
            }
            ':' if !after.is_empty() => out.push_str("\\:"),
            '.' if before.ends_with("www") => out.push_str("\\."),
            '\\' | '`' | '*' | '_' | '[' | ']' | '~' | '$' | '#' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}
