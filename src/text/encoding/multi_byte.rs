//! The Japanese, Chinese and Korean encodings: the shape of their characters, and where Ruby's tables differ from those
//! of the WHATWG standard.

use std::borrow::Cow;
use std::sync::LazyLock;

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
            (Big5 | Cp950, [0xa1..=0xfe, 0x40..=0x7e | 0xa1..=0xfe, ..]) => Ok(2),
            (Big5Hkscs, [0x87..=0xfe, 0x40..=0x7e | 0xa1..=0xfe, ..]) => Ok(2),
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
        use MultiByte::*;
        let code = character.iter().fold(0, |code, &byte| code << 8 | u32::from(byte));
        let (row, cell) = (code >> 8 & 0xff, code & 0xff);
        match (self, code) {
            // What vendors have added to the standard.
            (ShiftJis, 0x8740..=0x87fc | 0xed40..) | (EucJp, 0xada1..=0xadfe | 0xf9a1..=0xfcfe) => None,
            (Gb2312, 0xa2a1..=0xa2aa | 0xa2e3 | 0xa6d9..=0xa6f5 | 0xa8bb..=0xa8c0) => None,
            (Gbk, 0xa2e3 | 0xa3a0 | 0xa6d9..=0xa6df | 0xa6ec | 0xa6ed | 0xa6f3 | 0xa8bc | 0xa8bf) => None,
            (Gbk, 0xa989..=0xa995 | 0xfe50..) | (Big5 | Cp950, 0xa3c0..=0xa3e0) | (Big5, 0xfa40..) => None,
            (Cp51932, 0x8fa1a1..) => None,
            // The areas for characters that users define.
            (EucJpMs, 0xf5a1..=0xfefe) => char::from_u32(0xe000 + (row - 0xf5) * 94 + cell - 0xa1),
            (EucJpMs, 0x8ff5a1..) => char::from_u32(0xe3ac + (row - 0xf5) * 94 + cell - 0xa1),
            (Big5 | Cp950, 0xc6a1..=0xc8fe) => char::from_u32(0xf6b1 + big5_index(code) - big5_index(0xc6a1)),
            (Cp950, 0xfa40..) => char::from_u32(0xe000 + big5_index(code) - big5_index(0xfa40)),

            (EucJp, 0x8fa2b7) => Some('~'),
            (EucJpMs, 0x8fa2c3) => Some('￤'),
            (EucJpMs, 0x8ff3f3..) => IBM_EXTENSIONS.chars().nth(((row - 0xf3) * 94 + cell - 0xf3) as usize),
            (Big5 | Cp950, 0xf9fe) => Some('▓'),
            (ShiftJis | EucJp, _) => web::to_unicode(self.table(), character).map(to_jis),
            (Gb2312 | Gbk, _) => web::to_unicode(GBK, character).filter(|c| !('\u{e000}'..='\u{f8ff}').contains(c)),
            _ => web::to_unicode(self.table(), character),
        }
    }

    /// `c` is not ASCII.
    pub fn code_of(self, c: char) -> Option<Code> {
        use MultiByte::*;
        let private = |first: u32| u32::from(c) - first;
        let code = match (self, c) {
            // These come back as another character.
            (ShiftJis | EucJp, '\u{2015}') => return self.code_of('\u{2014}'),
            (Gb2312, '\u{2015}') => 0xa1aa,
            (Gb2312, '\u{30fb}') => 0xa1a4,
            // Of two codes for these, the standard writes the other.
            (Big5, '═') => 0xa2a4,
            (Big5, '╞') => 0xa2a5,
            (Big5, '╪') => 0xa2a6,
            (Big5, '╡') => 0xa2a7,
            (Big5 | Cp950, '仝') => 0xc969,

            (Big5 | Cp950, '▓') => 0xf9fe,
            (Windows31J, '\u{e000}'..='\u{e757}') => {
                let (row, cell) = (private(0xe000) / 188, private(0xe000) % 188);
                0xf040 + (row << 8) + cell + u32::from(cell >= 0x3f)
            }
            (EucJpMs, '\u{e000}'..='\u{e3ab}') => 0xf5a1 + euc_offset(private(0xe000)),
            (EucJpMs, '\u{e3ac}'..='\u{e757}') => 0x8ff5a1 + euc_offset(private(0xe3ac)),
            (Big5 | Cp950, '\u{f6b1}'..='\u{f848}') => big5_code(big5_index(0xc6a1) + private(0xf6b1)),
            (Cp950, '\u{e000}'..='\u{e310}') => big5_code(big5_index(0xfa40) + private(0xe000)),
            _ => {
                let is_right =
                    |code: &Code| self.first_length(code) == Ok(code.len()) && self.to_unicode(code) == Some(c);
                let code = web::code_of(self.table(), if self.is_jis() { to_microsoft(c) } else { c });
                return code.filter(is_right).or_else(|| self.three_byte_code_of(c).filter(is_right));
            }
        };
        Some(Code::new(code))
    }

    /// The standard reads the three-byte characters of EUC-JP, but does not write them.
    fn three_byte_code_of(self, c: char) -> Option<Code> {
        static CODES: LazyLock<Vec<(char, u32)>> = LazyLock::new(|| {
            let codes = (0..84 * 94).map(|index| 0x8fa1a1 + euc_offset(index));
            let mut codes =
                Vec::from_iter(codes.filter_map(|code| Some((MultiByte::EucJpMs.to_unicode(&Code::new(code))?, code))));
            codes.sort_unstable();
            codes
        });
        match (self, c) {
            (Self::EucJp, '¦') => Some(Code::new(0x8fa2c3)),
            (Self::EucJp | Self::EucJpMs, _) => {
                CODES.get(CODES.partition_point(|&(own, _)| own < c)).map(|&(_, code)| Code::new(code))
            }
            _ => None,
        }
    }

    /// The line by the standard's table, which also has what vendors have added. `None` if that table would be wrong.
    pub fn decode(self, line: &[u8]) -> Option<Cow<'_, str>> {
        if self == Self::EucJpMs && line.iter().any(|&byte| byte == 0x8f || byte >= 0xf5) {
            return None;
        }
        Some(match self.table().decode_without_bom_handling(line).0 {
            text if self.is_jis() && text.chars().any(|c| to_jis(c) != c) => text.chars().map(to_jis).collect(),
            text => text,
        })
    }
}

