//! The one place for gzip, zstd and deflate. Compressed data is a sequence of members (zstd calls them frames), so a
//! compressed chunk or file grows by appending a member.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::{GzDecoder, MultiGzDecoder, ZlibDecoder};
use flate2::write::GzEncoder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Block;

/// A zstd frame declares the memory that its decoder needs. 8 MiB serves every level up to 19.
const ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    Text,
    #[serde(alias = "gz")]
    Gzip,
    Zstd,
}

/// The compression level.
#[derive(Clone, Copy)]
pub enum Effort {
    Fastest,
    Fast,
    /// The default of the format's own tools.
    Usual,
    Best,
}

impl Compression {
    /// Detects the format from the first four bytes.
    pub fn detect(start: &[u8]) -> Self {
        match start {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            _ => Self::Text,
        }
    }

    /// The name in configurations and forward messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    /// The file name extension that Fluentd uses.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Text => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zstd",
        }
    }

    /// Compresses `bytes` into one member, with [`Effort::Fast`].
    pub fn compress(self, bytes: Block) -> Block {
        if self == Self::Text {
            return bytes;
        }
        let mut compressed = Block::with_capacity(bytes.len() / 4);
        self.compress_into(Effort::Fast, &bytes, &mut compressed);
        compressed
    }

    /// Appends `bytes` to `out` as one member.
    pub fn compress_into(self, effort: Effort, bytes: &[u8], out: &mut Vec<u8>) {
        self.write_member(effort, out, |member| member.write_all(bytes)).expect("writing to memory cannot fail");
    }

    /// Compresses what `fill` writes into one member, with a checksum.
    pub fn write_member(
        self,
        effort: Effort,
        out: &mut dyn Write,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let (gzip_level, zstd_level) = match effort {
            Effort::Fastest => (1, 1),
            Effort::Fast => (2, 1),
            Effort::Usual => (6, 3),
            Effort::Best => (9, 19),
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

    /// Decompresses all members.
    pub fn reader<'a>(self, compressed: impl BufRead + Send + 'a) -> Box<dyn Read + Send + 'a> {
        match self {
            Self::Text => Box::new(compressed),
            Self::Gzip => Box::new(MultiGzDecoder::new(compressed)),
            Self::Zstd => Box::new(zstd_decoder(compressed)),
        }
    }

    /// Decompresses one member, and consumes no byte beyond it. A truncated member gives `UnexpectedEof`.
    pub fn member_reader<'a>(self, compressed: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::Text => Box::new(compressed),
            Self::Gzip => Box::new(GzDecoder::new(compressed)),
            Self::Zstd => Box::new(zstd_decoder(compressed).single_frame()),
        }
    }

    /// Like `reader`, for untrusted data, which may not ask for much memory.
    pub fn untrusted_reader<'a>(self, compressed: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        if self != Self::Zstd {
            return Ok(self.reader(compressed));
        }
        let mut decoder = zstd_decoder(compressed);
        decoder.window_log_max(ZSTD_WINDOW_LOG)?;
        Ok(Box::new(decoder))
    }

    /// Decompresses the zlib format of HTTP's `Content-Encoding: deflate`.
    pub fn deflate_reader<'a>(compressed: impl BufRead + Send + 'a) -> Box<dyn Read + Send + 'a> {
        Box::new(ZlibDecoder::new(compressed))
    }
}

/// The checksum of gzip, which Kafka's clients also use to choose a partition.
#[cfg(feature = "kafka")]
pub fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

fn zstd_decoder<R: BufRead>(compressed: R) -> zstd::Decoder<'static, R> {
    zstd::Decoder::with_buffer(compressed).expect("only a dictionary can be refused, and there is none")
}
