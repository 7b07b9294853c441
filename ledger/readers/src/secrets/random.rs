//! Finds keys that no name or prefix gives away, by how unlike words their letters are.
//!
//! Hexadecimal is the exception. A hash looks just like a key, so there the words before it decide.

use std::ops::Range;

use super::names::{Hint, hint, variable_name};
use super::scan::{Found, end_of, is_word_byte, runs};

/// The name of the variable for a key whose own name says nothing.
const UNNAMED: &str = "SECRET";
/// A key has at least this many random characters, which is over 100 bits.
const SHORTEST_KEY: usize = 20;
/// A hexadecimal key has at least this many digits.
const SHORTEST_HEX_KEY: usize = 24;
/// A longer string is data, such as a picture in a notebook.
const LONGEST_KEY: usize = 512;
/// The separators of base64 fall 32 characters apart, and those of a name or a path about 5.
const SHORTEST_MEAN_PIECE: usize = 7;
/// The least `oddness` of a key. Random letters and digits have about 0.7, and names in code about 0.15.
const LEAST_ODDNESS: f64 = 0.4;
/// Base64 may have more separators by chance. It then needs both cases, this many characters, and this much oddness.
const SHORTEST_KEY_IN_PIECES: usize = 28;
const LEAST_ODDNESS_IN_PIECES: f64 = 0.5;
/// A capital after a small letter is common both in random text and in names, so it counts for this much.
const ODDNESS_OF_A_CAPITAL: f64 = 0.5;
/// The words that say what a string is are looked for in this many bytes before it.
const CONTEXT: usize = 400;

/// For each letter from a to z, the letters that commonly follow it in English and in code.
///
/// These are the 220 commonest pairs in this project's words. They are 94% of its pairs, and a third of all pairs.
const FOLLOWERS: [&str; 26] = [
    "bcdgiklmnprstuy",
    "aeilosu",
    "aehiklortu",
    "adeiorsu",
    "acdefgilmnpqrstvwx",
    "aefilot",
    "aeinrs",
    "aeio",
    "abcdefglmnoprstvz",
    "",
    "eis",
    "adefilostuy",
    "abeimopsu",
    "acdegiknostuv",
    "abcdgiklmnoprstuvw",
    "aeiloprstu",
    "u",
    "acdegikmnorstuvy",
    "acehikopstu",
    "acehiorstuy",
    "abcdelmnprst",
    "aei",
    "aehinor",
    "pt",
    "",
    "e",
];

/// Strings that look generated. `label` is the name of the flag or the field that holds `text`, if one does.
pub(super) fn keys(text: &str, label: &str) -> Vec<Found> {
    let is_base64 = |byte: u8| is_word_byte(byte) || matches!(byte, b'+' | b'/');
    let binary = binary_patches(text);
    let mut found = Vec::new();
    for run in runs(text, is_base64).filter(|run| (SHORTEST_KEY..=LONGEST_KEY).contains(&run.len()))
    {
        let section = binary.get(binary.partition_point(|section| section.end <= run.start));
        if section.is_some_and(|section| section.contains(&run.start)) {
            continue;
        }
        let run = without_patch_marker(text, run);
        let is_address = text[..run.start].ends_with('.') || text[run.clone()].starts_with("//");
        if !is_address && is_random_throughout(&text[run.clone()]) {
            let padded = run.start..end_of(text, run.end, |byte| byte == b'=').min(run.end + 2);
            found.extend(judge(text, padded, label, false));
            continue;
        }
        for word in runs(&text[run.clone()], is_word_byte) {
            let word = run.start + word.start..run.start + word.end;
            let letters = &text[word.clone()];
            if is_random_word(letters) {
                found.extend(judge(text, word, label, false));
            } else if is_hex_word(letters) {
                found.extend(judge(text, word, label, true));
            }
        }
    }
    found
}

/// Whether all of `value` is one string that looks generated, and is no hash.
pub(super) fn is_key(value: &str) -> bool {
    matches!(&keys(value, "")[..], [only] if only.range == (0..value.len()))
}

/// Takes a string for a key, unless the words before it say that it is a hash. Hexadecimal needs a word for a secret.
fn judge(text: &str, range: Range<usize>, label: &str, is_hex: bool) -> Option<Found> {
    // `sha512-...` names itself.
    let prefix = text[range.clone()]
        .split(['-', '_'])
        .next()
        .unwrap_or_default();
    let own = hint(prefix).map(|hint| (hint, prefix));
    let of_label = || hint(label).map(|hint| (hint, label));
    match own
        .or_else(|| nearest_hint(text, range.start))
        .or_else(of_label)
    {
        Some((Hint::Hash, _)) => None,
        Some((Hint::Secret, name)) => {
            let name = variable_name(name);
            let is_variable = name.contains('_') && name.len() <= 64;
            Some(Found::new(range, if is_variable { &name } else { UNNAMED }))
        }
        None => (!is_hex).then(|| Found::new(range, UNNAMED)),
    }
}

