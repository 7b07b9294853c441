//! `log --where`: one test of a run's value.

use std::cmp::Ordering;
use std::str::FromStr;

use ledger_schemas::matches_pattern;
use serde_json::Value;

use super::LogError;

/// A hash has at least this many hexadecimal digits, and is named by its first four or more, as in git.
const SHORTEST_HASH: usize = 40;
const SHORTEST_PREFIX: usize = 4;

/// Each operator comes before any that is its start.
const OPERATORS: [(&str, Operator); 8] = [
    ("!=", Operator::Differs),
    ("<=", Operator::Order(Ordering::is_le)),
    (">=", Operator::Order(Ordering::is_ge)),
    ("==", Operator::Equals),
    ("=", Operator::Equals),
    ("<", Operator::Order(Ordering::is_lt)),
    (">", Operator::Order(Ordering::is_gt)),
    ("~", Operator::Resembles),
];

#[derive(Clone, Copy, Debug)]
enum Operator {
    Equals,
    Differs,
    Order(fn(Ordering) -> bool),
    /// A text holds the words, in any case; a number rounds to the digits.
    Resembles,
}

/// A path, an operator and a value, such as `packages.torch>=2.4`.
#[derive(Clone, Debug)]
pub struct Condition {
    path: String,
    operator: Operator,
    typed: String,
}

impl FromStr for Condition {
    type Err = LogError;

    fn from_str(text: &str) -> Result<Self, LogError> {
        for (at, _) in text.char_indices() {
            let (path, rest) = (text[..at].trim(), &text[at..]);
            let Some((sign, operator)) = OPERATORS.iter().find(|(sign, _)| rest.starts_with(sign))
            else {
                continue;
            };
            if path.is_empty() {
                break;
            }
            return Ok(Self {
                path: path.to_owned(),
                operator: *operator,
                typed: rest[sign.len()..].trim().to_owned(),
            });
        }
        Err(LogError::NoCondition)
    }
}

impl Condition {
    pub(super) fn path(&self) -> &str {
        &self.path
    }

    /// Whether a run with `values` at the path meets it. With none it meets no condition: unknown is not "different".
    pub(super) fn holds(&self, values: &[Value]) -> bool {
        let any = |test: &dyn Fn(&Value) -> bool| {
            let items = values.iter().filter_map(Value::as_array).flatten();
            values.iter().chain(items).any(test)
        };
        let typed = self.typed.as_str();
        match self.operator {
            Operator::Equals => any(&|value| equals(value, typed)),
            Operator::Differs => !values.is_empty() && !any(&|value| equals(value, typed)),
            Operator::Order(accepts) => any(&|value| order(value, typed).is_some_and(accepts)),
            Operator::Resembles => any(&|value| resembles(value, typed)),
        }
    }
}

fn equals(value: &Value, typed: &str) -> bool {
    match value {
        Value::String(text) => {
            let is_hash =
                text.len() >= SHORTEST_HASH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
            matches_pattern(typed, text)
                || (is_hash && typed.len() >= SHORTEST_PREFIX && text.starts_with(typed))
        }
        Value::Number(number) if typed.parse().ok() == number.as_f64() => true,
        other => matches_pattern(typed, &other.to_string()),
    }
}

fn order(value: &Value, typed: &str) -> Option<Ordering> {
    match value {
        Value::Number(number) => number.as_f64()?.partial_cmp(&typed.parse().ok()?),
        Value::String(text) => order_by_numbers(text, typed),
        _ => None,
    }
}

/// Orders versions and dates by their numbers, as far as `typed` has any: 2.10 is after 2.9, and 2.4.1 is a 2.4.
fn order_by_numbers(text: &str, typed: &str) -> Option<Ordering> {
    let numbers = |text: &str| -> Vec<u128> {
        let parts = text.split(|character: char| !character.is_ascii_digit());
        parts.filter_map(|part| part.parse().ok()).collect()
    };
    let (mut ours, theirs) = (numbers(text), numbers(typed));
    if ours.is_empty() || theirs.is_empty() {
        return None;
    }
    ours.resize(theirs.len(), 0);
    Some(ours.cmp(&theirs))
}

fn resembles(value: &Value, typed: &str) -> bool {
    match value {
        Value::Number(number) => {
            number.as_f64().and_then(|number| rounds_to(number, typed)) == Some(true)
        }
        Value::String(text) => text.to_lowercase().contains(&typed.to_lowercase()),
        _ => equals(value, typed),
    }
}

/// Whether `number` could have been printed as `typed`. Half-way counts for both neighbours, since people round both ways.
fn rounds_to(number: f64, typed: &str) -> Option<bool> {
    /// Allows for the decimal digits that a double cannot hold.
    const SLACK: f64 = 1.0 + 1e-9;
    if let Some(percent) = typed.strip_suffix('%') {
        return Some(rounds_to(number * 100.0, percent)? || rounds_to(number, percent)?);
    }
    let printed: f64 = typed.parse().ok()?;
    let (digits, exponent) = typed.split_once(['e', 'E']).unwrap_or((typed, "0"));
    let decimals = digits
        .split_once('.')
        .map_or(0, |(_, decimals)| decimals.len());
    let last_place = 10f64.powf(exponent.parse::<f64>().ok()? - decimals as f64);
    Some((number - printed).abs() <= last_place / 2.0 * SLACK)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_reads_numbers_versions_dates_hashes_and_lists() {
        let commit = "0123abc".repeat(6);
        for (value, met, unmet) in [
            (
                json!(0.75),
                "=0.750 >0.7 <=0.75 !=0.8 ~0.8 ~75% =*",
                "=0.8 >0.75 ~0.74 >high",
            ),
            (
                json!("2.10.1+cu128"),
                ">2.9 >=2.10 <=2.10 =2.10.* ~CU128",
                "=2.10 >2.10 <2.9",
            ),
            (json!("2.10"), "=2.10 ==2.10", "=2.1"),
            (
                json!("2026-01-05T09:00:00Z"),
                "<=2026-01-05 >2025",
                "<2026-01-05",
            ),
            (json!(commit), "=0123abc", "=012 =123abc"),
            (json!(["H100", "A100"]), "=A100 !=T4", "!=A100 =T4"),
            (json!(true), "=true", "=false >0"),
            (json!("NaN"), "=NaN", ">0 <0 ~0.0"),
            (json!("a=b"), "=a=b", "=a"),
        ] {
            for (tests, expected) in [(met, true), (unmet, false)] {
                for test in tests.split(' ') {
                    let condition: Condition = format!("path{test}").parse().unwrap();
                    assert_eq!(
                        condition.holds(std::slice::from_ref(&value)),
                        expected,
                        "{value} {test}"
                    );
                    assert!(!condition.holds(&[]), "unknown met {test}");
                }
            }
        }
        assert!("path".parse::<Condition>().is_err() && "=1".parse::<Condition>().is_err());
    }
}
