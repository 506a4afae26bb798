//! The grammar of `message_matcher`.

use std::fmt;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_while1};
use nom::character::complete::{alpha0, anychar, char, multispace0, one_of};
use nom::combinator::{eof, opt, recognize, value};
use nom::error::{ErrorKind, ParseError};
use nom::multi::{fold_many0, many0, many0_count};
use nom::sequence::{delimited, preceded, terminated};
use nom::{Finish, Parser};

use super::condition::{Condition, PathStep, Relation, Subject, Test};
use crate::config::{lookalike, lookalike_char};
use crate::event::Number;
use crate::metrics::excerpt;
use crate::text::{Flags, Regex};

const MAX_NESTING: usize = 64;
/// Heka's own fields of a message, which a record would have in lower case.
const HEADERS: [&str; 8] = ["uuid", "type", "logger", "payload", "envversion", "hostname", "severity", "pid"];

#[derive(Debug)]
pub struct StatementError<'a> {
    message: String,
    /// The rest of the expression, from the position of the error.
    pub rest: &'a str,
}

impl fmt::Display for StatementError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rest {
            "" => write!(f, "{}, at its end", self.message),
            rest => write!(f, "{}, at `{}`", self.message, excerpt(rest.as_bytes())),
        }
    }
}

impl<'a> ParseError<&'a str> for StatementError<'a> {
    fn from_error_kind(rest: &'a str, _: ErrorKind) -> Self {
        Self { message: String::new(), rest }
    }

    fn append(_: &str, _: ErrorKind, other: Self) -> Self {
        other
    }
}

type Parsed<'a, T> = nom::IResult<&'a str, T, StatementError<'a>>;

pub fn parse(source: &str) -> Result<Condition, StatementError<'_>> {
    let end = expect(eof, "expected `&&`, `||` or the end");
    terminated(|input| any_of(input, 0), end).parse(source).finish().map(|(_, condition)| condition)
}

fn refuse<'a, T>(rest: &'a str, message: impl ToString) -> Parsed<'a, T> {
    let rest = rest.trim_ascii_start();
    let found = rest.chars().next().and_then(lookalike_char).map(|character| format!(", but found {character}"));
    Err(nom::Err::Failure(StatementError { message: message.to_string() + &found.unwrap_or_default(), rest }))
}

/// Skips white space and runs `parser`. If it does not match, parsing fails with `message`.
fn expect<'a, T>(
    mut parser: impl Parser<&'a str, Output = T, Error = StatementError<'a>>,
    message: &'static str,
) -> impl FnMut(&'a str) -> Parsed<'a, T> {
    move |input| match parser.parse(input.trim_start()) {
        Err(nom::Err::Error(_)) => refuse(input, message),
        other => other,
    }
}

fn any_of(input: &str, depth: usize) -> Parsed<'_, Condition> {
    let all_of = |input| chain(input, "&&", Condition::All, |input| term(input, depth));
    chain(input, "||", Condition::Any, all_of)
}

fn chain<'a>(
    input: &'a str,
    operator: &'static str,
    join: fn(Vec<Condition>) -> Condition,
    link: impl Fn(&'a str) -> Parsed<'a, Condition> + Copy,
) -> Parsed<'a, Condition> {
    let (rest, (first, others)) = (link, many0(preceded((multispace0, tag(operator)), link))).parse(input)?;
    Ok((rest, if others.is_empty() { first } else { join(std::iter::once(first).chain(others).collect()) }))
}

fn term(input: &str, depth: usize) -> Parsed<'_, Condition> {
    match input.trim_start().strip_prefix('(') {
        Some(_) if depth == MAX_NESTING => refuse(input, format_args!("parentheses nest deeper than {MAX_NESTING}")),
        Some(inside) => terminated(|input| any_of(input, depth + 1), expect(char(')'), "expected `)`")).parse(inside),
        None => comparison(input),
    }
}

fn word(input: &str) -> Parsed<'_, &str> {
    take_while1(|c: char| c.is_alphanumeric() || "_-+.@".contains(c)).parse(input)
}

fn comparison(input: &str) -> Parsed<'_, Condition> {
    const NO_FIELD: &str = "expected a field's name, which goes on the left of a comparison";
    let (rest, name) = expect(word, NO_FIELD)(input)?;
    let (rest, steps) = many0(step).parse(rest)?;
    let subject = match (name.to_ascii_lowercase().as_str(), steps.is_empty()) {
        (answer @ ("true" | "false"), true) => return Ok((rest, Condition::Always(answer == "true"))),
        ("timestamp", true) => return time_comparison(rest),
        ("tag", true) => Subject::Tag,
        ("fields", false) => Subject::Field(vec![steps]),
        (name, _) if name == "nil" || Number::parse(name.as_bytes()).is_some() => return refuse(input, NO_FIELD),
        _ => Subject::Field(candidate_paths(name, &steps)),
    };
    let (rest, test) = test(rest)?;
    Ok((rest, Condition::Holds(subject, test)))
}