/// The distance between two codes that are `index` characters apart, if the first starts a row.
fn euc_offset(index: u32) -> u32 {
    (index / 94) << 8 | (index % 94)
}

/// A row of Big5 has 63 characters from 0x40 on, and 94 from 0xa1 on.
fn big5_index(code: u32) -> u32 {
    let cell = code & 0xff;
    (code >> 8) * 157 + cell - if cell < 0xa1 { 0x40 } else { 0xa1 - 63 }
}

fn big5_code(index: u32) -> u32 {
    let cell = index % 157;
    (index / 157) << 8 | (cell + if cell < 63 { 0x40 } else { 0xa1 - 63 })
}

/// The characters of eucJP-ms from 0x8ff3f3 on.
const IBM_EXTENSIONS: &str = "ⅰⅱⅲⅳⅴⅵⅶⅷⅸⅹⅠⅡⅢⅣⅤⅥⅦⅧⅨⅩ＇＂㈱№℡炻仼僴凬匇匤\u{fa0e}咊坙\u{fa0f}\u{fa10}增寬峵嵓\u{fa11}德悅愠敎\
    昻晥\u{fa12}\u{f929}栁\u{fa13}\u{fa14}橫櫢淸淲瀨\u{fa15}\u{fa16}甁皂皞\u{fa17}礰\u{fa18}\u{fa19}\u{fa1a}\u{fa1b}竧\u{fa1c}\
    \u{fa1d}綠緖\u{fa1e}荢\u{fa1f}薰\u{fa20}\u{fa21}蠇\u{fa22}譿賴赶\u{fa23}\
    \u{fa24}\u{fa25}郞\u{fa26}鄕\u{fa27}\u{fa28}閒\u{f9dc}\u{fa29}霻靍\
    靑\u{fa2a}\u{fa2b}\u{fa2c}馞髙魲\u{fa2d}黑";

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
