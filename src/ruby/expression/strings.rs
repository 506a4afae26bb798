//! Strings: bytes with the encoding that says where their characters start.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::ops::{Deref, DerefMut};
use std::slice::SliceIndex;

use bumpalo::collections::Vec as ArenaVec;

use super::class::Class;
use super::fault::Outcome;
use super::machine::{MAX_RETAINED_BYTES, Machine};
use super::object::Object;
use crate::text::{Encoding, Replace};

/// What a string holds at one moment. A change to the string replaces this, and never writes to these bytes.
#[derive(Clone, Copy)]
pub struct Encoded<'a> {
    pub bytes: &'a [u8],
    pub encoding: Encoding,
}

impl<'a> Encoded<'a> {
    #[inline]
    pub fn utf8(bytes: &'a [u8]) -> Self {
        Self { bytes, encoding: Encoding::UTF_8 }
    }

    pub fn binary(bytes: &'a [u8]) -> Self {
        Self { bytes, encoding: Encoding::BINARY }
    }

    /// Other bytes in the same encoding.
    #[inline]
    pub fn with<'b>(self, bytes: &'b [u8]) -> Encoded<'b> {
        Encoded { bytes, encoding: self.encoding }
    }

    #[inline]
    pub fn part(self, range: impl SliceIndex<[u8], Output = [u8]>) -> Self {
        self.with(&self.bytes[range])
    }

    #[inline]
    pub fn is_ascii(self) -> bool {
        self.bytes.is_ascii() && (self.encoding == Encoding::UTF_8 || self.encoding.is_ascii_compatible())
    }

    /// Whether the bytes are searched and stored as they are, as those of a log are.
    #[inline]
    pub fn needs_no_conversion(self) -> bool {
        matches!(self.encoding, Encoding::UTF_8 | Encoding::BINARY | Encoding::US_ASCII) || self.is_ascii()
    }

    /// Each invalid byte counts as a character.
    pub fn characters(self) -> impl Iterator<Item = &'a [u8]> {
        self.encoding.characters(self.bytes).map(|(Ok(character) | Err(character))| character)
    }

    /// The length in bytes of the character at this offset, and 1 at the end of the text.
    pub fn step_at(self, offset: usize) -> usize {
        self.part(offset..).characters().next().map_or(1, <[u8]>::len)
    }

    pub fn length(self) -> usize {
        if self.is_ascii() { self.bytes.len() } else { self.characters().count() }
    }

    /// The offset after the first `count` characters.
    pub fn offset_of(self, count: usize) -> Option<usize> {
        if self.with(self.bytes.get(..count)?).is_ascii() {
            return Some(count);
        }
        let mut characters = self.characters();
        (0..count).try_fold(0, |offset, _| Some(offset + characters.next()?.len()))
    }

    /// Whether a character starts at this offset. In Shift_JIS, the second byte of one may look like ASCII.
    pub fn is_boundary(self, offset: usize) -> bool {
        if self.encoding == Encoding::UTF_8 && self.bytes.get(offset).is_none_or(|byte| byte & 0xc0 != 0x80) {
            return true;
        }
        let mut starts =
            self.characters().scan(0, |next, character| Some(std::mem::replace(next, *next + character.len())));
        offset == self.bytes.len() || starts.find(|&start| start >= offset) == Some(offset)
    }

    /// The encoding of the two texts when they are joined.
    #[inline]
    pub fn joint_encoding(self, other: Encoded<'_>) -> Outcome<Encoding> {
        if self.encoding == other.encoding || other.bytes.is_empty() {
            return Ok(self.encoding);
        }
        let are_ascii_compatible = self.encoding.is_ascii_compatible() && other.encoding.is_ascii_compatible();
        match (self.encoding, other.encoding) {
            _ if are_ascii_compatible && other.is_ascii() => Ok(self.encoding),
            _ if self.bytes.is_empty() || are_ascii_compatible && self.is_ascii() => Ok(other.encoding),
            // A field counts as UTF-8 here, where Fluentd often has it as binary and so would join it to binary text.
            (Encoding::UTF_8, Encoding::BINARY) | (Encoding::BINARY, Encoding::UTF_8) => Ok(Encoding::UTF_8),
            (own, other) => Err(Class::CompatibilityError.with(format_args!(
                "incompatible character encodings: {} and {}",
                own.name(),
                other.name()
            ))),
        }
    }

    pub fn order(self, other: Self) -> Ordering {
        let by_encoding =
            || if self == other { Ordering::Equal } else { self.encoding.name().cmp(other.encoding.name()) };
        self.bytes.cmp(other.bytes).then_with(by_encoding)
    }
}

impl PartialEq for Encoded<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
            && (self.encoding == other.encoding || self.bytes.is_empty() || self.is_ascii() && other.is_ascii())
    }
}

