//! The files in a section's `lookup_files`, with the content that each had when the script was loaded.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{self, Access};
use crate::text::Encoding;

/// A file's inode, size and time of change. `None` if it cannot be opened.
type Version = Option<(u64, u64, i64, i64)>;

#[derive(Clone)]
struct LookupFile {
    path: PathBuf,
    version: Version,
    /// The version that the last check for changes saw.
    last_seen: Version,
    text: Result<Arc<[u8]>, String>,
}

#[derive(Clone, Default)]
pub struct LookupFiles(Vec<LookupFile>);

impl LookupFiles {
    /// Together the files may have at most `room` bytes.
    pub fn read(paths: &[PathBuf], mut room: usize) -> Self {
        let read = |path: &PathBuf| {
            let version = version_of(path);
            let text = read_text(path, room)
                .map_err(|cause| format!("cannot read the lookup file {}: {cause}", path.display()));
            room = room.saturating_sub(text.as_ref().map_or(0, |text| text.len()));
            LookupFile { path: path.clone(), version, last_seen: version, text }
        };
        Self(paths.iter().map(read).collect())
    }

    /// The size of all files, or why one could not be read.
    pub fn size(&self) -> Result<usize, String> {
        self.0.iter().map(|file| file.text.as_ref().map(|text| text.len()).map_err(String::clone)).sum()
    }

    /// Whether a file has changed, and none has since the last call. A file that is being written is thus not read.
    pub fn have_changed(&mut self) -> bool {
        let mut is_settled = true;
        for file in &mut self.0 {
            is_settled &= std::mem::replace(&mut file.last_seen, version_of(&file.path)) == file.last_seen;
        }
        is_settled && self.0.iter().any(|file| file.last_seen != file.version)
    }

    /// `name` is a path as the section lists it, or the end of only one such path.
    pub fn text(&self, name: &str) -> Result<Arc<[u8]>, String> {
        let found = Vec::from_iter(self.0.iter().filter(|file| !name.is_empty() && file.path.ends_with(name)));
        match (found.iter().find(|file| file.path == Path::new(name)), &found[..]) {
            (Some(file), _) | (None, [file]) => file.text.clone(),
            (None, []) => Err(format!("`{name}` is not in the section's `lookup_files`")),
            (None, _) => Err(format!("several lookup files are named `{name}`; give the whole path")),
        }
    }
}

fn version_of(path: &Path) -> Version {
    let about = disk::open(path, Access::Read).ok()?.metadata().ok()?;
    Some((about.ino(), about.len(), about.ctime(), about.ctime_nsec()))
}

/// A byte order mark is removed, and gives the encoding from which the text is converted.
fn read_text(path: &Path, room: usize) -> io::Result<Arc<[u8]>> {
    let mut bytes = Vec::new();
    if disk::open(path, Access::Read)?.take(room as u64 + 1).read_to_end(&mut bytes)? > room {
        return Err(io::Error::other("the lookup files are larger than a quarter of `memory_limit`"));
    }
    let encoding = Encoding::marked(&bytes).unwrap_or(Encoding::UTF_8);
    let bytes = &bytes[encoding.bom_length(&bytes)..];
    Ok(encoding.decode(bytes).as_deref().map_or(bytes, str::as_bytes).into())
}
