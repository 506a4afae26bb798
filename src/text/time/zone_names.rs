//! Reads the zone in a time's text, and finds the offset of a zone that is given by name.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Zone;
use super::scanner::Scanner;
use super::zone_table::{AREAS, FIXED, OTHER_MEANINGS, REGIONAL, SEASONAL};

const HOUR: i32 = 3600;
/// No name in the table has more words or bytes, with its `Standard Time`.
const MAX_WORDS: usize = 7;
const MAX_BYTES: usize = 64;

#[derive(Clone, Copy, Default)]
pub enum Offset<'a> {
    #[default]
    Absent,
    Seconds(i32),
    /// An abbreviation, a name in words or a region. Its offset may depend on the date and on the configured zone.
    Name(&'a [u8]),
    /// Words that name a zone which is not in the table.
    Unknown,
}

impl Offset<'_> {
    /// The seconds east of UTC when the zone's clocks show `wall`, if the zone is given and known.
    #[inline]
    pub fn at(self, wall: i64, configured: &Zone) -> Option<i32> {
        match self {
            Self::Seconds(seconds) => Some(seconds),
            Self::Name(name) => offset(name, wall, configured),
            Self::Absent | Self::Unknown => None,
        }
    }

    /// A single unknown word may be something else, such as a severity.
    #[inline]
    pub fn is_surely_a_zone(self) -> bool {
        matches!(self, Self::Unknown) || matches!(self, Self::Name(name) if is_known(name))
    }
}

#[derive(Clone, Copy)]
struct Meaning {
    standard_offset: i32,
    region: Option<&'static str>,
    is_standard_fixed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Season {
    Any,
    Standard,
    Daylight,
}

static MEANINGS: LazyLock<HashMap<&[u8], Meaning>> = LazyLock::new(|| {
    let fixed = FIXED.iter().map(|&(minutes, names)| (minutes, None, true, names));
    let seasonal = SEASONAL.iter().map(|&(minutes, region, names)| (minutes, Some(region), true, names));
    let regional = REGIONAL.iter().map(|&(minutes, region, names)| (minutes, Some(region), false, names));
    let mut meanings = HashMap::new();
    for (minutes, region, is_standard_fixed, names) in fixed.chain(seasonal).chain(regional) {
        let meaning = Meaning { standard_offset: minutes * 60, region, is_standard_fixed };
        meanings.extend(names.split(", ").map(|name| (name.as_bytes(), meaning)));
    }
    meanings
});

/// Reads `Z`, `+09:00`, `-3:30`, `GMT+8`, `CEST`, `Europe/Paris` or `Pacific Standard Time`. Any other word is read as
/// an abbreviation.
#[inline]
pub fn read<'a>(scanner: &mut Scanner<'a>) -> Option<Offset<'a>> {
    if !scanner.0.first()?.is_ascii_alphabetic() {
        return scanner.attempt(Scanner::numeric_offset).or_else(|| short_offset(scanner, false)).map(Offset::Seconds);
    }
    if let b"Z" | b"UTC" | b"GMT" = scanner.0 {
        scanner.0 = &[];
        return Some(Offset::Seconds(0));
    }
    read_name(scanner)
}

fn read_name<'a>(scanner: &mut Scanner<'a>) -> Option<Offset<'a>> {
    let mut after_word = *scanner;
    let word = after_word.take_while(u8::is_ascii_alphanumeric);
    let is_region = match after_word.0.first() {
        Some(b'/') => AREAS.split(' ').any(|area| word.eq_ignore_ascii_case(area.as_bytes())),
        Some(b'-') => ["GB-Eire", "NZ-CHAT", "W-SU"].iter().any(|region| scanner.0.starts_with(region.as_bytes())),
        _ => false,
    };
    if is_region {
        return Some(Offset::Name(region(scanner)));
    }
    if !after_word.0.is_empty()
        && let Some((name, rest)) = phrase(*scanner)
    {
        if meaning(name).is_some() {
            scanner.0 = rest;
            return Some(Offset::Name(name));
        }
        if name.ends_with(b"Time") && rfc822_hours(word).is_none() && !is_known(word) {
            scanner.0 = rest;
            return Some(Offset::Unknown);
        }
    }
    *scanner = after_word;
    Some(match rfc822_hours(word) {
        Some(0) if word.len() > 1 && scanner.is_at_signed_number() => {
            Offset::Seconds(scanner.attempt(Scanner::numeric_offset).or_else(|| short_offset(scanner, true))?)
        }
        // China, Cuba and the Philippines use these too.
        Some(_) if matches!(word, b"CST" | b"CDT" | b"PST") => Offset::Name(word),
        Some(hours) => Offset::Seconds(hours * HOUR),
        None if word.iter().all(u8::is_ascii_alphabetic) || is_known(word) => Offset::Name(word),
        None => return None,
    })
}

