//! The Japanese, Chinese and Korean encodings: the shape of their characters, and where Ruby's tables differ from those
//! of the WHATWG standard.

use std::borrow::Cow;

use encoding_rs::{BIG5, EUC_JP, EUC_KR, Encoding, GB18030, GBK, SHIFT_JIS};

use super::web::{self, Code};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MultiByte {
    ShiftJis,
    Windows31J,
    EucJp,
    EucJpMs,
    Cp51932,
    Gb2312,
    Gbk,
    Gb18030,
    EucKr,
    Cp949,
    Big5,
    Cp950,
    Big5Hkscs,
}

impl MultiByte {
    /// The length of the character or the invalid sequence at the start of `bytes`, whose first byte is not ASCII.
    pub fn first_length(self, bytes: &[u8]) -> Result<usize, usize> {
        use MultiByte::*;
        match (self, bytes) {
            (ShiftJis | Windows31J, [0xa1..=0xdf, ..]) => Ok(1),
            (ShiftJis | Windows31J, [0x81..=0x9f | 0xe0..=0xfc, 0x40..=0x7e | 0x80..=0xfc, ..]) => Ok(2),
            (EucJp | EucJpMs | Cp51932, [0x8e | 0xa1..=0xfe, 0xa1..=0xfe, ..]) => Ok(2),
            (EucJp | EucJpMs | Cp51932, [0x8f, 0xa1..=0xfe, 0xa1..=0xfe, ..]) => Ok(3),
            (EucJp | EucJpMs | Cp51932, [0x8f, 0xa1..=0xfe, ..]) => Err(2),
            (Gb2312 | EucKr, [0xa1..=0xfe, 0xa1..=0xfe, ..]) => Ok(2),
            (Gbk | Cp949, [0x80, ..]) => Ok(1),
            (Gbk | Gb18030, [0x81..=0xfe, 0x40..=0x7e | 0x80..=0xfe, ..]) => Ok(2),
            (Gb18030, [0x81..=0x84 | 0x90..=0xe3, 0x30..=0x39, rest @ ..]) => match rest {
                [0x81..=0xfe, 0x30..=0x39, ..] => Ok(4),
                [0x81..=0xfe, ..] => Err(3),
                _ => Err(2),
            },
            (Cp949, [0x81..=0xfe, 0x41..=0x5a | 0x61..=0x7a | 0x81..=0xfe, ..]) => Ok(2),
            (Big5 | Cp950 | Big5Hkscs, [0x81..=0xfe, 0x40..=0x7e | 0xa1..=0xfe, ..]) => Ok(2),
            _ => Err(1),
        }
    }

    fn table(self) -> &'static Encoding {
        match self {
            Self::ShiftJis | Self::Windows31J => SHIFT_JIS,
            Self::EucJp | Self::EucJpMs | Self::Cp51932 => EUC_JP,
            Self::Gb2312 | Self::Gbk => GBK,
            Self::Gb18030 => GB18030,
            Self::EucKr | Self::Cp949 => EUC_KR,
            Self::Big5 | Self::Cp950 | Self::Big5Hkscs => BIG5,
        }
    }

    fn is_jis(self) -> bool {
        matches!(self, Self::ShiftJis | Self::EucJp)
    }

    /// `character` is valid and not ASCII.
    pub fn to_unicode(self, character: &[u8]) -> Option<char> {
        web::to_unicode(self.table(), character).map(|c| if self.is_jis() { to_jis(c) } else { c })
    }

    /// `c` is not ASCII.
    pub fn code_of(self, c: char) -> Option<Code> {
        let code = web::code_of(self.table(), if self.is_jis() { to_microsoft(c) } else { c })?;
        (self.first_length(&code) == Ok(code.len()) && self.to_unicode(&code) == Some(c)).then_some(code)
    }

    pub fn decode(self, line: &[u8]) -> Cow<'_, str> {
        match self.table().decode_without_bom_handling(line).0 {
            text if self.is_jis() && text.chars().any(|c| to_jis(c) != c) => text.chars().map(to_jis).collect(),
            text => text,
        }
    }
}

/// Pairs of the characters to which Microsoft's tables and the JIS tables map the same bytes.
const VARIANTS: [(char, char); 7] = [
    ('\u{2015}', '\u{2014}'),
    ('\u{2225}', '\u{2016}'),
    ('\u{ff0d}', '\u{2212}'),
    ('\u{ff5e}', '\u{301c}'),
    ('\u{ffe0}', '¢'),
    ('\u{ffe1}', '£'),
    ('\u{ffe2}', '¬'),
];

fn to_jis(microsoft: char) -> char {
    VARIANTS.iter().find(|variant| variant.0 == microsoft).map_or(microsoft, |variant| variant.1)
}

fn to_microsoft(jis: char) -> char {
    VARIANTS.iter().find(|variant| variant.1 == jis).map_or(jis, |variant| variant.0)
}
