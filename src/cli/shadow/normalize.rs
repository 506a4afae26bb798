//! Rewrites formatted text that has two spellings, which every reader of the format takes alike, to one of them.

use super::improvements::writes_json;
use crate::event::{Raw, Value, decode, encode};

pub fn normalize(format: &str, text: &mut Vec<u8>) {
    if writes_json(format) {
        lower_escapes(text);
    } else if format == "msgpack" && is_one_record(text) {
        let written = std::mem::take(text);
        write_text_as_str(Raw::new(&written), text);
    }
}

/// Without the Oj gem, Fluentd escapes a control character as in `\u001B`.
fn lower_escapes(text: &mut [u8]) {
    let mut offset = 0;
    while let Some(distance) = text.get(offset..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        offset += distance;
        if let [_, b'u', b'0', b'0', b'0' | b'1', digit, ..] = &mut text[offset..] {
            digit.make_ascii_lowercase();
        }
        // The next byte may be an escaped backslash.
        offset += 2;
    }
}

/// A valid record also has a limited depth.
fn is_one_record(text: &[u8]) -> bool {
    let entry = [b"\x92\0", text].concat();
    decode::entry(&entry).is_ok_and(|(_, record)| record.end == entry.len())
}

/// Fluentd gives tailed text the type `bin`.
fn write_text_as_str(value: Raw<'_>, out: &mut Vec<u8>) {
    match value.value() {
        Value::Text(text) => {
            let _ = rmp::encode::write_str_len(out, text.len() as u32);
            out.extend_from_slice(text);
        }
        Value::Array(items) => {
            encode::array_header(out, items.len());
            items.iter().for_each(|item| write_text_as_str(item, out));
        }
        Value::Map(map) => {
            encode::map_header(out, map.fields().count());
            map.fields().flat_map(<[_; 2]>::from).for_each(|part| write_text_as_str(part, out));
        }
        _ => out.extend_from_slice(value.bytes()),
    }
}

#[cfg(test)]
mod tests {
    fn are_equal(format: &str, fluentd: &[u8], tailfwd: &[u8]) -> bool {
        let mut texts = [fluentd, tailfwd].map(Vec::from);
        texts.iter_mut().for_each(|text| super::normalize(format, text));
        texts[0] == texts[1]
    }

    #[test]
    fn the_case_of_a_json_escape_does_not_count() {
        for format in ["json", "out_file", "stdout"] {
            assert!(are_equal(format, br"\u001B[m\\\u000E\", br"\u001b[m\\\u000e\"));
            assert!(!are_equal(format, br"\\u001B", br"\\u001b"));
            assert!(!are_equal(format, br"\u001B", br"\u001c"));
        }
        assert!(!are_equal("single_value", br"\u001B", br"\u001b"));
    }

    #[test]
    fn bin_equals_str_in_msgpack_but_content_and_order_count() {
        let own = b"\x82\xa1a\x91\xa1x\xa1b\x01";
        assert!(are_equal("msgpack", b"\x82\xc4\x01a\x91\xc4\x01x\xa1b\x01", own));
        assert!(!are_equal("msgpack", b"\x82\xa1a\x91\xc4\x01y\xa1b\x01", own));
        assert!(!are_equal("msgpack", b"\x82\xa1b\x01\xa1a\x91\xa1x", own));
        assert!(!are_equal("msgpack", &[&own[..], b"\n"].concat(), own));
    }
}
