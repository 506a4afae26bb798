//! Turns lines into records: decodes them, joins those that belong together, and has them parsed.

use std::borrow::Cow;
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::builtin::input::tail::positions::Mark;
use crate::disk::File;
use crate::event::scan::LineEnds;
use crate::event::{EventTime, Text, encode};
use crate::metrics::{Count, Counters, excerpt, warn_throttled};
use crate::plugin::{BadInputKind, Framing, ParseError, ParseQueue, Parsed, Parser};
use crate::text::Encoding;

/// A record is sent unfinished if the next line would make it exceed both this size and `max_line_size`.
const MAX_RECORD_SIZE: u64 = 16 << 20;
/// Without a first-line pattern the whole record is parsed again after each line, so the lines are limited too.
const MAX_TRIAL_LINES: usize = 1000;
/// The lines for each trip to a parser in another process, in the search for the start of a record.
const SEARCH_BATCH_LINES: usize = 4096;

/// The lines so far of a multiline record that may continue.
#[derive(Default)]
pub struct PartialRecord {
    text: Vec<u8>,
    lines: usize,
    /// Where the record starts in each generation that it spans, by serial number. No saved position may advance past
    /// these marks.
    pub starts: Vec<(u64, Mark)>,
    pub extended_at: Duration,
}

impl PartialRecord {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn line_count(&self) -> usize {
        self.lines
    }

    pub fn length(&self) -> usize {
        self.text.len()
    }

    pub fn memory(&self) -> usize {
        self.text.capacity()
    }

    /// Notes that the record continues at `start` in this generation, unless the record already has lines in it.
    pub fn continue_in(&mut self, serial: u64, start: Mark) {
        if !self.is_empty() && self.starts.iter().all(|(known, _)| *known != serial) {
            self.starts.push((serial, start));
        }
    }

    fn push(&mut self, line: Text<'_>) {
        self.text.extend_from_slice(line.bytes());
        if !self.text.ends_with(b"\n") {
            self.text.push(b'\n');
        }
        self.lines += 1;
    }

    fn clear(&mut self) {
        self.text.clear();
        self.text.shrink_to(4 << 10);
        self.starts.clear();
        self.lines = 0;
    }
}

/// Lines as they are in the file at `path`. The last may have no line end.
#[derive(Clone, Copy)]
pub struct EncodedLines<'a> {
    pub bytes: &'a [u8],
    pub encoding: Encoding,
    pub path: &'a Path,
}

impl<'a> EncodedLines<'a> {
    /// The lines of at most `max_size` bytes, each in UTF-8 and with its line end.
    fn decoded(self, max_size: u64) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let Self { bytes, encoding, .. } = self;
        let mut start = 0;
        let ends = encoding.line_ends(bytes).chain([bytes.len()]);
        let lines = ends.map(move |end| &bytes[std::mem::replace(&mut start, end)..end]);
        lines.filter(move |line| (1..=max_size).contains(&(line.len() as u64))).map(move |line| decode(line, encoding))
    }
}

fn decode(line: &[u8], encoding: Encoding) -> Cow<'_, [u8]> {
    match encoding.decode(line) {
        None => line.into(),
        Some(Cow::Borrowed(text)) => text.as_bytes().into(),
        Some(Cow::Owned(text)) => text.into_bytes().into(),
    }
}

pub struct Framer {
    parser: Box<dyn Parser>,
    framing: Framing,
    max_line_size: u64,
    keeps_unmatched: bool,
    counters: Counters,
}

impl Framer {
    pub fn new(parser: Box<dyn Parser>, max_line_size: u64, keeps_unmatched: bool, counters: Counters) -> Self {
        Self { framing: parser.framing(), parser, max_line_size, keeps_unmatched, counters }
    }

    /// A framer for other blocks of the same files, if each line is parsed on its own.
    pub fn fork(&self) -> Option<Self> {
        let parser = (self.framing == Framing::Line).then(|| self.parser.fork())??;
        Some(Self { parser, counters: self.counters.clone(), ..*self })
    }

    pub fn is_ready(&mut self) -> bool {
        self.parser.is_ready_or_panics()
    }

    /// Whether a partial record can be parsed as it is, and waits only in case more lines follow.
    pub fn is_partial_parsable(&self) -> bool {
        self.framing == Framing::FirstLine
    }

