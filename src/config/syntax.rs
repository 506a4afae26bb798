//! The grammar of Fluentd's v1 configuration files, one statement at a time. It does no I/O.
//!
//! Line ends are `\n` alone by the time that text gets here.

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_till, take_until, take_while1};
use nom::character::complete::{anychar, char, multispace1, one_of, space0};
use nom::combinator::{cut, eof, not, opt, peek, recognize, value};
use nom::error::{ErrorKind, ParseError};
use nom::multi::{fold_many0, many0_count};
use nom::sequence::{delimited, preceded, terminated};
use nom::{Finish, Parser};

use super::template::{Piece, QUOTE_IT, SyntaxError, Template};
use crate::ruby::expression::interpolation_length;

#[derive(Debug, PartialEq)]
pub enum Statement<'a> {
    Open { name: &'a str, arg: Template },
    Close { name: &'a str },
    Param { key: Template, value: Template },
}

impl ParseError<&str> for SyntaxError {
    fn from_error_kind(_: &str, _: ErrorKind) -> Self {
        Self::default()
    }

    fn append(_: &str, _: ErrorKind, other: Self) -> Self {
        other
    }
}

type Parsed<'a, T> = nom::IResult<&'a str, T, SyntaxError>;

fn refuse<'a, T>(message: impl Into<String>, help: Option<&'static str>) -> Parsed<'a, T> {
    Err(nom::Err::Failure(SyntaxError::new(message, help)))
}

/// Runs `parser`. If it does not match, parsing fails with `message`.
fn expect<'a, T>(
    mut parser: impl Parser<&'a str, Output = T, Error = SyntaxError>,
    message: &'static str,
    help: Option<&'static str>,
) -> impl FnMut(&'a str) -> Parsed<'a, T> {
    move |input| match parser.parse(input) {
        Err(nom::Err::Error(_)) => refuse(message, help),
        other => other,
    }
}

/// Skips white space, empty lines and comments.
pub fn skip_spacing(input: &str) -> &str {
    spacing(input).map_or(input, |(rest, _)| rest)
}

/// The statement at the start of `input`, and the text after its last line. Unless keys are the user's own,
/// `name=value` is `name value`.
pub fn statement(input: &str, has_user_keys: bool) -> Result<(&str, Statement<'_>), SyntaxError> {
    alt((close_tag, open_tag, |input| parameter(input, has_user_keys))).parse(input).finish()
}

fn comment(input: &str) -> Parsed<'_, &str> {
    preceded(char('#'), take_till(|c| c == '\n')).parse(input)
}

fn spacing(input: &str) -> Parsed<'_, usize> {
    many0_count(alt((multispace1, comment))).parse(input)
}

fn line_end(input: &str) -> Parsed<'_, &str> {
    preceded((space0, opt(comment)), alt((tag("\n"), eof))).parse(input)
}

fn tag_name(input: &str) -> Parsed<'_, &str> {
    let name = take_while1(|c: char| c.is_ascii_alphanumeric() || c == '_');
    terminated(expect(name, "expected a section's name after `<`", None), spacing).parse(input)
}

fn tag_end(input: &str) -> Parsed<'_, &str> {
    let bracket = expect(char('>'), "expected `>` at the end of this tag", None);
    let end = expect(line_end, "expected the end of the line after `>`", Some("each tag needs a line of its own"));
    preceded((spacing, bracket), end).parse(input)
}

fn close_tag(input: &str) -> Parsed<'_, Statement<'_>> {
    delimited(tag("</"), tag_name, tag_end).map(|name| Statement::Close { name }).parse(input)
}

fn open_tag(input: &str) -> Parsed<'_, Statement<'_>> {
    let bare = take_till(|c| c == '>' || c == '\n').map(|text| Template::from(before_comment(text)));
    delimited(char('<'), (tag_name, alt((quoted, bare))), tag_end)
        .map(|(name, arg)| Statement::Open { name, arg })
        .parse(input)
}

