//! How chunks are packed. Packed bytes are a run of members (zstd calls them frames), so they grow by appending.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::{GzDecoder, MultiGzDecoder};
use flate2::write::GzEncoder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::Block;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    Text,
    #[serde(alias = "gz")]
    Gzip,
    Zstd,
}

#[derive(Clone, Copy)]
pub enum Effort {
    Fast,
    /// The default of the format's own tools.
    Usual,
}

impl Compression {
    /// Goes by the first four bytes.
    pub fn detect(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            _ => Self::Text,
        }
    }

    /// As in configurations and forward messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    /// The end of a file's name, as Fluentd has it.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Text => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zstd",
        }
    }

    /// One member.
    pub fn pack(self, bytes: Block) -> Block {
        if self == Self::Text {
            return bytes;
        }
        let mut packed = Block::with_capacity(bytes.len() / 4);
        self.write_member(Effort::Fast, &mut *packed, |member| member.write_all(&bytes))
            .expect("writing to memory cannot fail");
        packed
    }

    /// Packs what `fill` writes into one member, with a checksum.
    pub fn write_member(
        self,
        effort: Effort,
        out: &mut dyn Write,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let (gzip_level, zstd_level) = match effort {
            Effort::Fast => (2, 1),
            Effort::Usual => (6, 3),
        };
        match self {
            Self::Text => fill(out),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(out, flate2::Compression::new(gzip_level));
                fill(&mut encoder).and_then(|()| encoder.try_finish())
            }
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd_level)?;
                encoder.include_checksum(true)?;
                fill(&mut encoder).and_then(|()| encoder.do_finish())
            }
        }
    }

    /// Unpacks all members.
    pub fn reader<'a>(self, packed: impl BufRead + Send + 'a) -> Box<dyn Read + Send + 'a> {
        match self {
            Self::Text => Box::new(packed),
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd_decoder(packed)),
        }
    }

    /// Unpacks one member, and takes no byte beyond it. One that is cut short gives `UnexpectedEof`.
    pub fn member_reader<'a>(self, packed: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::Text => Box::new(packed),
            Self::Gzip => Box::new(GzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd_decoder(packed).single_frame()),
        }
    }
}

fn zstd_decoder<R: BufRead>(packed: R) -> zstd::Decoder<'static, R> {
    zstd::Decoder::with_buffer(packed).expect("only a dictionary can be refused, and there is none")
}
