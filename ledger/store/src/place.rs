//! Which files under `runs/` are the ledger's. The user may keep others beside them.

use std::fmt::Write;

use ledger_schemas::Digest;
use percent_encoding::percent_decode_str;

/// A committed file of the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The entry of a run.
    Entry(Digest),
    /// A blob.
    Blob(Digest),
    /// The baseline of a name.
    Baseline(String),
    /// A signature on a run, with a word that tells its key from others.
    Signature(Digest, String),
    /// A vouch for a run, with the hash of the vouch.
    Vouch(Digest, String),
    /// The redaction of a blob, with the hash of the redaction.
    Redaction(Digest, String),
}

impl Place {
    /// What the file at `path`, relative to `runs/`, is; `None` if it is not the ledger's.
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.split_once('/') {
            None => Self::Entry(path.strip_suffix(".json")?.parse().ok()?),
            Some((_, name)) if name.contains('/') => return None,
            Some(("blobs", name)) => Self::Blob(name.strip_suffix(".zst")?.parse().ok()?),
            Some(("baselines", name)) => Self::Baseline(unescape(name.strip_suffix(".baseline")?)?),
            Some(("signatures", name)) => {
                let (run, key) = digest_and_word(name.strip_suffix(".sig")?)?;
                Self::Signature(run, key)
            }
            Some(("vouches", name)) => {
                let (run, hash) = digest_and_word(name.strip_suffix(".json")?)?;
                Self::Vouch(run, hash)
            }
            Some(("redactions", name)) => {
                let (blob, hash) = digest_and_word(name.strip_suffix(".json")?)?;
                Self::Redaction(blob, hash)
            }
            Some(_) => return None,
        })
    }

    /// Its path, relative to `runs/`.
    pub fn path(&self) -> String {
        match self {
            Self::Entry(id) => format!("{id}.json"),
            Self::Blob(hash) => format!("blobs/{hash}.zst"),
            Self::Baseline(name) => format!("baselines/{}.baseline", escape(name)),
            Self::Signature(run, key) => format!("signatures/{run}.{}.sig", escape(key)),
            Self::Vouch(run, hash) => format!("vouches/{run}.{}.json", escape(hash)),
            Self::Redaction(blob, hash) => format!("redactions/{blob}.{}.json", escape(hash)),
        }
    }
}

/// The two parts of `DIGEST.WORD`.
fn digest_and_word(stem: &str) -> Option<(Digest, String)> {
    let (digest, word) = stem.split_once('.')?;
    Some((digest.parse().ok()?, unescape(word)?))
}

/// Any name as one harmless file name.
fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for (index, c) in name.chars().enumerate() {
        if !c.is_ascii()
            || c.is_ascii_alphanumeric()
            || "-_+".contains(c)
            || (c == '.' && index > 0)
        {
            escaped.push(c);
        } else {
            let _ = write!(escaped, "%{:02X}", c as u8);
        }
    }
    escaped
}

/// The inverse of [`escape`], which refuses any other spelling so that one name has one file.
fn unescape(escaped: &str) -> Option<String> {
    let name = percent_decode_str(escaped).decode_utf8().ok()?;
    (escape(&name) == escaped).then(|| name.into_owned())
}
