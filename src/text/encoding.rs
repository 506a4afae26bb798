//! Encodings by Ruby's names: finding their line ends, and converting to and from UTF-8.

use std::borrow::Cow;

use encoding_rs::{EUC_JP, EncoderResult, REPLACEMENT, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// UTF-8, or bytes that are passed on as they are.
    Unchanged,
    /// True ISO-8859-1. The WHATWG standard, which `encoding_rs` follows, treats that name as Windows-1252.
    Latin1,
    /// Shift_JIS or EUC-JP by the JIS tables. The WHATWG standard uses Microsoft's tables.
    Jis(&'static encoding_rs::Encoding),
    /// Any other encoding, as the WHATWG standard for web browsers defines it.
    Web(&'static encoding_rs::Encoding),
}

impl Encoding {
    /// Looks an encoding up by one of Ruby's names for it.
    pub fn named(name: &str) -> Result<Self, String> {
        let label = name.trim().to_ascii_lowercase();
        let found = match label.as_str() {
            "ascii-8bit" | "binary" | "us-ascii" | "ascii" | "cp65001" | "locale" | "external" => Some(Self::Unchanged),
            "utf-16" => return Err(format!("`{name}` has no byte order; write UTF-16LE or UTF-16BE")),
            "shift_jis" => Some(Self::Jis(SHIFT_JIS)),
            "euc-jp" | "eucjp" => Some(Self::Jis(EUC_JP)),
            "cp932" => Self::from_label("windows-31j"),
            "cp51932" | "eucjp-ms" | "euc-jp-ms" => Self::from_label("euc-jp"),
            "cp936" | "euc-cn" | "euccn" => Self::from_label("gbk"),
            "cp949" | "euckr" => Self::from_label("euc-kr"),
            "cp950" => Self::from_label("big5"),
            "cp874" => Self::from_label("windows-874"),
            "macroman" => Self::from_label("macintosh"),
            "ucs-2be" => Self::from_label("utf-16be"),
            label => Self::from_label(label),
        };
        found.ok_or_else(|| format!("unknown or unsupported encoding `{name}`"))
    }

    /// The encoding that a byte order mark at the start of these bytes names.
    pub fn marked(bytes: &[u8]) -> Option<Self> {
        let (encoding, _) = encoding_rs::Encoding::for_bom(bytes)?;
        Some(if encoding == UTF_8 { Self::Unchanged } else { Self::Web(encoding) })
    }

    fn from_label(label: &str) -> Option<Self> {
        match encoding_rs::Encoding::for_label(label.as_bytes())? {
            encoding if encoding == REPLACEMENT => None,
            encoding if encoding == UTF_8 => Some(Self::Unchanged),
            encoding if encoding == WINDOWS_1252 && !label.ends_with("1252") => Some(Self::Latin1),
            encoding => Some(Self::Web(encoding)),
        }
    }

    fn newline(self) -> &'static [u8] {
        match self {
            Self::Web(encoding) if encoding == UTF_16LE => b"\n\0",
            Self::Web(encoding) if encoding == UTF_16BE => b"\0\n",
            _ => b"\n",
        }
    }

    /// `length` rounded down to whole code units.
    pub fn aligned(self, length: u64) -> u64 {
        length - length % self.newline().len() as u64
    }

    /// `length` rounded up to whole code units.
    pub fn aligned_up(self, length: u64) -> u64 {
        length.next_multiple_of(self.newline().len() as u64)
    }

    /// The length of the byte order mark with which these bytes start.
    pub fn bom_length(self, bytes: &[u8]) -> usize {
        let own = match self {
            Self::Unchanged => Some(UTF_8),
            Self::Web(encoding) => Some(encoding),
            Self::Latin1 | Self::Jis(_) => None,
        };
        encoding_rs::Encoding::for_bom(bytes).filter(|(marked, _)| Some(*marked) == own).map_or(0, |(_, length)| length)
    }

    /// The offset after each newline. `bytes` must start at a code unit.
    pub fn line_ends(self, bytes: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
        let newline = self.newline();
        memchr::memchr_iter(b'\n', bytes).filter_map(move |at| {
            let start = at & !(newline.len() - 1);
            (newline.len() == 1 || bytes[start..].starts_with(newline)).then_some(start + newline.len())
        })
    }

    /// Converts to UTF-8, with U+FFFD for invalid bytes. `None` if the encoding needs no conversion.
    pub fn decode(self, line: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Unchanged => None,
            Self::Latin1 => Some(encoding_rs::mem::decode_latin1(line)),
            Self::Web(encoding) => Some(encoding.decode_without_bom_handling(line).0),
            Self::Jis(encoding) => Some(match encoding.decode_without_bom_handling(line).0 {
                text if text.chars().any(|c| to_jis(c) != c) => text.chars().map(to_jis).collect(),
                text => text,
            }),
        }
    }

    /// Appends the text. A character that the encoding does not have becomes `?`.
    pub fn encode(self, text: &str, out: &mut Vec<u8>) {
        match self {
            Self::Unchanged => out.extend_from_slice(text.as_bytes()),
            Self::Latin1 => out.extend(text.chars().map(|c| u8::try_from(c).unwrap_or(b'?'))),
            Self::Web(encoding) if encoding == UTF_16LE => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Web(encoding) if encoding == UTF_16BE => out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Jis(encoding) if text.chars().any(|c| to_microsoft(c) != c) => {
                encode_with(encoding, &text.chars().map(to_microsoft).collect::<String>(), out);
            }
            Self::Jis(encoding) | Self::Web(encoding) => encode_with(encoding, text, out),
        }
    }
}

fn encode_with(encoding: &'static encoding_rs::Encoding, mut text: &str, out: &mut Vec<u8>) {
    let mut encoder = encoding.new_encoder();
    let mut piece = [0; 256];
    loop {
        let (result, read, written) = encoder.encode_from_utf8_without_replacement(text, &mut piece, true);
        out.extend_from_slice(&piece[..written]);
        text = &text[read..];
        match result {
            EncoderResult::InputEmpty => return,
            EncoderResult::Unmappable(_) => out.push(b'?'),
            EncoderResult::OutputFull => {}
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
