//! One cell of a table, as people and spreadsheets write it.

use ledger_schemas::json_number;
use serde_json::Value;

use crate::{json, python};

/// The value of a cell in a table whose fields `delimiter` parts.
pub(super) fn value(cell: &str, delimiter: u8) -> Value {
    let bare = cell.trim();
    match bare.to_ascii_lowercase().as_str() {
        "" => Value::Null,
        "true" => true.into(),
        "false" => false.into(),
        "nan" | "-nan" => json_number(f64::NAN),
        _ if bare.starts_with('[') => {
            python::literal(&bare.replace('−', "-")).unwrap_or(cell.into())
        }
        _ => number(bare, delimiter).unwrap_or(cell.into()),
    }
}

/// `-1.5`, `−1,5`, `(1.5)`, `1.5-`, `1,234.5`, `85%`. A number with a leading zero, such as `007`, is a name.
pub(super) fn number(cell: &str, delimiter: u8) -> Option<Value> {
    let cell = cell.trim();
    if let Some(debit) = cell
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'))
    {
        // `(1)` is more likely an item of a list.
        return plain_number(&format!("-{debit}"), delimiter).filter(Value::is_f64);
    }
    if let Some(debit) = cell.strip_suffix('-') {
        return plain_number(&format!("-{debit}"), delimiter);
    }
    if let Some(percent) = cell.strip_suffix('%') {
        let digits = plain_number(percent.trim_end(), delimiter)?;
        return format!("{digits}e-2").parse().ok().map(json_number);
    }
    plain_number(cell, delimiter)
}

fn plain_number(cell: &str, delimiter: u8) -> Option<Value> {
    let cell = cell
        .strip_prefix('+')
        .unwrap_or(cell)
        .replace('−', "-")
        .replace(['\u{a0}', '\u{202f}'], "");
    let digits = match (cell.rfind(','), cell.rfind('.')) {
        (None, _) => cell,
        (Some(comma), Some(point)) if comma < point && is_grouped(&cell[..point], ',') => {
            cell.replace(',', "")
        }
        (Some(comma), Some(_)) if is_grouped(&cell[..comma], '.') => {
            cell.replace('.', "").replace(',', ".")
        }
        // `1,234` may be a thousand. Only where semicolons part the fields is its comma surely the decimal mark.
        (Some(_), None) if delimiter == b';' || !is_grouped(&cell, ',') => {
            cell.replacen(',', ".", 1)
        }
        _ => return None,
    };
    let digits = match digits.split_once('.') {
        Some((sign @ ("" | "-"), fraction)) => format!("{sign}0.{fraction}"),
        _ => digits,
    };
    json::parse(&digits).ok().filter(Value::is_number)
}

/// Whether `digits` is a whole number with `mark` between its thousands.
fn is_grouped(digits: &str, mark: char) -> bool {
    let mut groups = digits.trim_start_matches('-').split(mark);
    let first = groups.next().unwrap_or_default();
    let starts_well = (1..=3).contains(&first.len()) && !first.starts_with('0');
    starts_well && groups.all(|group| group.len() == 3)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_is_read_however_it_is_typed() {
        for cell in [
            "-1234.5",
            "−1234,5",
            "(1234.5)",
            "1234.5-",
            "-1,234.5",
            "-1.234,5",
            " -1.2345E3 ",
            "-123450%",
        ] {
            assert_eq!(value(cell, b'\t'), json!(-1234.5), "{cell}");
        }
        assert_eq!(value("-.5", b','), json!(-0.5));
    }

    #[test]
    fn what_may_be_two_numbers_or_a_name_stays_text() {
        for cell in ["1,234", "007", "1,2,3", "(1)", "1.2.3"] {
            assert_eq!(value(cell, b'\t'), json!(cell));
        }
        assert_eq!(value("1,234", b';'), json!(1.234));
    }
}
