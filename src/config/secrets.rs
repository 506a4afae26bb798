//! Which parts of a configuration's text may be secret. A line may be at fault before any plugin has said what it
//! means, so this goes by names and shapes.

use std::ops::Range;

use crate::metrics::{add_secret, redact};

pub const HIDDEN: &str = "******";

/// Parts of the names of secrets.
const SECRET_WORDS: [&str; 21] = [
    "pass",
    "pwd",
    "secret",
    "token",
    "auth",
    "credential",
    "header",
    "cookie",
    "signature",
    "webhook",
    "jaas",
    "dsn",
    "salt",
    "apikey",
    "api_key",
    "shared_k",
    "sec_key",
    "access_key",
    "customer_key",
    "license_key",
    "key_id",
];

pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('-', "_");
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// Whether Ruby code takes text from the environment, a file or a command.
pub fn reads_outside(code: &str) -> bool {
    ["ENV", "File", "IO", "`", "%x"].iter().any(|word| code.contains(word))
}

/// Has messages show `#{code}` in place of what it gave, unless that is a default which the code spells out.
pub fn add_result(code: &str, result: &str) {
    if reads_outside(code) && !code.contains(result) {
        add_secret(result, &format!("#{{{code}}}"));
    }
}

/// Has messages leave out a parameter that its plugin calls secret. An address is that only for its credentials.
pub fn add_parameter(key: &str, value: &str) {
    if matches!(key.rsplit('_').next(), Some("host" | "hosts" | "path")) {
        return;
    }
    add_secret(value, HIDDEN);
    for part in named_values(value) {
        // A server may quote a header's token without its scheme.
        value[part].split(' ').next_back().into_iter().for_each(|token| add_secret(token, HIDDEN));
    }
}

/// Has messages leave out the credentials in a value's URLs.
pub fn add_urls(value: &str) {
    let parts = words(value).flat_map(|word| parts_of_url(value, word, Paths::Tokens));
    parts.for_each(|part| add_secret(&value[part], HIDDEN));
}

/// How much of a URL's path is hidden. That of a webhook is its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Paths {
    All,
    /// The segments that look random.
    Tokens,
}

/// `text` without the credentials of its URLs, and without what follows `password=`, `"X-Api-Key":` and the like.
/// Embedded Ruby stays, since it is only the way to a secret.
pub fn mask(text: &str, paths: Paths) -> String {
    hide(text, words(text).flat_map(|word| parts_of_url(text, word, paths)).chain(named_values(text)).collect())
}

/// A command line, for a message.
pub fn shown_command(command: &str) -> String {
    mask(&redact(command), Paths::Tokens)
}

/// A message without the credentials of the URLs that it quotes.
pub fn mask_urls(message: &str) -> String {
    let urls = words(message).filter(|word| message[word.clone()].contains("://"));
    hide(message, urls.flat_map(|word| parts_of_url(message, word, Paths::All)).collect())
}

fn hide(text: &str, mut parts: Vec<Range<usize>>) -> String {
    parts.sort_by_key(|part| part.start);
    let mut masked = String::new();
    let mut done = 0;
    for part in parts.into_iter().filter(|part| !part.is_empty() && !is_ruby(&text[part.start..])) {
        if part.start >= done {
            masked.extend([&text[done..part.start], HIDDEN]);
        }
        done = done.max(part.end);
    }
    masked + &text[done..]
}

fn is_ruby(text: &str) -> bool {
    text.trim_start_matches('/').starts_with("#{")
}

/// `message` without what it quotes of `value`.
pub fn without_quotes(message: &str, value: &str) -> String {
    // A number is quoted without its underscores.
    let plain = |text: &str| text.replace('_', "");
    let value = plain(value);
    ['`', '"'].into_iter().fold(message.into(), |message: String, quote| {
        // A few letters occur in any value by chance.
        let is_telling = |part: String| part == value || part.len() > 3 && value.contains(&part);
        let is_quoted = |index: usize, part: &str| index % 2 == 1 && is_telling(plain(part));
        let parts =
            message.split(quote).enumerate().map(|(index, part)| if is_quoted(index, part) { HIDDEN } else { part });
        Vec::from_iter(parts).join(&quote.to_string())
    })
}

/// The stretches between blanks, double quotes and backticks.
fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.split([' ', '\t', '\n', '"', '`']).scan(0, |start, word| {
        Some(std::mem::replace(start, *start + word.len() + 1)).map(|start| start..start + word.len())
    })
}

