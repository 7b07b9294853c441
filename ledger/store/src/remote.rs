//! The object store through which blobs travel when they stay out of git.
//!
//! A blob is the object `blobs/HASH.zst` below the store's URL. Nothing that comes from there is believed until it has
//! been hashed, and since a name fixes its content, any number of writers need no lock.

mod connect;
mod download;
mod error;
mod upload;

use std::collections::HashMap;

use futures_util::TryStreamExt;
use ledger_schemas::Digest;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Runtime;

pub use self::error::RemoteError;
use crate::Place;

/// The bytes of one request: the least that S3 takes for a part, so that a slow line still sends it in time.
const PART_BYTES: u64 = 5 << 20;

/// An object store. Each call waits for its answer.
#[derive(Debug)]
pub struct Remote {
    /// As the policy has it, without a final slash.
    url: String,
    objects: Box<dyn ObjectStore>,
    prefix: ObjectPath,
    runtime: Runtime,
}

/// Tells one writing of an object from another, without reading it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision(pub(crate) String);

impl Revision {
    fn of(object: &ObjectMeta) -> Self {
        // Azure quotes a tag in a header, and not in a listing.
        let tag = match &object.e_tag {
            Some(tag) => tag.trim_matches('"').to_owned(),
            None => object.last_modified.timestamp().to_string(),
        };
        Self(format!("{} {tag}", object.size))
    }
}

impl Remote {
    /// The store's URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The blobs that the store claims to hold.
    pub fn list(&self) -> Result<HashMap<Digest, Revision>, RemoteError> {
        let folder = self.prefix.clone().join("blobs");
        let listing = self.objects.list(Some(&folder)).try_collect();
        let objects: Vec<ObjectMeta> = self
            .runtime
            .block_on(listing)
            .map_err(|error| self.unavailable(&error))?;
        let mut blobs = HashMap::new();
        for object in objects {
            let name = object.location.filename().unwrap_or_default();
            if let Some(Place::Blob(hash)) = Place::of(&format!("blobs/{name}"))
                && object.location == self.path_of(&hash)
            {
                blobs.insert(hash, Revision::of(&object));
            }
        }
        Ok(blobs)
    }

    /// Deletes a blob, if the store has it.
    pub fn delete(&self, hash: &Digest) -> Result<(), RemoteError> {
        let path = self.path_of(hash);
        match self.runtime.block_on(self.objects.delete(&path)) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.unavailable(&error)),
        }
    }

    fn path_of(&self, hash: &Digest) -> ObjectPath {
        let folder = self.prefix.clone().join("blobs");
        folder.join(format!("{hash}.zst"))
    }

    fn url_of(&self, hash: &Digest) -> String {
        format!("{}/{}", self.url, Place::Blob(hash.clone()).path())
    }

    fn unavailable(&self, error: &object_store::Error) -> RemoteError {
        RemoteError::unavailable(&self.url, error)
    }
}
