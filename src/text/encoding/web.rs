//! Single characters in the tables of the WHATWG standard, which `encoding_rs` has.

use std::ops::Deref;

use encoding_rs::{DecoderResult, EncoderResult, Encoding};

/// The bytes of one character.
#[derive(Clone, Copy)]
pub struct Code {
    bytes: [u8; 4],
    length: usize,
}

impl Code {
    /// The bytes of a number, without the leading zeros.
    pub fn new(number: u32) -> Self {
        let zeros = number.leading_zeros().min(24) / 8;
        Self { bytes: (number << (8 * zeros)).to_be_bytes(), length: 4 - zeros as usize }
    }
}

impl Deref for Code {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

pub fn to_unicode(table: &'static Encoding, character: &[u8]) -> Option<char> {
    let mut text = [0; 16];
    let mut decoder = table.new_decoder_without_bom_handling();
    let (result, _, length) = decoder.decode_to_utf8_without_replacement(character, &mut text, true);
    str::from_utf8(&text[..length]).ok().filter(|_| result == DecoderResult::InputEmpty)?.parse().ok()
}

pub fn code_of(table: &'static Encoding, c: char) -> Option<Code> {
    let mut bytes = [0; 4];
    let (result, _, length) =
        table.new_encoder().encode_from_utf8_without_replacement(c.encode_utf8(&mut [0; 4]), &mut bytes, true);
    (result == EncoderResult::InputEmpty).then_some(Code { bytes, length })
}
