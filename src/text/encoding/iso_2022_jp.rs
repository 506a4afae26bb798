//! ISO-2022-JP, in which escape sequences switch between ASCII and the two-byte characters of EUC-JP.

use super::multi_byte::MultiByte;

pub const TO_ASCII: &[u8] = b"\x1b(B";
const TO_KANJI: &[u8] = b"\x1b$B";

/// The bytes of each character with its meaning, if it has one, and the invalid sequences.
pub fn read(mut rest: &[u8]) -> impl Iterator<Item = Result<(&[u8], Option<char>), &[u8]>> {
    let mut is_shifted = false;
    std::iter::from_fn(move || {
        while let [0x1b, set @ b'(', b'B' | b'J', after @ ..] | [0x1b, set @ b'$', b'B' | b'@', after @ ..] = rest {
            is_shifted = *set == b'$';
            rest = after;
        }
        Some(match *rest {
            [0x1b, b'(' | b'$', ..] => Err(rest.split_off(..2)?),
            [0x0e | 0x0f | 0x1b | 0x80..=0xff, ..] => Err(rest.split_off(..1)?),
            [byte, ..] if !is_shifted => Ok((rest.split_off(..1)?, Some(byte.into()))),
            [row @ (0x21..=0x28 | 0x30..=0x74), cell @ 0x21..=0x7e, ..] => {
                Ok((rest.split_off(..2)?, MultiByte::EucJp.to_unicode(&[row | 0x80, cell | 0x80])))
            }
            _ => Err(rest.split_off(..1)?),
        })
    })
}

/// Returns `None` if the encoding has no such character.
pub fn write(c: char, is_shifted: &mut bool, out: &mut Vec<u8>) -> Option<()> {
    let (escape, bytes) = match c {
        '\x0e' | '\x0f' | '\x1b' => return None,
        '\0'..='\x7f' => (TO_ASCII, &[c as u8][..]),
        _ => match *MultiByte::EucJp.code_of(c)? {
            [row @ 0xa1..=0xfe, cell] => (TO_KANJI, &[row & 0x7f, cell & 0x7f][..]),
            _ => return None,
        },
    };
    if std::mem::replace(is_shifted, escape == TO_KANJI) != *is_shifted {
        out.extend_from_slice(escape);
    }
    out.extend_from_slice(bytes);
    Some(())
}
