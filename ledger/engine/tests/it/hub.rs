use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use ledger_engine::{EngineError, Hub, Package, Wanted};
use ledger_schemas::{Silent, Source};
use sha2::Digest;
use tempfile::TempDir;

use crate::fixture;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const WEIGHTS: &str = "model.safetensors";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// Sends at most 30,000 bytes of each reply.
    Drops,
    Corrupts,
    NeedsToken,
    /// Answers 429 to this many requests for the tokenizer's options.
    Busy(usize),
    /// Redirects to the repository's new name, by a whole URL.
    Renamed,
}

/// A hub on loopback that serves the tiny Llama as `org/tiny`, and a home for its client.
struct TestHub {
    endpoint: String,
    home: TempDir,
    requests: Arc<Mutex<Vec<String>>>,
}

fn answer(mut stream: TcpStream, fault: Fault, requests: &Mutex<Vec<String>>) {
    let lines = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    requests.lock().unwrap().push(request.clone());
    let path = request.split(' ').nth(1).unwrap();
    let name = path.rsplit('/').next().unwrap();
    let address = stream.local_addr().unwrap();
    let mut reply = |head: String, body: &[u8]| {
        let body = if request.starts_with("head") {
            &[]
        } else {
            body
        };
        stream
            .write_all(
                &[
                    format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n").as_bytes(),
                    body,
                ]
                .concat(),
            )
            .unwrap();
    };
    if fault == Fault::NeedsToken && !request.contains("authorization: bearer opensesame") {
        return reply("401 No".to_owned(), b"");
    }
    let asked = requests.lock().unwrap().join("\n").matches(name).count();
    if matches!(fault, Fault::Busy(times) if name == "tokenizer_config.json" && asked <= times) {
        return reply("429 Busy\r\nRetry-After: 0".to_owned(), b"");
    }
    if fault == Fault::Renamed && path.starts_with("/org/") {
        let place = format!("http://{address}{}", path.replace("/org/", "/new/"));
        return reply(
            format!("307 Moved\r\nLocation: {place}\r\nContent-Length: 0"),
            b"",
        );
    }
    let Ok(mut bytes) = fs::read(fixture("llama").join(name)) else {
        return reply("404 No".to_owned(), b"");
    };
    let (size, commit) = (bytes.len(), format!("X-Repo-Commit: {COMMIT}"));
    if name == WEIGHTS && path.contains("/resolve/") {
        let etag = hex::encode(sha2::Sha256::digest(&bytes));
        let head = format!(
            "302 Found\r\n{commit}\r\nX-Linked-Etag: \"{etag}\"\r\nX-Linked-Size: {size}\r\nLocation: /cdn/{name}"
        );
        return reply(format!("{head}\r\nContent-Length: 0"), b"");
    }
    let etag = hex::encode(
        sha1::Sha1::new_with_prefix(format!("blob {size}\0"))
            .chain_update(&bytes)
            .finalize(),
    );
    if fault == Fault::Corrupts && name == WEIGHTS {
        bytes[size / 2] ^= 1;
    }
    let from = request
        .split_once("range: bytes=")
        .map(|(_, range)| range.split('-').next().unwrap().parse().unwrap());
    let (status, rest) = from.map_or((200, &bytes[..]), |from: usize| (206, &bytes[from..]));
    let head = format!(
        "{status} OK\r\n{commit}\r\nETag: \"{etag}\"\r\nContent-Length: {}",
        rest.len()
    );
    reply(
        head,
        if fault == Fault::Drops {
            &rest[..rest.len().min(30_000)]
        } else {
            rest
        },
    );
}

impl TestHub {
    fn start(fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = Arc::clone(&requests);
        std::thread::spawn(move || {
            listener
                .incoming()
                .for_each(|stream| answer(stream.unwrap(), fault, &log))
        });
        Self {
            endpoint,
            home: tempfile::tempdir().unwrap(),
            requests,
        }
    }

