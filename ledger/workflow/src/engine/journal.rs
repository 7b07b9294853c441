//! Finished sequences, written as they come, so that the same call can go on after any kind of death.
//!
//! A journal is named by a digest of everything that decides its values. Each line carries a checksum, so a torn
//! or damaged one only costs its sequence.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use ledger_engine::{Draw, Finish, Output, Pool, Seen};
use ledger_schemas::Digest;
use serde::{Deserialize, Serialize};

const FINISHES: [Finish; 3] = [Finish::Length, Finish::Stop, Finish::NonFinite];

/// Floats are held as their bits.
#[derive(Serialize, Deserialize)]
struct Line {
    index: usize,
    device: String,
    finish: usize,
    tokens: Vec<u32>,
    logprobs: Vec<u32>,
    others: Vec<Vec<(u32, u32)>>,
    shortfalls: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    draws: Vec<SavedDraw>,
}

#[derive(Serialize, Deserialize)]
struct SavedDraw {
    position: usize,
    pools: Vec<(u32, u32, u8)>,
    chosen: usize,
    end_logit: u32,
}

impl From<&Draw> for SavedDraw {
    fn from(draw: &Draw) -> Self {
        let saved = |pool: &Pool| (pool.logit.to_bits(), pool.count, pool.seen.0);
        Self {
            position: draw.position,
            pools: draw.pools.iter().map(saved).collect(),
            chosen: draw.chosen,
            end_logit: draw.end_logit.to_bits(),
        }
    }
}

impl From<SavedDraw> for Draw {
    fn from(saved: SavedDraw) -> Self {
        let pool = |(logit, count, seen)| Pool {
            logit: f32::from_bits(logit),
            count,
            seen: Seen(seen),
        };
        Self {
            position: saved.position,
            pools: saved.pools.into_iter().map(pool).collect(),
            chosen: saved.chosen,
            end_logit: f32::from_bits(saved.end_logit),
        }
    }
}

/// One finished job: its index, the device that did it, and its result.
pub type Entry = (usize, String, Output);

pub struct Journal {
    path: PathBuf,
    file: File,
}

fn convert<A: Copy, B>(others: &[Vec<(u32, A)>], value: fn(A) -> B) -> Vec<Vec<(u32, B)>> {
    others
        .iter()
        .map(|position| {
            position
                .iter()
                .map(|&(id, logprob)| (id, value(logprob)))
                .collect()
        })
        .collect()
}

fn parse(text: &[u8]) -> Option<Entry> {
    let (checksum, json) = str::from_utf8(text).ok()?.split_once(' ')?;
    let line: Line = serde_json::from_str(json)
        .ok()
        .filter(|_| Digest::of(json.as_bytes()).short() == checksum)?;
    let floats = |bits: Vec<u32>| bits.into_iter().map(f32::from_bits).collect();
    let output = Output {
        tokens: line.tokens,
        logprobs: floats(line.logprobs),
        others: convert(&line.others, f32::from_bits),
        shortfalls: floats(line.shortfalls),
        draws: line.draws.into_iter().map(Draw::from).collect(),
        finish: *FINISHES.get(line.finish)?,
    };
    Some((line.index, line.device, output))
}

impl Journal {
    /// Opens or starts the journal `key` in `folder`, and returns what it holds.
    pub fn open(folder: &Path, key: &Digest) -> io::Result<(Self, Vec<Entry>)> {
        fs::create_dir_all(folder)?;
        let path = folder.join(key.as_str());
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path)?;
        let entries = BufReader::new(&file)
            .split(b'\n')
            .map_while(Result::ok)
            .filter_map(|line| parse(&line))
            .collect();
        Ok((Self { path, file }, entries))
    }

    pub fn append(&mut self, index: usize, device: &str, output: &Output) -> io::Result<()> {
        let bits = |floats: &[f32]| floats.iter().map(|float| float.to_bits()).collect();
        let json = serde_json::to_string(&Line {
            index,
            device: device.to_owned(),
            finish: FINISHES
                .iter()
                .take_while(|&&finish| finish != output.finish)
                .count(),
            tokens: output.tokens.clone(),
            logprobs: bits(&output.logprobs),
            others: convert(&output.others, f32::to_bits),
            shortfalls: bits(&output.shortfalls),
            draws: output.draws.iter().map(SavedDraw::from).collect(),
        })?;
        // The line break comes first, to close whatever a killed run left.
        self.file
            .write_all(format!("\n{} {json}", Digest::of(json.as_bytes()).short()).as_bytes())
    }

    /// Deletes it, once its run is saved.
    pub fn discard(self) {
        // One that stays only makes the same call quicker.
        let _ = fs::remove_file(self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_costs_only_its_own_sequence() {
        let (folder, key) = (tempfile::tempdir().unwrap(), Digest::of(b"key"));
        let others = vec![vec![(3, f32::NEG_INFINITY)]];
        let output = Output {
            tokens: vec![7],
            logprobs: vec![-1e-40],
            others,
            shortfalls: vec![0.5],
            draws: Vec::from_iter(Draw::new(&[0.5, -3.0], &[(0, 0.5)], &[0], &[1], &[])),
            finish: Finish::Stop,
        };
        let (mut journal, _) = Journal::open(folder.path(), &key).unwrap();
        (0..2).for_each(|index| journal.append(index, "cpu", &output).unwrap());
        journal
            .file
            .set_len(journal.file.metadata().unwrap().len() - 5)
            .unwrap();
        Journal::open(folder.path(), &key)
            .unwrap()
            .0
            .append(2, "cuda", &output)
            .unwrap();
        let (_, entries) = Journal::open(folder.path(), &key).unwrap();
        assert_eq!(
            entries,
            [
                (0, "cpu".to_owned(), output.clone()),
                (2, "cuda".to_owned(), output)
            ]
        );
    }
}
