//! Reads the items of a JSON array one by one, from a text that arrives in parts.

use super::read::{Error, read_value, skip_blanks};
use crate::event::Text;

/// A text that is not an array has its one value as the only item.
#[derive(Clone, Copy, Default)]
pub enum ItemReader {
    #[default]
    AtStart,
    AfterBracket,
    AfterComma,
    AfterItem,
    AtEnd,
}

impl ItemReader {
    /// Appends the next item to `out`, moves `at` past it, and returns where it starts. Returns `None` at the end.
    ///
    /// After `Error::Incomplete`, it can be called again with a longer text, which needs only the bytes from `at` on.
    /// After any error `out` may have a part of an item.
    pub fn next(
        &mut self,
        text: Text<'_>,
        at: &mut usize,
        is_complete: bool,
        out: &mut Vec<u8>,
    ) -> Result<Option<usize>, Error> {
        let bytes = text.bytes();
        loop {
            *at = bytes.len() - bytes[*at..].trim_ascii_start().len();
            let start = skip_blanks(bytes, *at)?;
            // A comment that reaches the end may go on in the next part, so `at` stays before it.
            let Some(&byte) = bytes.get(start) else {
                return if is_complete && matches!(self, Self::AtEnd) { Ok(None) } else { Err(Error::Incomplete) };
            };
            *self = match (*self, byte) {
                (Self::AtStart, b'[') => Self::AfterBracket,
                (Self::AfterBracket | Self::AfterItem, b']') => Self::AtEnd,
                (Self::AfterItem, b',') => Self::AfterComma,
                (Self::AfterItem | Self::AtEnd, _) => return Err(Error::Broken),
                (Self::AtStart | Self::AfterBracket | Self::AfterComma, _) => {
                    let is_in_array = !matches!(self, Self::AtStart);
                    let end = read_value(text, start, is_in_array.into(), out)?;
                    // A number may go on too.
                    if end == bytes.len() && !is_complete {
                        return Err(Error::Incomplete);
                    }
                    *self = if is_in_array { Self::AfterItem } else { Self::AtEnd };
                    *at = end;
                    return Ok(Some(start));
                }
            };
            *at = start + 1;
        }
    }
}
