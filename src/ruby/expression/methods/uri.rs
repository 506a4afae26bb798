//! URIs and their parts, and the escapes of URLs and forms.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::codec::{input, receiver_text};
use super::encoding::convert;
use super::{Call, Table, functions, gap, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::text::{Encoding, Replace};

const FORM: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');
const CGI: &AsciiSet = &FORM.add(b'*').remove(b'~');
const QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'\'').add(b'<').add(b'>').add(b'`');

pub(super) const FUNCTIONS: Table = functions(&[
    row("URI", 1..=1, |call| match call.argument(0) {
        uri @ Object::Uri(_) => Ok(uri),
        Object::Str(_) => parse(call),
        _ => Err(Class::ArgumentError.with("bad argument (expected URI object or URI string)")),
    })
    .giving(Class::Uri),
    row("URI.parse", 1..=1, parse).giving(Class::Uri),
    row("URI.encode_www_form_component", 1..=1, |call| escape(call, call.machine.to_s(call.argument(0))?.bytes, FORM)),
    row("CGI.escape", 1..=1, |call| escape(call, input(call)?, CGI)),
    row("URI.decode_www_form_component", 1..=1, |call| match receiver_text(call)? {
        text if has_whole_escapes(text) => call.give(unescape(call, text)?),
        _ => Err(Class::ArgumentError.with("invalid %-encoding")),
    }),
    row("CGI.unescape", 1..=1, |call| call.give(unescape(call, input(call)?)?)),
    row("URI.decode URI.unescape URI::DEFAULT_PARSER.unescape", 1..=1, |call| {
        call.machine.string(percent_decode(receiver_text(call)?).collect::<Vec<_>>())
    }),
    row("URI.decode_www_form", 1..=1, decode_form),
]);

pub(super) const METHODS: Table = methods(
    &[Class::Uri],
    &[
        row("scheme", 0..=0, |call| call.give(parts(call)?.scheme)),
        row("userinfo", 0..=0, |call| call.give(parts(call)?.userinfo)),
        row("user", 0..=0, |call| call.give(parts(call)?.userinfo.map(|both| cut(both, b':').0))),
        row("password", 0..=0, |call| call.give(parts(call)?.userinfo.and_then(|both| cut(both, b':').1))),
        row("host", 0..=0, |call| call.give(parts(call)?.host())),
        row("hostname", 0..=0, |call| {
            call.give(parts(call)?.host().map(|host| without_brackets(host).unwrap_or(host)))
        }),
        row("port", 0..=0, |call| {
            parts(call).map(|parts| parts.port.map(crate::text::to_i).or(parts.default_port()).into())
        }),
        row("path", 0..=0, |call| call.give(parts(call)?.path())),
        row("query", 0..=0, |call| parts(call).and_then(|parts| call.give(parts.query.filter(|_| !parts.is_opaque())))),
        row("fragment", 0..=0, |call| call.give(parts(call)?.fragment)),
        gap("+ - merge merge! select class inspect"),
    ],
);

