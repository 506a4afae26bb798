//! What was written, and what has become of it.
//!
//! Each line must arrive, whole and under its log's tag, at the destination or as a dead letter. It may arrive
//! again only for a reason that concerns that very line:
//!
//! - The ack of its chunk was lost, or storing that chunk as a dead letter failed and may have left a copy.
//! - The agent crashed after reading it, with no clean shutdown since its delivery. A shutdown on a disk that is full
//!   or failing counts as a crash, since nothing can be recorded then.
//! - It was read after a batch of its log that failed, and before tail went back to that.
//!
//! Behind a relay, duplicates are not counted. Without `read_from_head`, what was written before the first start must
//! not arrive, unless a power cut on a full disk has torn the pos file.

use super::logs::LOGS;
use crate::event::{Entries, Raw};

pub const EARLIER_LINE: &str = "from before the first start";

struct WrittenLine {
    text: String,
    log: usize,
    is_read: bool,
    arrivals: u64,
    most_arrivals: u64,
    /// No later crash may cause a duplicate of this line.
    is_done: bool,
}

#[derive(Default)]
pub struct Model {
    pub batches_to_fail: u32,
    pub allows_duplicates: bool,
    pub allows_earlier_line: bool,
    lines: Vec<WrittenLine>,
    /// For each log, the first lines of the failed batches that have not been read again.
    failed: [Vec<usize>; LOGS.len()],
    violations: Vec<String>,
}

impl Model {
    /// A new line, with its line end.
    pub fn write(&mut self, log: usize, padding: usize) -> String {
        let text = format!("{} {}.", self.lines.len(), "x".repeat(padding));
        self.lines.push(WrittenLine {
            text: text.clone(),
            log,
            is_read: false,
            arrivals: 0,
            most_arrivals: 1,
            is_done: false,
        });
        text + "\n"
    }

    /// The numbers of the lines that these events hold.
    pub fn identify(&mut self, tag: &str, entries: &Entries) -> Vec<usize> {
        let mut numbers = Vec::new();
        for event in entries.iter() {
            let text = String::from_utf8_lossy(event.record.get(b"message").and_then(Raw::as_text).unwrap_or_default());
            let number = text.split_once(' ').and_then(|(number, _)| number.parse::<usize>().ok());
            match number.filter(|&number| self.lines.get(number).is_some_and(|line| line.text == text)) {
                None if text == EARLIER_LINE && self.allows_earlier_line => {}
                None => self.violations.push(format!("garbled: {text:?}")),
                Some(number) if LOGS[self.lines[number].log].tag != tag => {
                    self.violations.push(format!("line {number} has the tag {tag:?}"));
                }
                Some(number) => numbers.push(number),
            }
        }
        numbers
    }

    pub fn note_read(&mut self, numbers: &[usize]) {
        let Some(&first) = numbers.first() else { return };
        let failed = &mut self.failed[self.lines[first].log];
        failed.retain(|failed| !numbers.contains(failed));
        for &number in numbers {
            self.lines[number].is_read = true;
            self.lines[number].most_arrivals += u64::from(!failed.is_empty());
        }
    }

    /// Whether the batch that was just read is to fail.
    pub fn fails(&mut self, numbers: &[usize]) -> bool {
        let Some(&first) = numbers.first().filter(|_| self.batches_to_fail > 0) else { return false };
        self.batches_to_fail -= 1;
        self.failed[self.lines[first].log].push(first);
        true
    }

    pub fn note_arrival(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|&number| self.lines[number].arrivals += 1);
    }

    pub fn note_lost_ack(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|&number| self.lines[number].most_arrivals += 1);
    }

    /// Each copy of a line may come back from the buffer, and one more from the log.
    pub fn note_crash(&mut self) {
        for line in self.lines.iter_mut().filter(|line| line.is_read && !line.is_done) {
            line.most_arrivals = 2 * line.most_arrivals + 1;
        }
    }

    pub fn note_clean_stop(&mut self) {
        self.lines.iter_mut().for_each(|line| line.is_done |= line.arrivals == line.most_arrivals);
    }

    pub fn has_all_of(&self, log: usize) -> bool {
        self.lines.iter().all(|line| line.log != log || line.arrivals > 0)
    }

    pub fn is_all_read(&self) -> bool {
        self.lines.iter().all(|line| line.is_read)
    }

    pub fn check(&mut self) {
        for (number, WrittenLine { log, is_read, arrivals, most_arrivals, .. }) in self.lines.iter().enumerate() {
            if *arrivals == 0 || (arrivals > most_arrivals && !self.allows_duplicates) {
                let (path, read) = (LOGS[*log].path, if *is_read { "read" } else { "never read" });
                self.violations.push(format!("line {number} of {path} was {read}, and arrived {arrivals} times"));
            }
        }
        assert!(self.violations.is_empty(), "{} (1 of {})", self.violations[0], self.violations.len());
    }
}
