//! Typing mistakes that would silently change what a parameter means: `name = value`, and characters
//! that only look like a comma, a quote or a space.

/// Whether a character looks like a space or is invisible, but is not white space to the grammar.
pub fn is_lookalike_space(c: char) -> bool {
    (c.is_whitespace() && !matches!(c, ' ' | '\t' | '\n'))
        || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Describes the first character in `text` for which `is_lookalike_space` holds.
pub fn lookalike_space(text: &str) -> Option<String> {
    text.chars().filter(|&c| is_lookalike_space(c)).find_map(lookalike_char)
}

/// Describes the first character in `text` that is invisible, or was most likely meant as a comma, a quote or a space.
pub fn lookalike(text: &str) -> Option<String> {
    text.chars().find_map(lookalike_char)
}

/// Like `lookalike`, for one character.
pub fn lookalike_char(c: char) -> Option<String> {
    let name = match c {
        '\u{3001}' | '\u{ff64}' => "an ideographic comma",
        '\u{ff0c}' | '\u{fe50}' | '\u{fe51}' => "a full-width comma",
        '\u{60c}' => "an Arabic comma",
        '\u{ff1d}' => "a full-width equals sign",
        '\u{ff1b}' => "a full-width semicolon",
        '\u{2018}'..='\u{201f}' => "a curly quote",
        '\u{ab}' | '\u{bb}' => "an angle quote",
        '\u{ff02}' | '\u{ff07}' => "a full-width quote",
        '\u{3000}' => "a full-width space",
        '\u{a0}' | '\u{202f}' => "a no-break space",
        '\u{200b}' => "a zero-width space",
        _ if is_lookalike_space(c) => "an invisible character",
        _ => return None,
    };
    Some(format!("{name} (U+{:04X})", u32::from(c)))
}

/// The value of `name = value`, or `text` if it has no such sign.
pub fn without_equals_sign(text: &str) -> &str {
    let Some(value) = text.strip_prefix('=').map(str::trim_start).filter(|value| !value.is_empty()) else {
        return text;
    };
    let unquoted =
        |quote| value.strip_prefix(quote)?.strip_suffix(quote).filter(|inside: &&str| !inside.contains(quote));
    unquoted('"').or_else(|| unquoted('\'')).unwrap_or(value)
}

/// What a parameter's value names. It is derived from the parameter's name, by Fluentd's conventions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Names {
    Nothing,
    /// Fields of a record, or a tag.
    Fields,
    /// Fields that are to be removed.
    FieldsToRemove,
    /// The text that a regex matches.
    Matches,
    Files,
}

impl Names {
    pub fn of(parameter: &str) -> Self {
        let last_word = parameter.rsplit('_').next().unwrap_or_default();
        match parameter {
            "remove_keys" | "remove_keys_on_update" | "exclude_fields" => Self::FieldsToRemove,
            "tag" | "key_name" | "group_by" | "types" => Self::Fields,
            "pattern" | "expression" => Self::Matches,
            "exclude_path" => Self::Files,
            _ if parameter.starts_with("default_") => Self::Nothing,
            _ if matches!(last_word, "key" | "keys" | "field" | "fields") => Self::Fields,
            _ => Self::Nothing,
        }
    }

