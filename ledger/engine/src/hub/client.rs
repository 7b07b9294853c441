//! The two requests that fetching a file takes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ledger_schemas::{Progress, Unit};
use sha2::Digest;
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, RequestBuilder};

use super::is_hex;

/// For a connection, and for an answer that the cache could stand in for.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A mirror may fetch a large file itself before it answers.
pub const LONG_PATIENCE: Duration = Duration::from_secs(300);
/// Tries in a row that bring no new byte.
const ATTEMPTS: usize = 3;
const REDIRECTS: usize = 5;
/// The statuses by which a hub says that it is busy, and may answer later.
const BUSY: [u16; 6] = [408, 429, 500, 502, 503, 504];
/// Seconds to wait before each further try, where a busy hub names no time.
const BACK_OFF: [u64; 5] = [1, 2, 4, 8, 8];
/// The most seconds of one wait, whatever the hub asks for.
const LONGEST_WAIT: u64 = 60;

/// What the hub says of a file.
pub struct Remote {
    pub commit: String,
    /// SHA-256 for a large file, else git's SHA-1.
    pub etag: String,
    size: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the hub answered 404 (not found)")]
    Missing,
    #[error("the hub answered {0}; a private or gated model needs HF_TOKEN")]
    Refused(u16),
    #[error("the hub answered {0}")]
    Unexpected(String),
    #[error("the hub could not be reached ({0})")]
    Unreachable(String),
}

