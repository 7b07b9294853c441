//! The one door into the ledger: whatever passes it is stamped and cleared of secrets.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use ledger_readers::secrets::Redactor;
use ledger_schemas::{Readouts, Run};
use ledger_store::Sealed;
use serde_json::Value;

use crate::{Error, Project};

/// A baseline's file name is its run's name, escaped to up to three times this length.
const LONGEST_NAME: usize = 64;

/// The present time as runs store it. Its fixed width makes text order the same as time order.
pub fn now() -> String {
    stamp(Timestamp::now())
}

pub(crate) fn stamp(time: Timestamp) -> String {
    format!("{time:.9}")
}

/// `name`, if a run may be called that.
pub fn check_name(name: &str) -> Result<String, Error> {
    let valid = (1..=LONGEST_NAME).contains(&name.len())
        && !name.starts_with('@')
        && !name.contains(char::is_control);
    if valid {
        Ok(name.to_owned())
    } else {
        Err(Error::BadName(name.to_owned()))
    }
}

/// `path`, with the run's share in place of `{shard}`, so that the ranks of one job write different files.
pub(crate) fn out_path(path: &Path, run: &Run) -> PathBuf {
    let index = run.manifest.shard.as_ref().map_or(0, |shard| shard.index);
    path.to_str().map_or_else(
        || path.to_owned(),
        |path| path.replace("{shard}", &index.to_string()).into(),
    )
}

impl Project {
    /// Stamps `run`, redacts it, gives it its id, and adds it to the ledger and to the portable file `out`.
    pub fn save(&self, run: &mut Run, out: Option<&Path>) -> Result<(), Error> {
        run.manifest.saved = Some(now());
        let sealed = self.seal(run)?;
        self.keep(&sealed, out.map(|out| out_path(out, run)).as_deref())
    }

    pub(crate) fn seal(&self, run: &mut Run) -> Result<Sealed, Error> {
        redact(run);
        Ok(Sealed::new(run, &self.policy().store)?)
    }

    /// Writes to both places even if one fails, and to the temporary folder if nothing else will take the run.
    pub(crate) fn keep(&self, run: &Sealed, out: Option<&Path>) -> Result<(), Error> {
        let in_ledger = self.store().add(run);
        let in_file = out
            .map(|out| run.write_portable(out).map(|()| out.to_owned()))
            .transpose();
        match (in_ledger, in_file) {
            (Ok(()), Ok(_)) => Ok(()),
            (Ok(()), Err(cause)) => Err(Error::SavedElsewhere {
                cause,
                kept: self.store().folder().to_owned(),
            }),
            (Err(cause), Ok(Some(kept))) => Err(Error::SavedElsewhere { cause, kept }),
            (Err(cause), _) => {
                let kept = std::env::temp_dir().join(format!("ledger-{}.json", run.id().short()));
                Err(if run.write_portable(&kept).is_ok() {
                    Error::SavedElsewhere { cause, kept }
                } else {
                    cause.into()
                })
            }
        }
    }
}

/// Replaces the secrets in `run`.
///
/// Prompts and outputs are left as they are: they are the values, and two that differ must not become equal.
pub fn redact(run: &mut Run) {
    let redactor = &Redactor::from_environment();
    let manifest = &mut run.manifest;
    let mut facts = std::mem::take(&mut manifest.facts);
    for (path, value) in facts.clone().seen() {
        let mut value = value.clone();
        redact_value(&mut value, redactor);
        facts.set(path, value);
    }
    for (path, reason) in facts.clone().unknown() {
        facts.set_unknown(path, redactor.text(reason));
    }
    manifest.facts = facts;

    let errors = match &mut run.readouts {
        Readouts::Held(sequences) => Some(
            sequences
                .iter_mut()
                .filter_map(|sequence| sequence.error.as_mut()),
        ),
        Readouts::Withheld(_) => None,
    };
    let mut texts: Vec<&mut String> = run
        .texts
        .values_mut()
        .chain(errors.into_iter().flatten())
        .collect();
    texts.extend(
        manifest
            .capture_failures
            .iter_mut()
            .chain(&mut manifest.outcome.detail),
    );
    texts.extend(
        manifest
            .notes
            .iter_mut()
            .flat_map(|note| std::iter::once(&mut note.message).chain(&mut note.advice)),
    );
    if let Some(recipe) = &mut manifest.recipe {
        recipe.command = redactor.arguments(&recipe.command);
        texts.extend(recipe.variables.values_mut().chain(&mut recipe.endpoint));
    }
    texts
        .into_iter()
        .for_each(|text| redact_text(text, redactor));
}

fn redact_value(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => redact_text(text, redactor),
        // A list of words may be a command line, in which a secret is known by the flag before it.
        Value::Array(items) => {
            match items
                .iter()
                .map(|item| item.as_str().map(str::to_owned))
                .collect::<Option<Vec<_>>>()
            {
                Some(words) => *value = redactor.arguments(&words).into(),
                None => items
                    .iter_mut()
                    .for_each(|item| redact_value(item, redactor)),
            }
        }
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| redact_value(field, redactor)),
        _ => {}
    }
}

fn redact_text(text: &mut String, redactor: &Redactor) {
    if let Cow::Owned(redacted) = redactor.text(text) {
        *text = redacted;
    }
}
