//! Keeps secrets out of the text that the agent prints about itself.
//!
//! A library's or a server's error may quote any parameter, so text is redacted as it leaves the process. Secrets stay
//! registered across reloads, since a message about an earlier configuration may still be shown.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use parking_lot::RwLock;

pub const HIDDEN: &str = "******";
/// Shorter values, such as a port or `https`, occur in text by chance.
const MIN_BYTES: usize = 6;
/// A value of this length is replaced even inside a longer word.
const DISTINCT_BYTES: usize = 10;

/// Sorted longest first, since one secret may contain another.
static SECRETS: RwLock<BTreeMap<(Reverse<usize>, String), String>> = RwLock::new(BTreeMap::new());

/// From now on `redact` replaces `value` with `replacement`.
pub fn add_secret(value: &str, replacement: &str) {
    let value = value.trim();
    if value.len() >= MIN_BYTES {
        // The log writes the values of its fields with escapes.
        let escaped = format!("{value:?}");
        for form in [value, &escaped[1..escaped.len() - 1]] {
            SECRETS.write().entry((Reverse(form.len()), form.into())).or_insert_with(|| replacement.into());
        }
    }
}

pub fn redact(text: &str) -> String {
    let secrets = SECRETS.read();
    let present = Vec::from_iter(secrets.iter().filter(|((_, secret), _)| text.contains(secret)));
    if present.is_empty() {
        return text.into();
    }
    let is_in_word = |at: usize| {
        at > 0 && text.as_bytes()[at - 1..].iter().take(2).filter(|byte| byte.is_ascii_alphanumeric()).count() == 2
    };
    let mut redacted = String::with_capacity(text.len());
    let mut at = 0;
    while let Some(character) = text[at..].chars().next() {
        let matches_here = |secret: &str| {
            text[at..].starts_with(secret)
                && (secret.len() >= DISTINCT_BYTES || !is_in_word(at) && !is_in_word(at + secret.len()))
        };
        match present.iter().find(|((_, secret), _)| matches_here(secret)) {
            Some(((_, secret), replacement)) => {
                redacted.push_str(replacement);
                at += secret.len();
            }
            None => {
                redacted.push(character);
                at += character.len_utf8();
            }
        }
    }
    redacted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_replaced_in_every_form_but_not_inside_an_ordinary_word() {
        add_secret("quokka\n", "A");
        add_secret("quokka\"wombat", "B");
        add_secret("emu", "C");
        assert_eq!(redact("quokka, quokkas, é/quokka emu"), "A, quokkas, é/A emu");
        assert_eq!(redact(&format!("-pquokka\"wombat9 {:?}", "quokka\"wombat")), "-pB9 \"B\"");
    }
}
