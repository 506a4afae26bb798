//! Turns lines into records: decodes them, joins those that belong together, and has them parsed.

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::builtin::input::tail::params::Settings;
use crate::builtin::input::tail::positions::position::Mark;
use crate::disk::File;
use crate::event::{EventTime, Text, encode};
use crate::metrics::{self, Count, excerpt, warn_throttled};
use crate::plugin::{Flaw, Framing, ParseError, Parsed, Parser};
use crate::text::Encoding;

/// A record is sent as it stands when the next line would take it past this size, or a larger `max_line_size`.
pub const MAX_RECORD_SIZE: u64 = 16 << 20;
/// Without a first-line pattern each line has the whole record parsed again, so their number is limited too.
const MAX_TRIAL_LINES: usize = 1000;

/// The lines so far of a record that may go on.
#[derive(Default)]
pub struct Held {
    text: Vec<u8>,
    lines: usize,
    /// Where the record starts in each generation that it spans, by serial number. No position may pass these.
    pub pins: Vec<(u64, Mark)>,
    pub extended_at: Duration,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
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
        self.pins.clear();
        self.lines = 0;
    }
}

pub struct Records {
    parser: Box<dyn Parser>,
    framing: Framing,
    max_line_size: u64,
    keeps_unmatched: bool,
}

impl Records {
    pub fn new(parser: Box<dyn Parser>, settings: &Settings) -> Self {
        let &Settings { max_line_size, emit_unmatched_lines, .. } = settings;
        Self { framing: parser.framing(), parser, max_line_size, keeps_unmatched: emit_unmatched_lines }
    }

    pub fn is_ready(&mut self) -> bool {
        self.parser.can_parse()
    }

    /// Whether a held record is whole as it stands, and waits only in case more lines follow.
    pub fn holds_whole_records(&self) -> bool {
        self.framing == Framing::FirstLine
    }

    /// Takes whole lines. If a record that starts among them is held afterwards, returns where it starts.
    pub fn take(
        &mut self,
        lines: &[u8],
        encoding: Encoding,
        path: &Path,
        held: &mut Held,
        out: &mut Parsed,
    ) -> Option<usize> {
        let max_line_size = self.max_line_size;
        let mut held_from = None;
        if self.framing == Framing::Line {
            each_line(lines, encoding, max_line_size, path, out, |_, line, out| self.parse(line.chomp(), out));
        } else {
            each_line(lines, encoding, max_line_size, path, out, |start, line, out| {
                self.join(line, path, held, out);
                if held.lines <= 1 {
                    held_from = (held.lines == 1).then_some(start);
                }
            });
        }
        held_from
    }

    fn starts_record(&mut self, line: &[u8], encoding: Encoding) -> bool {
        let decoded = encoding.decode(line);
        self.parser.starts_record(decoded.as_deref().map_or_else(|| Text::new(line), Text::from))
    }

    /// A shutdown sends the record that is held. If `lines`, which stand at `offset`, go on with that record, this reads
    /// its start again, so that it also arrives whole.
    pub fn rejoin(
        &mut self,
        lines: &[u8],
        encoding: Encoding,
        (file, offset): (&dyn File, u64),
        path: &Path,
    ) -> io::Result<Held> {
        let offset = encoding.aligned_up(offset);
        let mut held = Held::default();
        let first_line = &lines[..encoding.line_ends(lines).next().unwrap_or(lines.len())];
        if self.framing != Framing::FirstLine || first_line.is_empty() || self.starts_record(first_line, encoding) {
            return Ok(held);
        }
        for reach in [MAX_RECORD_SIZE >> 8, MAX_RECORD_SIZE] {
            let origin = encoding.aligned(offset.saturating_sub(reach));
            let mut before = vec![0; (offset - origin) as usize];
            let length = file.read_at(&mut before, origin)?;
            before.truncate(length);
            let first = (origin == 0).then(|| encoding.bom_length(&before));
            let starts = Vec::from_iter(first.into_iter().chain(encoding.line_ends(&before)));
            if let Some(line) =
                starts.windows(2).rev().find(|line| self.starts_record(&before[line[0]..line[1]], encoding))
            {
                self.take(&before[line[0]..], encoding, path, &mut held, &mut Parsed::new("".into(), EventTime::now()));
                break;
            }
        }
        Ok(held)
    }