    /// Parses the records that end in `lines`. If a new partial record starts in `lines`, returns its offset.
    pub fn parse_lines(
        &mut self,
        lines: EncodedLines<'_>,
        partial: &mut PartialRecord,
        out: &mut Parsed,
    ) -> Option<usize> {
        let mut record_start = None;
        // Under `UntilParsed` each text depends on the result of the one before, so none can wait.
        let mut queue =
            (self.framing != Framing::UntilParsed && self.parser.wants_prefetch()).then(ParseQueue::default);
        if self.framing == Framing::Line {
            match &mut queue {
                None => self.each_line(lines, out, |framer, _, line, out| framer.parse(line.chomp(), out)),
                Some(queue) => self.each_line(lines, out, |_, _, line, out| queue.push(line.chomp().bytes(), out)),
            }
        } else {
            if queue.is_some() {
                self.parser.announce_starts(lines.decoded(self.max_line_size));
                if let Some(error) = self.parser.starts_failure() {
                    self.give_up(lines, partial, &error, out);
                    return None;
                }
            }
            let is_in_place = self.framing == Framing::FirstLine
                && queue.is_none()
                && lines.encoding == Encoding::UTF_8
                && lines.bytes.len() as u64 <= self.max_line_size.min(MAX_RECORD_SIZE);
            if is_in_place {
                return self.parse_in_place(lines, partial, out);
            }
            record_start = self.join_lines(lines, partial, &mut queue, out);
        }
        if let Some(mut queue) = queue {
            queue.parse(&mut *self.parser, self.keeps_unmatched, out);
        }
        record_start
    }

    fn join_lines(
        &mut self,
        lines: EncodedLines<'_>,
        partial: &mut PartialRecord,
        queue: &mut Option<ParseQueue>,
        out: &mut Parsed,
    ) -> Option<usize> {
        let mut record_start = None;
        self.each_line(lines, out, |framer, start, line, out| {
            let starts_record = framer.framing == Framing::FirstLine && framer.parser.starts_record(line);
            framer.join((line, starts_record), lines.path, partial, queue, out);
            if partial.lines <= 1 {
                record_start = (partial.lines == 1).then_some(start);
            }
        });
        record_start
    }

    /// Like `join_lines`, but parses the records that lie within `lines` without copying them. The lines must be UTF-8,
    /// and too short for any limit to apply.
    fn parse_in_place(
        &mut self,
        lines: EncodedLines<'_>,
        partial: &mut PartialRecord,
        out: &mut Parsed,
    ) -> Option<usize> {
        let text = Text::new(lines.bytes);
        let last_end = lines.bytes.last().is_some_and(|&byte| byte != b'\n').then_some(lines.bytes.len());
        let mut first_line = None;
        let mut line_count = 0;
        let mut start = 0;
        for end in LineEnds::new(lines.bytes).chain(last_end) {
            let line = text.slice(start..end);
            if self.parser.starts_record(line) {
                match first_line.replace(start) {
                    Some(first) => self.parse(text.slice(first..start).chomp(), out),
                    None => self.flush(partial, out),
                }
                line_count = 0;
            } else if first_line.is_none() {
                self.join((line, false), lines.path, partial, &mut None, out);
            }
            line_count += 1;
            start = end;
        }
        let first = first_line?;
        partial.push(text.slice(first..start));
        partial.lines = line_count;
        Some(first)
    }

    /// Where records start is not known, so none is parsed. `error` says whether the lines are read again.
    #[cold]
    fn give_up(&mut self, lines: EncodedLines<'_>, partial: &mut PartialRecord, error: &ParseError, out: &mut Parsed) {
        out.unmatched(Text::new(&partial.text).chomp(), error, false);
        partial.clear();
        self.each_line(lines, out, |_, _, line, out| out.unmatched(line.chomp(), error, false));
    }

    fn starts_record(&mut self, line: &[u8], encoding: Encoding) -> bool {
        self.parser.starts_record(Text::new(&decode(line, encoding)))
    }

    /// The offset of the last line that starts a record. The lines are the bytes between neighbouring `bounds`.
    fn last_record_start(&mut self, bytes: &[u8], bounds: &[usize], encoding: Encoding) -> Option<usize> {
        let batch_size = if self.parser.wants_prefetch() { SEARCH_BATCH_LINES } else { 1 };
        let mut lines = bounds.windows(2).rev().map(|line| (line[0], &bytes[line[0]..line[1]]));
        let mut found = None;
        while found.is_none() && lines.len() > 0 {
            self.parser.announce_starts(lines.clone().take(batch_size).map(|(_, line)| decode(line, encoding)));
            // Each line that was announced must be asked about, also after a match.
            for (start, line) in lines.by_ref().take(batch_size) {
                found = found.or(self.starts_record(line, encoding).then_some(start));
            }
        }
        found
    }

