//! The `tag` of a rule: text with back-references and placeholders.

use nom::branch::alt;
use nom::bytes::complete::{tag, take_while1};
use nom::character::complete::{digit1, usize as number};
use nom::combinator::{opt, recognize, verify};
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Group(usize),
    Tag,
    TagPart(usize),
    Hostname,
    /// Looks like a placeholder, and gives nothing.
    Unknown(String),
}

/// An inverted rule has no match, so without `has_groups` a `$1` is text.
pub fn parse(mut text: &str, has_groups: bool) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        match placeholder(text) {
            Ok((rest, piece)) if has_groups || !matches!(piece, Piece::Group(_)) => {
                pieces.push(piece);
                text = rest;
            }
            _ => {
                match pieces.last_mut() {
                    Some(Piece::Text(last)) => last.push(first),
                    _ => pieces.push(Piece::Text(first.into())),
                }
                text = &text[first.len_utf8()..];
            }
        }
    }
    pieces
}

fn placeholder(text: &str) -> IResult<&str, Piece> {
    let lower = take_while1(|letter: char| letter.is_ascii_lowercase() || letter == '_');
    let upper = take_while1(|letter: char| letter.is_ascii_uppercase() || letter == '_');
    let unknown = alt((
        recognize((tag("${"), lower, opt((tag("["), digit1, tag("]"))), tag("}"))),
        verify(upper, |word: &str| word.len() > 4 && word.starts_with("__") && word.ends_with("__")),
    ));
    alt((
        preceded(tag("$"), number).map(Piece::Group),
        alt((tag("${tag}"), tag("__TAG__"))).map(|_| Piece::Tag),
        alt((tag("${hostname}"), tag("__HOSTNAME__"))).map(|_| Piece::Hostname),
        delimited(tag("${tag_parts["), number, tag("]}")).map(Piece::TagPart),
        delimited(tag("__TAG_PARTS["), number, tag("]__")).map(Piece::TagPart),
        unknown.map(|word: &str| Piece::Unknown(word.into())),
    ))
    .parse(text)
}
