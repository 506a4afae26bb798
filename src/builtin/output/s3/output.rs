//! Chooses the object key for a chunk, and uploads the chunk unless it is already there.
//!
//! Each object carries its chunk's id and hash as metadata. A write tries the chunk's keys in order, and stops at the
//! first that is free or has that metadata. So a retry, even after a crash, neither replaces nor duplicates an object.

use std::collections::HashMap;
use std::hash::Hasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use async_trait::async_trait;
use hyper::header::{ETAG, HeaderMap, HeaderName, HeaderValue, IF_NONE_MATCH};
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use twox_hash::XxHash3_64;

use super::body::{Body, Encoder};
use super::key::KeyFormat;
use crate::net::aws::{element, refusal};
use crate::net::bucket::{Bucket, Payload};
use crate::net::http::client::Response;
use crate::plugin::{Chunk, ChunkId, Output, Template, WriteError};

/// This name is stored with each object, and must not change.
const CHUNK_METADATA: &str = "x-amz-meta-tailfwd-chunk";
const MAX_KEYS: u32 = 1_000_000;
const MAX_CACHED: usize = 4096;

pub struct S3 {
    pub bucket: Bucket,
    pub may_create_bucket: bool,
    pub keys: KeyFormat,
    pub encoder: Encoder,
    pub upload_headers: HeaderMap,
    /// A request that reads an object needs the key with which it is encrypted.
    pub customer_key_headers: HeaderMap,
    pub metadata: Vec<(HeaderName, Template)>,
    pub checks_first: bool,
    pub may_replace: bool,
    pub index_cache: Mutex<IndexCache>,
    /// The store has refused an upload with `If-None-Match`, and taken it without.
    pub lacks_conditions: AtomicBool,
    /// On such a store, this is held from the check of a key to its upload, so that two chunks do not share the key.
    pub unguarded_upload: tokio::sync::Mutex<()>,
}

/// Remembers which key indexes are taken, so that a write need not check every object of its time slice.
pub struct IndexCache {
    /// A chunk that was created before this time may already be stored under any index, so its search starts at 0.
    since: SystemTime,
    /// For each key of index 0, the lowest index that is not known to be taken.
    next_free: HashMap<String, u32>,
    /// Where each unfinished chunk's search began.
    starts: HashMap<ChunkId, u32>,
}

impl IndexCache {
    pub fn new() -> Self {
        Self { since: SystemTime::now(), next_free: HashMap::new(), starts: HashMap::new() }
    }

    fn start(&mut self, id: ChunkId, first_key: &str) -> u32 {
        if self.next_free.len() + self.starts.len() >= MAX_CACHED {
            *self = Self::new();
        }
        let known = self.next_free.get(first_key).filter(|_| id.created() > self.since);
        *self.starts.entry(id).or_insert(known.copied().unwrap_or(0))
    }

    fn finish(&mut self, id: ChunkId, first_key: String, number: u32) {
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
    /// The store does not say, usually because the credentials do not allow reading the object.
    Unknown,
}

/// What all attempts to store a chunk have in common.
struct Object<'a> {
    chunk: &'a Chunk,
    headers: HeaderMap,
    /// Not needed if the chunk turns out to be stored already.
    body: OnceCell<Body>,
}

#[async_trait]
impl Output for S3 {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let key = |number| self.keys.key(&chunk.key, chunk.id, number).map_err(WriteError::Rejected);
        let first_key = key(0)?;
        let object = Object { chunk, headers: self.headers_for(chunk).await?, body: OnceCell::new() };
        let numbers = match self.keys.varies_by_index() {
            true => self.index_cache.lock().start(chunk.id, &first_key)..MAX_KEYS,
            false => 0..1,
        };
        for number in numbers {
            if self.store(&key(number)?, &object).await? {
                self.index_cache.lock().finish(chunk.id, first_key, number);
                return Ok(());
            }
        }
        Err(WriteError::Failed(format!("the key {first_key} is taken; put %{{index}} into `s3_object_key_format`")))
    }
}

