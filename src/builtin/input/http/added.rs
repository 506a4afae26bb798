//! The fields that a request adds to each of its records: headers, query parameters and the client's address.

use std::collections::HashMap;
use std::net::IpAddr;

use hyper::http::request::Parts;

use super::{Params, payload};
use crate::event::{Text, encode};

/// The fields as an encoded map, if there are any.
pub fn fields(params: &Params, head: &Parts, peer: IpAddr) -> Option<Vec<u8>> {
    let mut fields = Fields::default();
    if params.add_http_headers {
        for name in head.headers.keys() {
            let (values, out) = (head.headers.get_all(name), fields.set("HTTP_", name.as_str().as_bytes()));
            if let count @ 2.. = values.iter().count() {
                encode::array_header(out, count);
            }
            values.iter().for_each(|value| encode::text(out, Text::new(value.as_bytes())));
        }
    }
    if params.add_query_params {
        for (name, value) in payload::form_fields(head.uri.query().unwrap_or_default().as_bytes()) {
            encode::text(fields.set("QUERY_", &name), Text::new(&payload::unescaped(value)));
        }
    }
    if params.add_remote_addr {
        let forwarded = head.headers.get("x-forwarded-for").and_then(|list| list.to_str().ok()?.split(',').next());
        let forwarded = forwarded.map(str::trim).filter(|address| !address.is_empty());
        encode::str(fields.set("REMOTE_ADDR", b""), &forwarded.map_or_else(|| peer.to_string(), Into::into));
    }
    fields.encoded()
}

/// Names with their encoded values. A name that is set again keeps its place.
#[derive(Default)]
struct Fields {
    in_order: Vec<(Vec<u8>, Vec<u8>)>,
    places: HashMap<Vec<u8>, usize>,
}

impl Fields {
    /// Returns where the value is to be written.
    fn set(&mut self, prefix: &str, name: &[u8]) -> &mut Vec<u8> {
        let shouted = name.iter().map(|&byte| if byte == b'-' { b'_' } else { byte.to_ascii_uppercase() });
        let place = *self.places.entry(prefix.bytes().chain(shouted).collect()).or_insert_with_key(|name| {
            self.in_order.push((name.clone(), Vec::new()));
            self.in_order.len() - 1
        });
        let (_, value) = &mut self.in_order[place];
        value.clear();
        value
    }

    fn encoded(self) -> Option<Vec<u8>> {
        (!self.in_order.is_empty()).then(|| {
            let mut map = Vec::new();
            encode::map_header(&mut map, self.in_order.len());
            for (name, value) in &self.in_order {
                encode::text(&mut map, Text::new(name));
                map.extend_from_slice(value);
            }
            map
        })
    }
}
