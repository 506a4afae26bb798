//! Escapes tabs and line ends, so that a value or a tag stays within its column and its row.

/// Appends `text` with tabs and line ends written as `\t`, `\n` and `\r`.
#[inline]
pub(super) fn write_escaped_field(text: &[u8], out: &mut Vec<u8>) {
    write_escaped(text, memchr::memchr3_iter(b'\t', b'\n', b'\r', text), out);
}

/// Appends `text` with line ends written as `\n` and `\r`. Tabs are not escaped.
#[inline]
pub(super) fn write_on_one_line(text: &[u8], out: &mut Vec<u8>) {
    write_escaped(text, memchr::memchr2_iter(b'\n', b'\r', text), out);
}

#[inline]
fn write_escaped(text: &[u8], places: impl Iterator<Item = usize>, out: &mut Vec<u8>) {
    let mut done = 0;
    for at in places {
        out.extend_from_slice(&text[done..at]);
        out.extend(text[at].escape_ascii());
        done = at + 1;
    }
    out.extend_from_slice(&text[done..]);
}