impl S3 {
    async fn headers_for(&self, chunk: &Chunk) -> Result<HeaderMap, WriteError> {
        // After a crash a chunk may come back with its id and other contents.
        let mut hasher = XxHash3_64::new();
        let hash = move |chunk: &Chunk| {
            chunk.blocks().try_for_each(|block| block.map(|block| hasher.write(&block))).map(|()| hasher.finish())
        };
        let hash = chunk.read_with(hash).await?;
        let mut headers = self.upload_headers.clone();
        for (name, template) in &self.metadata {
            let value = template.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value));
            let value = String::from_utf8(value).ok().filter(|value| !value.contains(char::is_control));
            let value = value.and_then(|value| HeaderValue::from_bytes(value.as_bytes()).ok());
            let unfit = || WriteError::Rejected(format!("the metadata `{name}` would not be plain text"));
            headers.insert(name, value.ok_or_else(unfit)?);
        }
        let mark = format!("{}-{hash:016x}", chunk.id);
        headers.insert(CHUNK_METADATA, mark.try_into().expect("it is made of hex digits"));
        Ok(headers)
    }

    /// Returns whether the chunk now has this key.
    async fn store(&self, key: &str, object: &Object<'_>) -> Result<bool, WriteError> {
        if self.may_replace && !self.keys.varies_by_index() {
            return self.confirm(&self.put(key, object, false).await?);
        }
        if self.lacks_conditions.load(Ordering::Relaxed) {
            return self.store_unguarded(key, object).await;
        }
        if self.checks_first
            && let owner @ (Owner::ThisChunk | Owner::Another) = self.owner(key, object).await?
        {
            return Ok(owner == Owner::ThisChunk);
        }
        let response = self.put(key, object, true).await?;
        match response.head.status {
            // A 412 shows that the key exists. A 409 shows only that another request for it was under way.
            status @ (StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT) => match self.owner(key, object).await? {
                Owner::ThisChunk => Ok(true),
                Owner::Another => Ok(false),
                Owner::Unknown if status == StatusCode::PRECONDITION_FAILED => Ok(self.keys.is_unique()),
                Owner::Unknown | Owner::Nobody => Err(self.failure(&response)),
            },
            // OSS gives this code with a 400.
            status if status == StatusCode::NOT_IMPLEMENTED || element(&response, "Code") == Some("NotImplemented") => {
                self.store_unguarded(key, object).await
            }
            _ => self.confirm(&response),
        }
    }

    /// Like `store`, where only a check beforehand keeps the upload from replacing an object.
    async fn store_unguarded(&self, key: &str, object: &Object<'_>) -> Result<bool, WriteError> {
        let _turn = if self.keys.is_unique() { None } else { Some(self.unguarded_upload.lock().await) };
        match self.owner(key, object).await? {
            Owner::ThisChunk => return Ok(true),
            Owner::Another => return Ok(false),
            Owner::Unknown if self.checks_first && !self.keys.is_unique() => {
                return Err(WriteError::Failed(format!(
                    "cannot check whether the key {key} is taken, and the store has no conditional writes; allow \
                     reading and listing objects, or put ${{chunk_id}} into `s3_object_key_format`"
                )));
            }
            Owner::Unknown | Owner::Nobody => {}
        }
        self.confirm(&self.put(key, object, false).await?)?;
        self.lacks_conditions.store(true, Ordering::Relaxed);
        Ok(true)
    }

    async fn put(&self, key: &str, object: &Object<'_>, is_conditional: bool) -> Result<Response, WriteError> {
        let body = object.body.get_or_try_init(|| self.encoder.body(object.chunk)).await?;
        let mut headers = object.headers.clone();
        if let Some((name, value)) = &body.checksum {
            headers.insert(*name, value.try_into().expect("base64 is valid in a header"));
        }
        if is_conditional {
            headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
        }
        let response = self.send(Method::PUT, key, &headers, &body.payload).await?;
        if !self.may_create_bucket || element(&response, "Code") != Some("NoSuchBucket") {
            return Ok(response);
        }
        self.create_bucket().await?;
        self.send(Method::PUT, key, &headers, &body.payload).await
    }

    async fn create_bucket(&self) -> Result<(), WriteError> {
        let body = match &*self.bucket.region() {
            "us-east-1" => String::new(),
            region => format!(
                "<CreateBucketConfiguration><LocationConstraint>{region}</LocationConstraint></CreateBucketConfiguration>"
            ),
        };
        let response = self.send(Method::PUT, "", &HeaderMap::new(), &Payload::new(body)).await?;
        match response.head.status {
            status if status.is_success() => tracing::info!(bucket = self.bucket.name(), "the bucket has been created"),
            // Another writer was quicker.
            StatusCode::CONFLICT => {}
            _ => return Err(self.failure(&response)),
        }
        Ok(())
    }

    async fn owner(&self, key: &str, object: &Object<'_>) -> Result<Owner, WriteError> {
        let response = self.send(Method::HEAD, key, &self.customer_key_headers, &Payload::new("")).await?;
        let is_ours = response.head.headers.get(CHUNK_METADATA) == object.headers.get(CHUNK_METADATA);
        match response.head.status {
            StatusCode::NOT_FOUND => Ok(Owner::Nobody),
            // The answer to a HEAD has no body. An upload's answer has the cause, such as the right region.
            StatusCode::FORBIDDEN | StatusCode::BAD_REQUEST | StatusCode::MOVED_PERMANENTLY => Ok(Owner::Unknown),
            status if status.is_success() => Ok(if is_ours { Owner::ThisChunk } else { Owner::Another }),
            _ => Err(self.failure(&response)),
        }
    }

    async fn send(
        &self,
        method: Method,
        key: &str,
        headers: &HeaderMap,
        body: &Payload,
    ) -> Result<Response, WriteError> {
        self.bucket.send(method, key, headers, body).await.map_err(|why| WriteError::Unreachable(self.reason(&why)))
    }

    /// Succeeds if the response shows that an upload is stored. A success without an ETag does not come from a store.
    fn confirm(&self, response: &Response) -> Result<bool, WriteError> {
        match (response.head.status.is_success(), response.head.headers.contains_key(ETAG)) {
            (true, true) => Ok(true),
            (true, false) => Err(WriteError::Unreachable(self.reason("the response has no ETag"))),
            (false, _) => Err(self.failure(response)),
        }
    }

    fn failure(&self, response: &Response) -> WriteError {
        let reason = self.reason(&refusal(response));
        let is_about_this_chunk = matches!(response.head.status.as_u16(), 400 | 403 | 409 | 412 | 413);
        if is_about_this_chunk { WriteError::Failed(reason) } else { WriteError::Unreachable(reason) }
    }

    fn reason(&self, cause: &str) -> String {
        format!("cannot store in the bucket {}: {cause}", self.bucket.name())
    }
}
