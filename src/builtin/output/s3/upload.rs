//! Compresses a chunk and stores it under one key, in parts if it is large.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::aws::AmazonS3;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{Error, ObjectStore, PutMode, PutMultipartOptions, PutOptions};
use tokio::sync::mpsc;

use crate::metrics;
use crate::plugin::{Chunk, Compression, Effort};

/// S3's smallest part is 5 MiB. At most three parts are in memory: one being sent, one waiting and one being filled.
const PART_BYTES: usize = 5 << 20;

/// Several clients for one bucket, since `object_store` gives a client's own headers to each of its requests.
pub struct BucketClients {
    pub plain: AmazonS3,
    /// Sends the ACL and grant headers, which are allowed only on the request that starts an upload.
    pub granting: AmazonS3,
    /// Sends `If-None-Match`, for the request that completes a multipart upload.
    pub exclusive: AmazonS3,
    /// The server has refused that header.
    pub lacks_conditions: AtomicBool,
}

/// Bytes of the object, and whether they are its last.
type UploadPart = io::Result<(Vec<u8>, bool)>;

struct PartWriter<'a> {
    part: Vec<u8>,
    parts: &'a mpsc::Sender<UploadPart>,
}

impl Write for PartWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES {
            let full = std::mem::take(&mut self.part);
            self.parts.blocking_send(Ok((full, false))).map_err(|_| io::ErrorKind::BrokenPipe)?;
            self.part.reserve_exact(PART_BYTES);
        }
        self.part.write(&bytes[..bytes.len().min(PART_BYTES - self.part.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The compression ends when this is dropped.
struct Parts(mpsc::Receiver<UploadPart>);

impl Parts {
    fn of(chunk: Chunk, compression: Compression) -> Result<Self, Error> {
        let (parts, receiver) = mpsc::channel(1);
        // It waits for the upload, so it must not occupy the blocking pool.
        let spawned = metrics::spawn_thread("s3-parts", move || {
            let mut writer = PartWriter { part: Vec::new(), parts: &parts };
            let compressed = compression
                .write_member(Effort::Usual, &mut writer, |out| io::copy(&mut chunk.reader(), out).map(drop));
            let _ = parts.blocking_send(compressed.map(|()| (writer.part, true)));
        });
        spawned.map(|()| Self(receiver)).map_err(|error| Error::Generic { store: "chunk", source: error.into() })
    }

    async fn next(&mut self) -> Result<(Vec<u8>, bool), Error> {
        let part = self.0.recv().await.unwrap_or_else(|| Err(io::Error::other("its compression has failed")));
        part.map_err(|error| Error::Generic { store: "chunk", source: error.into() })
    }
}

impl BucketClients {
    /// Fails with `AlreadyExists` if the key is taken, unless `may_replace` is set.
    pub async fn upload(
        &self,
        key: &Path,
        (chunk, compression): (&Chunk, Compression),
        options: &PutMultipartOptions,
        may_replace: bool,
    ) -> Result<(), Error> {
        let is_exclusive = !may_replace && !self.lacks_conditions.load(Ordering::Relaxed);
        let mut parts = Parts::of(chunk.clone(), compression)?;
        let result = match parts.next().await? {
            (whole, true) => {
                let PutMultipartOptions { tags, attributes, extensions } = options.clone();
                let mode = if is_exclusive { PutMode::Create } else { PutMode::Overwrite };
                let options = PutOptions { mode, tags, attributes, extensions };
                self.granting.put_opts(key, whole.into(), options).await.map(drop)
            }
            (first, false) => {
                let id = self.granting.create_multipart_opts(key, options.clone()).await?;
                let result = self.send_parts(key, &id, (first, parts), is_exclusive).await;
                if result.is_err() {
                    let _ = self.plain.abort_multipart(key, &id).await;
                }
                result
            }
        };
        result.map_err(|error| match error.to_string() {
            text if is_exclusive && text.contains("412 Precondition Failed") => {
                Error::AlreadyExists { path: key.to_string(), source: error.into() }
            }
            text => {
                self.lacks_conditions.fetch_or(is_exclusive && text.contains("501 Not Implemented"), Ordering::Relaxed);
                error
            }
        })
    }

    async fn send_parts(
        &self,
        key: &Path,
        id: &String,
        (first, mut rest): (Vec<u8>, Parts),
        is_exclusive: bool,
    ) -> Result<(), Error> {
        let mut sent = vec![self.plain.put_part(key, id, 0, first.into()).await?];
        let mut is_last = false;
        while !is_last {
            let bytes;
            (bytes, is_last) = rest.next().await?;
            sent.push(self.plain.put_part(key, id, sent.len(), bytes.into()).await?);
        }
        let store = if is_exclusive { &self.exclusive } else { &self.plain };
        store.complete_multipart(key, id, sent).await.map(drop)
    }
}
