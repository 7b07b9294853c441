//! The proxy's notes, written as calls happen so that a killed run keeps the earlier ones.
//!
//! Each entry is a line of JSON with the length of a body, followed by that body as it was on the wire.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::identity::Identity;

const FILE: &str = "calls.journal";
/// How many entries may wait for the disk, which bounds the proxy's memory. A call makes two.
const MOST_WAITING: usize = 512;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Entry {
    /// The server, before the command or after it.
    Server(Identity),
    /// A request, with its body.
    Asked {
        call: u64,
        path: String,
        /// Azure's `api-version`, the one part of a query that is kept.
        api_version: Option<String>,
        /// What the client says, if it says: OpenAI's clients count their retries in a header.
        is_retry: Option<bool>,
    },
    /// The end of a call, with as much of the reply as came.
    Answered(Answer),
    /// A POST that succeeded on a route whose replies cannot be read.
    Unread { path: String },
    /// A request that was not made to ask for logprobs, since the server would have refused it.
    NotAsked,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Answer {
    pub call: u64,
    pub status: Option<u16>,
    pub encoding: Option<String>,
    /// For each piece of the body, where it ends and how many seconds after the request it came.
    pub pieces: Vec<(usize, f64)>,
    /// Why the reply did not run to its end.
    pub fault: Option<String>,
}

/// Hands entries to a thread of their own, so that a slow disk holds up no reply until it is far behind.
pub(super) type Writer = SyncSender<(Entry, Bytes)>;

/// The thread ends when every [`Writer`] is gone.
pub(super) fn create(scratch: &Path) -> io::Result<(Writer, JoinHandle<io::Result<()>>)> {
    let mut file = File::create(scratch.join(FILE))?;
    let (writer, entries) = mpsc::sync_channel::<(Entry, Bytes)>(MOST_WAITING);
    let write_all = move || {
        entries.into_iter().try_for_each(|(entry, body)| {
            let line = serde_json::to_string(&(entry, body.len()))?;
            file.write_all(&[line.as_bytes(), b"\n", &body].concat())
        })
    };
    Ok((writer, thread::Builder::new().spawn(write_all)?))
}

/// The whole entries under `scratch`; `None` if no proxy ran.
pub(super) fn read(scratch: &Path) -> Option<impl Iterator<Item = (Entry, Vec<u8>)> + use<>> {
    let mut file = BufReader::new(File::open(scratch.join(FILE)).ok()?);
    Some(std::iter::from_fn(move || {
        let (mut line, mut body) = (String::new(), Vec::new());
        file.read_line(&mut line).ok()?;
        let (entry, length): (Entry, u64) = serde_json::from_str(&line).ok()?;
        ((&mut file).take(length).read_to_end(&mut body).ok()? as u64 == length)
            .then_some((entry, body))
    }))
}
