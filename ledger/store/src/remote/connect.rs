//! From `[store] remote` to a client. Credentials and endpoints come from the environment alone.

use std::path::Path;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, RetryConfig};
use url::Url;

use super::{Remote, RemoteError};
use crate::Store;

/// Enough to outlast a dropped connection or a busy moment, and few enough to tell of a dead store in seconds.
const RETRIES: usize = 5;
/// A request may take 30 seconds, so a store that never answers is asked twice.
const RETRY_FOR: Duration = Duration::from_secs(45);

impl Remote {
    /// A client of the store at `url`, for the blobs of `ledger`. Nothing is sent yet.
    pub fn new(url: &str, ledger: &Store) -> Result<Self, RemoteError> {
        let address = parse(url)?;
        let prefix = ObjectPath::from_url_path(address.path())
            .map_err(|_| RemoteError::BadUrl("its path has an empty or unusable part"))?;
        if let Some(folder) = folder_of(&address)
            && is_within(&folder.join("blobs"), ledger.folder())
        {
            return Err(RemoteError::BadUrl(
                "it is inside the ledger's own folder, so it would hold no second copy",
            ));
        }
        let url = url.trim_end_matches('/').to_owned();
        let objects = client(&address).map_err(|error| RemoteError::unavailable(&url, &error))?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| RemoteError::unavailable(&url, &error))?;
        Ok(Self {
            url,
            objects,
            prefix,
            runtime,
        })
    }

    /// Whether the store is a folder that is not there, as when a share is not mounted.
    pub(super) fn is_missing_folder(&self) -> bool {
        let folder = Url::parse(&self.url).ok().and_then(|url| folder_of(&url));
        folder.is_some_and(|folder| !folder.is_dir())
    }
}

/// No fault quotes the URL, which may hold a key.
fn parse(url: &str) -> Result<Url, RemoteError> {
    const FORMS: &str =
        "write s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH or file:///FOLDER";
    let address = Url::parse(url).map_err(|_| RemoteError::BadUrl(FORMS))?;
    let has_extras = !address.username().is_empty()
        || address.password().is_some()
        || address.port().is_some()
        || address.query().is_some()
        || address.fragment().is_some();
    let fault = match (address.scheme(), address.host_str()) {
        ("s3" | "gs" | "az" | "file", _) if has_extras => {
            "it may hold no user, key, port or query; give credentials and the endpoint in the environment"
        }
        ("s3" | "gs" | "az", Some(_)) => return Ok(address),
        // The parser would read `file:shared` as `/shared`.
        ("file", None) if url.to_ascii_lowercase().starts_with("file:/") => return Ok(address),
        ("file", _) => "a folder needs its whole path, as in file:///mnt/shared/ledger",
        _ => FORMS,
    };
    Err(RemoteError::BadUrl(fault))
}

fn folder_of(address: &Url) -> Option<std::path::PathBuf> {
    (address.scheme() == "file")
        .then(|| address.to_file_path().ok())
        .flatten()
}

/// Whether `path`, which need not exist yet, leads into `folder`.
fn is_within(path: &Path, folder: &Path) -> bool {
    let nearest = path.ancestors().find_map(|path| path.canonicalize().ok());
    nearest
        .zip(folder.canonicalize().ok())
        .is_some_and(|(path, folder)| path.starts_with(folder))
}

fn client(address: &Url) -> object_store::Result<Box<dyn ObjectStore>> {
    // The HTTP client takes the process's provider. If there is one already, it is this same one.
    #[allow(
        deprecated,
        reason = "the provider with post-quantum key exchange needs cmake to build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let retry = RetryConfig {
        max_retries: RETRIES,
        retry_timeout: RETRY_FOR,
        ..RetryConfig::default()
    };
    // Whoever names an http:// endpoint means it, as with the clouds' own tools.
    let is_plain = |endpoint: Option<String>| endpoint.is_some_and(|url| url.starts_with("http:"));
    Ok(match address.scheme() {
        "s3" => {
            let mut s3 = AmazonS3Builder::from_env();
            let endpoint = s3
                .get_config_value(&AmazonS3ConfigKey::S3Endpoint)
                .or(s3.get_config_value(&AmazonS3ConfigKey::Endpoint));
            if is_plain(endpoint) {
                s3 = s3.with_allow_http(true);
            }
            Box::new(s3.with_url(address.as_str()).with_retry(retry).build()?)
        }
        "az" => {
            let mut azure = MicrosoftAzureBuilder::from_env();
            if is_plain(azure.get_config_value(&AzureConfigKey::Endpoint)) {
                azure = azure.with_allow_http(true);
            }
            Box::new(azure.with_url(address.as_str()).with_retry(retry).build()?)
        }
        "gs" => {
            let google = GoogleCloudStorageBuilder::from_env().with_url(address.as_str());
            Box::new(google.with_retry(retry).build()?)
        }
        // `gc` may leave this as the only copy, so it must outlive a power cut.
        _ => Box::new(LocalFileSystem::new().with_fsync(true)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_bucket_or_a_whole_path_and_holds_no_key() {
        for url in ["s3://b", "gs://b/p/", "az://c/p", "file:///mnt/a b"] {
            assert!(parse(url).is_ok(), "{url}");
        }
        for (url, fault) in [
            ("/mnt/shared", "file:///FOLDER"),
            ("https://example.invalid/b", "s3://BUCKET"),
            ("s3:///path", "s3://BUCKET"),
            ("file://../shared", "whole path"),
            ("file:shared", "whole path"),
            ("s3://id:hunter2@b/p", "environment"),
            ("az://c/p?sig=hunter2", "environment"),
        ] {
            let message = parse(url).unwrap_err().to_string();
            assert!(message.contains(fault), "{url}: {message}");
            assert!(!message.contains("hunter2"));
        }
    }
}
