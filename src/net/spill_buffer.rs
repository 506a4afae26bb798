//! Received bytes that are kept in memory while the budget allows it, and in the listener's spool after that.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::read_budget::ReadBudget;
use super::shared_spool::SpooledBytes;
use crate::event::Block;
use crate::metrics::warn_throttled;
use crate::resources::MemoryShare;

pub struct SpillBuffer {
    spooled: SpooledBytes,
    /// The bytes that follow the spooled ones, each block with its offset.
    blocks: VecDeque<(usize, Block)>,
    length: usize,
    memory: usize,
    share: MemoryShare,
}

impl SpillBuffer {
    pub fn new(budget: &ReadBudget) -> Self {
        let spooled = SpooledBytes::new(budget.spool.clone());
        Self { spooled, blocks: VecDeque::new(), length: 0, memory: 0, share: budget.account.share() }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// The capacity of the part that is in memory.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Whether reading it blocks.
    pub fn is_spooled(&self) -> bool {
        self.spooled.length() > 0
    }

    pub fn push(&mut self, block: Block) {
        if block.is_empty() {
            return;
        }
        let block = if block.len() < block.capacity() / 2 { Block::copy_of(&block) } else { block };
        let offset = self.length;
        self.length += block.len();
        self.memory += block.capacity();
        self.share.set(self.memory);
        self.blocks.push_back((offset, block));
    }

    /// Once a part is spooled the rest follows it, since the whole is probably large.
    pub fn should_spill(&self) -> bool {
        !self.blocks.is_empty() && (self.is_spooled() || self.share.account.should_spill())
    }

    /// Blocks. What cannot be written stays in memory.
    pub fn spill(&mut self) {
        while let Some((_, block)) = self.blocks.front() {
            if let Err(error) = self.spooled.append(block) {
                warn_throttled!(error.kind(); "cannot spool received data, so it stays in memory: {error}");
                break;
            }
            self.memory -= block.capacity();
            self.blocks.pop_front();
        }
        self.share.set(self.memory);
    }

    /// Blocks if the bytes are spooled.
    pub fn read(&self, range: Range<usize>) -> io::Result<Block> {
        let mut block = Block::with_capacity(range.len());
        block.resize(range.len(), 0);
        let mut filled = 0;
        while filled < block.len() {
            match self.read_at(&mut block[filled..], range.start + filled)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(block)
    }

    pub fn reader(self: &Arc<Self>, range: Range<usize>) -> impl Read + Send + use<> {
        RangeReader { bytes: self.clone(), range }
    }

    fn read_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<usize> {
        if offset < self.spooled.length() {
            return self.spooled.read_at(buffer, offset);
        }
        let index = self.blocks.partition_point(|(start, block)| start + block.len() <= offset);
        self.blocks.get(index).map_or(Ok(0), |(start, block)| (&block[offset - start..]).read(buffer))
    }
}

struct RangeReader {
    bytes: Arc<SpillBuffer>,
    range: Range<usize>,
}

impl Read for RangeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.range.len());
        let count = self.bytes.read_at(&mut buffer[..wanted], self.range.start)?;
        self.range.start += count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::Modes;
    use crate::metrics::Meter;
    use crate::resources::{Resources, Spooler};

    fn budget_in(folder: &std::path::Path) -> Arc<ReadBudget> {
        let resources = Resources::default();
        let spooler = Spooler {
            folder: folder.join("state"),
            modes: (Modes::default(), Modes::PRIVATE),
            space: Arc::default(),
            descriptors: Arc::default(),
        };
        ReadBudget::new(resources.memory.account(Meter::agent()), Some(spooler), &resources)
    }

    #[test]
    fn buffers_that_share_a_spool_keep_their_own_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let budget = budget_in(folder.path());
        let mut random = fastrand::Rng::with_seed(7);
        let mut buffers = Vec::from_iter((0..4).map(|_| (SpillBuffer::new(&budget), Vec::new())));
        for _ in 0..300 {
            let (buffer, expected) = &mut buffers[random.usize(..4)];
            let mut bytes = vec![0; random.usize(..100_000)];
            random.fill(&mut bytes);
            buffer.push(Block::copy_of(&bytes));
            expected.extend(bytes);
            if random.bool() {
                buffer.spill();
                assert_eq!(buffer.memory(), 0);
            }
            let start = random.usize(..=expected.len());
            assert!(*buffer.read(start..expected.len()).unwrap() == expected[start..]);
            if random.u8(..8) == 0 {
                *buffer = SpillBuffer::new(&budget);
                expected.clear();
            }
        }
        drop(buffers);
        assert_eq!([budget.spool.used_bytes(), budget.account.held()], [0, 0]);
    }

    #[test]
    fn what_cannot_be_spooled_stays_in_memory() {
        let not_a_folder = tempfile::NamedTempFile::new().unwrap();
        let mut buffer = SpillBuffer::new(&budget_in(not_a_folder.path()));
        buffer.push(Block::copy_of(b"kept"));
        buffer.spill();
        assert!(!buffer.is_spooled());
        assert_eq!(*buffer.read(0..4).unwrap(), b"kept");
    }
}
