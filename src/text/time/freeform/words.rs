//! The words that times have in languages other than English.

use crate::text::time::calendar::MONTHS;
use crate::text::time::scanner::Scanner;

/// The names that do not start with the English abbreviation. Polish, Czech and Croatian are left out, since they use
/// the same words for different months.
const OTHER_MONTHS: [&str; 12] = [
    "jänner enero gennaio gener ocak января январь ianuarie 一月",
    "février fevereiro Şubat февраля февраль 二月",
    "märz mrz mrt maart mac марта март március 三月",
    "avril abril nisan апреля апрель április 四月",
    "mai maio maig maggio mei maj мая май május 五月",
    "juin giugno haziran июня июнь iunie június 六月",
    "juillet luglio temmuz июля июль iulie július 七月",
    "août aout agosto agustus ağustos августа август 八月",
    "settembre setembro setiembre eylül сентября сентябрь szeptember 九月",
    "oktober október oktobris oktoober ottobre outubro ekim октября октябрь 十月",
    "kasım ноября ноябрь noiembrie marraskuuta 十一月",
    "dezember dezembro décembre diciembre dicembre desember desembre aralık декабря декабрь 十二月",
];

const MORNING: [&str; 13] =
    ["午前", "上午", "凌晨", "清晨", "早上", "오전", "π.μ.", "πμ", "ص", "vorm.", "ÖÖ", "SA", "PG"];
const AFTERNOON: [&str; 13] =
    ["午後", "下午", "中午", "傍晚", "晚上", "오후", "μ.μ.", "μμ", "م", "nachm.", "ÖS", "CH", "PTG"];

/// Parts of the names of UTC, without their first letter, whose case varies.
const UTC_STEMS: [&str; 8] = ["nivers", "niwers", "oordin", "oördin", "eltzeit", "世界", "세계", "семирн"];
/// Parts of the names of other zones.
const ZONE_STEMS: [&str; 14] = [
    "erzeit",
    "alzeit",
    "rdzeit",
    "ertijd",
    "rdtijd",
    "artid",
    "ertid",
    "altid",
    "標準時",
    "時間",
    "时间",
    "표준시",
    "время",
    "orário",
];
const ZONE_WORDS: [&str; 5] = ["heure", "hora", "ora", "czas", "čas"];

/// The month that has this name or abbreviation.
pub fn month(word: &[u8]) -> Option<u8> {
    let mut rest = Scanner(word);
    let english = rest.name(&MONTHS).map(|index| index + 1);
    if word.len() < 3 || english.is_some() && rest.0.is_empty() {
        return english;
    }
    let has_name = |names: &str| names.split(' ').any(|name| Scanner(name.as_bytes()).eat_word(word));
    let mut months = (1..).zip(OTHER_MONTHS).filter(|(_, names)| has_name(names)).map(|(month, _)| month);
    match (months.next(), months.next()) {
        (None, _) => english,
        (month, None) => month,
        _ => None,
    }
}

/// Reads `PM` or its like in another language, and returns whether it means the afternoon.
pub fn meridiem(scanner: &mut Scanner<'_>) -> Option<bool> {
    matches!(scanner.0.first()?, b'A' | b'a' | b'P' | b'p' | b'C' | b'S' | b'n' | b'v' | 0x80..).then_some(())?;
    scanner.attempt(|ahead| {
        let is_afternoon = ahead.attempt(Scanner::meridiem).or_else(|| {
            let starts_text = |word: &&&str| ahead.0.starts_with(word.as_bytes());
            let afternoon = AFTERNOON.iter().find(starts_text);
            ahead.0 = &ahead.0[afternoon.or_else(|| MORNING.iter().find(starts_text))?.len()..];
            Some(afternoon.is_some())
        })?;
        ahead.take_word().is_empty().then_some(is_afternoon)
    })
}

pub fn names_utc(word: &[u8]) -> bool {
    has_stem(word, &UTC_STEMS)
}

pub fn names_a_zone(word: &[u8]) -> bool {
    has_stem(word, &ZONE_STEMS) || ZONE_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

fn has_stem(word: &[u8], stems: &[&str]) -> bool {
    stems.iter().any(|stem| word.windows(stem.len()).any(|part| part == stem.as_bytes()))
}
