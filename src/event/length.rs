//! Finds where msgpack values end, without building them.

use super::MAX_DEPTH;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the data ends inside a value")]
    Incomplete,
    #[error("the data is not msgpack")]
    NotMsgpack,
    #[error("values nest deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("a value is not an entry of time and record")]
    NotAnEntry,
}

/// The header of a msgpack value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The size in bytes of the marker and its length field.
    pub size: usize,
    /// The number of payload bytes after the header, excluding nested values.
    pub payload: usize,
    /// The number of values directly inside this one. A map has two for each field.
    pub children: usize,
}

#[inline(always)]
pub fn head(bytes: &[u8]) -> Result<Head, Malformed> {
    let (&marker, rest) = bytes.split_first().ok_or(Malformed::Incomplete)?;
    let length = |width: usize| {
        let field = rest.get(..width).ok_or(Malformed::Incomplete)?;
        Ok(field.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)))
    };
    let (width, payload, children) = match marker {
        0xa0..=0xbf => (0, usize::from(marker & 31), 0),
        0x00..=0x7f | 0xe0..=0xff | 0xc0 | 0xc2 | 0xc3 => (0, 0, 0),
        0x80..=0x8f => (0, 0, usize::from(marker & 15) * 2),
        0x90..=0x9f => (0, 0, usize::from(marker & 15)),
        0xc4 | 0xd9 => (1, length(1)?, 0),
        0xc5 | 0xda => (2, length(2)?, 0),
        0xc6 | 0xdb => (4, length(4)?, 0),
        0xc7 => (1, length(1)? + 1, 0),
        0xc8 => (2, length(2)? + 1, 0),
        0xc9 => (4, length(4)?.saturating_add(1), 0),
        0xca..=0xd3 => (0, 1 << (marker & 3), 0),
        0xd4..=0xd8 => (0, (1 << (marker - 0xd4)) + 1, 0),
        0xdc => (2, 0, length(2)?),
        0xdd => (4, 0, length(4)?),
        0xde => (2, 0, length(2)? * 2),
        0xdf => (4, 0, length(4)?.saturating_mul(2)),
        0xc1 => return Err(Malformed::NotMsgpack),
    };
    Ok(Head { size: 1 + width, payload, children })
}

/// For each marker, the length of its value if the marker alone determines it, and otherwise 0.
static FIXED_LENGTHS: [u8; 256] = {
    let mut lengths = [0; 256];
    let mut marker = 0;
    while marker < 256 {
        lengths[marker] = match marker {
            0xa0..=0xbf => 1 + (marker as u8 & 31),
            0x00..=0x80 | 0x90 | 0xe0..=0xff | 0xc0 | 0xc2 | 0xc3 => 1,
            0xca..=0xd3 => 1 + (1 << (marker & 3)),
            0xd4..=0xd8 => 2 + (1 << (marker - 0xd4)),
            _ => 0,
        };
        marker += 1;
    }
    lengths
};

/// The length of the first value if it is a number, a short string or the like, as nearly all values in a record are.
/// This avoids the jump table of `head`, which the CPU predicts badly.
#[inline(always)]
pub fn short_length(bytes: &[u8]) -> Option<usize> {
    match (FIXED_LENGTHS[usize::from(*bytes.first()?)], bytes) {
        (0, &[0xd9, length, ..]) => Some(2 + usize::from(length)),
        (0, _) => None,
        (length, _) => Some(length.into()),
    }
}

/// The length of the first value in `bytes`, which may be untrusted input.
#[inline]
pub fn value_length(bytes: &[u8]) -> Result<usize, Malformed> {
    let mut at = 0usize;
    let mut pending = 1usize;
    let mut containers = 0;
    while pending > 0 {
        pending -= 1;
        let rest = bytes.get(at..).ok_or(Malformed::Incomplete)?;
        match short_length(rest) {
            Some(length) => at += length,
            None => {
                let head = head(rest)?;
                at = at.saturating_add(head.size).saturating_add(head.payload);
                pending = pending.saturating_add(head.children);
                containers += usize::from(head.children > 0);
            }
        }
    }
    if at > bytes.len() {
        return Err(Malformed::Incomplete);
    }
    // Few records have enough containers to nest too deep, so the loop above keeps no stack.
    if containers > MAX_DEPTH { length_within(bytes, MAX_DEPTH) } else { Ok(at) }
}

/// `bytes` must start with a whole value.
#[cold]
fn length_within(bytes: &[u8], depth: usize) -> Result<usize, Malformed> {
    let head = head(bytes)?;
    (0..head.children).try_fold(head.size + head.payload, |at, _| {
        Ok(at + length_within(&bytes[at..], depth.checked_sub(1).ok_or(Malformed::TooDeep)?)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_length_is_what_the_head_declares() {
        for (marker, next) in (0..=255).flat_map(|marker| [(marker, 0), (marker, 200)]) {
            let bytes = [marker, next, 0, 0, 0];
            if let Some(length) = short_length(&bytes) {
                assert_eq!(head(&bytes).map(|head| (head.size + head.payload, head.children)), Ok((length, 0)));
            }
        }
    }

    #[test]
    fn agrees_with_a_full_decoder_on_random_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            // Small numbers are frequent, so that declared lengths often fit.
            let bytes: Vec<u8> = (0..random.usize(..40))
                .map(|_| if random.bool() { random.u8(..3) } else { random.u8(0x80..0xe0) })
                .filter(|&byte| byte != 0xc1)
                .collect();
            let mut rest = &bytes[..];
            let expected = rmpv::decode::read_value_ref(&mut rest).ok().map(|_| bytes.len() - rest.len());
            assert_eq!(value_length(&bytes).ok(), expected, "{bytes:02x?}");
        }
    }

    #[test]
    fn refuses_depth_but_not_breadth() {
        let nested = |depth| [vec![0x91; depth], vec![0xc0]].concat();
        assert_eq!(value_length(&nested(MAX_DEPTH)), Ok(MAX_DEPTH + 1));
        assert_eq!(value_length(&nested(MAX_DEPTH + 1)), Err(Malformed::TooDeep));
        let wide = [vec![0xdc, 4, 0], [0x91, 0xc0].repeat(1024)].concat();
        assert_eq!(value_length(&wide), Ok(wide.len()));
    }
}
