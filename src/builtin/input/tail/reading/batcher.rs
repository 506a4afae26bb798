//! Turns the lines that a stream has read into events.

use std::time::Duration;

use super::backlog::Backlog;
use super::block::Block;
use crate::builtin::input::tail::framing::Framer;
use crate::builtin::input::tail::lineage::{Generation, Lineage};
use crate::plugin::{DeadLetters, Emitter, Parsed};
use crate::resources::MemoryShare;

/// The read buffer, the parser and the destinations, which all streams of a source use in turn.
pub struct Batcher {
    pub buffer: Vec<u8>,
    pub framer: Framer,
    pub emitter: Emitter,
    /// Receives the unparsed lines of a batch that has failed too often, and the truncated last line of a damaged file.
    pub rejects: Emitter,
    pub dead_letters: DeadLetters,
    pub backlog: Backlog,
    /// Whether the parser has chosen a tag for any event. `None` until it has given events.
    pub has_other_tags: Option<bool>,
    /// The memory of the read buffers.
    pub memory: MemoryShare,
}

impl Batcher {
    /// Parses a block that was read from `generations[index]`. A multiline record that a rotation has split continues
    /// from the end of one generation into the start of the next.
    pub fn parse_block(&mut self, block: &Block, lineage: &mut Lineage, index: usize, now: Duration, out: &mut Parsed) {
        if block.start.offset == 0 {
            take_partial_from_older(&mut lineage.generations, index);
        }
        let generation = &mut lineage.generations[index];
        let lines = block.lines(&self.buffer, &lineage.path);
        let partial = &mut generation.partial;
        match self.framer.parse_lines(lines, partial, out) {
            Some(start) => partial.starts = vec![(generation.serial, block.mark_at(start, &self.buffer))],
            None => partial.continue_in(generation.serial, block.start),
        }
        if !lines.bytes.is_empty() {
            partial.extended_at = now;
        }
        if generation.is_finished {
            pass_partial_to_newer(&mut lineage.generations[index..]);
            self.framer.flush(&mut lineage.generations[index].partial, out);
        }
    }
}

fn take_partial_from_older(generations: &mut [Generation], index: usize) {
    if generations[index].partial.is_empty()
        && let Some(older) = generations[..index].iter().rposition(|older| !older.partial.is_empty())
    {
        generations[index].partial = std::mem::take(&mut generations[older].partial);
    }
}

/// Moves the first generation's partial record to the second, if the second has text and is entirely unread.
fn pass_partial_to_newer(generations: &mut [Generation]) {
    if let [finished, next, ..] = generations
        && next.read.offset == 0
        && next.partial.is_empty()
        && !next.head.is_empty()
        && !next.is_finished
    {
        next.partial = std::mem::take(&mut finished.partial);
    }
}
