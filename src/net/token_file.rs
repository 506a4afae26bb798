//! Reads a bearer token from a file.

use std::io;
use std::path::Path;

use crate::disk;
use crate::metrics::spawn_blocking;

/// Such a file is replaced before its token expires, so it must be read at each use.
pub async fn read(path: &Path) -> io::Result<String> {
    let path = path.to_owned();
    let text = spawn_blocking(move || disk::read_to_string(&path)).await.map_err(io::Error::other)??;
    Ok(text.trim().into())
}