/// `+8` or `-3:30`, and after `GMT` also `+530` and `+5.5`. A bare `+0` is more likely an offset that was cut off.
fn short_offset(scanner: &mut Scanner<'_>, is_after_gmt: bool) -> Option<i32> {
    let sign = scanner.sign()?;
    let digits = scanner.digits_ahead();
    (digits == 1 || is_after_gmt && digits == 3).then_some(())?;
    let hours = scanner.number(1)?;
    let rest = scanner.0;
    let minutes = match rest {
        _ if digits == 3 => scanner.two_digits()?,
        [b':', b'0'..=b'9', ..] => scanner.eat_any(b":").and_then(|_| scanner.two_digits())?,
        _ if is_after_gmt && scanner.eat_word(b".5") => 30,
        _ if is_after_gmt && scanner.eat_word(b".75") => 45,
        _ => (is_after_gmt || hours > 0).then_some(0)?,
    };
    (minutes < 60 && !scanner.has_more_digits()).then_some(sign * (hours as i32 * 60 + i32::from(minutes)) * 60)
}

/// `America/Port-au-Prince` or `Etc/GMT+8`.
fn region<'a>(scanner: &mut Scanner<'a>) -> &'a [u8] {
    let start = scanner.0;
    loop {
        let part = scanner.take_while(|byte| byte.is_ascii_alphabetic());
        match scanner.0 {
            [b'/' | b'_' | b'-', b'A'..=b'Z' | b'a'..=b'z', ..] => scanner.0 = &scanner.0[1..],
            [b'+' | b'-', b'0'..=b'9', ..] | [b'0', ..] if part.eq_ignore_ascii_case(b"GMT") => {
                scanner.sign();
                scanner.small_number();
            }
            _ => return &start[..start.len() - scanner.0.len()],
        }
    }
}

/// The words up to `Time` or `DST`, and the text after them.
fn phrase(mut scanner: Scanner<'_>) -> Option<(&[u8], &[u8])> {
    let start = scanner.0;
    for index in 0..MAX_WORDS {
        let word = scanner.take_word();
        if index > 0 && (word.eq_ignore_ascii_case(b"time") || word.eq_ignore_ascii_case(b"dst")) {
            scanner.eat_word(b" (Mexico)");
            return Some(start.split_at(start.len() - scanner.0.len()));
        }
        // Windows numbers the zones of Russia.
        let is_numbered = word == b"TZ";
        scanner.skip_any_spaces();
        scanner.take_while(|byte| b" .-&'".contains(byte) || is_numbered && byte.is_ascii_digit());
        (!word.is_empty()).then_some(())?;
    }
    None
}

/// The hours east of UTC of the names that Ruby's `Time` knows wherever it runs.
fn rfc822_hours(name: &[u8]) -> Option<i32> {
    let mut upper = [0; 3];
    let upper = upper.get_mut(..name.len())?;
    upper.copy_from_slice(name);
    upper.make_ascii_uppercase();
    Some(match &*upper {
        b"UTC" | b"UT" | b"GMT" | b"Z" => 0,
        b"EDT" => -4,
        b"EST" | b"CDT" => -5,
        b"CST" | b"MDT" => -6,
        b"MST" | b"PDT" => -7,
        b"PST" => -8,
        // The military zones.
        &[letter @ b'A'..=b'I'] => i32::from(letter - b'A') + 1,
        &[letter @ b'K'..=b'M'] => i32::from(letter - b'A'),
        &[letter @ b'N'..=b'Y'] => -i32::from(letter - b'M'),
        _ => return None,
    })
}

