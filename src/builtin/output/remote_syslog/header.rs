//! The priority, host and program of a chunk's messages. No tag or field can add a field to the header or end it.

use crate::metrics::{excerpt, warn_throttled};
use crate::plugin::{Chunk, Template};

const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp",
    "audit", "alert", "at", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
];
const SEVERITIES: [&[&str]; 8] = [
    &["emerg", "emergency", "panic"],
    &["alert"],
    &["crit", "critical", "fatal"],
    &["err", "error"],
    &["warn", "warning"],
    &["notice"],
    &["info", "informational"],
    &["debug", "trace"],
];
pub const DEFAULT_FACILITY: &str = "user";
pub const DEFAULT_SEVERITY: &str = "notice";
pub const DEFAULT_PROGRAM: &str = "fluentd";
const MAX_HOSTNAME: usize = 255;

pub struct HeaderTemplate {
    pub facility: Template,
    pub severity: Template,
    pub hostname: Template,
    pub program: Template,
    /// Replaces an empty `hostname`.
    pub own_hostname: String,
    pub max_program: usize,
}

pub struct Header {
    pub priority: usize,
    pub hostname: Vec<u8>,
    pub program: Vec<u8>,
}

impl HeaderTemplate {
    pub fn render(&self, chunk: &Chunk) -> Result<Header, String> {
        // The configuration itself may write what a value may not, as in `program app[1]`.
        let render = |template: &Template, forbidden: &[u8]| {
            template.render_with(&chunk.key, chunk.id, |value, out| {
                out.extend(value.iter().map(|byte| if forbidden.contains(byte) { b'_' } else { *byte }));
            })
        };
        Ok(Header {
            priority: facility(&render(&self.facility, b""))? * 8 + severity(&render(&self.severity, b""))?,
            hostname: field("hostname", &render(&self.hostname, b"<>[]"), &self.own_hostname, MAX_HOSTNAME),
            program: field("program", &render(&self.program, b"<>[]:"), DEFAULT_PROGRAM, self.max_program),
        })
    }
}

pub fn facility(name: &[u8]) -> Result<usize, String> {
    code("facility", or_default(name, DEFAULT_FACILITY), FACILITIES.iter().map(std::slice::from_ref))
}

pub fn severity(name: &[u8]) -> Result<usize, String> {
    code("severity", or_default(name, DEFAULT_SEVERITY), SEVERITIES.into_iter())
}

fn code<'a>(what: &str, name: &[u8], table: impl Iterator<Item = &'a [&'a str]>) -> Result<usize, String> {
    let is_meant = |(code, names): (usize, &[&str])| {
        names.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes())) || name == code.to_string().as_bytes()
    };
    table.enumerate().position(is_meant).ok_or_else(|| format!("{:?} is not a syslog {what}", excerpt(name)))
}

fn or_default<'a>(text: &'a [u8], default: &'a str) -> &'a [u8] {
    if text.is_empty() { default.as_bytes() } else { text }
}

/// One word of printable ASCII.
fn field(what: &str, text: &[u8], default: &str, max_length: usize) -> Vec<u8> {
    let text = or_default(text, default);
    let printable = text.iter().map(|&byte| if byte.is_ascii_graphic() { byte } else { b'_' });
    let mut word = Vec::from_iter(printable.take(max_length));
    // Servers read a word that ends in a colon as the program, and what follows it as the text.
    if let [.., last @ b':'] = &mut word[..] {
        *last = b'_';
    }
    if text.len() > max_length {
        warn_throttled!(what; "the {what} {:?} is cut to the {max_length} characters that syslog allows", excerpt(text));
    }
    word
}