/// The nearest name before `at` that says what a value is. A word for a hash counts only if it is the value's own name.
///
/// The search ends with the first line that has a name, so that it gets from an item of a list to the list's name.
fn nearest_hint(text: &str, at: usize) -> Option<(Hint, &str)> {
    let before = &text[text.ceil_char_boundary(at.saturating_sub(CONTEXT))..at];
    for line in before.rsplit('\n') {
        let names: Vec<&str> = runs(line, is_word_byte)
            .filter(|word| !line[..word.start].ends_with(super::MARK))
            .map(|word| line[word].trim_start_matches('-'))
            .filter(|word| word.contains(|c: char| c.is_ascii_alphabetic()))
            .filter(|word| *word != "redacted" && !is_hex_word(word) && !is_random_word(word))
            .collect();
        for (distance, name) in names.iter().rev().enumerate() {
            match hint(name) {
                Some(Hint::Hash) if distance > 0 => return None,
                Some(hint) => return Some((hint, name)),
                None => {}
            }
        }
        if !names.is_empty() {
            break;
        }
    }
    None
}

/// The parts of a patch that hold a binary file, in base 85.
fn binary_patches(text: &str) -> Vec<Range<usize>> {
    let mut sections: Vec<Range<usize>> = Vec::new();
    for (start, _) in text.match_indices("\nGIT binary patch\n") {
        if sections.last().is_none_or(|last| last.end <= start) {
            let length = text[start..].find("\ndiff --git ");
            sections.push(start..length.map_or(text.len(), |length| start + length));
        }
    }
    sections
}

/// Leaves out the `+` or `-` that a patch puts before a line, and the dashes of a flag.
fn without_patch_marker(text: &str, run: Range<usize>) -> Range<usize> {
    let starts_line = run.start == 0 || text[..run.start].ends_with('\n');
    let is_marked = starts_line && text[run.clone()].starts_with('+');
    end_of(text, run.start + usize::from(is_marked), |byte| {
        byte == b'-'
    })
    .min(run.end)..run.end
}

fn pieces(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(['-', '_', '+', '/'])
}

fn is_hex(piece: &str) -> bool {
    let digits = piece.strip_prefix("0x").unwrap_or(piece);
    digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether `text` is random from end to end, as base64 is, with only a stray separator.
fn is_random_throughout(text: &str) -> bool {
    let lettered = pieces(text).filter(|piece| !is_hex(piece));
    let length: usize = lettered.clone().map(str::len).sum();
    if length < SHORTEST_KEY {
        return false;
    }
    let mean_piece = text.len() / pieces(text).count();
    let least = if mean_piece >= SHORTEST_MEAN_PIECE {
        LEAST_ODDNESS
    } else {
        LEAST_ODDNESS_IN_PIECES
    };
    let has_both_cases = text.contains(char::is_uppercase) && text.contains(char::is_lowercase);
    (mean_piece >= SHORTEST_MEAN_PIECE || has_both_cases && length >= SHORTEST_KEY_IN_PIECES)
        && oddness(lettered) >= least
}

/// Whether `word` is random throughout, or has a random piece after a prefix such as `tgp_v1_`.
fn is_random_word(word: &str) -> bool {
    is_random_throughout(word) || pieces(word).any(is_random_throughout)
}

/// Whether `word` holds a long hexadecimal number or a UUID.
fn is_hex_word(word: &str) -> bool {
    let digits: usize = pieces(word)
        .filter(|piece| is_hex(piece))
        .map(str::len)
        .sum();
    digits >= SHORTEST_HEX_KEY && word.contains(|c: char| c.is_ascii_alphabetic())
}

/// The fraction of neighbouring characters that would be out of place in a name.
fn oddness<'a>(pieces: impl Iterator<Item = &'a str>) -> f64 {
    let (mut odd, mut pairs) = (0.0, 0.0);
    for pair in pieces.flat_map(|piece| piece.as_bytes().windows(2)) {
        odd += oddness_of_pair(pair[0], pair[1]);
        pairs += 1.0;
    }
    odd / pairs
}

fn oddness_of_pair(first: u8, second: u8) -> f64 {
    let (small_first, small_second) = (first.to_ascii_lowercase(), second.to_ascii_lowercase());
    // `aaaa`, `abcd` and `0123` are padding and alphabets.
    if second == first || second == first + 1 {
        return 0.0;
    }
    match (first.is_ascii_digit(), second.is_ascii_digit()) {
        (true, true) => 0.0,
        (true, false) | (false, true) => 1.0,
        _ if first.is_ascii_lowercase() && second.is_ascii_uppercase() => ODDNESS_OF_A_CAPITAL,
        _ => {
            let followers = FOLLOWERS[usize::from(small_first - b'a')];
            f64::from(!followers.as_bytes().contains(&small_second))
        }
    }
}
