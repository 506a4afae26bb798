//! The `tag` of a rule: text with back-references and placeholders.

use nom::branch::alt;
use nom::bytes::complete::{tag, take_while1};
use nom::character::complete::{digit1, usize as number};
use nom::combinator::{opt, recognize, verify};
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

#[derive(Debug, PartialEq, Eq)]
pub enum TagPiece {
    Text(String),
    Group(usize),
    Tag,
    TagPart(usize),
    Hostname,
    /// Text that has the form of a placeholder but is not a known one. It expands to nothing.
    Unknown(String),
}

/// Without `has_groups`, `$1` is plain text. That is for inverted rules, which have no match to take groups from.
pub fn parse(mut text: &str, has_groups: bool) -> Vec<TagPiece> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        match placeholder(text) {
            Ok((rest, piece)) if has_groups || !matches!(piece, TagPiece::Group(_)) => {
                pieces.push(piece);
                text = rest;
            }
            _ => {
                match pieces.last_mut() {
                    Some(TagPiece::Text(last)) => last.push(first),
                    _ => pieces.push(TagPiece::Text(first.into())),
                }
                text = &text[first.len_utf8()..];
            }
        }
    }
    pieces
}

fn placeholder(text: &str) -> IResult<&str, TagPiece> {
    let lower = take_while1(|letter: char| letter.is_ascii_lowercase() || letter == '_');
    let upper = take_while1(|letter: char| letter.is_ascii_uppercase() || letter == '_');
    let unknown = alt((
        recognize((tag("${"), lower, opt((tag("["), digit1, tag("]"))), tag("}"))),
        verify(upper, |word: &str| word.len() > 4 && word.starts_with("__") && word.ends_with("__")),
    ));
    alt((
        preceded(tag("$"), number).map(TagPiece::Group),
        alt((tag("${tag}"), tag("__TAG__"))).map(|_| TagPiece::Tag),
        alt((tag("${hostname}"), tag("__HOSTNAME__"))).map(|_| TagPiece::Hostname),
        delimited(tag("${tag_parts["), number, tag("]}")).map(TagPiece::TagPart),
        delimited(tag("__TAG_PARTS["), number, tag("]__")).map(TagPiece::TagPart),
        unknown.map(|word: &str| TagPiece::Unknown(word.into())),
    ))
    .parse(text)
}
