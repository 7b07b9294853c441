//! What a run keeps of the files that git carries: the text of small inputs, and the digest that git's copy has.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use ledger_schemas::{Facts, Group, Observations};

use crate::code::as_text;
use crate::digest::{Identity, sha256_bytes};
use crate::git::{self, Tree};
use crate::own_files::{absolute, is_first_party};
use crate::task::output_text;

/// Inputs up to this size are mostly configs and prompts, whose diff tells what changed.
const LARGEST_TEXT: u64 = 64 << 10;
const MOST_TEXT_BYTES: u64 = 256 << 10;
/// A file with Windows line endings shows one within this many bytes, as git assumes too when it looks for text.
const HEAD: u64 = 8000;
const LARGEST_CONVERTED: u64 = 256 << 20;

/// Keeps the text of the smallest inputs that git tracks, so that a change to one gets a diff. They are in git already.
pub(crate) fn keep_input_texts(root: &Path, tree: &Tree, observations: &mut Observations) {
    let mut small = Vec::new();
    for (name, digest) in observations.facts.under(Group::InputFiles) {
        let path = absolute(root, name);
        if let Some(file) =
            Identity::of(&path).filter(|file| file.size <= LARGEST_TEXT && tree.tracks(&path))
        {
            small.push((file.size, name, path, digest.as_str()));
        }
    }
    small.sort();
    let mut total = 0;
    for (size, name, path, digest) in small {
        // Many tiny files are a data set, and each costs a line of the blob.
        total += size.max(LARGEST_TEXT / 16);
        if total > MOST_TEXT_BYTES {
            break;
        }
        let content = fs::read(path).unwrap_or_default();
        if let Some(text) = as_text(&content).filter(|_| digest == Some(&sha256_bytes(&content))) {
            observations
                .texts
                .insert(Group::InputFiles.key(name).into(), text.to_owned());
        }
    }
}

/// `git.stored.PATH` for each hashed file whose line endings git converts, so that a clone with others can check it.
pub(crate) fn stored_digests(root: &Path, facts: &Facts) -> Facts {
    let locks = facts
        .under(Group::Locks)
        .filter_map(|(name, digest)| Some((name.strip_suffix(".sha256")?, digest)));
    let hashed = facts
        .under(Group::CodeFiles)
        .chain(facts.under(Group::InputFiles))
        .chain(locks);
    let mut candidates = Vec::new();
    for (name, digest) in hashed {
        let path = absolute(root, name);
        if has_windows_line_ending(&path) && is_first_party(root, &path) {
            candidates.push((name, digest.as_str(), path));
        }
    }
    let mut stored = Facts::default();
    if candidates.is_empty() {
        return stored;
    }
    let paths: Vec<&PathBuf> = candidates.iter().map(|(_, _, path)| path).collect();
    let ids = |flags: &[&str]| {
        output_text(
            git::command(root)
                .arg("hash-object")
                .args(flags)
                .arg("--")
                .args(&paths),
        )
    };
    let (Ok(converted), Ok(plain)) = (ids(&[]), ids(&["--no-filters"])) else {
        return stored;
    };
    for ((name, digest, path), (converted, plain)) in
        candidates.iter().zip(converted.lines().zip(plain.lines()))
    {
        let content = if converted == plain {
            Vec::new()
        } else {
            fs::read(path).unwrap_or_default()
        };
        if converted != plain && *digest == Some(&sha256_bytes(&content)) {
            stored.set(
                Group::GitStored.key(name),
                sha256_bytes(&with_unix_line_endings(&content)),
            );
        }
    }
    stored
}

fn has_windows_line_ending(path: &Path) -> bool {
    if Identity::of(path).is_none_or(|file| file.size > LARGEST_CONVERTED) {
        return false;
    }
    let mut head = Vec::with_capacity(HEAD as usize);
    let is_read = File::open(path)
        .and_then(|file| file.take(HEAD).read_to_end(&mut head))
        .is_ok();
    is_read && !head.contains(&0) && head.windows(2).any(|pair| pair == b"\r\n")
}

fn with_unix_line_endings(content: &[u8]) -> Vec<u8> {
    let mut converted = Vec::with_capacity(content.len());
    for line in content.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(text) => converted.extend([text, b"\n"].concat()),
            None => converted.extend(line),
        }
    }
    converted
}
