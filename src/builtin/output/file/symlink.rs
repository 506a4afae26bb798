//! Keeps a link pointing at the newest chunk of a file buffer, so that `tail -F` shows events before they are flushed.

use std::io;
use std::path::{Path, PathBuf, absolute};
use std::sync::atomic::{AtomicI64, Ordering};

use crate::disk::{self, folder_of, with_suffix};
use crate::metrics::warn_throttled;
use crate::plugin::{ChunkId, ChunkKey, Template};

pub struct Symlink {
    path: Template,
    is_relative: bool,
    newest_slice: AtomicI64,
}

impl Symlink {
    pub fn new(path: Template, is_relative: bool) -> Self {
        Self { path, is_relative, newest_slice: AtomicI64::new(i64::MIN) }
    }

    /// Points the link at `chunk`, unless it already points at a chunk of a newer time slice.
    pub fn point_at(&self, key: &ChunkKey, id: ChunkId, chunk: &Path, folder_mode: u32) {
        let slice = key.timekey.unwrap_or(0);
        if self.newest_slice.fetch_max(slice, Ordering::Relaxed) > slice {
            return;
        }
        let link = self.path.render_path(key, id).map_err(io::Error::other);
        if let Err(error) = link.and_then(|link| self.replace(&absolute(link)?, &absolute(chunk)?, folder_mode)) {
            warn_throttled!((); %error, "cannot update the link of `symlink_path`");
        }
    }

    fn replace(&self, link: &Path, chunk: &Path, folder_mode: u32) -> io::Result<()> {
        let folder = folder_of(link);
        let draft = with_suffix(link, ".new");
        disk::create_folder(folder, folder_mode)?;
        let _ = disk::remove(&draft);
        disk::create_link(&draft, &if self.is_relative { relative(chunk, folder) } else { chunk.into() })?;
        disk::rename(&draft, link)
    }
}

fn relative(path: &Path, from: &Path) -> PathBuf {
    let shared = path.iter().zip(from).take_while(|(a, b)| a == b).count();
    from.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}