/// Sends a request, and again after a wait while the hub is busy. A status of 400 or above is a failure.
fn send(
    request: impl Fn() -> Result<Response<Body>, ureq::Error>,
) -> Result<Response<Body>, Failure> {
    let mut waits = BACK_OFF.into_iter();
    loop {
        let response = request().map_err(|error| Failure::Unreachable(error.to_string()))?;
        let status = response.status().as_u16();
        if BUSY.contains(&status)
            && let Some(usual) = waits.next()
        {
            let asked = header(&response, "retry-after").and_then(|seconds| seconds.parse().ok());
            std::thread::sleep(Duration::from_secs(
                asked.unwrap_or(usual).min(LONGEST_WAIT),
            ));
            continue;
        }
        return match status {
            404 => Err(Failure::Missing),
            401 | 403 => Err(Failure::Refused(status)),
            400.. => Err(Failure::Unexpected(status.to_string())),
            _ => Ok(response),
        };
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub struct Client {
    agent: Agent,
    endpoint: String,
    repository: String,
    token: Option<String>,
}

impl Client {
    pub fn new(endpoint: &str, repository: &str, token: Option<String>) -> Self {
        #[allow(
            deprecated,
            reason = "the provider with post-quantum key exchange needs cmake to build"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .user_agent(concat!("inference-ledger/", env!("CARGO_PKG_VERSION")))
            // Large files come from another host, which must not see the token.
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(PATIENCE))
            .timeout_connect(Some(PATIENCE))
            .timeout_per_read(Some(LONG_PATIENCE));
        Self {
            agent: config.build().into(),
            endpoint: endpoint.to_owned(),
            repository: repository.to_owned(),
            token,
        }
    }

    fn url(&self, revision: &str, file: &str) -> String {
        format!(
            "{}/{}/resolve/{}/{file}",
            self.endpoint,
            self.repository,
            revision.replace('/', "%2F")
        )
    }

    fn prepare<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let request = request.header("Accept-Encoding", "identity");
        self.token.iter().fold(request, |request, token| {
            request.header("Authorization", format!("Bearer {token}"))
        })
    }

    /// The URL that a redirect leads to, if it stays on the hub's host, and so may be sent the token.
    fn within_hub(&self, location: &str) -> Option<String> {
        let origin_end = self.endpoint.match_indices('/').nth(2);
        let origin = origin_end.map_or(&*self.endpoint, |(at, _)| &self.endpoint[..at]);
        let path = location.strip_prefix(origin).unwrap_or(location);
        path.starts_with('/').then(|| format!("{origin}{path}"))
    }

    /// The hub gives a large file's hash on the redirect to it, so only redirects within the hub are followed.
    pub fn describe(
        &self,
        revision: &str,
        file: &str,
        patience: Duration,
    ) -> Result<Remote, Failure> {
        let mut url = self.url(revision, file);
        for _ in 0..REDIRECTS {
            let response = send(|| {
                let request = self.prepare(self.agent.head(&url)).config();
                request
                    .max_redirects(0)
                    .timeout_global(Some(patience))
                    .build()
                    .call()
            })?;
            let header = |name| header(&response, name);
            let redirects = response.status().is_redirection();
            if redirects
                && header("x-linked-etag").is_none()
                && let Some(next) = header("location").and_then(|place| self.within_hub(place))
            {
                url = next;
                continue;
            }
            let etag = header("x-linked-etag")
                .or(header("etag"))
                .map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
            let etag = etag.filter(|tag| is_hex(tag, 40) || is_hex(tag, 64));
            let commit = header("x-repo-commit").filter(|commit| is_hex(commit, 40));
            let size = header("x-linked-size")
                .or(header("content-length").filter(|_| !redirects))
                .and_then(|size| size.parse().ok());
            let remote = commit.zip(etag).map(|(commit, etag)| Remote {
                commit: commit.to_owned(),
                etag: etag.to_lowercase(),
                size,
            });
            return remote.ok_or_else(|| {
                Failure::Unexpected("without the file's commit and hash".to_owned())
            });
        }
        Err(Failure::Unexpected("with too many redirects".to_owned()))
    }

    /// Continues any earlier download, and gives the file its name only once its hash is right.
    pub fn download(
        &self,
        file: &str,
        remote: &Remote,
        blob: &Path,
        progress: &dyn Progress,
    ) -> io::Result<()> {
        let partial = blob.with_extension("incomplete");
        let mut out = File::options().create(true).append(true).open(&partial)?;
        let mut failures = 0;
        loop {
            let had = out.metadata()?.len();
            match self.append(file, remote, &mut out, progress) {
                Ok(()) => break,
                Err(_) if out.metadata()?.len() > had => failures = 0,
                Err(_) if failures + 1 < ATTEMPTS => failures += 1,
                Err(error) => {
                    return Err(io::Error::other(format!(
                        "{error}; the next run continues the download"
                    )));
                }
            }
        }
        progress.finish();
        let found = match remote.etag.len() {
            64 => digest::<sha2::Sha256>("", &partial)?,
            _ => digest::<sha1::Sha1>(&format!("blob {}\0", out.metadata()?.len()), &partial)?,
        };
        if found != remote.etag {
            fs::remove_file(&partial)?;
            return Err(io::Error::other(format!(
                "the download has the hash {found}, not {}; it was discarded",
                remote.etag
            )));
        }
        out.sync_all()?;
        fs::rename(partial, blob)
    }

    fn append(
        &self,
        file: &str,
        remote: &Remote,
        out: &mut File,
        progress: &dyn Progress,
    ) -> io::Result<()> {
        let had = out.metadata()?.len();
        if remote.size.is_some_and(|size| had >= size) {
            return Ok(());
        }
        let response = send(|| {
            let mut request = self.prepare(self.agent.get(self.url(&remote.commit, file)));
            if had > 0 {
                request = request.header("Range", format!("bytes={had}-"));
            }
            request.call()
        })
        .map_err(io::Error::other)?;
        if response.status() != 206 {
            out.set_len(0)?;
        }
        progress.start(&format!("downloading {file}"), remote.size, Unit::Bytes);
        progress.advance(out.metadata()?.len());
        each_chunk(response.into_body().into_reader(), |chunk| {
            progress.advance(chunk.len() as u64);
            out.write_all(chunk)
        })
    }
}

fn each_chunk(
    mut reader: impl Read,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 18];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(()),
            count => take(&buffer[..count])?,
        }
    }
}

fn digest<Hash: Digest>(prefix: &str, path: &Path) -> io::Result<String> {
    let mut hash = Hash::new_with_prefix(prefix);
    each_chunk(File::open(path)?, |chunk| {
        hash.update(chunk);
        Ok(())
    })?;
    Ok(hex::encode(hash.finalize()))
}
