//! Splits a stream of bytes into messages, by a delimiter or by octet counts (RFC 6587). Does no I/O.

use std::io;
use std::ops::Range;

use memchr::memmem::Finder;

#[derive(Clone)]
pub enum StreamFraming {
    /// Each message ends with this delimiter, which is not empty.
    Delimited(Box<Finder<'static>>),
    /// Each message follows its length in decimal and a space.
    OctetCounted,
}

impl StreamFraming {
    pub fn delimited(delimiter: &str) -> Self {
        Self::Delimited(Box::new(Finder::new(delimiter).into_owned()))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum StreamFrame {
    Message(Range<usize>),
    /// The start of a message that is over the limit.
    Oversize(Range<usize>),
    /// A later part of a message that is over the limit.
    Rest(Range<usize>),
}

/// The state of one stream.
pub struct Framer {
    framing: StreamFraming,
    limit: usize,
    /// How many bytes of the unfinished message are known to start no delimiter. They are not searched again.
    searched: usize,
    is_skipping: bool,
}

impl Framer {
    pub fn new(framing: StreamFraming, limit: usize) -> Self {
        Self { framing, limit, searched: 0, is_skipping: false }
    }

    /// Passes each frame to `take`, and returns how many bytes were consumed. The next call's `bytes` must start with
    /// the rest. After an error no further frame can be found in the stream.
    pub fn split(&mut self, bytes: &[u8], mut take: impl FnMut(StreamFrame)) -> io::Result<usize> {
        let StreamFraming::Delimited(finder) = &self.framing else { return split_counted(bytes, self.limit, take) };
        let width = finder.needle().len();
        let mut start = 0;
        let mut from = self.searched;
        while let Some(end) = finder.find(&bytes[from..]).map(|at| from + at) {
            take(self.ended_frame(start..end));
            self.is_skipping = false;
            start = end + width;
            from = start;
        }
        // The last bytes may be the start of a delimiter.
        self.searched = (bytes.len() - start).saturating_sub(width - 1);
        if self.searched <= self.limit && !self.is_skipping {
            return Ok(start);
        }
        let part = start..start + std::mem::take(&mut self.searched);
        let end = part.end;
        take(if self.is_skipping { StreamFrame::Rest(part) } else { StreamFrame::Oversize(part) });
        self.is_skipping = true;
        Ok(end)
    }

    /// Returns the frame for the `length` unconsumed bytes at the end of the stream, or `None` if they are incomplete.
    pub fn last_frame(&self, length: usize) -> Option<StreamFrame> {
        matches!(self.framing, StreamFraming::Delimited(_)).then(|| self.ended_frame(0..length))
    }

    /// Returns the frame for a range that ends a message.
    #[inline]
    fn ended_frame(&self, range: Range<usize>) -> StreamFrame {
        match self.is_skipping {
            true => StreamFrame::Rest(range),
            false if range.len() > self.limit => StreamFrame::Oversize(range),
            false => StreamFrame::Message(range),
        }
    }
}

fn split_counted(bytes: &[u8], limit: usize, mut take: impl FnMut(StreamFrame)) -> io::Result<usize> {
    const MAX_DIGITS: usize = 10;
    let invalid = |message: String| Err(io::Error::new(io::ErrorKind::InvalidData, message));
    let mut rest = bytes;
    loop {
        // Some senders put a line end between frames.
        rest = rest.trim_ascii_start();
        let at = bytes.len() - rest.len();
        let digits = rest.iter().take(MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
        let length = rest[..digits].iter().fold(0, |length, digit| length * 10 + u64::from(digit - b'0'));
        if length > limit as u64 {
            return invalid(format!("a frame declares more than the limit of {limit} bytes"));
        }
        let message = at + digits + 1..at + digits + 1 + length as usize;
        match rest.get(digits) {
            Some(b' ') if message.end <= bytes.len() => {
                rest = &bytes[message.end..];
                take(StreamFrame::Message(message));
            }
            Some(b' ') | None => return Ok(at),
            Some(_) => return invalid("a frame does not start with its length, as `octet_count` requires".into()),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The messages, with `None` for each that is too long, and whether the stream was valid.
    pub fn frames(framing: &StreamFraming, limit: usize, stream: &[u8], step: usize) -> (Vec<Option<Vec<u8>>>, bool) {
        let mut framer = Framer::new(framing.clone(), limit);
        let mut held = Vec::new();
        let mut frames = Vec::new();
        for part in stream.chunks(step) {
            held.extend_from_slice(part);
            let split = framer.split(&held, |frame| match frame {
                StreamFrame::Message(range) => frames.push(Some(held[range].to_vec())),
                StreamFrame::Oversize(_) => frames.push(None),
                StreamFrame::Rest(_) => {}
            });
            let Ok(done) = split else { return (frames, false) };
            held.drain(..done);
            assert!(held.len() <= limit + 11, "{} bytes are held", held.len());
        }
        (frames, true)
    }

    #[test]
    fn delimited_messages_are_found_however_they_arrive() {
        let mut runner = proptest::test_runner::TestRunner::deterministic();
        let cases = ("[ab\r\n]{0,80}", prop::sample::select(vec!["\n", "\r\n", "aba"]), 0..12_usize, 1..20_usize);
        let outcome = runner.run(&cases, |(text, delimiter, limit, step)| {
            let stream = format!("{text}.{delimiter}");
            let expected = stream.split_terminator(delimiter).map(|line| (line.len() <= limit).then(|| line.into()));
            let found = frames(&StreamFraming::delimited(delimiter), limit, stream.as_bytes(), step);
            prop_assert_eq!(found, (expected.collect(), true));
            Ok(())
        });
        outcome.unwrap();
    }

    #[test]
    fn counted_messages_may_hold_anything_and_have_line_ends_between_them() {
        let expected = ["a\n1 b", "", "é", "0123456789"].map(|text| Some(text.into())).to_vec();
        for step in 1..30 {
            let found =
                frames(&StreamFraming::OctetCounted, 10, "5 a\n1 b0 \r\n2 é\n10 01234567893 a".as_bytes(), step);
            assert_eq!(found, (expected.clone(), true));
        }
    }

    #[test]
    fn a_bad_count_ends_the_stream_before_its_message_comes() {
        for bad in ["11", "99999999999999999999999 ", "00000000000", "<13>text", "-1 ", "3\n"] {
            let found = frames(&StreamFraming::OctetCounted, 10, format!("2 ok{bad}").as_bytes(), 3);
            assert_eq!(found, (vec![Some("ok".into())], false), "{bad}");
        }
    }
}