    fn find(&self, name: &str, extra: &[(&str, &str)]) -> Result<Source, EngineError> {
        let variables = [
            ("HF_ENDPOINT", self.endpoint.as_str()),
            ("HOME", self.home.path().to_str().unwrap()),
        ];
        let lookup = |name: &str| {
            extra
                .iter()
                .chain(&variables)
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_string())
        };
        Hub::new(lookup).find(name, None, Wanted::Model, &Silent)
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

#[test]
fn a_model_goes_into_the_standard_cache_and_is_then_found_without_the_hub() {
    let hub = TestHub::start(Fault::None);
    assert!(
        hub.find("org/tiny", &[("HF_HUB_OFFLINE", "1")])
            .unwrap_err()
            .to_string()
            .contains("HF_HUB_OFFLINE")
    );
    let source = hub.find("org/tiny", &[]).unwrap();
    let snapshot = hub
        .home
        .path()
        .join(".cache/huggingface/hub/models--org--tiny/snapshots")
        .join(COMMIT);
    assert_eq!(
        (source.revision.as_deref(), source.path.as_ref()),
        (Some(COMMIT), Some(&snapshot))
    );
    assert!(snapshot.join(WEIGHTS).is_symlink());
    Package::open(&snapshot, None).unwrap().text().unwrap();

    hub.take_requests();
    assert_eq!(
        hub.find("org/tiny", &[("HF_HUB_OFFLINE", "true")]).unwrap(),
        source
    );
    assert_eq!(
        hub.find(&format!("org/tiny@{COMMIT}"), &[]).unwrap(),
        source
    );
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn a_dropped_download_goes_on_where_it_stopped() {
    let hub = TestHub::start(Fault::Drops);
    let snapshot = hub.find("org/tiny", &[]).unwrap().path.unwrap();
    assert_eq!(
        fs::read(snapshot.join(WEIGHTS)).unwrap(),
        fs::read(fixture("llama").join(WEIGHTS)).unwrap()
    );
    assert!(
        hub.take_requests()
            .iter()
            .any(|request| request.contains("range: bytes=60000-"))
    );
}

#[test]
fn a_download_with_the_wrong_hash_is_never_used() {
    let hub = TestHub::start(Fault::Corrupts);
    assert!(
        hub.find("org/tiny", &[])
            .unwrap_err()
            .to_string()
            .contains("it was discarded")
    );
    assert!(hub.find("org/tiny", &[("HF_HUB_OFFLINE", "1")]).is_err());
}

#[test]
fn a_gated_model_needs_the_token() {
    let hub = TestHub::start(Fault::NeedsToken);
    assert!(
        hub.find("org/tiny", &[])
            .unwrap_err()
            .to_string()
            .contains("HF_TOKEN")
    );
    let (token, withheld) = (
        ("HF_TOKEN", "opensesame"),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
    );
    hub.find("org/tiny", &[token, withheld]).unwrap_err();
    assert!(!hub.take_requests().concat().contains("opensesame"));
    hub.find("org/tiny", &[token]).unwrap();
}

#[test]
fn a_busy_hub_is_waited_for_and_never_taken_to_lack_a_file() {
    let hub = TestHub::start(Fault::Busy(3));
    let snapshot = hub.find("org/tiny", &[]).unwrap().path.unwrap();
    assert!(snapshot.join("tokenizer_config.json").exists());

    let hub = TestHub::start(Fault::Busy(usize::MAX));
    for _ in 0..2 {
        let error = hub.find("org/tiny", &[]).unwrap_err().to_string();
        assert!(
            error.contains("tokenizer_config.json") && error.contains("429"),
            "{error}"
        );
    }
}

#[test]
fn a_redirect_within_the_hub_is_followed() {
    let hub = TestHub::start(Fault::Renamed);
    let snapshot = hub.find("org/tiny", &[]).unwrap().path.unwrap();
    assert!(snapshot.join(WEIGHTS).exists());
}

#[test]
fn a_path_that_is_missing_is_not_sent_to_the_hub() {
    let hub = TestHub::start(Fault::None);
    for name in [
        "./missing",
        "/no/such/model",
        "models/a/b",
        "missing.gguf",
        "org/tiny@../x",
    ] {
        assert!(
            hub.find(name, &[])
                .unwrap_err()
                .to_string()
                .contains("no such folder or file"),
            "{name}"
        );
    }
    assert_eq!(hub.take_requests(), [""; 0]);
}
