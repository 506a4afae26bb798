//! Converts text from one encoding to another, as `String#encode` does.

use super::iso_2022_jp;
use super::list::{Encoding, Order, Scheme};

/// What to replace instead of failing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replace<'a> {
    /// `invalid: :replace`
    pub invalid: bool,
    /// `undef: :replace`
    pub undefined: bool,
    /// `replace:`. The default is U+FFFD in a Unicode encoding and `?` in any other. Alone, it implies `undefined`.
    pub with: Option<&'a str>,
}

impl Replace<'_> {
    pub const ALL: Self = Self { invalid: true, undefined: true, with: None };
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TranscodeError {
    /// `Encoding::InvalidByteSequenceError`
    #[error("{0}")]
    InvalidByteSequence(String),
    /// `Encoding::UndefinedConversionError`
    #[error("{0}")]
    UndefinedConversion(String),
}

impl Encoding {
    /// Appends `bytes`, which are in this encoding, in the encoding `to`. After an error `out` holds a part of them.
    ///
    /// As in Ruby, nothing is checked if the two encodings are the same, unless invalid bytes are to be replaced.
    pub fn transcode(
        self,
        bytes: &[u8],
        to: Self,
        replace: Replace<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), TranscodeError> {
        let is_common_ascii = self.is_ascii_compatible() && to.is_ascii_compatible() && bytes.is_ascii();
        if is_common_ascii || (self == to && (!replace.invalid || self.is_valid(bytes))) {
            out.extend_from_slice(bytes);
            return Ok(());
        }
        let mut writer = Writer { from: self, to, replace, out, is_shifted: false };
        if self == to {
            return self.sequences(bytes).try_for_each(|sequence| match sequence {
                Ok(character) => {
                    writer.out.extend_from_slice(character);
                    Ok(())
                }
                Err(invalid) => writer.write(Err(invalid)),
            });
        }
        match self.scheme() {
            Scheme::Iso2022Jp => iso_2022_jp::read(bytes).try_for_each(|read| writer.write(read))?,
            Scheme::Marked(orders) => writer.write_marked(bytes, orders)?,
            _ => writer.write_all(bytes, self)?,
        }
        if writer.is_shifted {
            out.extend_from_slice(iso_2022_jp::TO_ASCII);
        }
        Ok(())
    }

    /// The Unicode character for one valid character of this encoding.
    pub(super) fn to_unicode(self, character: &[u8]) -> Option<char> {
        match self.scheme() {
            Scheme::Utf16(order) => {
                char::decode_utf16(character.chunks(2).map(|unit| order.read(unit) as u16)).next()?.ok()
            }
            Scheme::Utf32(order) => char::from_u32(order.read(character)),
            _ if character[0].is_ascii() => Some(character[0].into()),
            Scheme::Utf8 => str::from_utf8(character).ok()?.chars().next(),
            Scheme::Single(table) => table.to_unicode(character[0]),
            Scheme::Multi(table) => table.to_unicode(character),
            Scheme::Ascii | Scheme::Binary | Scheme::Marked(_) | Scheme::Iso2022Jp => None,
        }
    }
}

struct Writer<'a> {
    from: Encoding,
    to: Encoding,
    replace: Replace<'a>,
    out: &'a mut Vec<u8>,
    /// Whether ISO-2022-JP has left ASCII.
    is_shifted: bool,
}

impl Writer<'_> {
    fn write_all(&mut self, bytes: &[u8], from: Encoding) -> Result<(), TranscodeError> {
        from.sequences(bytes).try_for_each(|sequence| self.write(sequence.map(|valid| (valid, from.to_unicode(valid)))))
    }

    /// Everything before the byte order mark is invalid.
    fn write_marked(&mut self, bytes: &[u8], orders: [Encoding; 2]) -> Result<(), TranscodeError> {
        let width = orders[0].unit();
        for (index, unit) in bytes.chunks(width).enumerate() {
            match orders.into_iter().find(|order| order.bom_length(unit) > 0) {
                Some(order) => return self.write_all(&bytes[(index + 1) * width..], order),
                None => self.write(Err(unit))?,
            }
        }
        Ok(())
    }

    /// Takes the bytes of a character with its meaning, if it has one, or the bytes of an invalid sequence.
    fn write(&mut self, read: Result<(&[u8], Option<char>), &[u8]>) -> Result<(), TranscodeError> {
        let Self { from, to, replace, .. } = *self;
        match read {
            Ok((_, Some(c))) if self.push(c).is_some() => Ok(()),
            Ok(_) if replace.undefined || (replace.with.is_some() && !replace.invalid) => self.push_replacement(),
            Ok((_, Some(c))) => Err(self.undefined(c)),
            Ok((bytes, None)) => {
                Err(TranscodeError::UndefinedConversion(format!("{} from {from} to {to}", quoted(bytes))))
            }
            Err(_) if replace.invalid => self.push_replacement(),
            Err(bytes) => Err(TranscodeError::InvalidByteSequence(format!("{} on {from}", quoted(bytes)))),
        }
    }

    fn undefined(&self, c: char) -> TranscodeError {
        TranscodeError::UndefinedConversion(format!("U+{:04X} from {} to {}", u32::from(c), self.from, self.to))
    }

    fn push_replacement(&mut self) -> Result<(), TranscodeError> {
        let is_unicode =
            matches!(self.to.scheme(), Scheme::Utf8 | Scheme::Utf16(_) | Scheme::Utf32(_) | Scheme::Marked(_));
        let text = self.replace.with.unwrap_or(if is_unicode { "\u{fffd}" } else { "?" });
        text.chars().try_for_each(|c| self.push(c).ok_or_else(|| self.undefined(c)))
    }

    /// Returns `None` if the target has no such character.
    fn push(&mut self, c: char) -> Option<()> {
        let out = &mut *self.out;
        match self.to.scheme() {
            Scheme::Marked([big, _]) => {
                self.to = big;
                self.push('\u{feff}')?;
                self.push(c)?;
            }
            Scheme::Utf16(Order::Big) => {
                out.extend(c.encode_utf16(&mut [0; 2]).iter().flat_map(|unit| unit.to_be_bytes()))
            }
            Scheme::Utf16(Order::Little) => {
                out.extend(c.encode_utf16(&mut [0; 2]).iter().flat_map(|unit| unit.to_le_bytes()))
            }
            Scheme::Utf32(Order::Big) => out.extend(u32::from(c).to_be_bytes()),
            Scheme::Utf32(Order::Little) => out.extend(u32::from(c).to_le_bytes()),
            Scheme::Iso2022Jp => iso_2022_jp::write(c, &mut self.is_shifted, out)?,
            _ if c.is_ascii() => out.push(c as u8),
            Scheme::Utf8 => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            Scheme::Single(table) => out.push(table.byte_of(c)?),
            Scheme::Multi(table) => out.extend_from_slice(&table.code_of(c)?),
            Scheme::Ascii | Scheme::Binary => return None,
        }
        Some(())
    }
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", String::from_iter(bytes.iter().map(|byte| format!("\\x{byte:02X}"))))
}
