//! Which files of a folder make one run. A folder is one run, unless it holds several manifests.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use ledger_schemas::{FactKey, Group, Manifest, PRODUCER_LOCK, PRODUCER_REPLY};

use super::names::uncompressed;
use super::parts::ReadFile;
use crate::harness::PRODUCER_DEVICE;

/// Manifests of more layouts than this are each taken for a run, and not compared with every other.
const MOST_LAYOUTS: usize = 200;

/// How nearly a file describes a run by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Completeness {
    /// Rows, a lock file, or replies that only name their model.
    None,
    /// A model, or a stack.
    Partial,
    /// Both.
    Whole,
}

/// All that the grouping needs of a file, so that a large folder is never in memory at once.
pub(super) struct Outline {
    pub path: PathBuf,
    completeness: Completeness,
    has_sequences: bool,
    /// Its producer and layout, by their place in [`Outlines::layouts`].
    layout: usize,
}

#[derive(Default)]
pub(super) struct Outlines {
    pub files: Vec<Outline>,
    /// Each different producer and layout among the manifests, and how many have it.
    layouts: Vec<(Manifest, usize)>,
}

/// The files of each run by their place among the outlines, its manifest first; and those of no run.
pub(super) struct Grouping {
    pub runs: Vec<Vec<usize>>,
    pub strays: Vec<usize>,
    /// Whether the one run is the whole folder.
    pub is_one_run: bool,
}

fn completeness(manifest: &Manifest) -> Completeness {
    if [PRODUCER_LOCK, PRODUCER_DEVICE].contains(&manifest.producer.as_str()) {
        return Completeness::None;
    }
    let (mut has_model, mut has_stack) = (false, false);
    for (key, _) in manifest.facts.keyed() {
        has_model |= *key.unstaged() == FactKey::ModelId;
        has_stack = has_stack
            || [Group::Packages, Group::Gpu, Group::Python]
                .iter()
                .any(|group| key.unstaged().is_in(*group));
    }
    match (has_model, has_stack) {
        (true, true) => Completeness::Whole,
        (true, false) if manifest.producer == PRODUCER_REPLY => Completeness::None,
        (false, false) => Completeness::None,
        _ => Completeness::Partial,
    }
}

impl Outlines {
    pub fn push(&mut self, file: &ReadFile) {
        let run = &file.content.run;
        let completeness = completeness(&run.manifest);
        let layout = if completeness == Completeness::None {
            0
        } else {
            self.count_layout(&run.manifest)
        };
        self.files.push(Outline {
            path: file.path.clone(),
            completeness,
            has_sequences: !run.sequences().is_empty(),
            layout,
        });
    }

    fn count_layout(&mut self, manifest: &Manifest) -> usize {
        let mut bare = Manifest {
            producer: manifest.producer.clone(),
            ..Manifest::default()
        };
        bare.facts.set(
            FactKey::Layout,
            manifest.facts.value(FactKey::Layout).cloned(),
        );
        let place = match self.layouts.iter().position(|(known, _)| *known == bare) {
            Some(place) => place,
            None if self.layouts.len() == MOST_LAYOUTS => MOST_LAYOUTS - 1,
            None => {
                self.layouts.push((bare, 0));
                self.layouts.len() - 1
            }
        };
        self.layouts[place].1 += 1;
        place
    }

    /// The manifests that are each a run of their own: those of which the folder has another of the same kind.
    fn heads(&self) -> Vec<usize> {
        let count_alike = |(layout, _): &(Manifest, usize)| -> usize {
            self.layouts
                .iter()
                .filter(|(other, _)| layout.shares_producer_with(other))
                .map(|(_, count)| count)
                .sum()
        };
        let alike: Vec<usize> = self.layouts.iter().map(count_alike).collect();
        let whole = self
            .files
            .iter()
            .filter(|file| file.completeness == Completeness::Whole)
            .count();
        let is_head = |file: &Outline| match file.completeness {
            Completeness::None => false,
            Completeness::Whole if whole > 1 => true,
            _ => alike[file.layout] > 1,
        };
        (0..self.files.len())
            .filter(|&index| is_head(&self.files[index]))
            .collect()
    }

    pub fn group(&self) -> Grouping {
        let heads = self.heads();
        let mut others: Vec<usize> = (0..self.files.len())
            .filter(|index| heads.binary_search(index).is_err())
            .collect();
        if heads.is_empty() {
            others.sort_by_key(|&index| {
                (
                    std::cmp::Reverse(self.files[index].completeness),
                    self.files[index].has_sequences,
                )
            });
            return Grouping {
                runs: vec![others],
                strays: Vec::new(),
                is_one_run: true,
            };
        }
        let owners = Owners::new(heads.iter().map(|&head| self.files[head].path.as_path()));
        let mut grouping = Grouping {
            runs: heads.iter().map(|&head| vec![head]).collect(),
            strays: Vec::new(),
            is_one_run: false,
        };
        for index in others {
            match owners.of(&self.files[index].path) {
                Some(run) => grouping.runs[run].push(index),
                None if self.files[index].has_sequences => grouping.runs.push(vec![index]),
                None => grouping.strays.push(index),
            }
        }
        grouping
    }
}

/// The runs whose manifests lie in one folder, by the stem of that file: as it is written, and backwards.
type ByStem = [BTreeMap<(Vec<u8>, usize), usize>; 2];

/// Finds the manifest that lies nearest to a file, and is named most like it.
struct Owners<'a>(HashMap<&'a Path, ByStem>);

fn stems(path: &Path) -> [Vec<u8>; 2] {
    let forwards = uncompressed(path)
        .file_stem()
        .unwrap_or_default()
        .as_encoded_bytes()
        .to_vec();
    let backwards = forwards.iter().rev().copied().collect();
    [forwards, backwards]
}

impl<'a> Owners<'a> {
    fn new(manifests: impl Iterator<Item = &'a Path>) -> Self {
        let mut by_folder: HashMap<&Path, ByStem> = HashMap::new();
        for (run, path) in manifests.enumerate() {
            let sorted = by_folder.entry(path.parent().unwrap_or(path)).or_default();
            for (sorted, stem) in sorted.iter_mut().zip(stems(path)) {
                sorted.insert((stem, run), run);
            }
        }
        Self(by_folder)
    }

    /// The run that `file` belongs to, unless two have an equal claim.
    fn of(&self, file: &Path) -> Option<usize> {
        let sorted = file
            .ancestors()
            .skip(1)
            .find_map(|folder| self.0.get(folder))?;
        // In a sorted list, the stems with the longest common start are the neighbours. Two a side reveal a tie.
        let mut likeness: BTreeMap<usize, usize> = BTreeMap::new();
        for (sorted, stem) in sorted.iter().zip(stems(file)) {
            let here = (stem, 0);
            for ((other, _), run) in sorted
                .range(..&here)
                .rev()
                .take(2)
                .chain(sorted.range(&here..).take(2))
            {
                let common = other
                    .iter()
                    .zip(&here.0)
                    .take_while(|(a, b)| a == b)
                    .count();
                let best = likeness.entry(*run).or_default();
                *best = common.max(*best);
            }
        }
        let most = *likeness.values().max()?;
        likeness.retain(|_, common| *common == most);
        likeness
            .keys()
            .next()
            .copied()
            .filter(|_| likeness.len() == 1)
    }
}
