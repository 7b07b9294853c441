//! Joins the interpreters, libraries and files of every process into one trace.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ledger_schemas::{Finding, Interpreter, Listing, ModelUse, SourceFile, Trace};

use super::HOME;
use super::journal::{Event, JournalError};

#[derive(Default)]
pub(super) struct Files {
    /// What needs no joining.
    pub trace: Trace,
    imports: BTreeSet<String>,
    interpreters: Vec<Interpreter>,
    libraries: BTreeSet<PathBuf>,
    code: BTreeMap<PathBuf, Vec<u8>>,
    edited: BTreeSet<PathBuf>,
    /// The time of the first read of each file.
    read: BTreeMap<PathBuf, u64>,
    /// The time of the first write.
    written: BTreeMap<PathBuf, u64>,
}

impl Files {
    pub fn interpreter(&mut self, event: &mut Event) -> Result<(), JournalError> {
        let (executable, prefix, version) = (event.path()?, event.path()?, event.text()?);
        // `python` and `python3` of one environment are one interpreter.
        let known = self
            .interpreters
            .iter()
            .position(|known| known.prefix == prefix && known.version == version);
        let index = known.unwrap_or_else(|| {
            self.interpreters.push(Interpreter {
                executable,
                prefix,
                version,
                search_path: Vec::new(),
            });
            self.interpreters.len() - 1
        });
        // A later report has what the script put in front; what only an earlier one has still counts.
        let mut path: Vec<_> = event
            .paths()
            .filter(|entry| !entry.ends_with(HOME))
            .collect();
        let earlier = &mut self.interpreters[index].search_path;
        earlier.retain(|entry| !path.contains(entry));
        path.append(earlier);
        *earlier = path;
        Ok(())
    }

    pub fn libraries(&mut self, event: &mut Event) {
        self.libraries.extend(event.paths());
    }

    pub fn code(&mut self, event: &mut Event) -> Result<(), JournalError> {
        let (path, content) = (event.path()?, event.bytes()?);
        match self.code.entry(path) {
            Entry::Vacant(entry) => drop(entry.insert(content)),
            Entry::Occupied(entry) if *entry.get() != content => {
                self.edited.insert(entry.key().clone());
            }
            Entry::Occupied(_) => {}
        }
        Ok(())
    }

    pub fn imports(&mut self, event: &mut Event) {
        while let Ok(name) = event.text() {
            self.imports.insert(name);
        }
    }

    /// The first process to read a variable had it from the command. A later one may have it from the first.
    pub fn variable(&mut self, event: &mut Event) -> Result<(), JournalError> {
        let (name, value) = (event.text()?, event.text().ok());
        self.trace.variables.entry(name).or_insert(value);
        Ok(())
    }

    /// Ranks may each see one GPU, so their lists are joined.
    pub fn devices(&mut self, variable: String, list: &str) {
        let known = self.trace.devices.entry(variable).or_default();
        let is_first = known.is_empty();
        let mut items: Vec<&str> = known.split(',').filter(|item| !item.is_empty()).collect();
        items.extend(list.split(','));
        if !is_first {
            items.sort_by_key(|item| (item.len(), *item));
            items.dedup();
        }
        *known = items.join(",");
    }

    pub fn listed(&mut self, event: &mut Event) -> Result<(), JournalError> {
        let (folder, pattern, lister, names) =
            (event.path()?, event.text()?, event.text()?, event.text()?);
        let names = names.split('/').filter(|name| !name.is_empty());
        self.trace.listings.push(Listing {
            folder,
            pattern,
            by_user: lister == "user",
            names: names.map(str::to_owned).collect(),
        });
        Ok(())
    }

    pub fn read(&mut self, time: u64, path: PathBuf) {
        keep_earliest(&mut self.read, path, time);
    }

    pub fn written(&mut self, time: u64, path: PathBuf) {
        keep_earliest(&mut self.written, path, time);
    }

    pub fn written_elsewhere(&mut self, event: &mut Event) -> Result<(), JournalError> {
        let (path, writer) = (event.path()?, event.text()?);
        self.trace.written_elsewhere.push((path, writer == "user"));
        Ok(())
    }

    pub fn finish(mut self, models: Vec<ModelUse>, notes: &mut Vec<Finding>) -> Trace {
        notes.extend(self.edited.iter().map(|path| {
            let message = format!(
                "{} changed while the command ran; its first version is recorded.",
                path.display()
            );
            Finding::warning("code-changed-in-run", message)
        }));
        self.trace
            .absent
            .retain(|path| !self.written.contains_key(path));
        let is_input = |(path, time): &(PathBuf, u64)| {
            self.written.get(path).is_none_or(|written| time < written)
                && !self.code.contains_key(path)
        };
        Trace {
            interpreters: self.interpreters,
            read: self
                .read
                .into_iter()
                .filter(is_input)
                .map(|(path, _)| path)
                .collect(),
            // Temporary files have gone by now.
            written: self
                .written
                .into_keys()
                .filter(|path| path.is_file())
                .collect(),
            code: self
                .code
                .into_iter()
                .map(|(path, content)| SourceFile { path, content })
                .collect(),
            libraries: self.libraries.into_iter().collect(),
            models,
            imports: self.imports.into_iter().collect(),
            ..self.trace
        }
    }
}

fn keep_earliest(times: &mut BTreeMap<PathBuf, u64>, path: PathBuf, time: u64) {
    times
        .entry(path)
        .and_modify(|first| *first = time.min(*first))
        .or_insert(time);
}