/// The parts of RFC 3986, as they are written.
#[derive(Default)]
struct UriParts<'a> {
    scheme: Option<&'a [u8]>,
    userinfo: Option<&'a [u8]>,
    /// Set if there is a `//`.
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
            parts.host = Some(&authority[..colon.unwrap_or(authority.len())]);
            parts.port = colon.map(|colon| &authority[colon + 1..]).filter(|port| !port.is_empty());
        }
        parts
    }

    fn is_valid(&self) -> bool {
        let holds_only = |part: &[u8], others: &[u8]| {
            let is_allowed =
                |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=%".contains(byte) || others.contains(byte);
            part.iter().all(is_allowed) && has_whole_escapes(part)
        };
        let is_host = |host| match without_brackets(host) {
            Some(address) => str::from_utf8(address).is_ok_and(|address| address.parse::<std::net::Ipv6Addr>().is_ok()),
            None => holds_only(host, b""),
        };
        // Without a scheme, a colon in the first segment would look like the end of one.
        let is_unambiguous = self.scheme.is_some() || !cut(self.path, b'/').0.contains(&b':');
        // Ruby objects to a `%` in a query only if neither of the next two characters is a hex digit.
        let is_bad_escape = |three: &[u8]| three[0] == b'%' && !three[1..].iter().any(u8::is_ascii_hexdigit);
        is_unambiguous
            && self.userinfo.is_none_or(|userinfo| holds_only(userinfo, b":"))
            && self.host.is_none_or(is_host)
            && self.port.is_none_or(|port| port.iter().all(u8::is_ascii_digit))
            && holds_only(self.path, b":@/")
            && self
                .query
                .is_none_or(|query| query.is_ascii() && (self.is_opaque() || !query.windows(3).any(is_bad_escape)))
            && self.fragment.is_none_or(|fragment| holds_only(fragment, b":@/?"))
    }

    /// Such as `mailto:ops@example.com` or `localhost:8080`, which have no path and no query.
    fn is_opaque(&self) -> bool {
        self.scheme.is_some() && self.path.first().is_some_and(|&first| first != b'/')
    }

    fn has_scheme(&self, name: &str) -> bool {
        self.scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case(name.as_bytes()))
    }

    fn host(&self) -> Option<&'a [u8]> {
        if self.has_scheme("file") {
            return Some(self.host.filter(|&host| host != b"localhost").unwrap_or_default());
        }
        self.host.filter(|host| !host.is_empty())
    }

    fn path(&self) -> Option<&'a [u8]> {
        let path = if self.has_scheme("ftp") { self.path.strip_prefix(b"/").unwrap_or(self.path) } else { self.path };
        (!self.is_opaque()).then_some(path)
    }

    fn default_port(&self) -> Option<i64> {
        const USUAL: [(&str, i64); 7] =
            [("http", 80), ("https", 443), ("ws", 80), ("wss", 443), ("ftp", 21), ("ldap", 389), ("ldaps", 636)];
        USUAL.iter().find(|(name, _)| self.has_scheme(name)).map(|&(_, port)| port)
    }

    /// Writes the URI as `to_s` gives it: the scheme in lower case, no default port, and the query escaped.
    fn write(&self, out: &mut Vec<u8>) {
        self.scheme.inspect(|scheme| out.extend(scheme.to_ascii_lowercase().iter().chain(b":")));
        if let Some(host) = self.host() {
            out.extend(b"//");
            self.userinfo.inspect(|userinfo| out.extend(userinfo.iter().chain(b"@")));
            out.extend(host);
        }
        let port = self.port.map(crate::text::to_i).filter(|&port| Some(port) != self.default_port());
        port.inspect(|port| out.extend(format!(":{port}").bytes()));
        out.extend(self.path);
        if let Some(query) = self.query {
            out.push(b'?');
            for piece in query.split(|byte| b"\t\r\n".contains(byte)) {
                if self.is_opaque() {
                    out.extend(piece)
                } else {
                    out.extend(percent_encode(piece, QUERY).flat_map(str::bytes))
                }
            }
        }
        self.fragment.inspect(|fragment| out.extend(b"#".iter().chain(*fragment)));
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
    let machine = call.machine;
    let given = call.argument(0);
    let Some(parts) = given.bytes().ok().map(UriParts::new).filter(UriParts::is_valid) else {
        return Err(Class::InvalidUriError.with(format_args!("bad URI(is not URI?): {}", machine.quoted(given)?)));
    };
    machine.build(|out| machine.charged(out, |out| parts.write(out)))?.bytes().map(Object::Uri)
}

fn parts<'a>(call: &Call<'a>) -> Outcome<UriParts<'a>> {
    let Object::Uri(uri) = call.this else { return Err(call.this.is_not(Class::Uri)) };
    call.machine.read(uri).map(UriParts::new)
}

fn escape<'a>(call: &Call<'a>, text: &[u8], escaped: &'static AsciiSet) -> Outcome<Object<'a>> {
    let mut pieces = percent_encode(text, escaped).map(|piece| if piece == "%20" { "+" } else { piece });
    call.machine.build(|out| pieces.try_for_each(|piece| call.machine.append(out, piece.as_bytes())))
}

fn unescape<'a>(call: &Call<'a>, text: &[u8]) -> Outcome<Encoded<'a>> {
    call.machine.build_text(Encoding::UTF_8, |out| {
        for (at, word) in text.split(|&byte| byte == b'+').enumerate() {
            out.extend((at > 0).then_some(b' ').into_iter().chain(percent_decode(word)));
        }
        Ok(())
    })
}

fn decode_form<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let text = receiver_text(call)?;
    if !text.is_ascii() {
        return Err(Class::ArgumentError.with("the input of URI.decode_www_form must be ASCII only string"));
    }
    let decode = |part| call.give(convert(call, unescape(call, part)?, Encoding::UTF_8, Replace::ALL)?);
    call.machine.try_array(text.split_inclusive(|&byte| byte == b'&').map(|field| {
        let (name, value) = cut(cut(field, b'&').0, b'=');
        call.machine.try_array([decode(name), decode(value.unwrap_or_default())])
    }))
}
