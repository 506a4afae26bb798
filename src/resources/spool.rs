//! Spools: temporary files for data that does not fit in memory.
//!
//! A spool holds only data that has not been acknowledged, or that can be made again. So it is never synced, has no
//! name, and is gone after a crash.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::descriptors::{CountedDescriptor, Descriptors};
use crate::disk::{Disk, Modes, RealDisk};

const MAX_BYTES: u64 = 4 << 30;
const READ_SIZE: usize = 64 << 10;

/// The bytes in all spools of the agent.
#[derive(Default)]
pub struct SpoolSpace(AtomicU64);

/// Creates spools in the state folder.
#[derive(Clone)]
pub struct Spooler {
    pub folder: PathBuf,
    /// The modes of the folder's parents, and of the folder.
    pub modes: (Modes, Modes),
    pub space: Arc<SpoolSpace>,
    pub descriptors: Arc<Descriptors>,
}

impl Spooler {
    /// Blocks.
    pub fn create(&self) -> io::Result<Spool> {
        if !self.descriptors.has_room_for_spool() {
            return Err(io::Error::other("too many files are open"));
        }
        RealDisk.create_private_folder(&self.folder, self.modes.0, self.modes.1)?;
        let file = tempfile::tempfile_in(&self.folder)?;
        // Half of the free space stays for the buffers, which have to store the same data next.
        let system = rustix::fs::fstatvfs(&file)?;
        let free = system.f_bavail.saturating_mul(system.f_frsize);
        let limit = (free.saturating_add(self.space.0.load(Relaxed)) / 2).min(MAX_BYTES);
        Ok(Spool { file, _descriptor: self.descriptors.count_network(), length: 0, space: self.space.clone(), limit })
    }
}

/// All its calls block.
pub struct Spool {
    file: File,
    _descriptor: CountedDescriptor,
    length: u64,
    space: Arc<SpoolSpace>,
    /// The most bytes in all spools together.
    limit: u64,
}

impl Spool {
    pub fn length(&self) -> u64 {
        self.length
    }

    /// After a failure the spool has the contents that it had before.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_at(bytes, self.length)
    }

    pub fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let growth = (offset + bytes.len() as u64).saturating_sub(self.length);
        if growth > 0 && self.space.0.load(Relaxed) + growth > self.limit {
            return Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                "temporary files have reached 4 GiB, or half the free space in the state folder",
            ));
        }
        self.file.write_all_at(bytes, offset)?;
        self.length += growth;
        self.space.0.fetch_add(growth, Relaxed);
        Ok(())
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    pub fn truncate(&mut self, length: u64) {
        if length < self.length && self.file.set_len(length).is_ok() {
            self.space.0.fetch_sub(std::mem::replace(&mut self.length, length) - length, Relaxed);
        }
    }

    /// Reads a part of the contents. The reader keeps the spool alive.
    pub fn reader(self: &Arc<Self>, range: Range<u64>) -> impl BufRead + Send + use<> {
        BufReader::with_capacity(READ_SIZE, SpoolReader { spool: self.clone(), range })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.space.0.fetch_sub(self.length, Relaxed);
    }
}

struct SpoolReader {
    spool: Arc<Spool>,
    range: Range<u64>,
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.range.end.min(self.spool.length).saturating_sub(self.range.start);
        let wanted = left.min(buffer.len() as u64) as usize;
        let count = FileExt::read_at(&self.spool.file, &mut buffer[..wanted], self.range.start)?;
        self.range.start += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spool_returns_its_bytes_and_leaves_no_file() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("state");
        let spooler = Spooler {
            folder,
            modes: (Modes::default(), Modes::PRIVATE),
            space: Arc::default(),
            descriptors: Arc::default(),
        };
        let mut spool = spooler.create().unwrap();
        spool.append(b"hello, ").unwrap();
        spool.append(b"world").unwrap();
        spool.limit = 13;
        assert_eq!(spool.append(b"!!").unwrap_err().kind(), io::ErrorKind::QuotaExceeded);
        assert_eq!(io::read_to_string(Arc::new(spool).reader(4..99)).unwrap(), "o, world");
        assert_eq!(std::fs::read_dir(&spooler.folder).unwrap().count(), 0);
        assert_eq!(spooler.space.0.load(Relaxed), 0);
    }
}
