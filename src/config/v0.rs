//! The grammar of Fluentd v0.10: a statement is one line, `#` always starts a comment, and nothing is quoted.

use super::syntax::Statement;
use super::template::SyntaxError;

/// The statement at the start of `input`, and the text after its line.
pub fn statement(input: &str) -> Result<(&str, Statement<'_>), SyntaxError> {
    let (line, rest) = input.split_once('\n').unwrap_or((input, ""));
    let line = line.split('#').next().unwrap_or(line).trim_ascii();
    let statement = match line.strip_prefix('<').and_then(|tag| tag.strip_suffix('>')) {
        Some(tag) => self::tag(tag),
        None => named(line).map(|(key, value)| Statement::Param { key: key.into(), value: value.into() }),
    };
    let help = Some("a file with `@type` or `@include` is read without --use-v0-config");
    let error = || SyntaxError::new("the v0 grammar expects a tag, or a key made of letters, digits and `_`", help);
    Ok((rest, statement.ok_or_else(error)?))
}

fn tag(inside: &str) -> Option<Statement<'_>> {
    if let Some(closed) = inside.strip_prefix('/') {
        return named(closed).filter(|(_, after)| after.is_empty()).map(|(name, _)| Statement::Close { name });
    }
    let (name, arg) = named(inside)?;
    Some(match arg.strip_suffix('/').filter(|_| name == "include") {
        Some(path) => Statement::Param { key: "@include".into(), value: path.trim_ascii().into() },
        None => Statement::Open { name, arg: arg.into() },
    })
}

/// The name that `text` starts with, and what follows it.
fn named(text: &str) -> Option<(&str, &str)> {
    let after = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let name = &text[..text.len() - after.len()];
    (!name.is_empty()).then_some((name, after.trim_ascii()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_taken_literally() {
        let param = |key: &str, value: &str| Statement::Param { key: key.into(), value: value.into() };
        for (line, expected) in [
            ("k\t\"a\\n\" [b#c", param("k", "\"a\\n\" [b")),
            ("flag # remark", param("flag", "")),
            ("<include d/*.conf />", param("@include", "d/*.conf")),
            ("<match a.** b> # remark", Statement::Open { name: "match", arg: "a.** b".into() }),
            ("</match>", Statement::Close { name: "match" }),
        ] {
            assert_eq!(statement(&format!("{line}\nrest")).unwrap(), ("rest", expected));
        }
        assert!(["@type tail", "<match", "</>"].iter().all(|line| statement(line).is_err()));
    }
}
