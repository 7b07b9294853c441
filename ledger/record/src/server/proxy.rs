//! A proxy on loopback that passes each piece on as it comes, and keeps a copy. The copies are read after the run.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use hyper::header::{self, HeaderMap};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::client::Client;
use super::endpoint::{self, Body, Endpoint, root_cause, whole_body};
use super::identity::Identity;
use super::journal::{self, Answer, Entry, Writer};
use super::redirect;
use super::request::{
    BODY_LIMIT, api_version, is_inference, refuses_logprobs, runs_no_model, with_logprobs,
};

/// These describe one connection, and end with it (RFC 9110, section 7.6.1).
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// The encodings that the copy of a reply can be read in.
const ENCODINGS: [&str; 4] = ["gzip", "deflate", "zstd", "identity"];

/// A running proxy.
pub struct Proxy {
    address: SocketAddr,
    endpoint: Endpoint,
    engine: Option<String>,
    stop: oneshot::Sender<()>,
    server: JoinHandle<()>,
    journal: JoinHandle<io::Result<()>>,
}

struct Forwarder {
    client: Client,
    journal: Writer,
    logprobs: Option<u32>,
    engine: Option<String>,
    calls: AtomicU64,
}

impl Proxy {
    /// Asks the server what it is, and starts to listen. With `logprobs`, requests that ask for none are made to.
    pub fn start(endpoint: &Endpoint, scratch: &Path, logprobs: Option<u32>) -> io::Result<Self> {
        let runtime = endpoint::runtime()?;
        let (writer, journal) = journal::create(scratch)?;
        let client = Client::new(endpoint)?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let before = runtime.block_on(Identity::of(&client));
        let engine = before.engine().map(str::to_owned);
        let forwarder = Arc::new(Forwarder {
            client,
            journal: writer,
            logprobs,
            engine: engine.clone(),
            calls: AtomicU64::new(0),
        });
        forwarder.note(Entry::Server(before), Bytes::new());

        let (stop, stopped) = oneshot::channel();
        // Dropping the runtime ends the calls still in flight, each of which then notes how far it came.
        let serve = move || {
            runtime.spawn(accept(listener, forwarder.clone()));
            let _ = runtime.block_on(stopped);
            forwarder.note(
                Entry::Server(runtime.block_on(Identity::of(&forwarder.client))),
                Bytes::new(),
            );
        };
        Ok(Self {
            address,
            endpoint: endpoint.clone(),
            engine,
            stop,
            server: thread::Builder::new().spawn(serve)?,
            journal,
        })
    }

    /// The variables that lead a client here, given the `inherited` ones.
    pub fn variables(&self, inherited: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let engine = self.engine.as_deref();
        redirect::variables(&self.endpoint, engine, self.address, inherited)
    }

    /// Asks the server again what it is, and stops. An error means that some calls were not written down.
    pub fn finish(self) -> io::Result<()> {
        let crashed = |_| io::Error::other("the proxy crashed");
        drop(self.stop);
        self.server.join().map_err(crashed)?;
        self.journal.join().map_err(crashed)?
    }
}

async fn accept(listener: TcpListener, forwarder: Arc<Forwarder>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely: wait for a connection to end.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let forwarder = forwarder.clone();
        let service = service_fn(move |request| forwarder.clone().forward(request));
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).auto_date_header(false);
        tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
    }
}

impl Forwarder {
    /// If the journal has failed, [`Proxy::finish`] says so; the call goes on.
    fn note(&self, entry: Entry, body: Bytes) {
        let _ = self.journal.send((entry, body));
    }

    /// `path` below the server's root.
    fn route(&self, path: &str) -> String {
        match path.strip_prefix(self.client.endpoint.root_path()) {
            Some("") => "/".to_owned(),
            below => below.unwrap_or(path).to_owned(),
        }
    }

    async fn forward(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let (mut head, body) = request.into_parts();
        // Only the path is taken, so no request can name another host.
        let target = head
            .uri
            .path_and_query()
            .filter(|_| head.method != Method::CONNECT);
        let Some(uri) = target.and_then(|target| self.client.endpoint.uri(target.as_str())) else {
            return Ok(own_reply(
                StatusCode::BAD_REQUEST,
                "this proxy serves only its one endpoint",
            ));
        };
        (head.uri, head.version) = (uri, Version::HTTP_11);
        remove_hop_by_hop(&mut head.headers);
        head.headers.remove(header::HOST);

        let (is_post, route) = (head.method == Method::POST, self.route(head.uri.path()));
        let (body, mut call) = if is_post && is_inference(&route) {
            match Limited::new(body, BODY_LIMIT).collect().await {
                Ok(body) => self.begin(&mut head, &route, body.to_bytes()),
                Err(error) => return Ok(own_reply(StatusCode::BAD_REQUEST, &root_cause(&*error))),
            }
        } else {
            (body.boxed(), None)
        };
        match self
            .client
            .connections
            .request(Request::from_parts(head, body))
            .await
        {
            Ok(reply) => {
                let (mut head, body) = reply.into_parts();
                remove_hop_by_hop(&mut head.headers);
                if let Some(call) = &mut call {
                    let encoding = head
                        .headers
                        .get(header::CONTENT_ENCODING)
                        .and_then(|value| value.to_str().ok());
                    (call.answer.status, call.answer.encoding) =
                        (Some(head.status.as_u16()), encoding.map(Into::into));
                    call.is_complete = body.is_end_stream();
                } else if is_post && head.status.is_success() && !runs_no_model(&route) {
                    self.note(Entry::Unread { path: route }, Bytes::new());
                }
                Ok(Response::from_parts(
                    head,
                    Tee {
                        body,
                        call,
                        error: None,
                    }
                    .boxed(),
                ))
            }
            Err(error) => {
                let reason = format!(
                    "no reply from {}: {}",
                    self.client.endpoint,
                    root_cause(&error)
                );
                call.iter_mut()
                    .for_each(|call| call.answer.fault = Some(reason.clone()));
                Ok(own_reply(StatusCode::BAD_GATEWAY, &reason))
            }
        }
    }

