//! The encodings that have one byte for each character, and ASCII in their lower half.

use std::borrow::Cow;

use encoding_rs::{Encoding, WINDOWS_1252};

use super::web;

/// Where a table differs from the one that it is based on: a first byte, and the characters from that byte on. A space
/// stands for a byte that has no character.
pub type Changes = &'static [(u8, &'static str)];

#[derive(Clone, Copy)]
pub enum SingleByte {
    /// A table of the WHATWG standard, which fills the gaps of a code page with control characters.
    Page(&'static Encoding, Changes),
    /// Control characters from 0x80 to 0x9f, and a table of the WHATWG standard for the rest.
    Iso(&'static Encoding),
    Full(&'static [char; 128]),
    Partial(&'static [Option<char>; 128]),
}

impl SingleByte {
    /// `byte` is not ASCII.
    pub fn to_unicode(self, byte: u8) -> Option<char> {
        let index = usize::from(byte & 0x7f);
        let found = match self {
            Self::Iso(_) if byte < 0xa0 => return Some(byte.into()),
            Self::Iso(table) => web::to_unicode(table, &[byte]),
            Self::Page(table, changes) => changed(changes, byte).or_else(|| web::to_unicode(table, &[byte])),
            Self::Full(table) => Some(table[index]),
            Self::Partial(table) => table[index],
        };
        found.filter(|&c| c >= '\u{a0}')
    }

    /// `c` is not ASCII.
    pub fn byte_of(self, c: char) -> Option<u8> {
        let in_table = |table| web::code_of(table, c).map(|code| code[0]);
        let found = match self {
            Self::Iso(_) if c < '\u{a0}' => Some(c as u8),
            Self::Iso(table) => in_table(table),
            Self::Page(table, changes) => {
                let in_run = |&(first, run): &(u8, &str)| Some(first + run.chars().position(|own| own == c)? as u8);
                changes.iter().find_map(in_run).or_else(|| in_table(table))
            }
            Self::Full(_) | Self::Partial(_) => (0x80..=0xff).find(|&byte| self.to_unicode(byte) == Some(c)),
        };
        found.filter(|&byte| self.to_unicode(byte) == Some(c))
    }

    pub fn decode(self, line: &[u8]) -> Cow<'_, str> {
        let table = match self {
            Self::Iso(table) if table == WINDOWS_1252 => return encoding_rs::mem::decode_latin1(line),
            Self::Iso(table) if !table.name().starts_with("windows") => table,
            Self::Iso(table) if !line.iter().any(|byte| (0x80..0xa0).contains(byte)) => table,
            Self::Page(table, []) => table,
            Self::Page(table, changes)
                if line.iter().all(|&byte| byte.is_ascii() || changed(changes, byte).is_none()) =>
            {
                table
            }
            _ if line.is_ascii() => encoding_rs::UTF_8,
            _ => return line.iter().map(|&byte| self.read(byte)).collect(),
        };
        table.decode_without_bom_handling(line).0
    }

    /// A byte that has no character of its own is read by the table that this one is based on.
    fn read(self, byte: u8) -> char {
        let found = if byte.is_ascii() { Some(byte.into()) } else { self.to_unicode(byte) };
        let in_base = || if let Self::Page(table, _) = self { web::to_unicode(table, &[byte]) } else { None };
        found.or_else(in_base).unwrap_or(char::REPLACEMENT_CHARACTER)
    }
}

fn changed(changes: Changes, byte: u8) -> Option<char> {
    changes.iter().find_map(|&(first, run)| run.chars().nth(byte.checked_sub(first)?.into()))
}

pub const TIS_620: Changes = &[(0x80, "                                 ")];
pub const KOI8_U: Changes = &[(0xae, "╝"), (0xbe, "╬")];
pub const MAC_ROMAN: Changes = &[(0xbd, "\u{2126}"), (0xdb, "¤"), (0xf0, " ")];
pub const MAC_CROATIAN: Changes = &[
    (0xa9, "Š"),
    (0xae, "Ž"),
    (0xb4, "∆"),
    (0xb9, "š"),
    (0xbd, "\u{2126}ž"),
    (0xc6, "Ć«Č"),
    (0xd0, "Đ"),
    (0xd8, " ©⁄¤"),
    (0xde, "Æ»–"),
    (0xe6, "ćÁč"),
    (0xf0, "đ"),
    (0xf9, "πË"),
    (0xfd, "Êæ"),
];
pub const MAC_GREEK: Changes = &[
    (0x81, "¹²É³ÖÜ΅àâä\u{384}¨çéèêë£™îï•½‰ôö¦\u{ad}ùûü†ΓΔΘΛΞΠß®©ΣΪ§≠°\u{387}Α"),
    (0xb1, "±≤≥¥ΒΕΖΗΙΚΜΦΫΨΩάΝ¬ΟΡ≈Τ«»…\u{a0}ΥΧΆΈœ–―“”‘’÷ΉΊΌΎέήίόΏύ"),
    (0xe1, "αβψδεφγηιξκλμνοπώρστθωςχυζϊϋΐΰ "),
];
pub const MAC_ICELAND: Changes = &[(0xa0, "Ý"), (0xbd, "\u{2126}"), (0xdb, "¤ÐðÞþý"), (0xf0, " ")];
pub const MAC_ROMANIA: Changes = &[(0xae, "ĂŞ"), (0xbd, "\u{2126}ăş"), (0xdb, "¤"), (0xde, "Ţţ"), (0xf0, " ")];
pub const MAC_TURKISH: Changes = &[(0xbd, "\u{2126}"), (0xda, "ĞğİıŞş"), (0xf0, " "), (0xf5, " ")];
pub const MAC_CYRILLIC: Changes = &[(0xa2, "¢"), (0xb6, "∂"), (0xff, "¤")];
pub const MAC_UKRAINE: Changes = &[(0xff, "¤")];
