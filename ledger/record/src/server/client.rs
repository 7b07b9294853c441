//! The requests that `ledger` makes on its own account.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use hyper::{HeaderMap, Request, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::endpoint::{Connections, Endpoint, root_cause, whole_body};
use super::request::{BODY_LIMIT, refusal};

const ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// A server that asks for a longer wait gets no retry.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// After this many requests in a row have used up their attempts, the server is down and the rest are not sent.
const FAILURES_OF_THE_DEAD: u32 = 16;

/// How hard a server may be pressed.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most requests in flight.
    pub concurrency: usize,
    /// The longest that one attempt may take.
    pub timeout: Duration,
}

/// Clones share their connections, and what they have learnt of the server.
#[derive(Clone)]
pub(super) struct Client {
    pub endpoint: Endpoint,
    pub connections: Connections,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// `OPENAI_API_KEY` may be meant for another server, so it is sent only after this one has asked for a key.
    wants_key: AtomicBool,
    /// One `Retry-After` holds back every request.
    not_before: Mutex<Option<Instant>>,
    failures_in_a_row: AtomicU32,
}

struct Answer {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: Bytes,
}

impl Client {
    pub(super) fn new(endpoint: &Endpoint) -> io::Result<Self> {
        Ok(Self {
            endpoint: endpoint.clone(),
            connections: endpoint.connections()?,
            state: Arc::default(),
        })
    }

    /// The JSON at `path`; `None` if the server answers with anything else.
    pub(super) async fn get(&self, path: &str, limit: Duration) -> Result<Option<Value>, String> {
        let answer = self.send(path, None, limit).await?;
        Ok(serde_json::from_slice(&answer.body)
            .ok()
            .filter(|_| answer.status.is_success()))
    }

    /// The body of a successful reply, after retries; or why there is none.
    pub(super) async fn post(
        &self,
        path: &str,
        body: &Value,
        limit: Duration,
    ) -> Result<Bytes, String> {
        let failures = &self.state.failures_in_a_row;
        let mut reason =
            format!("not sent, after {FAILURES_OF_THE_DEAD} requests in a row had failed");
        for attempt in (0..ATTEMPTS).take_while(|_| failures.load(Relaxed) < FAILURES_OF_THE_DEAD) {
            while let Some(time) = self.hold_back(None).filter(|time| *time > Instant::now()) {
                sleep_until(time).await;
            }
            let mut asked = None;
            match self.send(path, Some(body), limit).await {
                Ok(answer) if answer.status.is_success() => {
                    failures.store(0, Relaxed);
                    return Ok(answer.body);
                }
                Ok(answer) if is_passing(answer.status) => {
                    (reason, asked) = (
                        refusal(answer.status.as_u16(), &answer.body),
                        answer.retry_after,
                    );
                }
                Ok(answer) => return Err(refusal(answer.status.as_u16(), &answer.body)),
                Err(error) => reason = error,
            }
            match asked {
                Some(wait) if wait > LONGEST_WAIT => {
                    failures.store(FAILURES_OF_THE_DEAD, Relaxed);
                    return Err(format!(
                        "{reason}; the server asks for a wait of {} s",
                        wait.as_secs()
                    ));
                }
                Some(wait) => drop(self.hold_back(Some(Instant::now() + wait))),
                None if attempt + 1 < ATTEMPTS => sleep(FIRST_BACKOFF * 2u32.pow(attempt)).await,
                None => {}
            }
        }
        failures.fetch_add(1, Relaxed);
        Err(reason)
    }

    /// Moves the time before which nothing is sent up to `until`, and returns it.
    fn hold_back(&self, until: Option<Instant>) -> Option<Instant> {
        let mut not_before = self
            .state
            .not_before
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *not_before = until.max(*not_before);
        *not_before
    }

    async fn send(
        &self,
        path: &str,
        body: Option<&Value>,
        limit: Duration,
    ) -> Result<Answer, String> {
        let key = std::env::var("OPENAI_API_KEY").ok();
        let had_key = self.state.wants_key.load(Relaxed);
        let answer = self
            .send_once(path, body, key.as_deref().filter(|_| had_key), limit)
            .await?;
        if had_key
            || key.is_none()
            || !matches!(
                answer.status,
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
            )
        {
            return Ok(answer);
        }
        self.state.wants_key.store(true, Relaxed);
        self.send_once(path, body, key.as_deref(), limit).await
    }

    async fn send_once(
        &self,
        path: &str,
        body: Option<&Value>,
        key: Option<&str>,
        limit: Duration,
    ) -> Result<Answer, String> {
        let uri = self
            .endpoint
            .uri(path)
            .ok_or_else(|| format!("{path:?} is not a path"))?;
        let mut request = match body {
            Some(_) => Request::post(uri).header(CONTENT_TYPE, "application/json"),
            None => Request::get(uri),
        };
        if let Some(key) = key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let request = request.body(whole_body(body.map(Value::to_string).unwrap_or_default()));
        let request =
            request.map_err(|_| "OPENAI_API_KEY cannot be sent in a header".to_owned())?;
        let exchange = async {
            let reply = self.connections.request(request).await;
            let (head, body) = reply
                .map_err(|error| format!("no reply: {}", root_cause(&error)))?
                .into_parts();
            let body = Limited::new(body, BODY_LIMIT).collect().await;
            let body = body
                .map_err(|error| format!("the reply was cut: {}", root_cause(&*error)))?
                .to_bytes();
            Ok(Answer {
                status: head.status,
                retry_after: retry_after(&head.headers),
                body,
            })
        };
        timeout(limit, exchange)
            .await
            .map_err(|_| format!("no complete reply in {} s", limit.as_secs_f64()))?
    }
}

/// Whether the same request may succeed later.
fn is_passing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502 | 503 | 504)
}

/// RFC 9110 allows seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| httpdate::parse_http_date(text).ok().map(until))
}