/// The paths that a bare name may refer to, starting with the literal name.
fn candidate_paths(name: &str, steps: &[PathStep]) -> Vec<Vec<PathStep>> {
    let lower_case = name.to_ascii_lowercase();
    let header = (lower_case != name && HEADERS.contains(&lower_case.as_str())).then(|| vec![lower_case.as_str()]);
    let nested = name.contains('.').then(|| name.split('.').collect());
    let starts = [Some(vec![name]), header, nested].into_iter().flatten();
    starts.map(|keys| keys.into_iter().map(PathStep::new).chain(steps.iter().cloned()).collect()).collect()
}

fn step(input: &str) -> Parsed<'_, PathStep> {
    let bare = |input| {
        let (rest, key) = is_not("[]").map(str::trim_end).parse(input)?;
        if let Some(character) = lookalike(key) {
            return refuse(
                input,
                format_args!("this name holds {character}; if it really does, put it in plain quotes"),
            );
        }
        Ok((rest, key.to_owned()))
    };
    let key = alt((string, bare));
    let bracketed = delimited(char('['), expect(key, "expected a name or an index"), expect(char(']'), "expected `]`"));
    bracketed.map(|key| PathStep::new(&key)).parse(input)
}

fn relation(input: &str) -> Parsed<'_, Relation> {
    alt((
        value(Relation::Equal, tag("==")),
        value(Relation::NotEqual, tag("!=")),
        value(Relation::AtMost, tag("<=")),
        value(Relation::AtLeast, tag(">=")),
        value(Relation::Less, tag("<")),
        value(Relation::Greater, tag(">")),
    ))
    .parse(input)
}

fn test(input: &str) -> Parsed<'_, Test> {
    const NO_VALUE: &str = "expected a number, text in quotes, TRUE, FALSE or NIL";
    let matching = alt((value(true, tag("=~")), value(false, tag("!~"))));
    if let (rest, Some(must_match)) = opt(preceded(multispace0, matching)).parse(input)? {
        let (rest, regex) = expect(regex, "expected a regex between slashes")(rest)?;
        return Ok((rest, Test::Pattern { matcher: Box::new(regex.matcher()), must_match }));
    }
    let (operand, relation) = expect(relation, "expected one of == != < <= > >= =~ !~")(input)?;
    if let (rest, Some(text)) = opt(preceded(multispace0, string)).parse(operand)? {
        let number = Number::parse(text.as_bytes());
        return Ok((rest, Test::Text(relation, text, number)));
    }
    let (rest, word) = expect(word, NO_VALUE)(operand)?;
    let test = match word.to_ascii_lowercase().as_str() {
        "nil" | "true" | "false" if !matches!(relation, Relation::Equal | Relation::NotEqual) => {
            return refuse(input, "TRUE, FALSE and NIL take only == and !=");
        }
        "nil" => Test::IsNil(relation == Relation::Equal),
        answer @ ("true" | "false") => Test::Bool(relation, answer == "true"),
        word if let Some(number) = Number::parse(word.as_bytes()) => Test::Number(relation, number),
        _ => return refuse(operand, NO_VALUE),
    };
    Ok((rest, test))
}

fn time_comparison(input: &str) -> Parsed<'_, Condition> {
    let (rest, test) = test(input)?;
    match test {
        Test::Number(relation, limit) | Test::Text(relation, _, Some(limit)) => {
            Ok((rest, Condition::Time(relation, limit)))
        }
        Test::Text(relation, text, None) if let Ok(time) = text.parse::<jiff::Timestamp>() => {
            Ok((rest, Condition::Time(relation, Number::Whole(time.as_nanosecond()))))
        }
        _ => refuse(input, "Timestamp compares with nanoseconds since 1970, or a time such as '2026-01-31T09:00:00Z'"),
    }
}

/// A backslash escapes a quote or itself. Before any other character it is literal.
fn string(input: &str) -> Parsed<'_, String> {
    let (inside, quote) = one_of("\"'").parse(input)?;
    let plain = take_while1(|c| c != quote && c != '\\');
    let piece = alt((plain, preceded(char('\\'), recognize(one_of("\"'\\"))), tag("\\")));
    let (rest, text) = fold_many0(piece, String::new, |text, piece| text + piece).parse(inside)?;
    rest.strip_prefix(quote).map_or_else(|| refuse(input, "this quote is never closed"), |rest| Ok((rest, text)))
}

fn regex(input: &str) -> Parsed<'_, Regex> {
    let body = recognize(many0_count(alt((is_not("/\\"), recognize((char('\\'), anychar))))));
    let (rest, source) = preceded(char('/'), body).parse(input)?;
    let Some(after) = rest.strip_prefix('/') else { return refuse(input, "this regex is never closed") };
    let (rest, letters) = alpha0(after)?;
    if !letters.chars().all(|letter| "imx".contains(letter)) {
        return refuse(after, "a regex takes the flags i, m and x, and a slash inside it is written `\\/`");
    }
    let [ignore_case, dot_all, extended] = ['i', 'm', 'x'].map(|letter| letters.contains(letter));
    Regex::new(source, Flags { ignore_case, dot_all, extended })
        .map_or_else(|error| refuse(input, error), |regex| Ok((rest, regex)))
}