    /// Makes each line a `message`, without the parser.
    pub fn take_raw(&self, lines: &[u8], encoding: Encoding, path: &Path, out: &mut Parsed) {
        each_line(lines, encoding, self.max_line_size, path, out, |_, line, out| {
            out.entries.push(out.now, |record| {
                encode::map_header(record, 1);
                encode::str(record, "message");
                encode::text(record, line.chomp());
            });
        });
    }

    pub fn flush(&mut self, held: &mut Held, out: &mut Parsed) {
        if !held.is_empty() {
            self.parse(Text::new(&held.text).chomp(), out);
            held.clear();
        }
    }

    #[inline]
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) {
        if let Err(error) = self.parser.parse(text, out) {
            out.unmatched(text, &error, self.keeps_unmatched);
        }
    }

    fn join(&mut self, line: Text<'_>, path: &Path, held: &mut Held, out: &mut Parsed) {
        let starts_record = self.framing == Framing::FirstLine && self.parser.starts_record(line);
        let is_full = (held.text.len() + line.bytes().len()) as u64 > MAX_RECORD_SIZE.max(self.max_line_size)
            || (self.framing == Framing::UntilParsed && held.lines == MAX_TRIAL_LINES);
        if is_full && !starts_record && !held.is_empty() {
            warn_throttled!(path; "a record of {} is too long, and ends after {} lines", path.display(), held.lines);
        }
        if starts_record || is_full {
            self.flush(held, out);
        }
        if self.framing == Framing::UntilParsed {
            held.push(line);
            self.flush_if_parsed(held, out);
        } else if starts_record || !held.is_empty() {
            held.push(line);
        } else if self.keeps_unmatched {
            self.parse(line.chomp(), out);
        } else if !line.is_blank() {
            let path = path.display();
            metrics::count(Count::Unparsed, 1);
            warn_throttled!(&out.tag; "a line of {path} belongs to no record: {:?}", excerpt(line.chomp().bytes()));
            out.unusable.add(Flaw::Unparsed, out.now, line.chomp().bytes(), "the line belongs to no record");
        }
    }

    /// The record is whole once it parses with its last line end. Its events are those without it, if there are any.
    fn flush_if_parsed(&mut self, held: &mut Held, out: &mut Parsed) {
        let text = Text::new(&held.text);
        if self.parser.parse(text, &mut Parsed::new(out.tag.clone(), out.now)) != Err(ParseError::NoMatch) {
            if self.parser.parse(text.chomp(), out).is_err() {
                self.parse(text, out);
            }
            held.clear();
        }
    }
}

/// Gives each line, with its line end and in UTF-8, and where it starts. The last may have no line end.
#[inline]
fn each_line(
    lines: &[u8],
    encoding: Encoding,
    max_size: u64,
    path: &Path,
    out: &mut Parsed,
    mut take: impl FnMut(usize, Text<'_>, &mut Parsed),
) {
    let unchanged = (encoding == Encoding::Unchanged).then(|| Text::new(lines));
    let (mut start, mut ends) = (0, encoding.line_ends(lines));
    while start < lines.len() {
        let end = ends.next().unwrap_or(lines.len());
        let decoded;
        let line = match unchanged {
            Some(text) => text.slice(start..end),
            None => {
                decoded = encoding.decode(&lines[start..end]).unwrap_or_default();
                Text::from(&*decoded)
            }
        };
        match (end - start) as u64 {
            size if size > max_size => keep_long_line(line.chomp().bytes(), (0, size), path, out),
            _ => take(start, line, out),
        }
        start = end;
    }
}

/// Makes a dead letter of the part from `start` on of a line of `size` bytes.
#[cold]
pub fn keep_long_line(part: &[u8], (start, size): (u64, u64), path: &Path, out: &mut Parsed) {
    if start == 0 {
        metrics::count(Count::TooLong, 1);
        warn_throttled!(path; "skipped a line of {size} bytes in {}, which is over max_line_size", path.display());
    }
    // A hole in a file can be gigabytes long.
    if part.iter().any(|&byte| byte != 0) {
        let error = format_args!("a line of {size} bytes is over max_line_size; this is its part from byte {start}");
        out.unusable.add(Flaw::TooLong, out.now, part, error);
    }
}
