//! Which names are those of secrets. In this field a token is usually no secret, so only the last word decides.

/// How sure a name makes it that its value is a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Secrecy {
    /// As with `password`.
    Certain,
    /// As with a bare `token`, which may be a piece of text.
    Possible,
}

/// What a name suggests of a value that looks random.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hint {
    Secret,
    Hash,
}

/// Words that make a random value a secret, wherever they stand in its name.
const SECRET_HINTS: &[&str] = &[
    "KEY",
    "KEYS",
    "TOKEN",
    "AUTH",
    "AUTHORIZATION",
    "LOGIN",
    "PASS",
    "WEBHOOK",
];
/// Words that make a random value a hash, even beside those.
const HASH_HINTS: &[&str] = &[
    "BLAKE3",
    "CACHE",
    "CHECKSUM",
    "COMMIT",
    "DIGEST",
    "ETAG",
    "FINGERPRINT",
    "H1",
    "HASH",
    "HASHES",
    "INTEGRITY",
    "MD5",
    "REV",
    "REVISION",
    "SHA",
    "SHA1",
    "SHA256",
    "SHA384",
    "SHA512",
];

const SECRET_WORDS: &[&str] = &[
    "APIKEY",
    "APITOKEN",
    "AUTHTOKEN",
    "CREDENTIAL",
    "CREDENTIALS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "PGPASSWORD",
    "SECRET",
    "SECRETKEY",
];
/// Words that make the `KEY` after them a secret, unlike `CACHE_KEY` or `--prompt-key`.
const SECRET_KEYS: &[&str] = &[
    "ACCESS",
    "ACCOUNT",
    "ANTHROPIC",
    "API",
    "APP",
    "AUTH",
    "AZURE",
    "CLIENT",
    "DEPLOY",
    "ENCRYPTION",
    "GEMINI",
    "HF",
    "LICENSE",
    "MASTER",
    "OPENAI",
    "OPENROUTER",
    "PRIVATE",
    "SECRET",
    "SERVICE",
    "SIGNING",
    "SSH",
    "SUBSCRIPTION",
    "WANDB",
];
/// Words that make the `TOKEN` after them a secret.
const SECRET_TOKENS: &[&str] = &[
    "ACCESS",
    "API",
    "AUTH",
    "BEARER",
    "BOT",
    "GH",
    "GITHUB",
    "GITLAB",
    "HF",
    "HUB",
    "HUGGINGFACE",
    "JOB",
    "PRIVATE",
    "REFRESH",
    "SECRET",
    "SECURITY",
    "SESSION",
];
/// Words that make the `TOKEN` after them a model's.
const MODEL_TOKENS: &[&str] = &[
    "ANSWER", "AUDIO", "BOS", "CLS", "END", "EOD", "EOS", "EOT", "FIRST", "IMAGE", "LAST", "MASK",
    "MAX", "MIN", "NEW", "NEXT", "PAD", "PER", "PREFIX", "SEP", "SPECIAL", "START", "STOP",
    "SUFFIX", "TARGET", "THINK", "UNK", "VIDEO",
];
/// What people pass where a client insists on a key and the server wants none.
const PLACEHOLDERS: &[&str] = &[
    "",
    "0",
    "1",
    "dummy",
    "empty",
    "false",
    "no-key",
    "none",
    "not-needed",
    "null",
    "password",
    "placeholder",
    "true",
    "unused",
];

/// Whether a variable, flag or key of this name holds a secret: `HF_TOKEN` does, `TOKENIZERS_PARALLELISM` does not.
pub fn is_secret_name(name: &str) -> bool {
    secrecy(name).is_some()
}

pub(super) fn secrecy(name: &str) -> Option<Secrecy> {
    let name = variable_name(name);
    let mut words = name
        .rsplit('_')
        .skip_while(|word| word.bytes().all(|b| b.is_ascii_digit()));
    match (words.next()?, words.next().unwrap_or_default()) {
        (last, _) if SECRET_WORDS.contains(&last) => Some(Secrecy::Certain),
        ("KEY" | "KEYS", before) if SECRET_KEYS.contains(&before) => Some(Secrecy::Certain),
        ("TOKEN", before) if SECRET_TOKENS.contains(&before) => Some(Secrecy::Certain),
        ("TOKEN", before) if !MODEL_TOKENS.contains(&before) => Some(Secrecy::Possible),
        ("ID", "KEY") | ("SIGNATURE", "AMZ" | "GOOG") => Some(Secrecy::Possible),
        ("AUTH" | "AUTHORIZATION" | "COOKIE" | "SIG", _) => Some(Secrecy::Possible),
        ("PASS" | "PAT" | "PWD", before) if !before.is_empty() => Some(Secrecy::Possible),
        _ => None,
    }
}

pub(super) fn hint(name: &str) -> Option<Hint> {
    let name = variable_name(name);
    let has = |list: &[&str]| name.split('_').any(|word| list.contains(&word));
    if has(SECRET_WORDS) {
        Some(Hint::Secret)
    } else if has(HASH_HINTS) {
        Some(Hint::Hash)
    } else {
        has(SECRET_HINTS).then_some(Hint::Secret)
    }
}

/// `--api-key` and `apiKey` as a variable: `API_KEY`.
pub(super) fn variable_name(name: &str) -> String {
    let mut variable = String::with_capacity(name.len());
    let mut after_lower_case = false;
    for letter in name.trim_start_matches('-').chars() {
        if after_lower_case && letter.is_ascii_uppercase() {
            variable.push('_');
        }
        after_lower_case = letter.is_ascii_lowercase();
        variable.push(if letter.is_ascii_alphanumeric() {
            letter.to_ascii_uppercase()
        } else {
            '_'
        });
    }
    variable
}

/// Whether `value` stands in for a secret, or says where one is, without being one.
pub(super) fn is_placeholder(value: &str) -> bool {
    value.starts_with(['$', '<', '{', '%'])
        || value.ends_with("...")
        || ["./", "../", "~/"]
            .iter()
            .any(|start| value.starts_with(start))
        || PLACEHOLDERS
            .iter()
            .any(|placeholder| value.eq_ignore_ascii_case(placeholder))
}
