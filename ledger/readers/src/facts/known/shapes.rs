//! Reads a value as the known fact that its name suggests, if it has that fact's shape.

use ledger_schemas::{FactKey, Group, Name, Precision};
use serde_json::Value;

use super::spellings::{self, Shape};
use crate::facts::values::{self, is_blank, is_commit};
use crate::leaves::is_version;
use crate::{device, json};

const SYSTEMS: &str =
    "linux darwin mac macos windows win32 ubuntu debian centos rhel rocky fedora posix nt";

/// Which of two fields to believe. The earlier wins, and within one standing the better spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::facts) enum Standing {
    /// What the engine really used.
    Resolved,
    Stated,
    /// What was asked for.
    Requested,
    /// Read out of a command line or a program's output.
    Inferred,
    /// A field under its own name, or one that leaves the choice open.
    Own,
}

/// What a field says about one fact: its value, or why that is unknown.
pub(in crate::facts) struct Claim {
    pub key: FactKey,
    pub value: Result<Value, String>,
    /// Its standing, then the place of its spelling.
    pub rank: (Standing, usize),
}

impl Claim {
    pub fn new(key: FactKey, value: impl Into<Value>, standing: Standing) -> Self {
        Self {
            key,
            value: Ok(value.into()),
            rank: (standing, 0),
        }
    }

    pub fn inferred(key: FactKey, value: impl Into<Value>) -> Self {
        Self::new(key, value, Standing::Inferred)
    }
}

/// A field that may be the fact `key`.
pub(super) struct Candidate<'a> {
    pub key: &'a FactKey,
    pub shape: Shape,
    pub rank: (Standing, usize),
}

