//! The one server that may be contacted.

use std::convert::Infallible;
use std::error::Error;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::{ClientConfig, RootCertStore};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// vLLM and llama.cpp close an idle connection after five seconds; a request sent at that moment would be lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) type Body = BoxBody<Bytes, hyper::Error>;
pub(super) type Connections = Client<HttpsConnector<HttpConnector>, Body>;

/// A server's base URL, as `OPENAI_BASE_URL` would have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The scheme, host and port.
    origin: String,
    /// The path as given, with no slash at its end.
    path: String,
}

/// A URL that cannot be an endpoint. The message never repeats it, since it may hold a key.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it all")]
pub enum EndpointError {
    #[error("an endpoint is an http:// or https:// URL, such as http://localhost:8000/v1")]
    NotHttp,
    #[error(
        "an endpoint cannot hold a password or a query; give the key to the client, as in OPENAI_API_KEY"
    )]
    Credentials,
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(url: &str) -> Result<Self, EndpointError> {
        let uri: Uri = url.parse().map_err(|_| EndpointError::NotHttp)?;
        let (Some(scheme @ ("http" | "https")), Some(host)) = (uri.scheme_str(), uri.authority())
        else {
            return Err(EndpointError::NotHttp);
        };
        if host.as_str().contains('@') || uri.query().is_some() {
            return Err(EndpointError::Credentials);
        }
        Ok(Self {
            origin: format!("{scheme}://{host}"),
            path: uri.path().trim_end_matches('/').to_owned(),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.path)
    }
}

impl Endpoint {
    /// What follows the host and port in `url`, if those are this server's.
    pub(super) fn path_in<'a>(&self, url: &'a str) -> Option<&'a str> {
        let (scheme, rest) = url.split_once("://")?;
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let has_our_scheme = self.origin.starts_with(&format!("{scheme}://"));
        (has_our_scheme && self.is_at(host)).then_some(path)
    }

    /// Whether `host`, with or without its port, is this server's.
    pub fn is_at(&self, host: &str) -> bool {
        let (scheme, own_host) = self.origin.split_once("://").unwrap_or_default();
        let usual_port = if scheme == "https" { ":443" } else { ":80" };
        let plain = |host: &str| {
            let host = host.strip_suffix(usual_port).unwrap_or(host);
            host.to_lowercase().replace("localhost", "127.0.0.1")
        };
        plain(host) == plain(own_host)
    }

    /// The path under which the OpenAI routes lie.
    pub(super) fn api_path(&self) -> &str {
        if self.path.is_empty() {
            "/v1"
        } else {
            &self.path
        }
    }

    /// The path under which the server's own routes lie.
    pub(super) fn root_path(&self) -> &str {
        self.path.strip_suffix("/v1").unwrap_or(&self.path)
    }

    /// The URL of `path` on this server, whatever else `path` may hold.
    pub(super) fn uri(&self, path: &str) -> Option<Uri> {
        path.starts_with('/')
            .then(|| format!("{}{path}", self.origin).parse().ok())?
    }

    /// A pool of connections, which trusts what the system trusts and follows no redirect.
    pub(super) fn connections(&self) -> io::Result<Connections> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        #[expect(
            deprecated,
            reason = "the provider with post-quantum key exchange takes minutes of C to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = if self.origin.starts_with("https:") {
            HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider)?
        } else {
            // A machine with no certificates can still speak plain HTTP.
            let config =
                ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
            let config = config
                .map_err(io::Error::other)?
                .with_root_certificates(RootCertStore::empty());
            HttpsConnectorBuilder::new().with_tls_config(config.with_no_client_auth())
        };
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_preserve_header_case(true);
        Ok(builder.build(tls.https_or_http().enable_http1().wrap_connector(tcp)))
    }
}

pub(super) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}

pub(super) fn whole_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(|never: Infallible| match never {})
        .boxed()
}

/// The innermost cause, since the outer ones say only "client error".
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error)
        .to_string()
}