/// Whether the name is a zone's whatever the configured zone is.
pub fn is_known(name: &[u8]) -> bool {
    name.contains(&b'/') || rfc822_hours(name).is_some() || meaning(name).is_some()
}

/// Spells a name as the table does.
fn normalize<'a>(name: &[u8], room: &'a mut [u8; MAX_BYTES]) -> Option<&'a [u8]> {
    let mut scanner = Scanner(name);
    let mut length = 0;
    while let Some(&byte) = scanner.0.first() {
        let is_gap = scanner.eat_space() || scanner.eat_word("’".as_bytes()) || {
            scanner.0 = &scanner.0[1..];
            byte.is_ascii_punctuation()
        };
        if !is_gap || !room[..length].ends_with(b" ") {
            *room.get_mut(length)? = if is_gap { b' ' } else { byte.to_ascii_lowercase() };
            length += 1;
        }
    }
    Some(room[..length].trim_ascii_end())
}

/// Also returns the offset that the name has in other places, if there is one.
fn meaning(name: &[u8]) -> Option<(Meaning, Season, Option<i32>)> {
    const ENDINGS: [(&str, Season); 7] = [
        ("", Season::Any),
        (" standard", Season::Standard),
        (" daylight", Season::Daylight),
        (" summer", Season::Daylight),
        (" dst", Season::Daylight),
        (" daylight saving", Season::Daylight),
        (" daylight time mexico", Season::Daylight),
    ];
    let mut room = [0; MAX_BYTES];
    let name = normalize(name, &mut room)?;
    let name = name.strip_suffix(b" time").unwrap_or(name);
    ENDINGS.iter().find_map(|&(ending, season)| {
        let stem = name.strip_suffix(ending.as_bytes())?;
        let meaning = *MEANINGS.get(stem)?;
        let other = OTHER_MEANINGS.iter().find(|other| other.1.as_bytes() == stem).map(|other| other.0 * 60);
        Some((meaning, season, other))
    })
}

/// The offset of the named zone when its clocks show `wall`. An abbreviation that `zone` uses has the meaning that it
/// has there.
fn offset(name: &[u8], wall: i64, zone: &Zone) -> Option<i32> {
    if let Some(hours) = rfc822_hours(name) {
        return Some(zone.offset_if_named(name, wall).unwrap_or(hours * HOUR));
    }
    if name.contains(&b'/') {
        return offset_in_region(str::from_utf8(name).ok()?, wall);
    }
    if let Some(offset) = zone.offset_named(name, wall) {
        return Some(offset);
    }
    let (Meaning { standard_offset, region, is_standard_fixed }, season, other) = meaning(name)?;
    match (season, region) {
        _ if other.is_some_and(|other| other == zone.offset_of_wall_time(wall)) => other,
        (Season::Daylight, _) => Some(standard_offset + HOUR),
        (Season::Standard, _) if is_standard_fixed => Some(standard_offset),
        (_, Some(region)) => offset_in_region(region, wall),
        (_, None) => Some(standard_offset),
    }
}

fn offset_in_region(region: &str, wall: i64) -> Option<i32> {
    // The most common region needs no zone database.
    if region == "Etc/UTC" { Some(0) } else { Some(Zone::parse(region).ok()?.offset_of_wall_time(wall)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_is_in_the_table_once_and_each_region_exists() {
        let regions = SEASONAL.iter().chain(REGIONAL);
        let lists = FIXED.iter().map(|row| row.1).chain(regions.clone().map(|row| row.2));
        assert_eq!(lists.flat_map(|names| names.split(", ")).count(), MEANINGS.len());
        for &name in MEANINGS.keys() {
            assert_eq!(normalize(name, &mut [0; MAX_BYTES]), Some(name));
        }
        for (_, region, _) in regions {
            assert!(Zone::parse(region).is_ok(), "{region}");
        }
    }
}
