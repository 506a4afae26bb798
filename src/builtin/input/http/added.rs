//! The fields that a request adds to each of its records: headers, query parameters and the client's address.

use std::net::IpAddr;

use hyper::http::request::Parts;
use indexmap::IndexMap;

use super::{Params, forms};
use crate::event::{Text, encode};

/// The fields as an encoded map, if there are any.
pub fn fields(params: &Params, head: &Parts, peer: IpAddr) -> Option<Vec<u8>> {
    let mut fields = IndexMap::new();
    if params.add_http_headers {
        for name in head.headers.keys() {
            let values = head.headers.get_all(name);
            let out = set(&mut fields, "HTTP_", name.as_str().as_bytes());
            if let count @ 2.. = values.iter().count() {
                encode::array_header(out, count);
            }
            values.iter().for_each(|value| encode::text(out, Text::new(value.as_bytes())));
        }
    }
    if params.add_query_params {
        for (name, value) in forms::form_fields(head.uri.query().unwrap_or_default().as_bytes()) {
            encode::text(set(&mut fields, "QUERY_", &name), Text::new(&forms::unescaped(value)));
        }
    }
    if params.add_remote_addr {
        let forwarded = head.headers.get("x-forwarded-for").and_then(|list| list.to_str().ok()?.split(',').next());
        let forwarded = forwarded.map(str::trim).filter(|address| !address.is_empty());
        encode::str(set(&mut fields, "REMOTE_ADDR", b""), &forwarded.map_or_else(|| peer.to_string(), Into::into));
    }
    (!fields.is_empty()).then(|| {
        let mut map = Vec::new();
        encode::map_header(&mut map, fields.len());
        for (name, value) in &fields {
            encode::text(&mut map, Text::new(name));
            map.extend_from_slice(value);
        }
        map
    })
}

/// Returns the empty buffer for a field's encoded value. A name that is set again keeps its position.
fn set<'a>(fields: &'a mut IndexMap<Vec<u8>, Vec<u8>>, prefix: &str, name: &[u8]) -> &'a mut Vec<u8> {
    let upper_case = name.iter().map(|&byte| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() });
    let value = fields.entry(prefix.bytes().chain(upper_case).collect()).or_default();
    value.clear();
    value
}
