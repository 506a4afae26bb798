//! The handshake of `<security>`, for both sides.
//!
//! ```text
//! server: ["HELO", {"nonce": NONCE, "auth": AUTH, "keepalive": true}]
//! client: ["PING", HOST, SALT, digest(SALT + HOST + NONCE + KEY), USER, digest(AUTH + USER + PASSWORD)]
//! server: ["PONG", true, "", HOST, digest(SALT + HOST + NONCE + KEY)]  or  ["PONG", false, REASON, "", ""]
//! ```
//!
//! Each side is given the bytes received so far. It removes the handshake's messages and leaves the rest.

use std::net::IpAddr;

use ring::rand::{SystemRandom, generate};
use serde::Serialize;
use serde_bytes::Bytes;
use sha2::{Digest, Sha512};
use subtle::{Choice, ConstantTimeEq};

use crate::event::decode::{self, Malformed};
use crate::event::{Raw, Value};
use crate::metrics::excerpt;
use crate::text::hex_digits;

#[cfg(test)]
mod tests;

/// A real message takes about 400 bytes.
pub const MAX_MESSAGE_LENGTH: usize = 4096;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the peer sent no {0}; does it have <security>?")]
    Expected(&'static str),
    #[error("the peer speaks TLS, and this side does not")]
    Tls,
    #[error("the system gives no random bytes")]
    NoRandomness,
    #[error("the server refused the handshake: {0}")]
    Refused(String),
    #[error("the server has the same `self_hostname` as this host")]
    SameHostName,
    #[error("shared_key mismatch")]
    WrongKey,
    #[error("username/password mismatch")]
    WrongLogin,
    #[error("anonymous source host '{0}' denied")]
    Anonymous(IpAddr),
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::new(std::io::ErrorKind::PermissionDenied, error)
    }
}

/// Both fields are empty for a client without a username.
#[derive(Clone, Copy, Default)]
pub struct Credentials<'a> {
    pub username: &'a str,
    pub password: &'a str,
}

/// The sender's side of one connection.
pub struct Client<'a> {
    host_name: &'a str,
    shared_key: &'a str,
    credentials: Credentials<'a>,
    salt: String,
    /// The nonce, and whether the server keeps connections open.
    helo: Option<(Vec<u8>, bool)>,
}

/// What a client does next.
#[derive(Debug, PartialEq, Eq)]
pub enum HandshakeStep {
    Read,
    Send(Vec<u8>),
    /// Without `keepalive` the server closes the connection after one message.
    Done {
        keepalive: bool,
    },
}

impl<'a> Client<'a> {
    pub fn new(host_name: &'a str, shared_key: &'a str, credentials: Credentials<'a>) -> Result<Self, Error> {
        Ok(Self { host_name, shared_key, credentials, salt: hex(&random()?), helo: None })
    }

    /// Returns the next step. Call it repeatedly until it returns `Done` or fails.
    pub fn advance(&mut self, received: &mut Vec<u8>) -> Result<HandshakeStep, Error> {
        let name = if self.helo.is_none() { "HELO" } else { "PONG" };
        let Some(message) = take(received, name)? else { return Ok(HandshakeStep::Read) };
        match &self.helo {
            None => self.ping(&message).map(HandshakeStep::Send),
            Some((nonce, keepalive)) => {
                self.check(&message, nonce).map(|()| HandshakeStep::Done { keepalive: *keepalive })
            }
        }
    }

    fn ping(&mut self, helo: &[u8]) -> Result<Vec<u8>, Error> {
        let Some([Value::Map(options)]) = fields(helo, "HELO").map(|fields| fields.map(Raw::value)) else {
            return Err(Error::Expected("HELO"));
        };
        let [nonce, auth] = ["nonce", "auth"].map(|key| options.get(key.as_bytes()).map_or(&[][..], text));
        let keepalive = options.get(b"keepalive").is_none_or(|value| value.value() != Value::Bool(false));
        self.helo = Some((nonce.into(), keepalive));

        let proof = digest(&[self.salt.as_bytes(), self.host_name.as_bytes(), nonce, self.shared_key.as_bytes()]);
        let (username, password_digest) = match auth {
            [] => ("", String::new()),
            _ => (self.credentials.username, self.credentials.digest(auth)),
        };
        Ok(encoded(("PING", self.host_name, &self.salt, proof, username, password_digest)))
    }

    fn check(&self, pong: &[u8], nonce: &[u8]) -> Result<(), Error> {
        let [is_accepted, reason, host_name, proof] = fields(pong, "PONG").ok_or(Error::Expected("PONG"))?;
        if is_accepted.value() != Value::Bool(true) {
            return Err(Error::Refused(excerpt(text(reason))));
        }
        // With the client's host name, a server could replay the PING's digest without knowing the key.
        if text(host_name) == self.host_name.as_bytes() {
            return Err(Error::SameHostName);
        }
        let expected = digest(&[self.salt.as_bytes(), text(host_name), nonce, self.shared_key.as_bytes()]);
        if expected.as_bytes().ct_eq(text(proof)).into() { Ok(()) } else { Err(Error::WrongKey) }
    }
}

impl Credentials<'_> {
    fn digest(&self, auth: &[u8]) -> String {
        digest(&[auth, self.username.as_bytes(), self.password.as_bytes()])
    }
}