    /// A shutdown sends the partial record as it is. If `lines`, which start at `offset`, continue that record, this
    /// reads its start again, so that the whole record is sent too.
    pub fn recover_partial(
        &mut self,
        lines: EncodedLines<'_>,
        file: &dyn File,
        offset: u64,
    ) -> io::Result<PartialRecord> {
        let EncodedLines { bytes, encoding, .. } = lines;
        let offset = encoding.aligned_up(offset);
        let mut partial = PartialRecord::default();
        let first_line = &bytes[..encoding.line_ends(bytes).next().unwrap_or(bytes.len())];
        if self.framing != Framing::FirstLine || first_line.is_empty() || self.starts_record(first_line, encoding) {
            return Ok(partial);
        }
        for reach in [MAX_RECORD_SIZE >> 8, MAX_RECORD_SIZE] {
            let origin = encoding.aligned(offset.saturating_sub(reach));
            let mut before = vec![0; (offset - origin) as usize];
            let length = file.read_at(&mut before, origin)?;
            before.truncate(length);
            let first = (origin == 0).then(|| encoding.bom_length(&before));
            let starts = Vec::from_iter(first.into_iter().chain(encoding.line_ends(&before)));
            if let Some(start) = self.last_record_start(&before, &starts, encoding) {
                let lines = EncodedLines { bytes: &before[start..], ..lines };
                self.parse_lines(lines, &mut partial, &mut Parsed::new("".into(), EventTime::now()));
                break;
            }
        }
        Ok(partial)
    }

    /// Adds each line unparsed, as an event with the field `message`.
    pub fn wrap_unparsed(&mut self, lines: EncodedLines<'_>, out: &mut Parsed) {
        self.each_line(lines, out, |_, _, line, out| {
            out.entries.push(out.now, |record| {
                encode::map_header(record, 1);
                encode::str(record, "message");
                encode::text(record, line.chomp());
            });
        });
    }

    pub fn flush(&mut self, partial: &mut PartialRecord, out: &mut Parsed) {
        self.end_record(partial, &mut None, out);
    }

    fn end_record(&mut self, partial: &mut PartialRecord, queue: &mut Option<ParseQueue>, out: &mut Parsed) {
        if !partial.is_empty() {
            self.parse_or_queue(Text::new(&partial.text).chomp(), queue, out);
            partial.clear();
        }
    }

    #[inline]
    fn parse_or_queue(&mut self, text: Text<'_>, queue: &mut Option<ParseQueue>, out: &mut Parsed) {
        match queue {
            Some(queue) => queue.push(text.bytes(), out),
            None => self.parse(text, out),
        }
    }

