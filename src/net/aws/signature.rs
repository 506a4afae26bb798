//! AWS Signature Version 4.

use hyper::Uri;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;
use sha2::{Digest, Sha256};

use super::keys::Keys;
use crate::net::http::client::{Origin, Request};
use crate::text::hex_digits;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');
const TOKEN: &str = "x-amz-security-token";

/// Where a signature is valid.
pub struct Scope<'a> {
    pub service: &'a str,
    pub region: &'a str,
}

impl Scope<'_> {
    pub fn sign(&self, request: &mut Request, keys: &Keys) -> Result<(), String> {
        let digest = Sha256::digest(request.0.body());
        self.sign_digest(request, &digest, keys, Timestamp::now())
    }

    /// Signs a request whose body has this SHA-256 digest, and replaces any earlier signature.
    pub fn sign_digest(&self, request: &mut Request, digest: &[u8], keys: &Keys, now: Timestamp) -> Result<(), String> {
        keys.check()?;
        let request = &mut request.0;
        let value = |text: &str| HeaderValue::try_from(text).map_err(|_| "the signature is not a valid header");
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let digest = hex(digest);
        let origin = Origin::of(request.uri())?.to_string();
        let headers = request.headers_mut();
        headers.insert(HOST, value(origin.split_once("://").map_or("", |(_, host)| host))?);
        headers.insert("x-amz-date", value(&time)?);
        headers.insert("x-amz-content-sha256", value(&digest)?);
        match &keys.token {
            Some(token) => headers.insert(TOKEN, value(token)?),
            None => headers.remove(TOKEN),
        };

        let (names, lines) = canonical_headers(headers);
        let start = format!("{}\n{}\n{}\n", request.method(), self.path(request.uri()), query(request.uri()));
        let canonical =
            Sha256::new().chain_update(start).chain_update(lines).chain_update(format!("\n{names}\n{digest}"));
        let parts =
            [now.strftime("%Y%m%d").to_string(), self.region.into(), self.service.into(), "aws4_request".into()];
        let scope = parts.join("/");
        let text = format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex(&canonical.finalize()));
        let signature = parts.iter().chain([&text]).fold(format!("AWS4{}", keys.secret).into_bytes(), |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        });
        let fields = format!("Credential={}/{scope}, SignedHeaders={names}, Signature={}", keys.id, hex(&signature));
        request.headers_mut().insert(AUTHORIZATION, value(&format!("{ALGORITHM} {fields}"))?);
        Ok(())
    }

    /// S3 takes the path as it is sent. Other services normalise it, and encode it a second time.
    fn path(&self, url: &Uri) -> String {
        if self.service == "s3" {
            return url.path().into();
        }
        let mut parts = Vec::new();
        for part in url.path().split('/') {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop(),
                _ => parts.push(part),
            }
        }
        parts.extend(url.path().ends_with('/').then_some(""));
        encode_path(&format!("/{}", parts.join("/")))
    }
}

pub fn encode_path(path: &str) -> String {
    utf8_percent_encode(path, ESCAPED_IN_PATH).to_string()
}

fn query(url: &Uri) -> String {
    let pairs = form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
    let encode = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
    let mut pairs = Vec::from_iter(pairs.map(|(name, value)| [encode(&name), encode(&value)]));
    pairs.sort();
    Vec::from_iter(pairs.iter().map(|pair| pair.join("="))).join("&")
}

/// The names of the signed headers, and their lines. Other headers are left out, since a proxy may change them.
fn canonical_headers(headers: &HeaderMap) -> (String, Vec<u8>) {
    let is_signed = |name: &&str| name.starts_with("x-amz-") || ["host", "content-type", "content-md5"].contains(name);
    let mut names = Vec::from_iter(headers.keys().map(|name| name.as_str()).filter(is_signed));
    names.sort_unstable();
    let mut lines = Vec::new();
    for &name in &names {
        let values = headers.get_all(name).iter().map(|value| {
            let words = value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            Vec::from_iter(words).join(&b' ')
        });
        lines.extend([name.as_bytes(), b":", &Vec::from_iter(values).join(&b','), b"\n"].concat());
    }
    (names.join(";"), lines)
}

fn hex(bytes: &[u8]) -> String {
    hex_digits(bytes).map(char::from).collect()
}
