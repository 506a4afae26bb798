//! The encodings that tailfwd knows, and finding one by its name.

use std::fmt;

use encoding_rs as web;
use oem_cp::code_table as dos;

use super::multi_byte::MultiByte;
use super::single_byte::{self, SingleByte};

/// One of Ruby's encodings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Encoding(u8);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Big,
    Little,
}

/// How an encoding turns characters into bytes.
#[derive(Clone, Copy)]
pub(super) enum Scheme {
    Utf8,
    Ascii,
    Binary,
    Utf16(Order),
    Utf32(Order),
    /// A byte order mark says which of these two encodings the text has. The first is the one that is written.
    Marked([Encoding; 2]),
    Single(SingleByte),
    Multi(MultiByte),
    Iso2022Jp,
}

const fn page(table: &'static web::Encoding) -> Scheme {
    patched(table, &[])
}

const fn patched(table: &'static web::Encoding, changes: single_byte::Changes) -> Scheme {
    Scheme::Single(SingleByte::Page(table, changes))
}

const fn iso(table: &'static web::Encoding) -> Scheme {
    Scheme::Single(SingleByte::Iso(table))
}

const fn full(table: &'static [char; 128]) -> Scheme {
    Scheme::Single(SingleByte::Full(table))
}

const fn partial(table: &'static [Option<char>; 128]) -> Scheme {
    Scheme::Single(SingleByte::Partial(table))
}