fn parts_of_url(text: &str, word: Range<usize>, paths: Paths) -> Vec<Range<usize>> {
    let scheme_end = text[word.clone()].find("://").map(|at| word.start + at + 3);
    let start = scheme_end.unwrap_or(word.start);
    // A password may hold any sign, so all before the last `@` counts.
    let user_end = text[start..word.end].rfind('@').map(|at| start + at);
    let colon = user_end.and_then(|end| Some(start + text[start..end].find(':')? + 1));
    let mut parts = Vec::from_iter(user_end.and_then(|end| Some(colon.or(scheme_end)?..end)));
    if scheme_end.is_some() {
        let host = user_end.unwrap_or(start);
        let query = text[host..word.end].find('?').map_or(word.end, |at| host + at);
        let mut at = text[host..query].find('/').map_or(query, |at| host + at + 1);
        for segment in text[at..query].split('/') {
            let has = |kind: fn(&u8) -> bool| segment.as_bytes().iter().any(kind);
            let looks_random = segment.len() >= 20 && has(u8::is_ascii_digit) && !segment.contains(['.', '{']);
            parts.extend((paths == Paths::All || looks_random).then_some(at..at + segment.len()));
            at += segment.len() + 1;
        }
        for pair in text[query..word.end]
            .split_inclusive(['?', '&'])
            .scan(query, |at, pair| Some((std::mem::replace(at, *at + pair.len()), pair)))
        {
            let (start, pair) = (pair.0, pair.1.trim_end_matches(['?', '&']));
            parts.push(start + pair.find('=').map_or(0, |at| at + 1)..start + pair.len());
        }
    }
    parts
}

/// The values in `name=value`, `"name": "value"`, `--name value` and `Bearer value`, where the name is a secret's.
fn named_values(text: &str) -> Vec<Range<usize>> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let mut values = Vec::new();
    let mut rest = text;
    while let Some(start) = rest.find(is_in_name) {
        let name;
        (name, rest) = rest[start..].split_at(rest[start..].find(|c| !is_in_name(c)).unwrap_or(rest.len() - start));
        let is_scheme = name.eq_ignore_ascii_case("bearer") || name.eq_ignore_ascii_case("basic");
        let assigned = rest.trim_start_matches(['"', '\'', '\\', ' ']).strip_prefix(['=', ':']);
        let value = match assigned {
            Some(value) if names_a_secret(name) || name.to_ascii_lowercase().ends_with("-key") => value,
            None if rest.starts_with(' ') && (is_scheme || name.starts_with('-') && names_a_secret(name)) => rest,
            _ => continue,
        };
        let value = value.trim_start_matches(['>', ' ', '\\']);
        let (value, ends): (_, &[char]) = match value.strip_prefix(['"', '\'']) {
            Some(inside) if value.starts_with('"') => (inside, &['"']),
            Some(inside) => (inside, &['\'']),
            // A header's value has a blank after its scheme.
            None if rest.starts_with(':') => (value, &['"', '\'', ',']),
            None => (value, &['"', '\'', ' ']),
        };
        let (start, length) = (text.len() - value.len(), value.find(ends).unwrap_or(value.len()));
        values.push(start..start + length);
        rest = &value[length..];
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_by_their_shape() {
        for (text, masked) in [
            ("https://bob:p/w#@1@db:9200/a/b?key=k&x", "https://bob:*@db:9200/*/*?key=*&*"),
            ("\"redis://k@db\" bob:pw@db1", "\"redis://*@db\" bob:*@db1"),
            (
                r#"{"X-Api-Key": "k 1", "Accept":"text", "DD-Key":"k"}"#,
                r#"{"X-Api-Key": "*", "Accept":"text", "DD-Key":"*"}"#,
            ),
            (
                "curl -H 'Authorization: Splunk k' --password k TOKEN=k x",
                "curl -H 'Authorization: *' --password * TOKEN=* x",
            ),
            ("Bearer k", "Bearer *"),
            (r#"{"token":"never closed"#, r#"{"token":"*"#),
            ("http://h/#{ENV['P']} pass=#{ENV['P']}", "http://h/#{ENV['P']} pass=#{ENV['P']}"),
            ("password, token, bob@example.com é", "password, token, bob@example.com é"),
        ] {
            assert_eq!(mask(text, Paths::All).replace(HIDDEN, "*"), masked);
        }
        let hook = "https://h/services/T0/abcdefghij0123456789XYZ";
        assert_eq!(mask(hook, Paths::Tokens), "https://h/services/T0/******");
    }

    #[test]
    fn no_text_panics() {
        let pieces = ["://", "@", ":", "?", "&", "=", "/", "\"", "'", " ", "token", "é", "#{", "Bearer", "`", "\\"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = String::from_iter((0..random.usize(..10)).filter_map(|_| random.choice(pieces)));
            assert!(mask(&text, Paths::All).len() <= 7 * text.len(), "{text}");
        }
    }
}
