//! Chooses the object key for a chunk, and uploads the chunk unless it is already there.
//!
//! Each object carries its chunk's id and hash as metadata. A write tries the chunk's keys in order, and stops at the
//! first that is free or has that metadata. So a retry, even after a crash, neither replaces nor duplicates an object.

use std::collections::HashMap;
use std::hash::Hasher;
use std::time::SystemTime;

use async_trait::async_trait;
use object_store::path::Path;
use object_store::{Attribute, Error, GetOptions, ObjectStore, ObjectStoreExt, PutMultipartOptions};
use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use super::key::KeyFormat;
use super::upload::BucketClients;
use crate::metrics::excerpt;
use crate::plugin::{Chunk, ChunkId, Compression, Output, Template, WriteError};

/// This name is stored with each object, as `x-amz-meta-tailfwd-chunk`, and must not change.
const CHUNK_METADATA: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("tailfwd-chunk"));
const MAX_KEYS: u32 = 1_000_000;
const MAX_CACHED: usize = 4096;

pub struct S3 {
    pub clients: BucketClients,
    pub bucket: String,
    /// The body of the request that creates the bucket, if creating it is allowed.
    pub create_bucket_body: Option<String>,
    pub keys: KeyFormat,
    pub compression: Compression,
    pub options: PutMultipartOptions,
    pub metadata: Vec<(String, Template)>,
    pub checks_first: bool,
    pub may_replace: bool,
    pub index_cache: Mutex<IndexCache>,
}

/// Remembers which key indexes are taken, so that a write need not check every object of its time slice.
pub struct IndexCache {
    /// A chunk that was created before this time may already be stored under any index, so its search starts at 0.
    since: SystemTime,
    /// For each key of index 0, the lowest index that is not known to be taken.
    next_free: HashMap<Path, u32>,
    /// Where each unfinished chunk's search began.
    starts: HashMap<ChunkId, u32>,
}

impl IndexCache {
    pub fn new() -> Self {
        Self { since: SystemTime::now(), next_free: HashMap::new(), starts: HashMap::new() }
    }

    fn start(&mut self, id: ChunkId, first_key: &Path) -> u32 {
        if self.next_free.len() + self.starts.len() >= MAX_CACHED {
            *self = Self::new();
        }
        let known = self.next_free.get(first_key).filter(|_| id.created() > self.since);
        *self.starts.entry(id).or_insert(known.copied().unwrap_or(0))
    }

    fn finish(&mut self, id: ChunkId, first_key: Path, number: u32) {
        self.starts.remove(&id);
        let next = self.next_free.entry(first_key).or_default();
        *next = (number + 1).max(*next);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Nobody,
    ThisChunk,
    Another,
    /// The credentials do not allow reading the object.
    Unknown,
}

#[async_trait]
impl Output for S3 {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let key = |number| self.keys.key(&chunk.key, chunk.id, number).map_err(WriteError::Rejected);
        let first_key = key(0)?;
        let options = self.options_for(chunk).await?;
        let numbers = match self.keys.varies_by_index() {
            true => self.index_cache.lock().start(chunk.id, &first_key)..MAX_KEYS,
            false => 0..1,
        };
        for number in numbers {
            if self.store(&key(number)?, chunk, &options).await.map_err(|error| self.failure(&error))? {
                self.index_cache.lock().finish(chunk.id, first_key, number);
                return Ok(());
            }
        }
        Err(WriteError::Failed(format!("the key {first_key} is taken; put %{{index}} into `s3_object_key_format`")))
    }
}

impl S3 {
    async fn options_for(&self, chunk: &Chunk) -> Result<PutMultipartOptions, WriteError> {
        // After a crash a chunk may come back with its id and other contents.
        let mut hasher = XxHash3_64::new();
        let hash = move |chunk: &Chunk| {
            chunk.blocks().try_for_each(|block| block.map(|block| hasher.write(&block))).map(|()| hasher.finish())
        };
        let hash = chunk.read_with(hash).await?;
        let mut options = self.options.clone();
        options.attributes.insert(CHUNK_METADATA, format!("{}-{hash:016x}", chunk.id).into());
        for (name, template) in &self.metadata {
            let value = template.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value));
            let value = String::from_utf8(value).ok().filter(|value| !value.contains(char::is_control));
            let value =
                value.ok_or_else(|| WriteError::Rejected(format!("the metadata `{name}` would not be plain text")))?;
            options.attributes.insert(Attribute::Metadata(name.clone().into()), value.into());
        }
        Ok(options)
    }

    /// Returns whether the chunk now has this key.
    async fn store(&self, key: &Path, chunk: &Chunk, options: &PutMultipartOptions) -> Result<bool, Error> {
        let may_replace = self.may_replace && !self.keys.varies_by_index();
        if self.checks_first && !may_replace {
            match self.owner(key, options).await? {
                Owner::ThisChunk => return Ok(true),
                Owner::Another => return Ok(false),
                Owner::Nobody | Owner::Unknown => {}
            }
        }
        let upload = || self.clients.upload(key, (chunk, self.compression), options, may_replace);
        let result = match (upload().await, &self.create_bucket_body) {
            (Err(error), Some(body)) if error.to_string().contains("NoSuchBucket") => {
                self.clients.plain.put(&Path::default(), body.clone().into()).await.map(drop).or_else(ok_if_created)?;
                tracing::info!(bucket = self.bucket, "the bucket has been created");
                upload().await
            }
            (result, _) => result,
        };
        match result {
            // S3 also returns this during another upload of the key, which may be an earlier upload of this chunk.
            Err(error @ Error::AlreadyExists { .. }) => match self.owner(key, options).await? {
                Owner::Nobody => Err(error),
                owner => Ok(owner == Owner::ThisChunk || owner == Owner::Unknown && self.keys.is_unique()),
            },
            result => result.map(|()| true),
        }
    }

    async fn owner(&self, key: &Path, options: &PutMultipartOptions) -> Result<Owner, Error> {
        match self.clients.plain.get_opts(key, GetOptions { head: true, ..GetOptions::default() }).await {
            Ok(found) if found.attributes.get(&CHUNK_METADATA) == options.attributes.get(&CHUNK_METADATA) => {
                Ok(Owner::ThisChunk)
            }
            Ok(_) => Ok(Owner::Another),
            Err(Error::NotFound { .. }) => Ok(Owner::Nobody),
            Err(Error::PermissionDenied { .. }) => Ok(Owner::Unknown),
            Err(error) => Err(error),
        }
    }

    fn failure(&self, error: &Error) -> WriteError {
        let text = error.to_string();
        // The start repeats the URL, and the end says why.
        let cause = text.rsplit_once(" - ").map_or(&*text, |(_, cause)| cause);
        let reason = format!("cannot store in the bucket {}: {}", self.bucket, excerpt(cause.as_bytes()));
        let is_about_this_chunk = matches!(
            error,
            Error::Generic { store: "chunk", .. } | Error::PermissionDenied { .. } | Error::AlreadyExists { .. }
        ) || text.contains("400 Bad Request");
        if is_about_this_chunk { WriteError::Failed(reason) } else { WriteError::Unreachable(reason) }
    }
}

/// `object_store` treats the response to creating a bucket as one about an object, and fails because it has no ETag.
fn ok_if_created(error: Error) -> Result<(), Error> {
    if matches!(error, Error::AlreadyExists { .. }) || error.to_string().contains("ETag") { Ok(()) } else { Err(error) }
}