    #[inline]
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) {
        if let Err(error) = self.parser.parse(text, out) {
            out.unmatched(text, &error, self.keeps_unmatched);
        }
    }

    fn join(
        &mut self,
        (line, starts_record): (Text<'_>, bool),
        path: &Path,
        partial: &mut PartialRecord,
        queue: &mut Option<ParseQueue>,
        out: &mut Parsed,
    ) {
        let is_full = (partial.text.len() + line.bytes().len()) as u64 > MAX_RECORD_SIZE.max(self.max_line_size)
            || (self.framing == Framing::UntilParsed && partial.lines == MAX_TRIAL_LINES);
        if is_full && !starts_record && !partial.is_empty() {
            warn_throttled!(path; "a record of {} is too long, and ends after {} lines", path.display(), partial.lines);
        }
        if starts_record || is_full {
            self.end_record(partial, queue, out);
        }
        if self.framing == Framing::UntilParsed {
            partial.push(line);
            self.flush_if_parsed(partial, out);
        } else if starts_record || !partial.is_empty() {
            partial.push(line);
        } else if self.keeps_unmatched {
            self.parse_or_queue(line.chomp(), queue, out);
        } else if !line.is_blank() {
            let path = path.display();
            warn_throttled!(&out.tag; "a line of {path} belongs to no record: {:?}", excerpt(line.chomp().bytes()));
            out.bad_input.add(BadInputKind::Unparsed, out.now, line.chomp().bytes(), "the line belongs to no record");
        }
    }

    /// A record is complete once it parses with its last line end. If possible, it is then parsed without that line
    /// end.
    fn flush_if_parsed(&mut self, partial: &mut PartialRecord, out: &mut Parsed) {
        let text = Text::new(&partial.text);
        let trial = if out.may_retry && !self.is_ready() {
            // Each call would wait for the parser again.
            Err(ParseError::Interrupted { reason: "the parser is not ready".into(), may_retry: true })
        } else {
            self.parser.parse(text, &mut Parsed::new(out.tag.clone(), out.now))
        };
        let result = match trial {
            Err(ParseError::NoMatch) => return,
            Err(ParseError::Interrupted { .. }) => trial,
            _ => self.parser.parse(text.chomp(), out),
        };
        match result {
            Ok(()) => {}
            Err(error @ ParseError::Interrupted { .. }) => out.unmatched(text.chomp(), &error, false),
            Err(_) => self.parse(text, out),
        }
        partial.clear();
    }

    /// Calls `take` with each line's start, and its text in UTF-8 with the line end. Long lines become dead letters.
    #[inline]
    fn each_line(
        &mut self,
        EncodedLines { bytes, encoding, path }: EncodedLines<'_>,
        out: &mut Parsed,
        mut take: impl FnMut(&mut Self, usize, Text<'_>, &mut Parsed),
    ) {
        let max_size = self.max_line_size;
        let unchanged = (encoding == Encoding::UTF_8).then(|| Text::new(bytes));
        let mut ends = encoding.line_ends(bytes);
        let mut newlines = LineEnds::new(bytes);
        let mut start = 0;
        while start < bytes.len() {
            let end = if unchanged.is_some() { newlines.next() } else { ends.next() }.unwrap_or(bytes.len());
            let decoded;
            let line = match unchanged {
                Some(text) => text.slice(start..end),
                None => {
                    decoded = encoding.decode(&bytes[start..end]).unwrap_or_default();
                    Text::from(&*decoded)
                }
            };
            match (end - start) as u64 {
                size if size > max_size => self.keep_long_line(line.chomp().bytes(), 0, size, path, out),
                _ => take(self, start, line, out),
            }
            start = end;
        }
    }

    /// Keeps `part` as a dead letter. It begins at offset `start` in a line of `size` bytes.
    #[cold]
    pub fn keep_long_line(&self, part: &[u8], start: u64, size: u64, path: &Path, out: &mut Parsed) {
        if start == 0 {
            self.counters.add(Count::TooLong, 1);
            warn_throttled!(path; "skipped a line of {size} bytes in {}, which is over max_line_size", path.display());
        }
        // A hole in a file can be gigabytes long.
        if part.iter().any(|&byte| byte != 0) {
            let error =
                format_args!("a line of {size} bytes is over max_line_size; this is its part from byte {start}");
            out.bad_input.add(BadInputKind::TooLong, out.now, part, error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{NOW, Rig, TAG};

    #[test]
    fn records_that_are_parsed_in_place_are_those_that_are_joined() {
        let mut random = fastrand::Rng::with_seed(28);
        let config = "@type multiline\nformat_firstline /^S/\nformat1 /^(?<message>[^!]*)\\z/";
        let mut events = 0;
        for _ in 0..300 {
            let keeps_unmatched = random.bool();
            let mut runs = [false, true].map(|is_in_place| {
                let framer =
                    Framer::new(Rig::new().build(config).unwrap(), 1 << 20, keeps_unmatched, Counters::default());
                (is_in_place, framer, PartialRecord::default(), Parsed::new(TAG.into(), NOW))
            });
            for _ in 0..5 {
                let pieces: [&[u8]; 8] =
                    [b"S1\n", b"S2\r\n", b" at\n", b"\n", b"\xff\n", b"S!\n", "é".as_bytes(), b"S"];
                let bytes = Vec::from_iter((0..random.usize(..7)).flat_map(|_| pieces[random.usize(..8)]).copied());
                let lines = EncodedLines { bytes: &bytes, encoding: Encoding::UTF_8, path: Path::new("a.log") };
                let [joined, in_place] = runs.each_mut().map(|(is_in_place, framer, partial, out)| {
                    let start = match is_in_place {
                        true => framer.parse_in_place(lines, partial, out),
                        false => framer.join_lines(lines, partial, &mut None, out),
                    };
                    (start, partial.text.clone(), partial.lines, out.entries.clone(), out.bad_input.is_empty())
                });
                assert_eq!(in_place, joined, "{}", bytes.escape_ascii());
            }
            events += runs[0].3.entries.count();
        }
        assert!(events > 1000, "{events}");
    }
}
