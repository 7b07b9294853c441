//! Signatures on runs, made and checked by `ssh-keygen`, which brings agents, hardware keys and certificates.
//!
//! The message is the run's id, which covers all of the run.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use ledger_schemas::{Digest, Finding, Progress, matches_pattern};
use tempfile::TempDir;

use super::error::ReviewError;
use super::git::Repository;
use super::intake::stored;
use super::wording::some_of;
use crate::{Error, Project};

/// Keeps a signature on a run from standing for one on a commit or a file, and the reverse.
const NAMESPACE: &str = "inference-ledger";
const USUAL_KEYS: &[&str] = &[
    "id_ed25519",
    "id_ecdsa",
    "id_ed25519_sk",
    "id_ecdsa_sk",
    "id_rsa",
];

/// What `sign` did.
#[derive(Debug)]
pub struct Signed {
    /// The run.
    pub run: Digest,
    /// The key's fingerprint.
    pub key: String,
    /// The signature's file.
    pub path: PathBuf,
}

/// A run's id in a file, for `ssh-keygen`.
struct Message {
    folder: TempDir,
    path: PathBuf,
}

impl Message {
    fn new(id: &Digest) -> Result<Self, Error> {
        let folder = tempfile::tempdir().map_err(Error::io("create a temporary folder"))?;
        let path = folder.path().join("id");
        fs::write(&path, id.as_str()).map_err(Error::io("write a temporary file"))?;
        Ok(Self { folder, path })
    }

    /// Writes `content` beside the message, without the carriage returns that a checkout may have added to it.
    fn put(&self, name: &str, content: &[u8]) -> Result<PathBuf, Error> {
        let path = self.folder.path().join(name);
        let text = String::from_utf8_lossy(content).replace("\r\n", "\n");
        fs::write(&path, text).map_err(Error::io("write a temporary file"))?;
        Ok(path)
    }

    /// What `ssh-keygen -Y` prints for `operation` on `signature`, if it succeeds.
    fn ask(
        &self,
        operation: &str,
        signature: &Path,
        more: &[&OsStr],
    ) -> Result<Option<String>, Error> {
        let message = File::open(&self.path).map_err(Error::io("read a temporary file"))?;
        let output = run(ssh_keygen(operation)
            .arg("-s")
            .arg(signature)
            .args(more)
            .stdin(message))?;
        Ok(output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned()))
    }

    /// The fingerprint of the key that made `signature`, if that is a signature on this message.
    fn key_of(&self, signature: &Path) -> Result<Option<String>, Error> {
        Ok(self
            .ask("check-novalidate", signature, &[])?
            .and_then(|answer| Some(answer.split_whitespace().last()?.to_owned())))
    }
}

fn ssh_keygen(operation: &str) -> Command {
    let mut command = Command::new("ssh-keygen");
    command.args(["-Y", operation, "-n", NAMESPACE]);
    command
}

fn run(command: &mut Command) -> Result<Output, Error> {
    command
        .output()
        .map_err(Error::io("run ssh-keygen, which comes with OpenSSH"))
}

/// Signs the run `spec` with `key`, or else with git's signing key, or else with the user's usual SSH key.
pub fn sign(
    project: &Project,
    spec: &str,
    key: Option<&Path>,
    progress: &dyn Progress,
) -> Result<Signed, ReviewError> {
    let (_, id) = stored(project, spec, None, progress)?;
    let message = Message::new(&id)?;
    let key = key.map_or_else(
        || default_key(project, message.folder.path()),
        |key| Ok(key.to_owned()),
    )?;
    let output = run(ssh_keygen("sign")
        .arg("-f")
        .arg(&key)
        .arg(&message.path)
        .stdin(std::process::Stdio::inherit()))?;

    let made = message.path.with_extension("sig");
    let Some(fingerprint) = message.key_of(&made)? else {
        let complaint = String::from_utf8_lossy(&output.stderr)
            .trim()
            .lines()
            .last()
            .unwrap_or_default()
            .to_owned();
        return Err(ReviewError::Signing {
            key: key.display().to_string(),
            complaint,
        });
    };
    // Most kinds of key never sign twice alike, and replacing a signature would rewrite the ledger.
    for path in project.store().signatures(&id)? {
        let content = fs::read(&path).map_err(Error::io(format!("read {}", path.display())))?;
        if message.key_of(&message.put("earlier", &content)?)?.as_ref() == Some(&fingerprint) {
            return Ok(Signed {
                run: id,
                key: fingerprint,
                path,
            });
        }
    }
    let signature = fs::read(&made).map_err(Error::io("read the signature"))?;
    let path = project.store().put_signature(
        &id,
        Digest::of(fingerprint.as_bytes()).short(),
        &signature,
    )?;
    Ok(Signed {
        run: id,
        key: fingerprint,
        path,
    })
}

