//! One spool for all connections of a listener, divided into pages, so that spooled messages need no descriptor each.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::resources::{Spool, Spooler};

const PAGE_SIZE: usize = 64 << 10;

pub struct SharedSpool {
    /// `None` if the listener keeps everything in memory.
    spooler: Option<Spooler>,
    /// `None` while no page is in use.
    file: Mutex<Option<PagedFile>>,
    used_pages: AtomicUsize,
}

struct PagedFile {
    spool: Spool,
    page_count: usize,
    free: BTreeSet<usize>,
}

/// Bytes in a `SharedSpool`. Writing, reading and dropping them blocks.
pub struct SpooledBytes {
    shared: Arc<SharedSpool>,
    pages: Vec<usize>,
    length: usize,
}

impl SharedSpool {
    pub fn new(spooler: Option<Spooler>) -> Arc<Self> {
        Arc::new(Self { spooler, file: Mutex::default(), used_pages: 0.into() })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_pages.load(Relaxed) * PAGE_SIZE
    }
}

impl SpooledBytes {
    pub fn new(shared: Arc<SharedSpool>) -> Self {
        Self { shared, pages: Vec::new(), length: 0 }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// After a failure the contents are the same as before.
    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let spooler = self.shared.spooler.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let mut slot = self.shared.file.lock();
        let file = match &mut *slot {
            Some(file) => file,
            None => slot.insert(PagedFile { spool: spooler.create()?, page_count: 0, free: BTreeSet::new() }),
        };
        let mut end = self.length;
        while !bytes.is_empty() {
            if end / PAGE_SIZE == self.pages.len() {
                self.pages.push(file.take_page());
                self.shared.used_pages.fetch_add(1, Relaxed);
            }
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE_SIZE - end % PAGE_SIZE));
            file.spool.write_at(part, self.file_offset(end))?;
            end += part.len();
            bytes = rest;
        }
        self.length = end;
        Ok(())
    }

    /// Reads at most to the end of a page. `offset` must be less than the length.
    pub fn read_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<usize> {
        let count = buffer.len().min(self.length - offset).min(PAGE_SIZE - offset % PAGE_SIZE);
        let file = self.shared.file.lock();
        let file = file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        file.spool.read_exact_at(&mut buffer[..count], self.file_offset(offset)).map(|()| count)
    }

    fn file_offset(&self, offset: usize) -> u64 {
        self.pages[offset / PAGE_SIZE] as u64 * PAGE_SIZE as u64 + (offset % PAGE_SIZE) as u64
    }
}

impl Drop for SpooledBytes {
    fn drop(&mut self) {
        if self.pages.is_empty() {
            return;
        }
        self.shared.used_pages.fetch_sub(self.pages.len(), Relaxed);
        self.shared.file.lock().take_if(|file| {
            file.release_pages(&self.pages);
            file.page_count == 0
        });
    }
}

impl PagedFile {
    /// The lowest page is reused first, so that the file can shrink.
    fn take_page(&mut self) -> usize {
        self.free.pop_first().unwrap_or_else(|| {
            self.page_count += 1;
            self.page_count - 1
        })
    }

    fn release_pages(&mut self, pages: &[usize]) {
        self.free.extend(pages);
        while self.page_count > 0 && self.free.remove(&(self.page_count - 1)) {
            self.page_count -= 1;
        }
        self.spool.truncate(self.page_count as u64 * PAGE_SIZE as u64);
    }
}