/// The names of each encoding, the canonical one first. The constants of `Encoding` are indexes of the first rows.
static LIST: &[(&[&str], Scheme)] = &[
    (&["UTF-8", "CP65001"], Scheme::Utf8),
    (&["US-ASCII", "ASCII", "ANSI_X3.4-1968", "646"], Scheme::Ascii),
    (&["ASCII-8BIT", "BINARY"], Scheme::Binary),
    (&["UTF-16BE", "UCS-2BE"], Scheme::Utf16(Order::Big)),
    (&["UTF-16LE"], Scheme::Utf16(Order::Little)),
    (&["UTF-32BE", "UCS-4BE"], Scheme::Utf32(Order::Big)),
    (&["UTF-32LE", "UCS-4LE"], Scheme::Utf32(Order::Little)),
    (&["UTF-16"], Scheme::Marked([Encoding::UTF_16BE, Encoding::UTF_16LE])),
    (&["UTF-32"], Scheme::Marked([Encoding::UTF_32BE, Encoding::UTF_32LE])),
    (&["Shift_JIS"], Scheme::Multi(MultiByte::ShiftJis)),
    (&["Windows-31J", "CP932", "csWindows31J", "SJIS", "PCK"], Scheme::Multi(MultiByte::Windows31J)),
    (&["EUC-JP", "eucJP"], Scheme::Multi(MultiByte::EucJp)),
    (&["eucJP-ms", "euc-jp-ms"], Scheme::Multi(MultiByte::EucJpMs)),
    (&["CP51932"], Scheme::Multi(MultiByte::Cp51932)),
    (&["GB2312", "EUC-CN", "eucCN"], Scheme::Multi(MultiByte::Gb2312)),
    (&["GBK", "CP936"], Scheme::Multi(MultiByte::Gbk)),
    (&["GB18030"], Scheme::Multi(MultiByte::Gb18030)),
    (&["EUC-KR", "eucKR"], Scheme::Multi(MultiByte::EucKr)),
    (&["CP949"], Scheme::Multi(MultiByte::Cp949)),
    (&["Big5"], Scheme::Multi(MultiByte::Big5)),
    (&["CP950"], Scheme::Multi(MultiByte::Cp950)),
    (&["Big5-HKSCS", "Big5-HKSCS:2008"], Scheme::Multi(MultiByte::Big5Hkscs)),
    (&["ISO-2022-JP", "ISO2022-JP"], Scheme::Iso2022Jp),
    (&["ISO-8859-1", "ISO8859-1"], iso(&web::WINDOWS_1252_INIT)),
    (&["ISO-8859-2", "ISO8859-2"], iso(&web::ISO_8859_2_INIT)),
    (&["ISO-8859-3", "ISO8859-3"], iso(&web::ISO_8859_3_INIT)),
    (&["ISO-8859-4", "ISO8859-4"], iso(&web::ISO_8859_4_INIT)),
    (&["ISO-8859-5", "ISO8859-5"], iso(&web::ISO_8859_5_INIT)),
    (&["ISO-8859-6", "ISO8859-6"], iso(&web::ISO_8859_6_INIT)),
    (&["ISO-8859-7", "ISO8859-7"], iso(&web::ISO_8859_7_INIT)),
    (&["ISO-8859-8", "ISO8859-8"], iso(&web::ISO_8859_8_INIT)),
    (&["ISO-8859-9", "ISO8859-9"], iso(&web::WINDOWS_1254_INIT)),
    (&["ISO-8859-10", "ISO8859-10"], iso(&web::ISO_8859_10_INIT)),
    (&["ISO-8859-11", "ISO8859-11"], iso(&web::WINDOWS_874_INIT)),
    (&["ISO-8859-13", "ISO8859-13"], iso(&web::ISO_8859_13_INIT)),
    (&["ISO-8859-14", "ISO8859-14"], iso(&web::ISO_8859_14_INIT)),
    (&["ISO-8859-15", "ISO8859-15"], iso(&web::ISO_8859_15_INIT)),
    (&["ISO-8859-16", "ISO8859-16"], iso(&web::ISO_8859_16_INIT)),
    (&["Windows-874", "CP874"], page(&web::WINDOWS_874_INIT)),
    (&["Windows-1250", "CP1250"], page(&web::WINDOWS_1250_INIT)),
    (&["Windows-1251", "CP1251"], page(&web::WINDOWS_1251_INIT)),
    (&["Windows-1252", "CP1252"], page(&web::WINDOWS_1252_INIT)),
    (&["Windows-1253", "CP1253"], page(&web::WINDOWS_1253_INIT)),
    (&["Windows-1254", "CP1254"], page(&web::WINDOWS_1254_INIT)),
    (&["Windows-1255", "CP1255"], page(&web::WINDOWS_1255_INIT)),
    (&["Windows-1256", "CP1256"], page(&web::WINDOWS_1256_INIT)),
    (&["Windows-1257", "CP1257"], page(&web::WINDOWS_1257_INIT)),
    (&["Windows-1258", "CP1258"], page(&web::WINDOWS_1258_INIT)),
    (&["TIS-620"], patched(&web::WINDOWS_874_INIT, single_byte::TIS_620)),
    (&["KOI8-R", "CP878"], page(&web::KOI8_R_INIT)),
    (&["KOI8-U"], patched(&web::KOI8_U_INIT, single_byte::KOI8_U)),
    (&["IBM437", "CP437"], full(&dos::DECODING_TABLE_CP437)),
    (&["IBM720", "CP720"], full(&dos::DECODING_TABLE_CP720)),
    (&["IBM737", "CP737"], full(&dos::DECODING_TABLE_CP737)),
    (&["IBM775", "CP775"], full(&dos::DECODING_TABLE_CP775)),
    (&["CP850", "IBM850"], full(&dos::DECODING_TABLE_CP850)),
    (&["IBM852"], full(&dos::DECODING_TABLE_CP852)),
    (&["CP852"], full(&dos::DECODING_TABLE_CP852)),
    (&["IBM855"], full(&dos::DECODING_TABLE_CP855)),
    (&["CP855"], full(&dos::DECODING_TABLE_CP855)),
    (&["IBM857", "CP857"], partial(&dos::DECODING_TABLE_CP857)),
    (&["IBM860", "CP860"], full(&dos::DECODING_TABLE_CP860)),
    (&["IBM861", "CP861"], full(&dos::DECODING_TABLE_CP861)),
    (&["IBM862", "CP862"], full(&dos::DECODING_TABLE_CP862)),
    (&["IBM863", "CP863"], full(&dos::DECODING_TABLE_CP863)),
    (&["IBM864", "CP864"], partial(&dos::DECODING_TABLE_CP864)),
    (&["IBM865", "CP865"], full(&dos::DECODING_TABLE_CP865)),
    (&["IBM866", "CP866"], page(&web::IBM866_INIT)),
    (&["IBM869", "CP869"], full(&dos::DECODING_TABLE_CP869)),
    (&["macRoman"], patched(&web::MACINTOSH_INIT, single_byte::MAC_ROMAN)),
    (&["macCroatian"], patched(&web::MACINTOSH_INIT, single_byte::MAC_CROATIAN)),
    (&["macGreek"], patched(&web::MACINTOSH_INIT, single_byte::MAC_GREEK)),
    (&["macIceland"], patched(&web::MACINTOSH_INIT, single_byte::MAC_ICELAND)),
    (&["macRomania"], patched(&web::MACINTOSH_INIT, single_byte::MAC_ROMANIA)),
    (&["macTurkish"], patched(&web::MACINTOSH_INIT, single_byte::MAC_TURKISH)),
    (&["macCyrillic"], patched(&web::X_MAC_CYRILLIC_INIT, single_byte::MAC_CYRILLIC)),
    (&["macUkraine"], patched(&web::X_MAC_CYRILLIC_INIT, single_byte::MAC_UKRAINE)),
];

