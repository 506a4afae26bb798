//! Keeps a value or a tag within its column and its row.

/// Appends `text` with tabs and line ends written as `\t`, `\n` and `\r`.
#[inline]
pub(super) fn write_cell(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(b'\t', b'\n', b'\r', text) {
        out.extend_from_slice(&text[..at]);
        out.extend(text[at].escape_ascii());
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}