fn default_key(project: &Project, scratch: &Path) -> Result<PathBuf, ReviewError> {
    let repository = Repository::around(project);
    let root = &repository.top;
    let configured = repository
        .ask(["config", "--type=path", "user.signingkey"])
        .unwrap_or_default();
    // The setting may hold a public key itself, whose private half is in an agent.
    if let Some(public) = configured
        .strip_prefix("key::")
        .or(configured.starts_with("ssh-").then_some(&configured))
    {
        let path = scratch.join("key.pub");
        fs::write(&path, public).map_err(Error::io("write a temporary file"))?;
        return Ok(path);
    }
    let uses_ssh = repository
        .ask(["config", "gpg.format"])
        .is_ok_and(|format| format == "ssh");
    if !configured.is_empty() && (uses_ssh || root.join(&configured).is_file()) {
        return Ok(root.join(configured));
    }
    let folder = std::env::home_dir().ok_or(ReviewError::NoKey)?.join(".ssh");
    USUAL_KEYS
        .iter()
        .map(|name| folder.join(name))
        .find(|key| key.is_file())
        .ok_or(ReviewError::NoKey)
}

/// A file of allowed signers.
pub(super) struct Trusted {
    /// What a message calls it.
    pub name: String,
    pub content: Option<Vec<u8>>,
}

impl Trusted {
    /// A failure unless, for each of `required`, one of `signatures` is on `id` and by that allowed signer.
    pub fn check(
        &self,
        id: Option<&Digest>,
        signatures: &[Vec<u8>],
        required: &[String],
    ) -> Result<Option<Finding>, Error> {
        let Some(id) = id else {
            let message = "the policy asks for signatures, and this run is not in the ledger";
            return Ok(Some(
                Finding::failure("unsigned", message).advise("`ledger sign` adds it."),
            ));
        };
        let Some(allowed) = &self.content else {
            let message = format!(
                "the policy asks for signatures, and {} does not exist",
                self.name
            );
            let advice = "Merge that file first, or name another under [signing] in ledger.toml.";
            return Ok(Some(Finding::failure("no-signers", message).advise(advice)));
        };
        let message = Message::new(id)?;
        let allowed = message.put("allowed", allowed)?;
        let mut files = Vec::new();
        for (number, signature) in signatures.iter().enumerate() {
            files.push(message.put(&format!("{number}.sig"), signature)?);
        }

        let mut missing = Vec::new();
        'signers: for pattern in required {
            for file in &files {
                if is_by(&message, file, &allowed, pattern)? {
                    continue 'signers;
                }
            }
            missing.push(pattern);
        }
        if missing.is_empty() {
            return Ok(None);
        }
        let mut present = Vec::new();
        for file in &files {
            present.push(match message.key_of(file)? {
                Some(key) => format!("one by key {key}"),
                None => "one that is not valid for it".to_owned(),
            });
        }
        Ok(Some(self.refusal(id, &some_of(&missing), &present)))
    }

    /// The failure for a run that lacks the signers `missing`, and has the signatures that `present` describes.
    fn refusal(&self, id: &Digest, missing: &str, present: &[String]) -> Finding {
        let advice = format!(
            "Have a required signer run `ledger sign {}`, and commit runs/.",
            id.short()
        );
        if present.is_empty() {
            let message = format!("the run is not signed, and the policy asks for {missing}");
            return Finding::failure("unsigned", message).advise(advice);
        }
        let message = format!(
            "the run has no signature by a key that {} trusts for {missing}; it has {}",
            self.name,
            some_of(present)
        );
        let advice = format!(
            "{advice} A new key counts once it is merged; if its line limits namespaces, add {NAMESPACE}."
        );
        Finding::failure("untrusted-signer", message).advise(advice)
    }
}

/// Whether `signature` is valid, and by a key that `allowed` gives to a principal who matches `pattern`.
fn is_by(
    message: &Message,
    signature: &Path,
    allowed: &Path,
    pattern: &str,
) -> Result<bool, Error> {
    let list = ["-f".as_ref(), allowed.as_os_str()];
    let principals = if pattern.contains('*') {
        message
            .ask("find-principals", signature, &list)?
            .unwrap_or_default()
    } else {
        pattern.to_owned()
    };
    for principal in principals
        .lines()
        .filter(|principal| matches_pattern(pattern, principal))
    {
        if message
            .ask(
                "verify",
                signature,
                &[list, ["-I".as_ref(), principal.as_ref()]].concat(),
            )?
            .is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}
