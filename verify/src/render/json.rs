//! The report as JSON.

use super::Document;
use super::printable::{is_hidden, opens_log_command};

pub(super) fn render(document: Document) -> String {
    let json = match document {
        Document::Comparison(report) => serde_json::to_string_pretty(report),
        Document::Gate(report) => serde_json::to_string_pretty(report),
        Document::Bisection(report) => serde_json::to_string_pretty(report),
        Document::Group(report) => serde_json::to_string_pretty(report),
    };
    let json = json.expect("reports have only string keys");

    // JSON is printed to terminals and CI logs too. These characters occur only in strings, where an escape
    // parses to the same value.
    let mut out = String::with_capacity(json.len() + 1);
    for (at, c) in json.char_indices() {
        if (c != '\n' && is_hidden(c)) || (c == '[' && opens_log_command(&json[..at])) {
            out.extend(
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            out.push(c);
        }
    }
    out + "\n"
}
