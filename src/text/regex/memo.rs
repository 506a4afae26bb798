//! Memoization, which makes backtracking linear: a *point* is a place in the pattern, and a search never continues
//! twice from the same point at the same position, since it would fail again.
//!
//! That holds only where the rest of a match does not depend on the path to the point. So there are no points in a
//! pattern that refers to its own groups, or inside a look-around, an atomic group, a counted loop, or a loop that may
//! match the empty string. There the work is only metered.

/// Marks each place that backtracking can return to, so that the work can be metered.
pub const CALLOUT: &str = "(?C)";
/// A callout at which a search is memoized, before it gets its number.
pub const POINT: &str = "(?C*)";
/// PCRE2's highest callout number. Number 0 is for callouts that are not memoization points.
const MAX_POINTS: usize = 255;
/// Counted loops are unrolled up to this size, so that each iteration has points of its own.
const MAX_UNROLLED_BYTES: usize = 4096;
const MAX_TABLE_BYTES: usize = 64 << 20;

pub fn without_points(pattern: &str) -> String {
    pattern.replace(POINT, CALLOUT)
}

/// `unit` under a quantifier, with a point after each iteration of an unbounded loop. `None` if that is impossible.
pub fn repeat(unit: &str, may_be_empty: bool, quantifier: &str) -> Option<String> {
    let (counts, suffix) = quantifier.split_at(quantifier.find('}').map_or(1, |end| end + 1));
    let (least, most) = match counts {
        _ if suffix == "+" => return None,
        "?" => return Some(format!("{unit}{quantifier}")),
        _ if may_be_empty => return None,
        "*" => (0, None),
        "+" => (1, None),
        _ => {
            let counts = counts.trim_matches(['{', '}']);
            let (least, most) = counts.split_once(',').unwrap_or((counts, counts));
            (least.parse::<usize>().ok()?, most.parse::<usize>().ok())
        }
    };
    let copies = most.unwrap_or(least);
    let has_points = unit.contains(POINT);
    let fits = unit.len().saturating_mul(if has_points { copies } else { 2 }) <= MAX_UNROLLED_BYTES;
    match most {
        None if least <= 1 => Some(format!("(?:{unit}{POINT}){}{suffix}", ["*", "+"][least])),
        None if fits && has_points => Some(format!("{}(?:{unit}{POINT})+{suffix}", unit.repeat(least - 1))),
        None if fits => Some(format!("{unit}{{{}}}(?:{unit}{POINT})+{suffix}", least - 1)),
        Some(most) if fits && has_points => {
            let optional = most.checked_sub(least)?;
            Some(unit.repeat(least) + &format!("(?:{unit}").repeat(optional) + &format!(")?{suffix}").repeat(optional))
        }
        _ => None,
    }
}

/// Numbers the points from 1. Returns the pattern, and how many points got a number.
pub fn number_points(pattern: &str) -> (String, usize) {
    let mut parts = pattern.split(POINT);
    let mut numbered = parts.next().unwrap_or_default().to_owned();
    let mut points = 0;
    for part in parts {
        points += 1;
        numbered += &format!("(?C{}){part}", if points <= MAX_POINTS { points } else { 0 });
    }
    (numbered, points.min(MAX_POINTS))
}

/// The points that searches in one subject have visited, at each position.
pub struct Memo {
    bits: Vec<u8>,
    bytes_per_position: usize,
    /// No later position has been visited since the last `clear`.
    max_position: usize,
}

impl Memo {
    /// `None` if it would take too much memory.
    pub fn new(points: usize, subject_length: usize) -> Option<Self> {
        let bytes_per_position = points.div_ceil(8);
        let size = bytes_per_position.checked_mul(subject_length + 1).filter(|&size| size <= MAX_TABLE_BYTES)?;
        Some(Self { bits: vec![0; size], bytes_per_position, max_position: 0 })
    }

    /// Records a visit to a point at a position, and returns whether it is the first.
    #[inline]
    pub fn first_visit(&mut self, point: usize, position: usize) -> bool {
        let Some(byte) = self.bits.get_mut(position * self.bytes_per_position + point / 8) else { return true };
        self.max_position = self.max_position.max(position);
        std::mem::replace(byte, *byte | 1 << (point % 8)) >> (point % 8) & 1 == 0
    }

    /// Clears the visits within a match or an aborted search, since those visits did not end in failure.
    pub fn clear(&mut self, start: usize, end: usize) {
        let end = end.min(std::mem::take(&mut self.max_position));
        let bytes = start * self.bytes_per_position..(end + 1) * self.bytes_per_position;
        self.bits.get_mut(bytes).unwrap_or_default().fill(0);
    }
}
