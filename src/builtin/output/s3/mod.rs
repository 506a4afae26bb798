//! The `s3` output: finds the key that a chunk is to have, or has already.
//!
//! Each object carries a mark of its chunk. A write goes through the chunk's keys in their order, and ends at the first
//! that is free or bears its mark. So a retry, also after a crash, neither replaces an object nor leaves a second one.

mod access;
mod key;
mod params;
#[cfg(test)]
mod tests;
mod upload;

use std::collections::HashMap;
use std::hash::Hasher;
use std::time::SystemTime;

use async_trait::async_trait;
use object_store::path::Path;
use object_store::{Attribute, Error, GetOptions, ObjectStore, ObjectStoreExt, PutMultipartOptions};
use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use crate::metrics::excerpt;
use crate::plugin::{Chunk, ChunkId, Compression, Output, Template, WriteError};
use key::KeyFormat;
pub use params::Params;
use upload::Stores;

/// It is stored with each object, as `x-amz-meta-tailfwd-chunk`, and must not change.
const MARK: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("tailfwd-chunk"));
const MOST_KEYS: u32 = 1_000_000;
const MOST_REMEMBERED: usize = 4096;

struct S3 {
    stores: Stores,
    bucket: String,
    /// The body of the request that makes the bucket, if it may be made.
    creation: Option<String>,
    keys: KeyFormat,
    compression: Compression,
    options: PutMultipartOptions,
    metadata: Vec<(String, Template)>,
    checks_first: bool,
    may_replace: bool,
    shortcuts: Mutex<Shortcuts>,
}

/// Spares a write the look at each object of its time slice.
struct Shortcuts {
    /// An older chunk may have been stored under any number.
    since: SystemTime,
    /// For a first key, the first number that was not seen taken.
    next_free: HashMap<Path, u32>,
    /// Where each unfinished chunk's search began.
    starts: HashMap<ChunkId, u32>,
}

impl Shortcuts {
    fn new() -> Self {
        Self { since: SystemTime::now(), next_free: HashMap::new(), starts: HashMap::new() }
    }

    fn start(&mut self, id: ChunkId, first_key: &Path) -> u32 {
        if self.next_free.len() + self.starts.len() >= MOST_REMEMBERED {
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
    /// The agent may not look.
    Unknown,
}

#[async_trait]
impl Output for S3 {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let key = |number| self.keys.key(&chunk.key, chunk.id, number).map_err(WriteError::Rejected);
        let (first_key, options) = (key(0)?, self.options_for(chunk).await?);
        let numbers = match self.keys.has_others() {
            true => self.shortcuts.lock().start(chunk.id, &first_key)..MOST_KEYS,
            false => 0..1,
        };
        for number in numbers {
            if self.store(&key(number)?, chunk, &options).await.map_err(|error| self.failure(&error))? {
                self.shortcuts.lock().finish(chunk.id, first_key, number);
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
        options.attributes.insert(MARK, format!("{}-{hash:016x}", chunk.id).into());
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
        let may_replace = self.may_replace && !self.keys.has_others();
        if self.checks_first && !may_replace {
            match self.owner(key, options).await? {
                Owner::ThisChunk => return Ok(true),
                Owner::Another => return Ok(false),
                Owner::Nobody | Owner::Unknown => {}
            }
        }
        let upload = || self.stores.upload(key, (chunk, self.compression), options, may_replace);
        let result = match (upload().await, &self.creation) {
            (Err(error), Some(creation)) if error.to_string().contains("NoSuchBucket") => {
                self.stores
                    .plain
                    .put(&Path::default(), creation.clone().into())
                    .await
                    .map(drop)
                    .or_else(unless_made)?;
                tracing::info!(bucket = self.bucket, "the bucket has been made");
                upload().await
            }
            (result, _) => result,
        };
        match result {
            // S3 also says so while another upload of the key is under way, which may be an earlier one of this chunk.
            Err(error @ Error::AlreadyExists { .. }) => match self.owner(key, options).await? {
                Owner::Nobody => Err(error),
                owner => Ok(owner == Owner::ThisChunk || owner == Owner::Unknown && self.keys.is_unique()),
            },
            result => result.map(|()| true),
        }
    }

    async fn owner(&self, key: &Path, options: &PutMultipartOptions) -> Result<Owner, Error> {
        match self.stores.plain.get_opts(key, GetOptions { head: true, ..GetOptions::default() }).await {
            Ok(found) if found.attributes.get(&MARK) == options.attributes.get(&MARK) => Ok(Owner::ThisChunk),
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

/// `object_store` takes the answer for one about an object, and misses its ETag.
fn unless_made(error: Error) -> Result<(), Error> {
    if matches!(error, Error::AlreadyExists { .. }) || error.to_string().contains("ETag") { Ok(()) } else { Err(error) }
}