    fn begin(
        self: &Arc<Self>,
        head: &mut hyper::http::request::Parts,
        route: &str,
        mut body: Bytes,
    ) -> (Body, Option<Call>) {
        let engine = self.engine.as_deref();
        if let Some(count) = self.logprobs {
            if refuses_logprobs(&body, engine) {
                self.note(Entry::NotAsked, Bytes::new());
            } else if let Some(asking) = with_logprobs(route, &body, count, engine) {
                head.headers.remove(header::CONTENT_LENGTH);
                body = asking.into();
            }
        }
        keep_readable_encodings(&mut head.headers);
        let call = self.calls.fetch_add(1, Ordering::Relaxed);
        let is_retry = head
            .headers
            .get("x-stainless-retry-count")
            .map(|count| count != "0");
        self.note(
            Entry::Asked {
                call,
                path: route.to_owned(),
                api_version: head.uri.query().and_then(api_version),
                is_retry,
            },
            body.clone(),
        );
        let (forwarder, answer) = (
            self.clone(),
            Answer {
                call,
                ..Answer::default()
            },
        );
        (
            whole_body(body),
            Some(Call {
                forwarder,
                began: Instant::now(),
                answer,
                body: Vec::new(),
                is_complete: false,
            }),
        )
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let named: Vec<String> = named
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_owned())
        .collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn keep_readable_encodings(headers: &mut HeaderMap) {
    let Some(offered) = headers
        .get(header::ACCEPT_ENCODING)
        .and_then(|value| value.to_str().ok())
    else {
        return;
    };
    let readable = offered.split(',').filter(|offer| {
        ENCODINGS
            .iter()
            .any(|known| offer.trim().starts_with(known))
    });
    if let Ok(readable) = readable.collect::<Vec<_>>().join(",").trim().parse() {
        headers.insert(header::ACCEPT_ENCODING, readable);
    }
}

/// An error of the proxy's own, in the shape that OpenAI's clients print.
fn own_reply(status: StatusCode, message: &str) -> Response<Body> {
    let body = serde_json::json!({ "error": { "message": format!("ledger: {message}"), "type": "proxy_error" } });
    let mut reply = Response::new(whole_body(body.to_string()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static("application/json"),
    );
    reply
}

/// A call in flight. It is written down when dropped, which happens however it ends.
struct Call {
    forwarder: Arc<Forwarder>,
    began: Instant,
    answer: Answer,
    body: Vec<u8>,
    is_complete: bool,
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut answer = std::mem::take(&mut self.answer);
        if !self.is_complete {
            let (seconds, what) = (
                self.began.elapsed().as_secs_f64(),
                if self.body.is_empty() {
                    "began"
                } else {
                    "ended"
                },
            );
            answer.fault.get_or_insert(format!(
                "the client left after {seconds:.1} s, before the reply {what}"
            ));
        }
        self.forwarder.note(
            Entry::Answered(answer),
            std::mem::take(&mut self.body).into(),
        );
    }
}

/// A reply's body on its way to the client.
struct Tee {
    body: Incoming,
    call: Option<Call>,
    /// Held back for one turn, in which the pieces before it are sent; an error discards what is still buffered.
    error: Option<hyper::Error>,
}

impl hyper::body::Body for Tee {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Self { body, call, error } = self.get_mut();
        if let Some(error) = error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let frame = match ready!(Pin::new(&mut *body).poll_frame(context)).transpose() {
            Ok(frame) => frame,
            Err(cut) => {
                let fault = format!("the server cut the reply: {}", root_cause(&cut));
                call.iter_mut()
                    .for_each(|call| call.answer.fault = Some(fault.clone()));
                *error = Some(cut);
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
        };
        if let Some(call) = call {
            call.is_complete = frame.is_none() || body.is_end_stream();
            match frame.as_ref().and_then(Frame::data_ref) {
                Some(_) if call.body.len() > BODY_LIMIT => {
                    call.answer.fault = Some("the reply is too large to keep".into())
                }
                Some(piece) => {
                    call.body.extend(piece);
                    call.answer
                        .pieces
                        .push((call.body.len(), call.began.elapsed().as_secs_f64()));
                }
                None => {}
            }
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.error.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
