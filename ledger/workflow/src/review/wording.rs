//! Pieces of messages: short lists, and the words of the shell commands that they suggest.

/// The first few of `items`, and how many more there are.
pub(super) fn some_of<T: AsRef<str>>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    let shown = items
        .iter()
        .take(SHOWN)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    if items.len() > SHOWN {
        format!("{shown} and {} more", items.len() - SHOWN)
    } else {
        shown
    }
}

/// `text`, quoted so that it can be pasted. The result is on one line, and has no backtick to end a message's span.
pub(super) fn word(text: &str) -> String {
    let needs_escape = |c: char| c.is_control() || c == '`';
    if !text.contains(needs_escape) {
        return shlex::try_quote(text).map_or_else(|_| text.to_owned(), Into::into);
    }
    let mut escaped = String::new();
    for (index, c) in text.chars().enumerate() {
        if c == '\n' {
            escaped += "\\n";
        } else if needs_escape(c) || "\\'%".contains(c) || (index == 0 && c == '-') {
            escaped.extend(c.to_string().bytes().map(|byte| format!("\\{byte:03o}")));
        } else {
            escaped.push(c);
        }
    }
    // Every shell has `printf`, but a substitution drops the line ends that it ends in. Only some have `$'…'`.
    if text.ends_with('\n') {
        format!("$'{escaped}'")
    } else {
        format!("\"$(printf '{escaped}')\"")
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_each_word_as_its_text() {
        let texts = [
            "",
            "a b",
            "it's",
            "$HOME *",
            "x\ny",
            "-n\t`id` 100% \\n 'é'\u{1b}7",
            "print(1)\n",
        ];
        for text in texts {
            let shell = if text.ends_with('\n') { "bash" } else { "sh" };
            let line = format!("printf %s {}", word(text));
            assert!(!line.contains(['\n', '`']), "{line}");
            let output = Command::new(shell).args(["-c", &line]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), text, "{line}");
        }
    }
}
