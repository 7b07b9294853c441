//! Tables for spreadsheets, in which a user's text stays text.

use serde_json::Value;

/// What makes a formula of a cell, with the full-width forms that Excel also obeys.
const FORMULA_MARKS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
/// Where a spreadsheet that expects another separator than the comma starts a cell, whatever the quotes say.
const OTHER_SEPARATORS: [char; 3] = [';', '\t', '\n'];

/// `rows` under `header`, as RFC 4180 has it. Numbers stay numbers, null is an empty cell, and a list is JSON.
pub fn table<'a>(header: &[String], rows: impl IntoIterator<Item = &'a [Value]>) -> Vec<u8> {
    let write = || {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(header.iter().map(|name| as_text(name)))?;
        for row in rows {
            writer.write_record(row.iter().map(cell))?;
        }
        Ok::<_, csv::Error>(writer.into_inner().map_err(|error| error.into_error())?)
    };
    write().expect("memory takes any write, and each row is as long as the header")
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::String(text) => as_text(text),
        Value::Array(_) | Value::Object(_) => as_text(&value.to_string()),
    }
}

/// Puts an apostrophe before whatever a spreadsheet would run or rewrite, and escapes what would control a terminal.
fn as_text(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    if would_be_rewritten(text.trim()) {
        safe.push('\'');
    }
    let mut starts_cell = safe.is_empty();
    for character in text.chars() {
        if starts_cell && FORMULA_MARKS.contains(&character) {
            safe.push('\'');
        }
        if character.is_control() && !OTHER_SEPARATORS.contains(&character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
        let is_skipped = character.is_whitespace() || character == '"';
        starts_cell = OTHER_SEPARATORS.contains(&character) || (starts_cell && is_skipped);
    }
    safe
}

/// Whether `text` would be read as a number or a date, and shown as something else: `2.10`, `007`, `12e4`, `3/4`.
fn would_be_rewritten(text: &str) -> bool {
    /// A spreadsheet keeps no more digits of a number than this.
    const DIGITS_KEPT: usize = 15;
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    match text.parse::<f64>() {
        Ok(number) => digits > DIGITS_KEPT || (digits > 0 && number.to_string() != text),
        Err(_) => {
            digits > 0
                && text
                    .bytes()
                    .all(|byte| byte.is_ascii_digit() || b"-/:".contains(&byte))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn formulas_and_look_alikes_stay_text_and_all_else_is_left_alone() {
        for (text, safe) in [
            ("=1+1", "'=1+1"),
            (" \t@SUM(A1)", " \t'@SUM(A1)"),
            ("-2+3", "'-2+3"),
            ("-2", "'-2"),
            ("a;=1\n+2", "a;'=1\n'+2"),
            ("\r=1", "\\r'=1"),
            ("2.10", "'2.10"),
            ("1234e56", "'1234e56"),
            ("3/4", "'3/4"),
            ("18446744073709551615", "'18446744073709551615"),
            ("\x1b[2J", "\\u{1b}[2J"),
        ] {
            assert_eq!(as_text(text), safe);
        }
        for text in ["lr = 3e-4, a-b", "2.4.0", "2.1", "42", "NaN", "é", ""] {
            assert_eq!(as_text(text), text);
        }
    }

    #[test]
    fn a_negative_number_stays_a_number() {
        let header = ["a", "b", "c"].map(str::to_owned);
        let row = [json!(-0.5), json!(null), json!("x, \"y\"")];
        assert_eq!(
            table(&header, [&row[..]]),
            b"a,b,c\n-0.5,,\"x, \"\"y\"\"\"\n"
        );
    }
}