fn parameter(input: &str, has_user_keys: bool) -> Parsed<'_, Statement<'_>> {
    let name = take_while1(|c: char| !has_user_keys && (c.is_ascii_alphanumeric() || c == '_' || c == '@'));
    let key = alt((quoted, alt((terminated(name, char('=')), is_not(" \t\n"))).map(Template::from)));
    let bare = take_till(|c| c == '\n').map(|text| Template::from(before_comment(text)));
    let end = expect(line_end, "expected the end of the line after this value", Some(QUOTE_IT));
    (terminated(key, space0), terminated(alt((quoted, json, bare)), end))
        .map(|(key, value)| Statement::Param { key, value })
        .parse(input)
}

/// In unquoted text, `#` starts a comment only after a space or tab.
fn before_comment(text: &str) -> &str {
    let end = text.match_indices('#').map(|(at, _)| at).find(|&at| text[..at].ends_with([' ', '\t']));
    text[..end.unwrap_or(text.len())].trim_end_matches([' ', '\t'])
}

fn quoted(input: &str) -> Parsed<'_, Template> {
    alt((double_quoted, single_quoted)).parse(input)
}

/// Any number of pieces, joined.
fn joined<'a>(
    piece: impl Parser<&'a str, Output = Piece, Error = SyntaxError>,
) -> impl Parser<&'a str, Output = Template, Error = SyntaxError> {
    fold_many0(piece, Template::default, Template::and)
}

fn single_quoted(input: &str) -> Parsed<'_, Template> {
    let escaped = preceded(char('\\'), recognize(one_of("'\\")));
    let piece = alt((is_not("'\\\n"), escaped, tag("\\"))).map(Piece::from);
    let help = Some("only a string in double quotes may span lines");
    delimited(char('\''), joined(piece), expect(char('\''), "this single quote is never closed", help)).parse(input)
}

fn double_quoted(input: &str) -> Parsed<'_, Template> {
    let piece =
        alt((is_not("\"\\#").map(Piece::from), escape.map(Piece::Plain), embedded_ruby, tag("#").map(Piece::from)));
    delimited(char('"'), joined(piece), expect(char('"'), "this double quote is never closed", None)).parse(input)
}

fn escape(input: &str) -> Parsed<'_, String> {
    let (rest, letter) = preceded(char('\\'), anychar).parse(input)?;
    let meaning = match letter {
        '\n' => return Ok((rest, String::new())),
        'r' => '\r',
        'n' => '\n',
        't' => '\t',
        'f' => '\x0c',
        'b' => '\x08',
        '0' => '\0',
        _ if letter.is_ascii_alphanumeric() => {
            return refuse(format!("unknown escape `\\{letter}` in double quotes"), Some(QUOTE_IT));
        }
        symbol => symbol,
    };
    Ok((rest, meaning.into()))
}

/// `#{…}`, in double quotes or in JSON.
fn embedded_ruby(input: &str) -> Parsed<'_, Piece> {
    let (inside, _) = tag("#{").parse(input)?;
    match interpolation_length(inside).map(|length| inside.split_at(length)) {
        Some((code, rest)) => Ok((&rest[1..], Piece::Ruby(code.into()))),
        None => refuse("this embedded Ruby is never closed", Some("add the `}`, or write \\#{ for the text itself")),
    }
}

/// An array or a hash. It may span lines and hold comments.
fn json(input: &str) -> Parsed<'_, Template> {
    const UNCLOSED: &str = "this JSON array or hash is never closed";
    peek(one_of("[{")).parse(input)?;
    let mut rest = input;
    let mut template = Template { is_json: true, ..Template::default() };
    let mut depth = 0usize;
    loop {
        match rest.as_bytes().first() {
            Some(b'[' | b'{') => depth += 1,
            Some(b']' | b'}') => depth -= 1,
            _ => {}
        }
        let (after, token) = expect(json_token, UNCLOSED, Some(QUOTE_IT))(rest)?;
        (rest, template) = (after, token.pieces.into_iter().fold(template, Template::and));
        if depth == 0 {
            return Ok((rest, template));
        }
    }
}

