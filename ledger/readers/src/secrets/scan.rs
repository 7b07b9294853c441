//! Finds secrets whose value is not known beforehand. Each scan takes linear time and gives its finds in order.

use std::ops::Range;

use super::names::is_placeholder;

/// Where a secret is, and the variable that can supply it.
pub(super) struct Found {
    pub range: Range<usize>,
    pub name: String,
}

impl Found {
    pub fn new(range: Range<usize>, name: &str) -> Self {
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        Self { range, name }
    }
}

/// A token's prefix, the fewest characters that follow it, and its usual variable.
const SHAPES: &[(&str, usize, &str)] = &[
    ("hf_", 30, "HF_TOKEN"),
    ("api_org_", 30, "HF_TOKEN"),
    ("sk-ant-", 20, "ANTHROPIC_API_KEY"),
    ("sk-or-", 20, "OPENROUTER_API_KEY"),
    ("sk-", 20, "OPENAI_API_KEY"),
    ("ghp_", 30, "GITHUB_TOKEN"),
    ("gho_", 30, "GITHUB_TOKEN"),
    ("ghs_", 30, "GITHUB_TOKEN"),
    ("ghu_", 30, "GITHUB_TOKEN"),
    ("github_pat_", 30, "GITHUB_TOKEN"),
    ("glpat-", 20, "GITLAB_TOKEN"),
    ("AKIA", 16, "AWS_ACCESS_KEY_ID"),
    ("ASIA", 16, "AWS_ACCESS_KEY_ID"),
    ("AIza", 35, "GOOGLE_API_KEY"),
    ("gsk_", 30, "GROQ_API_KEY"),
    ("nvapi-", 30, "NVIDIA_API_KEY"),
    ("xai-", 30, "XAI_API_KEY"),
    ("xoxb-", 20, "SLACK_TOKEN"),
    ("xoxp-", 20, "SLACK_TOKEN"),
    ("pypi-AgE", 30, "PYPI_TOKEN"),
];
/// A random string has a piece this long with no separator; `hf_model_name_or_path` has none.
const RANDOM_PIECE: usize = 12;

/// The end of the bytes from `start` on that `belongs` accepts. It must treat all non-ASCII bytes alike.
pub(super) fn end_of(text: &str, start: usize, belongs: impl Fn(u8) -> bool) -> usize {
    start
        + text.as_bytes()[start..]
            .iter()
            .take_while(|&&byte| belongs(byte))
            .count()
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// The runs of the ASCII bytes that `belongs` accepts. The letter of an escape such as `\n` is no part of one.
pub(super) fn runs(text: &str, belongs: impl Fn(u8) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = end_of(text, at, |byte| !belongs(byte));
        at = end_of(text, start, &belongs);
        let is_escape = text[..start].ends_with('\\') && text[start..].starts_with(['n', 'r', 't']);
        (start < at).then_some(start + usize::from(is_escape)..at)
    })
}

/// The runs of letters, digits, `_` and `-`.
pub(super) fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    runs(text, is_word_byte)
}

/// Tokens that their issuers mark with a prefix, and JSON web tokens.
pub(super) fn tokens(text: &str) -> Vec<Found> {
    let find = |word: Range<usize>| {
        // A patch puts `-` straight before a removed line.
        let start = end_of(text, word.start, |byte| byte == b'-');
        let token = &text[start..word.end];
        if token.starts_with("eyJ") && token.len() >= 16 && text[word.end..].starts_with(".eyJ") {
            let payload_end = end_of(text, word.end + 1, is_word_byte);
            let signed = text[payload_end..].starts_with('.');
            return signed
                .then(|| Found::new(start..end_of(text, payload_end + 1, is_word_byte), "JWT"));
        }
        let (_, _, name) = SHAPES.iter().find(|(prefix, least, _)| {
            token
                .strip_prefix(prefix)
                .is_some_and(|rest| rest.len() >= *least && rest.split(['_', '-']).any(is_random))
        })?;
        Some(Found::new(start..word.end, name))
    };
    words(text)
        .filter(|word| word.len() >= 20)
        .filter_map(find)
        .collect()
}

fn is_random(piece: &str) -> bool {
    piece.len() >= 2 * RANDOM_PIECE
        || piece.len() >= RANDOM_PIECE && !piece.bytes().all(|b| b.is_ascii_lowercase())
}

/// The body of each PEM private key.
pub(super) fn private_keys(text: &str) -> Vec<Found> {
    const EDGE: &str = "PRIVATE KEY-----";
    let edges: Vec<usize> = text.match_indices(EDGE).map(|(at, _)| at).collect();
    let body = |pair: &[usize]| {
        let start = pair[0] + EDGE.len();
        let end = start + text[start..pair[1]].rfind("-----END ")?;
        (end - start >= 32).then(|| Found::new(start..end, "PRIVATE_KEY"))
    };
    edges.windows(2).filter_map(body).collect()
}

/// The password in `scheme://user:password@host`, or a token in the user's place.
pub(super) fn url_credentials(text: &str) -> Vec<Found> {
    let find = |(at, _)| {
        let start: usize = at + "://".len();
        let end = end_of(text, start, |b| {
            !b.is_ascii_whitespace() && !b"/\"'`".contains(&b)
        });
        let (credentials, _host) = text[start..end].rsplit_once('@')?;
        let end = start + credentials.len();
        match credentials.split_once(':') {
            Some((user, "" | "x-oauth-basic")) => {
                Some(Found::new(start..start + user.len(), "URL_TOKEN"))
            }
            Some((_, password)) if password.starts_with(['$', '{']) => None,
            Some((_, password)) => Some(Found::new(end - password.len()..end, "URL_PASSWORD")),
            None => looks_random(credentials).then(|| Found::new(start..end, "URL_TOKEN")),
        }
    };
    text.match_indices("://")
        .filter_map(find)
        .filter(|found| !found.range.is_empty())
        .collect()
}

/// What follows `Bearer`, `Basic` or `Token` in a header.
pub(super) fn authorizations(text: &str) -> Vec<Found> {
    let find = |word: Range<usize>| {
        let scheme = &text[word.clone()];
        if !matches!(scheme, "Bearer" | "bearer" | "Basic" | "Token" | "token")
            || !text[word.end..].starts_with(' ')
        {
            return None;
        }
        let value = word.end + 1..end_of(text, word.end + 1, |b| {
            is_word_byte(b) || b"._~+/=".contains(&b)
        });
        let before = text[..word.start].trim_end_matches([' ', ':', '=', '"', '\'', '\\']);
        let is_field = text[before.len()..word.start].contains([':', '=']);
        let in_header =
            is_field && before.ends_with("uthorization") && !is_placeholder(&text[value.clone()]);
        (in_header || scheme.ends_with("earer") && looks_random(&text[value.clone()]))
            .then(|| Found::new(value, "AUTH_TOKEN"))
    };
    words(text).filter_map(find).collect()
}

/// Whether `value` is more like a generated secret than a word, a number or an expression.
pub(super) fn looks_random(value: &str) -> bool {
    let mixed = |part: &str| {
        part.len() >= 8
            && part.contains(|c: char| c.is_ascii_digit())
            && part.contains(|c: char| c.is_ascii_alphabetic())
    };
    value.len() >= RANDOM_PIECE
        && value.is_ascii()
        && !value.contains(['<', '|'])
        && value.split(['.', '_']).any(mixed)
}
