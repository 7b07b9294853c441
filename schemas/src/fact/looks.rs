//! What a value looks like: a moment, a path, a fresh id, a quantity.

use serde_json::Value;

/// Unix times from 2008 to 2049, in thousands of millions of seconds.
const PLAUSIBLE_EPOCH: std::ops::Range<f64> = 1.2..2.5;
/// How servers begin the ids that they draw for each reply.
const REPLY_PREFIXES: [&str; 10] = [
    "chatcmpl",
    "cmpl-",
    "resp_",
    "msg_",
    "gen-",
    "batch_req",
    "req_",
    "vllm-",
    "call_",
    "toolu_",
];
/// The shortest run of random characters that is taken for a drawn id.
const SHORTEST_DRAWN_ID: usize = 8;
/// People type at most three significant digits. A number with more was computed or measured.
const MOST_TYPED_DIGITS: usize = 3;

/// Whether `pattern` occurs in `text`. In it `0` is any digit, and `-` is any one other character.
fn has_shape(text: &str, pattern: &str) -> bool {
    let fits = |(byte, wanted): (&u8, u8)| match wanted {
        b'0' => byte.is_ascii_digit(),
        b'-' => !byte.is_ascii_digit(),
        exact => *byte == exact,
    };
    text.as_bytes()
        .windows(pattern.len())
        .any(|window| window.iter().zip(pattern.bytes()).all(fits))
}

fn is_short_line(text: &str) -> bool {
    const LONGEST: usize = 64;
    text.len() <= LONGEST && !text.contains('\n')
}

/// A date with a time of day, as ISO 8601, a file name or `ctime` spells it; or a Unix time.
pub fn is_moment(value: &Value) -> bool {
    let is_epoch = |number: f64| {
        [1e9, 1e12, 1e15, 1e18]
            .iter()
            .any(|unit| PLAUSIBLE_EPOCH.contains(&(number / unit)))
    };
    let Value::String(text) = value else {
        return value.as_f64().is_some_and(is_epoch);
    };
    let shapes = ["2000-00-00-00", "20000000-0000", "20000000000000"];
    let is_spelt_out = has_shape(text, "0:00") && has_shape(text, "2000");
    let has_time = shapes.iter().any(|shape| has_shape(text, shape)) || is_spelt_out;
    is_short_line(text) && (has_time || text.parse().is_ok_and(is_epoch))
}

/// A date, with or without a time of day; or a time of day alone.
pub fn is_date(value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default();
    let shapes = ["2000-00-00", "0-00-2000", "0-0-2000", "00:00:00"];
    is_moment(value) || (is_short_line(text) && shapes.iter().any(|shape| has_shape(text, shape)))
}

/// Whether `text` is made of hexadecimal digits alone.
pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `0d4c9a52-6f0e-4f0c-9d1e-3b8f6a7c2e11`, or the same with no hyphens.
pub fn is_uuid(text: &str) -> bool {
    let lengths = || text.split('-').map(str::len);
    text.split('-').all(is_hex) && (lengths().eq([8, 4, 4, 4, 12]) || lengths().eq([32]))
}

/// An id that a server draws for each reply, such as `chatcmpl-9f2c41d07a`.
pub fn is_reply_id(text: &str) -> bool {
    let is_drawn = |rest: &str| rest.len() + 1 >= SHORTEST_DRAWN_ID;
    REPLY_PREFIXES
        .iter()
        .any(|prefix| text.strip_prefix(prefix).is_some_and(is_drawn))
}

/// An id that is drawn afresh for each run: it has a UUID, a run of random digits or a clock in it.
pub fn is_fresh_id(text: &str) -> bool {
    let is_random = |part: &str| {
        let has_both = part.contains(char::is_numeric) && part.contains(char::is_alphabetic);
        part.len() >= SHORTEST_DRAWN_ID && has_both && is_hex(part)
    };
    let has_random_part = text.split(['-', '_']).any(is_random);
    is_one_word(text)
        && (is_uuid(text) || is_reply_id(text) || has_random_part || is_moment(&text.into()))
}

/// Whether `text` has something in it, and no space.
pub fn is_one_word(text: &str) -> bool {
    !text.is_empty() && !text.contains(char::is_whitespace)
}

/// `/home/a/out`, `~/out` or `C:\out\a`.
pub fn is_absolute_path(text: &str) -> bool {
    let is_rooted = matches!(
        text.as_bytes(),
        [b'/', b'a'..=b'z' | b'A'..=b'Z', ..] | [b'~', b'/', ..] | [_, b':', b'\\', ..]
    );
    is_rooted && !text.contains('\n') && text.matches(['/', '\\']).count() > 1
}

/// An absolute path, or one word with a folder or a file's extension in it. A fraction such as `3/4` is none.
pub fn is_path(text: &str) -> bool {
    let is_extension = |end: &str| {
        (2..=7).contains(&end.len()) && end.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let has_extension = text
        .rsplit_once('.')
        .is_some_and(|(stem, end)| !stem.is_empty() && is_extension(end));
    let has_folder = text.contains('/')
        && text.contains(char::is_alphabetic)
        && !text.eq_ignore_ascii_case("n/a");
    is_absolute_path(text) || (is_one_word(text) && (has_folder || has_extension))
}

/// The number in a value such as `1.5`, `"1.5"`, `"12 ms"` or `"85%"`. `"0:03:21"` gives seconds.
pub fn quantity(value: &Value) -> Option<f64> {
    const LONGEST_UNIT: usize = 12;
    let Value::String(text) = value else {
        return value.as_f64();
    };
    let text = text.trim();
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    if text.contains(':') {
        return text.split(':').try_fold(0.0, |sum, part| {
            Some(sum * 60.0 + part.parse::<f64>().ok()?)
        });
    }
    let unit_at = text.find(|letter: char| !letter.is_ascii_digit() && !".-".contains(letter))?;
    let (number, unit) = text.split_at(unit_at);
    let is_unit = unit.len() <= LONGEST_UNIT
        && !unit
            .trim()
            .contains(|letter: char| letter.is_numeric() || letter == ' ');
    number.parse().ok().filter(|_| is_unit)
}

/// Whether `number` is a fraction with more digits than a person would type.
pub fn is_computed(number: f64) -> bool {
    if number.fract() == 0.0 || !number.is_finite() {
        return false;
    }
    // A typed number that passed through float32, as 0.1 becomes 0.10000000149, is short again as one.
    let shortest = format!("{:e}", number.abs() as f32);
    let digits = shortest
        .split('e')
        .next()
        .unwrap_or_default()
        .matches(char::is_numeric);
    digits.count() > MOST_TYPED_DIGITS
}
