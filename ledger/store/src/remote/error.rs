//! What can go wrong with an object store, in words that are fit for a public report.

use std::error::Error;

/// A server's own words are cut to this many characters.
const LONGEST_CAUSE: usize = 240;
/// Where the clouds' clients ask for a key when the environment gives none.
const METADATA_SERVICES: [&str; 2] = ["169.254.169.254", "metadata.google.internal"];

/// A blob that the object store cannot take or give.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum RemoteError {
    #[error("remote under [store] in ledger.toml names no object store: {0}")]
    BadUrl(&'static str),
    #[error("the object store {url} cannot be used: {cause}")]
    Unavailable { url: String, cause: String },
    #[error("they have not been pushed to {url}")]
    Absent { url: String },
    #[error("{object} was altered: its content does not match the hash in its name")]
    Altered { object: String },
}

impl RemoteError {
    pub(super) fn unavailable(url: &str, error: &dyn Error) -> Self {
        Self::Unavailable {
            url: url.to_owned(),
            cause: cause_of(error),
        }
    }
}

/// The innermost cause. The outer ones hold timings and retry counts, which help nobody.
fn cause_of(error: &dyn Error) -> String {
    let whole = error.to_string();
    if METADATA_SERVICES.iter().any(|host| whole.contains(host)) {
        return "no credentials were found in the environment's AWS_, GOOGLE_ or AZURE_ variables, and this machine has none of its own".to_owned();
    }
    let mut innermost = error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }
    without_echo(&innermost.to_string())
}

/// A refusal may quote the whole request, with its session token, so only its code and first line are kept.
fn without_echo(text: &str) -> String {
    let element = |name: &str| {
        let (_, rest) = text.split_once(&format!("<{name}>"))?;
        rest.split(['<', '\n']).next()
    };
    let cause = match (element("Code"), element("Message")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        (Some(code), None) => code.to_owned(),
        (None, _) => text.split(['<', '\n']).next().unwrap_or(text).to_owned(),
    };
    let cause = cause.trim_end_matches([' ', ':', '.', '\r']);
    cause.chars().take(LONGEST_CAUSE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_code_and_drops_the_request_that_it_quotes() {
        let refusal = "403 Forbidden: <?xml version=\"1.0\"?>\n<Error><Code>SignatureDoesNotMatch</Code>\
            <Message>Check your key.</Message><CanonicalRequest>x-amz-security-token:hunter2</CanonicalRequest></Error>";
        assert_eq!(
            without_echo(refusal),
            "SignatureDoesNotMatch: Check your key"
        );
        assert_eq!(
            without_echo("502 Bad Gateway: <html>hunter2"),
            "502 Bad Gateway"
        );
    }
}
