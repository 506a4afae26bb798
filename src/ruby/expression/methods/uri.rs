//! URIs and their parts, and the escapes of URLs and forms.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::codec::input;
use super::{Call, Table, functions, row};
use crate::ruby::expression::machine::{Fault, Outcome};
use crate::ruby::expression::object::Object;

const FORM: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');
const CGI: &AsciiSet = &FORM.add(b'*').remove(b'~');

pub(super) const FUNCTIONS: Table = functions(&[
    row("URI URI.parse", 1..=1, parse),
    row("URI.encode_www_form_component", 1..=1, |call| escape(call, call.machine.to_s(call.argument(0))?, FORM)),
    row("CGI.escape", 1..=1, |call| escape(call, input(call)?, CGI)),
    row("URI.decode_www_form_component", 1..=1, |call| match input(call)? {
        text if has_whole_escapes(text) => unescape(call, text),
        _ => Err(Fault::raised("invalid %-encoding")),
    }),
    row("CGI.unescape", 1..=1, |call| unescape(call, input(call)?)),
    row("URI.decode URI.unescape URI::DEFAULT_PARSER.unescape", 1..=1, |call| {
        call.machine.string(percent_decode(input(call)?).collect::<Vec<_>>())
    }),
    row("URI.decode_www_form", 1..=1, decode_form),
]);

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::Uri(_)),
    rows: &[
        row("scheme", 0..=0, |call| {
            parts(call)?.scheme.map_or(Ok(Object::Nil), |scheme| call.machine.string(scheme.to_ascii_lowercase()))
        }),
        row("userinfo", 0..=0, |call| Ok(parts(call)?.userinfo.into())),
        row("user", 0..=0, |call| Ok(parts(call)?.userinfo.map(|both| cut(both, b':').0).into())),
        row("password", 0..=0, |call| Ok(parts(call)?.userinfo.and_then(|both| cut(both, b':').1).into())),
        row("host", 0..=0, |call| Ok(parts(call)?.host.into())),
        row("hostname", 0..=0, |call| {
            let bare = |host| without_brackets(host).unwrap_or(host);
            Ok(parts(call)?.host.map(bare).into())
        }),
        row("port", 0..=0, |call| Ok(parts(call)?.port().into())),
        row("path", 0..=0, |call| Ok(parts(call)?.path.into())),
        row("query", 0..=0, |call| Ok(parts(call)?.query.into())),
        row("fragment", 0..=0, |call| Ok(parts(call)?.fragment.into())),
    ],
};

/// The parts of RFC 3986, as they are written.
#[derive(Default)]
struct UriParts<'a> {
    scheme: Option<&'a [u8]>,
    userinfo: Option<&'a [u8]>,
    host: Option<&'a [u8]>,
    port: Option<&'a [u8]>,
    path: &'a [u8],
    query: Option<&'a [u8]>,
    fragment: Option<&'a [u8]>,
}

impl<'a> UriParts<'a> {
    fn new(uri: &'a [u8]) -> Self {
        let (rest, fragment) = cut(uri, b'#');
        let (path, query) = cut(rest, b'?');
        let mut parts = Self { path, query, fragment, ..Self::default() };
        if let (scheme @ [b'a'..=b'z' | b'A'..=b'Z', ..], Some(rest)) = cut(path, b':')
            && scheme.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
        {
            parts.scheme = Some(scheme);
            parts.path = rest;
        }
        if let Some(rest) = parts.path.strip_prefix(b"//") {
            let mut authority = cut(rest, b'/').0;
            parts.path = &rest[authority.len()..];
            if let (userinfo, Some(rest)) = cut(authority, b'@') {
                parts.userinfo = Some(userinfo);
                authority = rest;
            }
            let colon = memchr::memrchr(b':', authority).filter(|_| !authority.ends_with(b"]"));
            parts.host = Some(&authority[..colon.unwrap_or(authority.len())]).filter(|host| !host.is_empty());
            parts.port = colon.map(|colon| &authority[colon + 1..]).filter(|port| !port.is_empty());
        }
        parts
    }

    fn is_valid(&self) -> bool {
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/?%".contains(byte);
        let host = self.host.map(|host| without_brackets(host).unwrap_or(host));
        let mut strict = [self.userinfo, host, Some(self.path), self.fragment].into_iter().flatten();
        strict.all(|part| part.iter().all(is_allowed) && has_whole_escapes(part))
            && self.port.is_none_or(|port| port.iter().all(u8::is_ascii_digit))
            && self.query.is_none_or(<[u8]>::is_ascii)
    }

    fn port(&self) -> Option<i64> {
        const USUAL: [(&str, i64); 7] =
            [("http", 80), ("https", 443), ("ws", 80), ("wss", 443), ("ftp", 21), ("ldap", 389), ("ldaps", 636)];
        self.port.map(crate::text::to_i).or_else(|| {
            let scheme = self.scheme?;
            USUAL.iter().find(|(name, _)| scheme.eq_ignore_ascii_case(name.as_bytes())).map(|&(_, port)| port)
        })
    }
}

/// Splits at the first separator. The second part is `None` if there is no separator.
fn cut(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    memchr::memchr(separator, text).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

fn without_brackets(host: &[u8]) -> Option<&[u8]> {
    host.strip_prefix(b"[")?.strip_suffix(b"]")
}

fn has_whole_escapes(text: &[u8]) -> bool {
    memchr::memchr_iter(b'%', text)
        .all(|at| text.get(at + 1..at + 3).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit)))
}

fn parse<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let uri = input(call)?;
    if UriParts::new(uri).is_valid() { Ok(Object::Uri(uri)) } else { Err(Fault::raised("bad URI")) }
}

fn parts<'a>(call: &Call<'a>) -> Outcome<UriParts<'a>> {
    let Object::Uri(uri) = call.this else { return Err(call.this.is_not("a URI")) };
    call.machine.read(uri).map(UriParts::new)
}

fn escape<'a>(call: &Call<'a>, text: &[u8], escaped: &'static AsciiSet) -> Outcome<Object<'a>> {
    let mut pieces = percent_encode(text, escaped).map(|piece| if piece == "%20" { "+" } else { piece });
    call.machine.build(|out| pieces.try_for_each(|piece| call.machine.append(out, piece.as_bytes())))
}

fn unescape<'a>(call: &Call<'a>, text: &[u8]) -> Outcome<Object<'a>> {
    call.machine.build(|out| {
        for (at, word) in text.split(|&byte| byte == b'+').enumerate() {
            out.extend((at > 0).then_some(b' ').into_iter().chain(percent_decode(word)));
        }
        Ok(())
    })
}

fn decode_form<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    call.machine.try_array(input(call)?.split_inclusive(|&byte| byte == b'&').map(|field| {
        let (name, value) = cut(cut(field, b'&').0, b'=');
        call.machine.try_array([unescape(call, name), unescape(call, value.unwrap_or_default())])
    }))
}
