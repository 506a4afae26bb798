//! Explains where a regex stops matching a subject.

use super::Regex;
use crate::metrics::excerpt;

/// The most prefixes of the regex that are tried, since each must be compiled.
const MAX_PREFIXES: usize = 2000;
const MAX_OPEN_GROUPS: usize = 8;
const EXCERPT_BYTES: usize = 40;

impl Regex {
    /// Finds the longest prefix of the regex that matches once its open groups are closed, and describes where it ends.
    pub fn explain_miss(&self, text: &[u8]) -> String {
        let source = self.source();
        let cuts = source.char_indices().map(|(at, _)| at).take(MAX_PREFIXES);
        // An empty alternative would match anything, and a repetition belongs to what is before it.
        let cuts = cuts.filter(|&at| !source[..at].ends_with('|') && !source[at..].starts_with(['*', '+', '?', '{']));
        let reach = |at: usize| {
            let closed = |groups| Self::new(&format!("{}{}", &source[..at], ")".repeat(groups)), self.flags()).ok();
            Some((at, (0..MAX_OPEN_GROUPS).find_map(closed)?.matcher().captures(text).ok()??.whole().end))
        };
        let (cut, end) = Vec::from_iter(cuts).into_iter().rev().find_map(reach).unwrap_or_default();
        let (matched, rest) = text.split_at(end.min(text.len()));
        let pattern = &source[cut..source.floor_char_boundary(cut + EXCERPT_BYTES)];
        let found = match rest {
            [] => "the line ends".into(),
            _ => format!("the line has {:?}", excerpt(&rest[..rest.len().min(EXCERPT_BYTES)])),
        };
        let matched = excerpt(&matched[end.saturating_sub(EXCERPT_BYTES)..]);
        format!("the regex matches up to byte {end}, after {matched:?}; it then expects `{pattern}`, but {found}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_first_part_that_fails() {
        let regex = Regex::from_config(r"/^(?<ip>\S+) \[(?<level>INFO|WARN)\] (?<code>\d{3}) ms$/").unwrap();
        for (text, told) in [
            ("a [INFO] x", r#"byte 9, after "a [INFO] "; it then expects `\d{3}) ms$`, but the line has "x""#),
            ("a [WARN] 200", "byte 12, after \"a [WARN] 200\"; it then expects ` ms$`, but the line ends"),
            ("a (INFO)", r#"byte 2, after "a "; it then expects `\[(?<level>"#),
        ] {
            assert!(regex.explain_miss(text.as_bytes()).contains(told), "{}", regex.explain_miss(text.as_bytes()));
        }
    }
}
