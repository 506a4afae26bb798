//! Escapes control characters, so that an event's text is safe to show on a terminal and in the agent's log.

use std::io::Write;

/// Appends `text` with its control characters written as `\u001b`, which is also valid inside a JSON string. Tabs and
/// line ends stay, and so do bytes that are not UTF-8.
pub fn escape_controls(text: &[u8], out: &mut Vec<u8>) {
    let mut rest = text;
    while let Some(at) = rest.iter().position(|byte| matches!(byte, 0..=8 | 11..=0x1f | 0x7f | 0xc2)) {
        out.extend_from_slice(&rest[..at]);
        rest = &rest[at..];
        let length = if let [0xc2, 0x80..=0x9f, ..] = rest { 2 } else { 1 };
        match rest {
            [0xc2, ..] | [b'\r', b'\n', ..] if length == 1 => out.push(rest[0]),
            _ => drop(write!(out, "\\u{:04x}", rest[length - 1])),
        }
        rest = &rest[length..];
    }
    out.extend_from_slice(rest);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_steers_a_terminal_is_escaped() {
        let mut out = Vec::new();
        escape_controls(&["a\x1b[2J\u{9b}\x7f\r\0 £é\t\r\n\n".as_bytes(), b"\x82\xc2"].concat(), &mut out);
        assert_eq!(out, ["a\\u001b[2J\\u009b\\u007f\\u000d\\u0000 £é\t\r\n\n".as_bytes(), b"\x82\xc2"].concat());
    }
}
