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

fn blocks(outline: &Outline, is_top: bool) -> Vec<String> {
    let subject = if outline.subject.is_empty() {
        String::new()
    } else {
        format!(" {}", code(&outline.subject))
    };
    let level = if is_top { "##" } else { "###" };
    let mut out = vec![format!(
        "{level} {} {}{subject}",
        symbol(outline.tone),
        outline.word
    )];
    out.extend((!outline.reason.is_empty()).then(|| prose(&outline.reason)));

    let is_folded = |section: &&Section| match section.topic {
        Topic::Failures | Topic::Accepted | Topic::Warnings => false,
        Topic::Minor | Topic::Unknown | Topic::Notes | Topic::Outputs | Topic::Flips => true,
        Topic::Results | Topic::Speed if section.stands_out() => false,
        _ => !is_top && outline.tone == Tone::Good,
    };
    let (folded, open): (Vec<_>, Vec<_>) = outline.sections.iter().partition(is_folded);
    out.extend(open.into_iter().flat_map(section));
    if !folded.is_empty() {
        // Titles are our own words, which need no escape.
        let titles: Vec<&str> = folded
            .iter()
            .map(|section| &*section.title)
            .filter(|title| !title.is_empty())
            .collect();
        out.push(format!(
            "<details><summary>{}</summary>",
            if titles.is_empty() {
                "Runs".into()
            } else {
                titles.join(" · ")
            }
        ));
        out.extend(folded.into_iter().flat_map(section));
        out.push("</details>".to_owned());
    }
    out.extend(outline.parts.iter().flat_map(|part| blocks(part, false)));
    out.extend(omission(outline.omitted));
    out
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
    let caption = if section.caption.is_empty() {
        String::new()
    } else {
        format!(": {}", prose(&section.caption))
    };
    let mut out = Vec::from_iter(
        (!section.title.is_empty()).then(|| format!("**{}**{caption}", section.title)),
    );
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
    lines.extend(
        note.facts
            .iter()
            .map(|facts| format!("  - Changed: {}", code(facts))),
    );
    lines.extend(
        note.advice
            .iter()
            .map(|text| format!("  - Next: {}", advice(text))),
    );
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

fn changes(changes: &[ChangedFact]) -> Vec<String> {
    let row = |change: &ChangedFact| {
        format!(
            "\n| {} | {} | {} | {} |",
            code(&change.path),
            change.class.name(),
            code(&change.a),
            code(&change.b)
        )
    };
    let table = format!(
        "| fact | class | A | B |\n| --- | --- | --- | --- |{}",
        changes.iter().map(row).collect::<String>()
    );
    let diffs = changes.iter().filter(|change| !change.diff.is_empty());
    [table]
        .into_iter()
        .chain(diffs.map(|change| format!("{}\n{}", code(&change.path), fenced(&change.diff))))
        .collect()
}

fn list(list: &List) -> String {
    let label = if list.label.is_empty() {
        String::new()
    } else {
        format!("{}: ", prose(&list.label))
    };
    format!(
        "- {label}{}",
        list.items
            .iter()
            .map(|item| code(item))
            .collect::<Vec<_>>()
            .join(", ")
    )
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
    text.split('`')
        .enumerate()
        .map(|(index, piece)| {
            if index % 2 == 1 {
                code(piece)
            } else {
                words(piece)
            }
        })
        .collect()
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
