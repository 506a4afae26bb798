//! Which parts of a configuration's text may be secret. An error may quote a line before any plugin has read it, so
//! secrets are recognized by their names and patterns.

use std::net::IpAddr;
use std::ops::Range;

use crate::metrics::{HIDDEN, add_secret, redact};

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
    let name = if name.contains("authori") { name } else { name.replace("author", "") };
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// Whether Ruby code takes text from the environment, a file or a command.
pub fn reads_outside(code: &str) -> bool {
    ["ENV", "File", "_file", "IO", "`", "%x"].iter().any(|word| code.contains(word))
}

/// Whether a value is too common to redact, as `production` or an address is: messages contain it for other reasons.
fn is_ordinary(value: &str) -> bool {
    value.len() <= 12 && value.bytes().all(|byte| byte.is_ascii_lowercase()) || value.parse::<IpAddr>().is_ok()
}

/// Whether a parameter of an unknown plugin should be redacted. `auth_method basic` has a secret's name, and is none.
pub fn is_likely_secret(key: &str, value: &str) -> bool {
    let is_switch = matches!(value, "true" | "false");
    names_a_secret(key) && !is_switch && (!is_ordinary(value) || key.contains("pass") || key.ends_with("secret"))
}

/// Makes messages show `#{code}` instead of its result, unless the result is a default that is written in the code.
pub fn add_result(code: &str, result: &str) {
    let hints_at_secret = names_a_secret(code) || ["KEY", "PW"].iter().any(|word| code.contains(word));
    if reads_outside(code) && !code.contains(result) && (hints_at_secret || !is_ordinary(result)) {
        add_secret(result, &format!("#{{{code}}}"));
        // A server may quote the path alone.
        add_parts(result, Paths::All);
    }
}

/// Redacts the value of a parameter whose type is `Secret`. If the value is a URL, only its credentials are redacted.
pub fn add_parameter(key: &str, value: &str) {
    if matches!(key.rsplit('_').next(), Some("host" | "hosts" | "path")) {
        return;
    }
    add_secret(value, HIDDEN);
    let pairs = serde_json::from_str::<serde_json::Map<_, _>>(value).unwrap_or_default();
    for (name, value) in pairs.iter().filter_map(|(name, value)| Some((name, value.as_str()?))) {
        // A server may quote a header's token without its scheme.
        let token = value.rsplit(' ').next().unwrap_or_default();
        if names_a_secret(name) || key.contains("headers") && !is_ordinary(token) && !token.contains('/') {
            add_secret(token, HIDDEN);
        }
    }
}

/// Redacts the credentials in a value's URLs.
pub fn add_urls(value: &str) {
    add_parts(value, Paths::Tokens);
}

fn add_parts(text: &str, paths: Paths) {
    let parts = words(text).flat_map(|word| parts_of_url(text, word, paths)).map(|part| &text[part]);
    parts.filter(|part| !is_ordinary(part)).for_each(|part| add_secret(part, HIDDEN));
}

/// The key of a line that nothing reads, which may be a secret that was typed on a line of its own or after a colon.
pub fn redacted_key(key: &str, value: &str) -> String {
    let end = key.find(|c: char| !c.is_alphanumeric() && !"_@.-$".contains(c)).unwrap_or(key.len());
    let is_name =
        !value.is_empty() || key[..end].bytes().all(|byte| byte.is_ascii_lowercase() || b"_@.-".contains(&byte));
    match key.split_at(end) {
        _ if !is_name => HIDDEN.into(),
        (_, "" | ":") => key.into(),
        (name, _) => format!("{name}{HIDDEN}"),
    }
}

/// How much of a URL's path is hidden. A webhook's path is a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Paths {
    All,
    /// The segments that look random.
    Tokens,
}

/// `text` without the credentials of its URLs, and without what follows `password=`, `"X-Api-Key":` and the like.
/// Embedded Ruby is not hidden, since it only says where the secret comes from.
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
    for part in parts.into_iter().filter(|part| !part.is_empty() && !is_code(text, part.start)) {
        if part.start >= done {
            masked.extend([&text[done..part.start], HIDDEN]);
        }
        done = done.max(part.end);
    }
    masked + &text[done..]
}

/// Whether Ruby, a placeholder or a regex's syntax is at `start`. Outside a regex, a password may begin with any
/// character.
fn is_code(text: &str, start: usize) -> bool {
    let (before, rest) = text.split_at(start);
    let has_opening = before.starts_with('/') || before.contains(" /");
    let is_in_regex = before.contains("(/") || has_opening && rest.trim_end_matches(['i', 'm', 'x']).ends_with('/');
    let starts_with = |signs: &[&str]| signs.iter().any(|sign| rest.starts_with(sign));
    starts_with(&["#{", "${"]) && rest.contains('}') || is_in_regex && starts_with(&["\\", "(", "[", ".*", ".+"])
}

/// Returns `message` with any quoted part of `value` hidden.
pub fn hide_quoted(message: &str, value: &str) -> String {
    // A number is quoted without its underscores.
    let plain = |text: &str| text.replace('_', "");
    let value = plain(value);
    ['`', '"'].into_iter().fold(message.into(), |message: String, quote| {
        // A few letters occur in any value by chance.
        let reveals_value = |part: String| part == value && !part.is_empty() || part.len() > 3 && value.contains(&part);
        let is_quoted = |index: usize, part: &str| index % 2 == 1 && reveals_value(plain(part));
        let parts =
            message.split(quote).enumerate().map(|(index, part)| if is_quoted(index, part) { HIDDEN } else { part });
        Vec::from_iter(parts).join(&quote.to_string())
    })
}

