//! What passes between the parts of `record`. None of it is stored in this form.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{Facts, Finding, Run};

/// Facts on their way into a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observations {
    /// What was and was not observed.
    pub facts: Facts,
    /// The text behind a digest, by the path of that fact.
    pub texts: BTreeMap<String, String>,
    /// What the user should know.
    pub notes: Vec<Finding>,
}

impl Observations {
    /// Adds `other`, which wins where both have a path.
    pub fn extend(&mut self, other: Observations) {
        self.facts.extend(other.facts);
        self.texts.extend(other.texts);
        self.notes.extend(other.notes);
    }

    /// Moves everything into `run`.
    pub fn add_to(self, run: &mut Run) {
        run.manifest.facts.extend(self.facts);
        run.texts.extend(self.texts);
        run.manifest.notes.extend(self.notes);
    }
}

/// What a command was seen to use, for the probes to fingerprint. Paths are absolute.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// Each distinct Python that ran, in the order in which they started.
    pub interpreters: Vec<Interpreter>,
    /// The first-party source files that ran.
    pub code: Vec<SourceFile>,
    /// The first-party data files that were read before any write to them.
    pub read: Vec<PathBuf>,
    /// The first-party files that were written.
    pub written: Vec<PathBuf>,
    /// Every shared library that was mapped.
    pub libraries: Vec<PathBuf>,
    /// The models that were loaded, in order.
    pub models: Vec<ModelUse>,
}

/// A Python that ran.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interpreter {
    /// `sys.executable`.
    pub executable: PathBuf,
    /// `sys.prefix`.
    pub prefix: PathBuf,
    /// Such as `3.12.1`.
    pub version: String,
    /// `sys.path`, without the folders that packages add to expose copies that they vendor.
    pub search_path: Vec<PathBuf>,
}

/// A source file as it was when it ran; the user may edit it while a long run goes on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceFile {
    /// Where it was.
    pub path: PathBuf,
    /// What it held.
    pub content: Vec<u8>,
}

/// A model, tokenizer and adapter that were loaded together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelUse {
    /// The weights.
    pub weights: Source,
    /// The tokenizer, where it came from somewhere else.
    pub tokenizer: Option<Source>,
    /// The adapters, in order.
    pub adapters: Vec<Source>,
}

/// Where a model's files came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// The hub id or path, as the program gave it.
    pub id: String,
    /// The hub revision: the commit if it is known, else what was asked for.
    pub revision: Option<String>,
    /// The folder or GGUF file, if it is known.
    pub path: Option<PathBuf>,
}