    /// Refuses a name that is probably mistyped. Any name can still be written as `$['…']`.
    pub fn check(self, name: &str) -> Result<(), String> {
        let bare = String::from_iter(name.split("['").enumerate().map(|(index, part)| match part.split_once("']") {
            Some((_, after)) if index > 0 => after,
            _ => part,
        }));
        let cause = match self {
            Self::Nothing => None,
            Self::Matches => name.chars().next().and_then(lookalike_char),
            _ if let Some(character) = lookalike(&bare) => Some(character),
            Self::Fields | Self::Files => None,
            Self::FieldsToRemove if name.contains("[\"") => None,
            Self::FieldsToRemove if bare.contains([' ', '\t', ';']) => {
                Some("a space or a semicolon, but names are separated by commas".into())
            }
            Self::FieldsToRemove if bare.starts_with(['"', '\'', '「']) => Some("quotes of its own".into()),
            Self::FieldsToRemove => bare.contains("#{").then(|| "Ruby that is not run".into()),
        };
        cause.map_or(Ok(()), |cause| Err(format!("`{name}` holds {cause}")))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::super::{Seconds, Size, parse};

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default)]
    struct Params {
        remove_keys: Vec<String>,
        keys: Vec<String>,
        key: String,
        delimiter: String,
        pattern: String,
        limit: i64,
        ratio: f64,
        size: Size,
        wait: Seconds,
        is_on: bool,
    }

    fn read(text: &str) -> Result<Params, String> {
        parse(text, "c").and_then(|root| root.untracked().parse()).map_err(|error| error.one_line())
    }

    #[test]
    fn an_equals_sign_after_a_name_changes_nothing() {
        let clean =
            "remove_keys a, b\nkeys [\"c\"]\nkey d\nlimit -3\nratio 0.5\nsize 2k\nwait 15s\nis_on false\npattern /“/";
        for sign in [" = ", "=", " =", "= ", "\t=\t"] {
            let typed = Vec::from_iter(clean.lines().map(|line| line.replacen(' ', sign, 1))).join("\n");
            assert_eq!(read(&typed), read(clean), "{typed}");
        }
        assert_eq!(read("remove_keys = \"a, b\"").unwrap().remove_keys, ["a", "b"]);
        assert_eq!(read("delimiter = x").unwrap().delimiter, "= x");
        assert_eq!(parse("<record>\na=b c\n</record>", "c").unwrap().children[0].params[0].key, "a=b");
    }

    #[test]
    fn yaml_gets_the_same_checks() {
        let load =
            |body: &str| parse(&format!("config:\n- filter:\n    {body}"), "c.yaml").map_err(|error| error.one_line());
        assert!(load("remove_keys: [a、b]").unwrap_err().contains("U+3001"));
        assert!(load("record: {“a”: b}").unwrap_err().contains("U+201C"));
        assert!(load("remove_keys: a\n    remove_keys: b").unwrap_err().contains("given twice"));
        assert!(load("remove_keys: ['a、b', first name]").is_ok());
    }

    #[test]
    fn a_name_with_a_lookalike_is_refused_unless_it_is_spelt_out() {
        for (line, cause) in [
            ("remove_keys a、b", "an ideographic comma (U+3001)"),
            ("keys a，b", "a full-width comma (U+FF0C)"),
            ("keys “a, b”", "a curly quote (U+201C)"),
            ("remove_keys a, $.b\u{200b}", "a zero-width space (U+200B)"),
            ("key a\u{a0}", "a no-break space (U+00A0)"),
            ("remove_keys\u{a0}a", "a no-break space (U+00A0)"),
            ("<record>\n‘a’ b\n</record>", "a curly quote (U+2018)"),
            ("remove_keys a b", "separated by commas"),
            ("remove_keys a, \"b\"", "quotes of its own"),
            ("remove_keys a\nremove_keys b", "given twice"),
            ("<exclude>\nkey a\nkey b\n</exclude>", "given twice"),
            ("remove_keys = \"#{'a'}\"", "Ruby that is not run"),
            ("<record>\na=b\n</record>", "write `name value`"),
            ("pattern “a”", "a curly quote"),
        ] {
            let refusal = read(line).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
        let spelt =
            read("remove_keys [\"a、b\", \"c d\"]\nkey [\"“a”\"]\nkeys $['a、b'], 名前, first name\ndelimiter 、")
                .unwrap();
        assert_eq!(spelt.remove_keys, ["a、b", "c d"]);
        assert_eq!((&*spelt.key, &*spelt.delimiter), ("“a”", "、"));
        assert_eq!(spelt.keys, ["$['a、b']", "名前", "first name"]);
    }
}