/// The ranges between white space, double quotes and backticks.
fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.split([' ', '\t', '\n', '"', '`']).scan(0, |start, word| {
        Some(std::mem::replace(start, *start + word.len() + 1)).map(|start| start..start + word.len())
    })
}

fn parts_of_url(text: &str, word: Range<usize>, paths: Paths) -> Vec<Range<usize>> {
    if ["(?", "[^"].iter().any(|regex| text[word.clone()].contains(regex)) {
        return Vec::new();
    }
    let scheme_end = text[word.clone()].find("://").map(|at| word.start + at + 3);
    let start = scheme_end.unwrap_or(word.start);
    // A password may hold any character, so everything before the last `@` is hidden.
    let user_end = text[start..word.end].rfind('@').map(|at| start + at);
    let colon = user_end.and_then(|end| Some(start + text[start..end].find(':')? + 1));
    let mut parts = Vec::from_iter(user_end.and_then(|end| Some(colon.or(scheme_end)?..end)));
    if scheme_end.is_some() {
        let host = user_end.unwrap_or(start);
        let query = text[host..word.end].find('?').map_or(word.end, |at| host + at);
        let mut at = text[host..query].find('/').map_or(query, |at| host + at + 1);
        for segment in text[at..query].split('/') {
            let has = |kind: fn(&u8) -> bool| segment.as_bytes().iter().any(kind);
            let looks_random = segment.len() >= 20
                && (has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase))
                && !segment.contains('{');
            parts.extend((paths == Paths::All || looks_random).then_some(at..at + segment.len()));
            at += segment.len() + 1;
        }
        for pair in text[query..word.end]
            .split_inclusive(['?', '&'])
            .scan(query, |at, pair| Some((std::mem::replace(at, *at + pair.len()), pair)))
        {
            let start = pair.0;
            let pair = pair.1.trim_end_matches(['?', '&']);
            parts.push(start + pair.find('=').map_or(0, |at| at + 1)..start + pair.len());
        }
    }
    parts
}

/// The values in `name=value`, `"name": "value"` and `--name value`, where the name is a secret's, and in
/// `Bearer value`, `-u user:value` and `-pvalue`.
fn named_values(text: &str) -> Vec<Range<usize>> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let mut values = Vec::new();
    let mut rest = text;
    while let Some(start) = rest.find(is_in_name) {
        let name;
        (name, rest) = rest[start..].split_at(rest[start..].find(|c| !is_in_name(c)).unwrap_or(rest.len() - start));
        let quote = rest.chars().next().filter(|c| name == "-p" && matches!(c, '"' | '\''));
        if quote.is_some()
            || name.len() > 2 && (name.starts_with("-p") || name.starts_with("-u") && rest.starts_with(':'))
        {
            let start = text.len() - rest.len() - name.len() + 2;
            let end = quote.map_or_else(|| rest.find(' '), |quote| Some(rest[1..].find(quote)? + 2));
            rest = &rest[end.unwrap_or(rest.len())..];
            values.push(start..text.len() - rest.len());
            continue;
        }
        let is_scheme = ["bearer", "basic", "-u", "--user"].iter().any(|word| name.eq_ignore_ascii_case(word));
        let assigned = rest.trim_start_matches(['"', '\'', '\\', ' ']).strip_prefix(['=', ':']);
        let value = match assigned {
            Some(value) if names_a_secret(name) || name.to_ascii_lowercase().ends_with("-key") => value,
            None if rest.starts_with(' ') && (is_scheme || name.starts_with('-') && names_a_secret(name)) => rest,
            _ => continue,
        };
        let value = value.trim_start_matches(['>', ' ']);
        let value = value.strip_prefix('\\').filter(|rest| rest.starts_with('"')).unwrap_or(value);
        let (value, ends): (_, &[char]) = match value.strip_prefix(['"', '\'']) {
            Some(inside) if value.starts_with('"') => (inside, &['"']),
            Some(inside) => (inside, &['\'']),
            // A header's value has a space after its scheme.
            None if rest.starts_with(':') => (value, &['"', '\'', ',']),
            None => (value, &['"', '\'', ' ']),
        };
        let start = text.len() - value.len();
        let length = value.find(ends).unwrap_or(value.len());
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
            ("mysql -pk!1 db; curl -u bob:k x", "mysql -p* db; curl -u * x"),
            ("mysql -p'k 1' db -ubob:k --password '[k' PGPASSWORD=.+k", "mysql -p* db -u* --password '*' PGPASSWORD=*"),
            ("http://bob:(k@h?token=${k", "http://bob:*@h?token=*"),
            (r"/token=\w+ (?<a>[^:]+):(?<b>[^@]+)@/i", r"/token=\w+ (?<a>[^:]+):(?<b>[^@]+)@/i"),
            (
                r"${a.sub(/token=\w+/, b)} http://h/${tag} author=me",
                r"${a.sub(/token=\w+/, b)} http://h/${tag} author=me",
            ),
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
    fn an_ordinary_word_is_redacted_only_if_it_may_be_a_password() {
        add_result("ENV['STAGE']", "numbat");
        add_result("ENV['DB_PASSWORD']", "bandicoot");
        add_result("ENV['URL']", "https://h/hooks/Xk29Tq?db=echidna");
        assert_eq!(
            redact("numbat bandicoot /hooks/Xk29Tq echidna"),
            "numbat #{ENV['DB_PASSWORD']} /hooks/****** echidna"
        );
    }

    #[test]
    fn no_text_panics() {
        let pieces =
            ["://", "@", ":", "?", "&", "=", "/", "\"", "'", " ", "token", "é", "#{", "Bearer", "-p", "`", "\\"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = String::from_iter((0..random.usize(..10)).filter_map(|_| random.choice(pieces)));
            assert!(mask(&text, Paths::All).len() <= 7 * text.len(), "{text}");
        }
    }
}