pub struct RubyString<'a> {
    text: Cell<Encoded<'a>>,
    /// The bytes instead of those in `text`, from an append until the next read. So a run of appends copies once.
    growing: Cell<Option<&'a RefCell<ArenaVec<'a, u8>>>>,
    pub is_frozen: Cell<bool>,
}

impl<'a> RubyString<'a> {
    #[inline]
    pub fn new(text: Encoded<'a>) -> Self {
        Self { text: text.into(), growing: None.into(), is_frozen: false.into() }
    }

    #[inline]
    pub fn text(&self) -> Encoded<'a> {
        if let Some(growing) = self.growing.get() {
            let empty = ArenaVec::new_in(growing.borrow().bump());
            self.set(self.text.get().with(growing.replace(empty).into_bump_slice()));
        }
        self.text.get()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.growing.get().map_or_else(|| self.text.get().bytes.len(), |growing| growing.borrow().len())
    }

    pub fn encoding(&self) -> Encoding {
        self.text.get().encoding
    }

    pub fn set(&self, text: Encoded<'a>) {
        self.growing.set(None);
        self.text.set(text);
    }

    pub fn append(&self, machine: &Machine<'a>, more: Encoded<'_>) -> Outcome<()> {
        let own = self.text.get();
        let growing = match self.growing.get() {
            Some(growing) => growing,
            None => {
                machine.spend(2 * own.bytes.len())?;
                machine.arena.alloc(RefCell::new(ArenaVec::from_iter_in(own.bytes.iter().copied(), machine.arena)))
            }
        };
        self.growing.set(Some(growing));
        let mut bytes = growing.borrow_mut();
        self.text.set(Encoded { encoding: machine.joint_encoding(own.with(&bytes), more)?, ..own });
        machine.spend(2 * more.bytes.len()).map(|()| bytes.extend_from_slice(more.bytes))
    }
}

/// The bytes of a string that is being built.
pub struct StringBuilder {
    bytes: Vec<u8>,
    pub encoding: Encoding,
}

impl Deref for StringBuilder {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for StringBuilder {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl<'a> Machine<'a> {
    /// A string with a copy of these bytes, which count as UTF-8.
    pub(super) fn string(&self, bytes: impl AsRef<[u8]>) -> Outcome<Object<'a>> {
        self.copy(Encoded::utf8(bytes.as_ref())).map(|text| self.object(text))
    }

    pub(super) fn copy(&self, text: Encoded<'_>) -> Outcome<Encoded<'a>> {
        self.spend(text.bytes.len())?;
        Ok(text.with(self.arena.alloc_slice_copy(text.bytes)))
    }

    /// Builds a string from what `write` appends. It starts as UTF-8.
    pub(super) fn build(&self, write: impl FnOnce(&mut StringBuilder) -> Outcome<()>) -> Outcome<Object<'a>> {
        self.build_text(Encoding::UTF_8, write).map(|text| self.object(text))
    }

    pub(super) fn build_text(
        &self,
        encoding: Encoding,
        write: impl FnOnce(&mut StringBuilder) -> Outcome<()>,
    ) -> Outcome<Encoded<'a>> {
        let mut out = StringBuilder { bytes: self.buffers.borrow_mut().pop().unwrap_or_default(), encoding };
        let text = write(&mut out).and_then(|()| self.copy(Encoded { bytes: &out.bytes, encoding: out.encoding }));
        if out.capacity() <= MAX_RETAINED_BYTES {
            out.clear();
            self.buffers.borrow_mut().push(out.bytes);
        }
        text
    }

    #[inline]
    pub(super) fn append_text(&self, out: &mut StringBuilder, text: Encoded<'_>) -> Outcome<()> {
        out.encoding = self.joint_encoding(Encoded { bytes: &out.bytes, encoding: out.encoding }, text)?;
        self.append(out, text.bytes)
    }

    /// `Encoded::joint_encoding`, with a charge for the cases in which it reads `start`.
    #[inline]
    fn joint_encoding(&self, start: Encoded<'_>, end: Encoded<'_>) -> Outcome<Encoding> {
        if start.encoding != end.encoding && !end.is_ascii() {
            self.read(start.bytes)?;
        }
        start.joint_encoding(end)
    }

    /// The bytes that a record holds for the text. As in Ruby's msgpack and JSON, other encodings become UTF-8. Text
    /// that cannot be converted keeps its bytes, so nothing is lost.
    #[inline]
    pub(super) fn for_record(&self, text: Encoded<'a>) -> Outcome<&'a [u8]> {
        if text.needs_no_conversion() {
            return Ok(text.bytes);
        }
        let converted = self.build_text(Encoding::UTF_8, |out| {
            if text.encoding.transcode(text.bytes, Encoding::UTF_8, Replace::default(), out).is_err() {
                text.bytes.clone_into(out);
            }
            Ok(())
        });
        converted.map(|text| text.bytes)
    }
}