impl Encoding {
    pub const UTF_8: Self = Self(0);
    pub const US_ASCII: Self = Self(1);
    /// ASCII-8BIT: bytes, of which only the ASCII ones are characters.
    pub const BINARY: Self = Self(2);
    pub const UTF_16BE: Self = Self(3);
    pub const UTF_16LE: Self = Self(4);
    pub const UTF_32BE: Self = Self(5);
    pub const UTF_32LE: Self = Self(6);

    pub fn all() -> impl Iterator<Item = Self> {
        (0..LIST.len() as u8).map(Self)
    }

    /// `Encoding.find`: by one of Ruby's names, in any letter case.
    pub fn find(name: &str) -> Option<Self> {
        let has_name = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        if has_name(&["locale", "external", "filesystem"]) {
            return Some(Self::UTF_8);
        }
        Self::all().find(|encoding| has_name(encoding.names()))
    }

    /// The value of `Encoding::NAME`. Ruby has a constant for each name with a capital first letter, and one in capitals.
    pub fn constant(name: &str) -> Option<Self> {
        let is_constant_of = |known: &&str| {
            let mut constant = known.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            constant[..1].make_ascii_uppercase();
            constant.starts_with(char::is_alphabetic) && (name == constant || name == constant.to_ascii_uppercase())
        };
        Self::all().find(|encoding| encoding.names().iter().any(is_constant_of))
    }

    /// The encoding that a parameter names, by Ruby's name for it or else by a label of the WHATWG standard, such as
    /// `latin1`. ASCII and binary give UTF-8, which passes all bytes on as they are.
    pub fn named(name: &str) -> Result<Self, String> {
        let found = Self::find(name.trim()).or_else(|| Self::from_web_label(name));
        match found.ok_or_else(|| format!("unknown or unsupported encoding `{name}`"))? {
            Self::US_ASCII | Self::BINARY => Ok(Self::UTF_8),
            found => match found.scheme() {
                Scheme::Marked([big, little]) => Err(format!("`{name}` has no byte order; write {little} or {big}")),
                _ => Ok(found),
            },
        }
    }

    fn from_web_label(label: &str) -> Option<Self> {
        Self::find(match web::Encoding::for_label(label.as_bytes())?.name() {
            "windows-1252" if !label.trim().ends_with("1252") => "ISO-8859-1",
            "Shift_JIS" => "Windows-31J",
            "EUC-JP" => "CP51932",
            "EUC-KR" => "CP949",
            "ISO-8859-8-I" => "ISO-8859-8",
            "macintosh" => "macRoman",
            "x-mac-cyrillic" => "macUkraine",
            "x-user-defined" => "BINARY",
            name => name,
        })
    }

    /// Ruby's canonical name.
    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// The canonical name and the aliases.
    pub fn names(self) -> &'static [&'static str] {
        LIST[usize::from(self.0)].0
    }

    pub fn is_ascii_compatible(self) -> bool {
        !matches!(self.scheme(), Scheme::Utf16(_) | Scheme::Utf32(_) | Scheme::Marked(_) | Scheme::Iso2022Jp)
    }

    pub(super) fn scheme(self) -> Scheme {
        LIST[usize::from(self.0)].1
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
