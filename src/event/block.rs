//! Byte buffers that are recycled, since a fresh one costs a page fault for every 4 KiB.

use std::ops::{Deref, DerefMut};
use std::thread::ThreadId;

use parking_lot::Mutex;

/// Smaller buffers are cheap to allocate, and larger ones are rare and should go back to the system.
const POOLED_CAPACITY: std::ops::RangeInclusive<usize> = 64 << 10..=2 << 20;
const CAPACITY_STEP: usize = 32 << 10;
const MAX_POOL_BYTES: usize = 16 << 20;

/// The pool is process-wide because a block is usually filled on one thread and dropped on another, by code that has no
/// handle to a pipeline, and because its limit must cap the spare memory of the whole process.
static POOL: Mutex<BlockPool> = Mutex::new(BlockPool { spare: Vec::new(), bytes: 0, limit: MAX_POOL_BYTES });

struct BlockPool {
    /// Each with the thread that took it from the pool last.
    spare: Vec<(ThreadId, Vec<u8>)>,
    bytes: usize,
    limit: usize,
}

/// A `Vec<u8>` that returns to the pool when it is dropped.
#[derive(Debug, Default)]
pub struct Block {
    bytes: Vec<u8>,
    /// The thread that took it from the pool. Adding other buffers would fill the pool with sizes that nobody requests.
    taken_by: Option<ThreadId>,
}

impl Block {
    pub fn with_capacity(capacity: usize) -> Self {
        if !POOLED_CAPACITY.contains(&capacity) {
            return Self { bytes: Vec::with_capacity(capacity), taken_by: None };
        }
        let thread = std::thread::current().id();
        let mut pool = POOL.lock();
        // The buffer that this thread filled last is the likeliest to be in its core's cache. One over twice the size is
        // not used, since a chunk would copy a block that is mostly empty.
        let fits = |spare: &Vec<u8>| (capacity..=2 * capacity).contains(&spare.capacity());
        let own = pool.spare.iter().rposition(|(user, spare)| *user == thread && fits(spare));
        let fit = own.or_else(|| pool.spare.iter().rposition(|(_, spare)| fits(spare)));
        let outgrown = || pool.spare.iter().rposition(|(_, spare)| spare.capacity() < capacity);
        let mut bytes = fit.or_else(outgrown).map(|index| pool.spare.remove(index).1).unwrap_or_default();
        pool.bytes -= bytes.capacity();
        drop(pool);
        if bytes.capacity() < capacity {
            // Rounding up avoids a reallocation for each batch that is a little larger than the last.
            bytes.reserve_exact(capacity.next_multiple_of(CAPACITY_STEP));
        }
        Self { bytes, taken_by: Some(thread) }
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut block = Self::with_capacity(bytes.len());
        block.extend_from_slice(bytes);
        block
    }

    /// Reserves space for `more` bytes, taking a larger buffer from the pool if needed.
    #[inline]
    pub fn make_room(&mut self, more: usize) {
        let needed = self.len() + more;
        if needed > self.capacity() {
            let mut larger = Self::with_capacity(needed.max(2 * self.len()));
            larger.extend_from_slice(self);
            *self = larger;
        }
    }

    /// Sets the most bytes of spare buffers.
    pub fn limit_spare(bytes: usize) {
        POOL.lock().limit = bytes.min(MAX_POOL_BYTES);
    }

    /// Releases the spare buffers and all other free memory to the system. Call it when a burst is over.
    pub fn release_spare() {
        let mut pool = POOL.lock();
        pool.spare = Vec::new();
        pool.bytes = 0;
        drop(pool);
        // glibc keeps what is freed below a live allocation, so the heap of each thread would stay at its peak.
        #[cfg(target_env = "gnu")]
        #[expect(unsafe_code, reason = "no crate in use has a safe call for this")]
        // SAFETY: `malloc_trim` takes the allocator's own locks, and touches only free memory.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(thread) = self.taken_by
            && POOLED_CAPACITY.contains(&self.capacity())
        {
            let mut pool = POOL.lock();
            if pool.bytes + self.capacity() <= pool.limit {
                pool.bytes += self.capacity();
                self.clear();
                pool.spare.push((thread, std::mem::take(&mut self.bytes)));
            }
        }
    }
}

impl Deref for Block {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}