impl Candidate<'_> {
    fn is(&self, value: impl Into<Value>) -> Claim {
        Claim {
            key: self.key.clone(),
            value: Ok(value.into()),
            rank: self.rank,
        }
    }

    fn is_unknown(&self, reason: String) -> Claim {
        Claim {
            key: self.key.clone(),
            value: Err(reason),
            rank: self.rank,
        }
    }

    /// The claims of `value`, the fact itself first. `None` if it has another shape.
    pub fn read(&self, value: &Value) -> Option<Vec<Claim>> {
        use Shape::*;
        let is_probe = matches!(self.shape, Model | Revision | Commit | Version | Gpus);
        let claim = match (self.shape, value) {
            (Any, value) => self.is(value.clone()),
            (Count, value) => self.is(json::whole(value)?),
            (CommandLine, value) => return Some(self.command(values::command(value)?)),
            (_, Value::Null) if is_probe => self.is_unknown("the file has null for it".into()),
            (_, Value::Null) => self.is(Value::Null),
            (_, Value::String(text)) if is_probe && is_blank(text) => {
                self.is_unknown(format!("the file has {text:?} for it"))
            }
            (_, Value::String(text)) => return self.read_text(text.trim()),
            (Version, Value::Number(number)) => return self.read_text(&number.to_string()),
            (Gpus, Value::Array(names)) if names.is_empty() => self.is(value.clone()),
            (Gpus, Value::Array(names)) => {
                let names: Vec<&str> = names.iter().map(Value::as_str).collect::<Option<_>>()?;
                return self.read_text(&names.join("\n"));
            }
            // One value for each device.
            (_, Value::Array(items)) if items.iter().all(|item| *item == items[0]) => {
                return self.read(items.first()?);
            }
            (_, Value::Array(items)) if items.iter().all(Value::is_string) => {
                self.is(value.clone())
            }
            _ => return None,
        };
        Some(vec![claim])
    }

    fn read_text(&self, text: &str) -> Option<Vec<Claim>> {
        use Shape::{Commit, Fingerprint, Gpus, Model, Platform, Revision, Version};
        Some(match self.shape {
            Model => self.model(text),
            Gpus => self.gpus(text)?,
            Platform => self.platform(text)?,
            Revision if ["main", "master", "latest", "HEAD"].contains(&text) => {
                vec![self.is_unknown(format!("the file names the branch {text:?}, which moves"))]
            }
            Commit if text.ends_with("-dirty") => {
                vec![
                    self.is(text.trim_end_matches("-dirty")),
                    Claim::inferred(FactKey::GitDirty, true),
                ]
            }
            Version => vec![
                self.is(text
                    .split_whitespace()
                    .take(2)
                    .find(|word| is_version(word))?),
            ],
            Shape::Precision if text == "auto" => {
                vec![Claim::new(self.key.clone(), text, Standing::Own)]
            }
            Shape::Precision => vec![self.is(precision(text))],
            Fingerprint => {
                let mut claims = vec![self.is(text)];
                if let Some(version) = text
                    .strip_prefix("vllm-")
                    .and_then(|rest| rest.split('-').next())
                {
                    claims.push(Claim::inferred(FactKey::EngineName, "vllm"));
                    claims.push(Claim::inferred(FactKey::EngineVersion, version));
                }
                claims
            }
            _ => vec![self.is(text)],
        })
    }

    /// A hub id, which may come with its commit: `org/m@851bf6e8`, or a path into the hub's cache.
    fn model(&self, text: &str) -> Vec<Claim> {
        let in_cache = || {
            let (id, commit) = text.split_once("models--")?.1.split_once("/snapshots/")?;
            Some((id.replacen("--", "/", 1), commit.trim_end_matches('/')))
        };
        let pinned = in_cache().or_else(|| {
            text.split_once('@')
                .map(|(id, commit)| (id.to_owned(), commit))
        });
        if let Some((id, commit)) = pinned.filter(|(_, commit)| is_commit(commit)) {
            return vec![self.is(id), Claim::inferred(FactKey::ModelRevision, commit)];
        }
        match values::split_path(text) {
            // Two checkpoints of one model often have the same file name, so the folder counts too.
            (folder, file) if file.ends_with(".gguf") && !folder.is_empty() => {
                vec![
                    self.is(file),
                    Claim::inferred(Group::Model.key("folder"), values::without_home(folder)),
                ]
            }
            _ => vec![self.is(text)],
        }
    }

    fn gpus(&self, text: &str) -> Option<Vec<Claim>> {
        // `cuda:0 (NVIDIA L4)`
        let text = if text.starts_with("cuda") {
            text.split_once('(')?.1.trim_end_matches(')')
        } else {
            text
        };
        let (names, driver) = device::gpu_line(text);
        if names.is_empty() || text == "cpu" {
            return None;
        }
        let mut claims = vec![self.is(names)];
        claims.extend(driver.map(|driver| Claim::inferred(FactKey::GpuDriver, driver)));
        Some(claims)
    }

    /// What Python's `platform()` gives, or a system's name. The system is only minor, so nothing else may pass for it.
    fn platform(&self, text: &str) -> Option<Vec<Claim>> {
        let Some(rest) = text.strip_prefix("Linux-").or(text.strip_prefix("linux ")) else {
            return Name::new(text).has(SYSTEMS).then(|| vec![self.is(text)]);
        };
        let (kernel, libc) = rest.split_once("-with-").unwrap_or((rest, ""));
        let kernel = kernel
            .trim_end_matches("-x86_64")
            .trim_end_matches("-aarch64");
        let mut claims = vec![Claim {
            key: FactKey::OsKernel,
            ..self.is(kernel)
        }];
        if !libc.is_empty() {
            claims.push(Claim::inferred(
                FactKey::OsLibc,
                libc.replace("glibc", "glibc-"),
            ));
        }
        Some(claims)
    }

    /// The command, and the known facts that its flags give.
    fn command(&self, words: Vec<String>) -> Vec<Claim> {
        let mut claims = vec![self.is(words.join(" "))];
        for (index, word) in words.iter().enumerate() {
            let flag = if word == "serve" {
                Some("model")
            } else {
                word.strip_prefix("--")
            };
            let next = words.get(index + 1).filter(|next| !next.starts_with("--"));
            let (name, text) = match (flag, flag.and_then(|flag| flag.split_once('=')), next) {
                (_, Some(attached), _) => attached,
                (Some(flag), None, Some(next)) => (flag, next.as_str()),
                _ => continue,
            };
            let value = json::parse(text)
                .ok()
                .filter(Value::is_number)
                .unwrap_or(text.into());
            let known = spellings::of(&Name::new(name))
                .iter()
                .find(|known| known.shape != Shape::CommandLine);
            if let Some(known) = known {
                let candidate = Candidate {
                    key: &known.key,
                    shape: known.shape,
                    rank: (Standing::Inferred, 0),
                };
                claims.extend(candidate.read(&value).unwrap_or_default());
            }
        }
        claims
    }
}

/// `torch.bfloat16` and `bf16` as `bfloat16`.
fn precision(text: &str) -> String {
    text.parse::<Precision>()
        .map_or(text.to_owned(), |known| known.to_string())
}