/// What a server requires of one client.
pub enum AuthPolicy<'a> {
    /// The client must know the key and, if `users` is set, the password of one user.
    Authenticate { shared_key: &'a str, users: Option<Vec<Credentials<'a>>> },
    /// The client at this address is refused.
    Denied(IpAddr),
}

/// The receiver's side of one connection.
pub struct Server<'a> {
    host_name: &'a str,
    policy: AuthPolicy<'a>,
    nonce: [u8; 16],
    auth: [u8; 16],
}

#[derive(Serialize)]
struct HeloOptions<'a> {
    nonce: &'a Bytes,
    auth: &'a Bytes,
    keepalive: bool,
}

/// The end of a server's handshake. The PONG is sent whatever the outcome.
pub struct AuthResult {
    pub pong: Vec<u8>,
    /// On success, the host name that the client sent.
    pub outcome: Result<Vec<u8>, Error>,
}

impl<'a> Server<'a> {
    pub fn new(host_name: &'a str, policy: AuthPolicy<'a>) -> Result<Self, Error> {
        Ok(Self { host_name, policy, nonce: random()?, auth: random()? })
    }

    pub fn helo(&self, keepalive: bool) -> Vec<u8> {
        encoded(("HELO", HeloOptions { nonce: Bytes::new(&self.nonce), auth: Bytes::new(&self.auth), keepalive }))
    }

    /// Checks the client's PING. Returns `None` if more bytes are needed.
    pub fn answer(&self, received: &mut Vec<u8>) -> Option<AuthResult> {
        let checked = take(received, "PING").transpose()?.and_then(|ping| self.check(&ping));
        let pong = match &checked {
            Ok((_, proof)) => encoded(("PONG", true, "", self.host_name, proof)),
            Err(Error::Expected(_) | Error::Tls) => encoded(("PONG", false, "invalid ping message", "", "")),
            Err(refusal) => encoded(("PONG", false, refusal.to_string(), "", "")),
        };
        Some(AuthResult { pong, outcome: checked.map(|(host_name, _)| host_name) })
    }

    /// Returns the client's name, and the server's own proof.
    fn check(&self, ping: &[u8]) -> Result<(Vec<u8>, String), Error> {
        let ping = fields(ping, "PING").ok_or(Error::Expected("PING"))?;
        let [host_name, salt, proof, username, password_digest] = ping.map(text);
        let (shared_key, users) = match &self.policy {
            AuthPolicy::Authenticate { shared_key, users } => (shared_key.as_bytes(), users),
            AuthPolicy::Denied(address) => return Err(Error::Anonymous(*address)),
        };
        if !bool::from(digest(&[salt, host_name, &self.nonce, shared_key]).as_bytes().ct_eq(proof)) {
            return Err(Error::WrongKey);
        }
        // Every user is tried, so that the time taken does not reveal which users exist.
        let matches = |credentials: &Credentials<'_>| {
            credentials.username.as_bytes().ct_eq(username)
                & credentials.digest(&self.auth).as_bytes().ct_eq(password_digest)
        };
        if let Some(users) = users
            && !bool::from(users.iter().fold(Choice::from(0), |found, credentials| found | matches(credentials)))
        {
            return Err(Error::WrongLogin);
        }
        Ok((host_name.into(), digest(&[salt, self.host_name.as_bytes(), &self.nonce, shared_key])))
    }
}

/// Removes the first value from `received` once it is complete. Fails as soon as it cannot be the message `name`.
fn take(received: &mut Vec<u8>, name: &'static str) -> Result<Option<Vec<u8>>, Error> {
    match received.first() {
        None | Some(0x92..=0x9f | 0xdc | 0xdd) => {}
        Some(0x15 | 0x16) => return Err(Error::Tls),
        Some(_) => return Err(Error::Expected(name)),
    }
    match decode::value_length(&received[..received.len().min(MAX_MESSAGE_LENGTH)]) {
        Ok(length) => Ok(Some(received.drain(..length).collect())),
        Err(Malformed::Incomplete) if received.len() < MAX_MESSAGE_LENGTH => Ok(None),
        Err(_) => Err(Error::Expected(name)),
    }
}

/// The elements after the name, if `message` has that name and exactly `COUNT` more elements.
fn fields<'a, const COUNT: usize>(message: &'a [u8], name: &str) -> Option<[Raw<'a>; COUNT]> {
    let Value::Array(items) = Raw::new(message).value() else { return None };
    let mut items = items.iter();
    items.next().filter(|first| text(*first) == name.as_bytes())?;
    items.take(COUNT + 1).collect::<Vec<_>>().try_into().ok()
}

/// Some clients send nil for a missing field.
fn text(value: Raw<'_>) -> &[u8] {
    value.as_text().unwrap_or_default()
}

/// Digests and the salt must be passed as strings, since Fluent Bit does not accept `bin` for them.
fn encoded(message: impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(&message).expect("writing to memory cannot fail")
}

fn digest(parts: &[&[u8]]) -> String {
    hex(&parts.iter().fold(Sha512::new(), Digest::chain_update).finalize())
}

fn hex(bytes: &[u8]) -> String {
    hex_digits(bytes).map(char::from).collect()
}

fn random() -> Result<[u8; 16], Error> {
    generate(&SystemRandom::new()).map(|bytes| bytes.expose()).map_err(|_| Error::NoRandomness)
}