fn json_token(input: &str) -> Parsed<'_, Template> {
    let line_comment = preceded(tag("//"), take_till(|c| c == '\n'));
    let block_comment =
        preceded(tag("/*"), cut(expect(terminated(take_until("*/"), tag("*/")), "`/*` is never closed", None)));
    let comments = value(" ", alt((comment, line_comment, block_comment)));
    // Outside strings, `#{` is code only as the value of a key. Anywhere else it starts a comment.
    let computed = preceded((char(':'), space0), embedded_ruby).map(|code| Template::from(":").and(code));
    let other = alt((comments, is_not("[]{}\"#/:"), recognize(one_of("[]{}/:"))));
    alt((json_string, computed, other.map(Template::from))).parse(input)
}

fn json_string(input: &str) -> Parsed<'_, Template> {
    let known_escape = recognize((char('\\'), one_of("\"\\/bfnrtu")));
    // Ruby's JSON drops the backslash of an escape that it does not know.
    let other_escape = preceded((char('\\'), not(char('\n'))), recognize(anychar));
    let literal = alt((is_not("\"\\#\n"), known_escape, other_escape, tag("#")));
    let inside = joined(alt((embedded_ruby, literal.map(Piece::from))));
    let (rest, mut string) = delimited(char('"'), inside, char('"')).parse(input)?;
    string.pieces.insert(0, "\"".into());
    Ok((rest, string.and("\"".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statement(input: &str) -> Result<(&str, Statement<'_>), SyntaxError> {
        super::statement(input, false)
    }

    #[test]
    fn values_are_read_as_fluentd_reads_them() {
        for (line, expected) in [
            ("k", ""),
            ("k \t \nnext", ""),
            ("k\t\ttwo  words \t# remark", "two  words"),
            ("k https://example.com/#top", "https://example.com/#top"),
            ("k #fff", "#fff"),
            (r#"k it's "so" C:\new x#{1}"#, r#"it's "so" C:\new x#{1}"#),
            (r"k ' it\'s \\ \n #{1} '#remark", r" it's \ \n #{1} "),
            (r#"k "\t\n\r\f\b\0 \" \\ \$ \#{1} # 2" # remark"#, "\t\n\r\x0c\x08\0 \" \\ $ #{1} # 2"),
            ("k \"one\n\n two \\\nthree\"", "one\n\n two three"),
            ("k [ \"a#b\", # remark ]\n 1.5, /* ] */ {\"]\": null} // ]\n] # remark", r#"["a#b",1.5,{"]":null}]"#),
            (r#"k {"z": "\"\d\u00e9", "a": "http://x"}"#, r#"{"z":"\"dé","a":"http://x"}"#),
        ] {
            assert_eq!(crate::config::parse(line, "c").unwrap().untracked().get("k"), Some(expected));
        }
    }

    #[test]
    fn tags_take_bare_and_quoted_arguments() {
        for (line, arg) in [
            ("<m>", ""),
            ("<m\ta.** {b,c}  > # remark", "a.** {b,c}"),
            ("<m \"a>b\">", "a>b"),
            ("<m []>", "[]"),
            ("<m a # remark\n>", "a"),
        ] {
            assert_eq!(statement(line).unwrap().1, Statement::Open { name: "m", arg: arg.into() });
        }
        assert_eq!(statement("</m >\nrest").unwrap(), ("rest", Statement::Close { name: "m" }));
    }

    #[test]
    fn mistakes_are_named() {
        for (line, cause) in [
            (r#"k "^\d+$""#, r"unknown escape `\d`"),
            ("k \"open\nnext 1", "double quote is never closed"),
            ("k 'open\n'", "single quote is never closed"),
            ("k \"a\" b", "end of the line"),
            ("k [1,\n2", "never closed"),
            (r##"k "#{ENV["A"]"##, "embedded Ruby is never closed"),
            ("<m a\nk v", "expected `>`"),
            ("<m> k v", "end of the line"),
            ("<>", "name"),
        ] {
            let message = statement(line).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
