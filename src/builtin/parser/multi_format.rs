//! The `multi_format` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::attempt::Attempt;
use crate::config::{self, SectionReader};
use crate::event::{Raw, Text, encode};
use crate::plugin::{Flat, Framing, ParseError, Parsed, Parser, Plugin, Reading, Setup, flat};
use crate::text::BacktrackLimit;

/// Tries several parsers in order, and takes the events of the first that succeeds. A pattern also fails if the time
/// in the text is invalid. `tail` gives this parser one line at a time, so a `multiline` pattern joins no lines.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// One for each parser, with that parser's parameters. `<format>` is another name for this section.
    #[serde(default, rename = "pattern")]
    _pattern: Vec<PatternParams>,
    /// A field that is set to the `format_name` of the pattern that matched.
    format_key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct PatternParams {
    /// The name of a parser, or a `/regex/`.
    format: String,
    /// The value for `format_key`. The default is `format`, a `#` and the pattern's index, as in `json#0`.
    format_name: Option<String>,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "multi_format";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section();
        let mut sections = Vec::from_iter(section.children_named("pattern").chain(section.children_named("format")));
        sections.sort_by_key(|own| section.children.iter().position(|child| std::ptr::eq(child, own.raw)));
        if sections.is_empty() {
            return Err(section.error("`multi_format` needs a <pattern> section"));
        }
        let patterns = sections.into_iter().enumerate().map(|(index, own)| Pattern::new(own, index, setup));
        let mut parser =
            MultiFormat::new(patterns.collect::<Result<_, _>>()?, self.format_key.as_deref().map(encode::encoded_str));
        parser.adapt(Reading::default());
        Ok(Box::new(parser))
    }
}

struct Pattern {
    parser: Box<dyn Parser>,
    /// The encoded `format_name`.
    name: Vec<u8>,
}

impl Pattern {
    fn new(section: SectionReader<'_>, index: usize, setup: &Setup<'_>) -> Result<Self, config::Error> {
        if !section.has("format") && section.has("@type") {
            return Err(section.error_at("@type", "a <pattern> names its parser in `format`, not in `@type`"));
        }
        let PatternParams { format, format_name } = section.parse()?;
        // A pattern is written like a source with flat parameters, and may also have sections such as <grok>.
        let mut rewritten = flat::rewrite(section, &[Flat::Parse], &["format_name".into()])?;
        if let Some(parse) = rewritten.children.get_mut(section.children.len()) {
            parse.children.clone_from(&section.children);
        }
        let parser = setup.with_section(&rewritten).parser(None)?;
        if parser.framing() != Framing::Line && config::same_name(&setup.meter().about.lock().kind, "tail") {
            let warning = section.error(format!("`{format}` joins no lines inside `multi_format`"));
            setup.warn(warning.with_help("join them with the `concat` filter, and parse them in the `parser` filter"));
        }
        Ok(Self { parser, name: encode::encoded_str(&format_name.unwrap_or_else(|| format!("{format}#{index}"))) })
    }
}

struct MultiFormat {
    patterns: Vec<Pattern>,
    /// The encoded `format_key`.
    key: Option<Vec<u8>>,
    attempt: Attempt,
    /// How many texts were announced to `prefetch`, and are not parsed yet.
    announced: usize,
}

impl MultiFormat {
    fn new(patterns: Vec<Pattern>, key: Option<Vec<u8>>) -> Self {
        Self { patterns, key, attempt: Attempt::default(), announced: 0 }
    }
}

impl Parser for MultiFormat {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let attempt = &mut self.attempt;
        let mut outcome = Err(ParseError::NoMatch);
        let mut patterns = self.patterns.iter_mut();
        for Pattern { parser, name } in &mut patterns {
            match attempt.run(&mut **parser, text, out) {
                Ok(()) if attempt.is_empty() => continue,
                Ok(()) => outcome = Ok(()),
                Err(error) if is_undecided(&error) => outcome = Err(error),
                Err(_) => continue,
            }
            if outcome.is_ok() {
                attempt.hand_over(self.key.as_deref().map(|key| (Raw::new(key), Raw::new(name))).as_slice(), out);
            }
            break;
        }
        if self.announced > 0 {
            self.announced -= 1;
            // A parser that has prefetched must be asked for every text that was announced to it.
            for pattern in patterns.filter(|pattern| pattern.parser.wants_prefetch()) {
                _ = attempt.run(&mut *pattern.parser, text, out);
            }
        }
        attempt.free_after(text);
        outcome
    }

    fn adapt(&mut self, reading: Reading) {
        let reading = Reading { keeps_unmatched: false, expects_misses: true, ..reading };
        self.patterns.iter_mut().for_each(|pattern| pattern.parser.adapt(reading));
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        let fork = |Pattern { parser, name }: &Pattern| Some(Pattern { parser: parser.fork()?, name: name.clone() });
        Some(Box::new(Self::new(self.patterns.iter().map(fork).collect::<Option<_>>()?, self.key.clone())))
    }

    fn is_ready(&mut self) -> bool {
        self.patterns.iter_mut().all(|pattern| pattern.parser.is_ready())
    }

    fn wants_prefetch(&self) -> bool {
        self.patterns.iter().any(|pattern| pattern.parser.wants_prefetch())
    }

    fn prefetch(&mut self, texts: &[Text<'_>]) {
        self.announced = texts.len();
        self.patterns.iter_mut().for_each(|pattern| pattern.parser.prefetch(texts));
    }
}

/// Whether the pattern might have matched, so that a later one must not take the text.
fn is_undecided(error: &ParseError) -> bool {
    match error {
        ParseError::NoMatch => false,
        ParseError::Invalid(reason) => reason == BacktrackLimit::REASON,
        ParseError::Interrupted { .. } => true,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use serde_json::{Value as Json, json};

    use super::*;
    use crate::testing::{self, NOW, Rig, TAG, parse};

    fn section(patterns: &[&str]) -> String {
        let patterns = patterns.iter().map(|pattern| format!("<pattern>\nformat {pattern}\n</pattern>\n"));
        format!("@type multi_format\nformat_key f\n{}", String::from_iter(patterns))
    }

    fn records(patterns: &[&str], text: &str) -> Result<Vec<Json>, ParseError> {
        Ok(parse(&section(patterns), text)?.into_iter().map(|(_, record)| record).collect())
    }

    #[test]
    fn a_pattern_that_reads_only_a_part_of_the_text_leaves_nothing_behind() {
        for text in [r#"[{"a": 1}, 2]"#, "[]", r#"{"time": "never"}"#, "7"] {
            assert_eq!(records(&["json", "none"], text), Ok(vec![json!({"message": text, "f": "none#1"})]));
            assert_eq!(records(&["json"], text), Err(ParseError::NoMatch));
        }
        let both = vec![json!({"a": 1, "f": "json#0"}), json!({"a": 2, "f": "json#0"})];
        assert_eq!(records(&["json", "none"], r#"[{"a": 1}, {"a": 2}]"#), Ok(both));
    }

    #[test]
    fn patterns_keep_their_order_under_both_names_and_may_have_sections() {
        let body = "@type multi_format\n<format>\nformat grok\n<grok>\npattern %{INT:n}\n</grok>\n</format>\n\
                    <pattern>\nformat none\n</pattern>";
        assert_eq!(parse(body, "12").unwrap()[0].1, json!({"n": "12"}));
    }

    #[test]
    fn a_regex_that_gives_up_does_not_pass_the_text_to_the_next_pattern() {
        let text = "a".repeat(5000) + "!";
        assert_eq!(records(&[r"/^(?<x>a+)+\k<x>$/", "none"], &text), Err(BacktrackLimit.into()));
    }

    /// Like a parser in another process, it has results only for the announced texts, in their order.
    #[derive(Default)]
    struct Prefetching(VecDeque<Vec<u8>>);

    impl Parser for Prefetching {
        fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
            assert_eq!(self.0.pop_front().as_deref(), Some(text.bytes()));
            Ok(out.entries.add(out.now, &json!({"remote": true}))?)
        }

        fn wants_prefetch(&self) -> bool {
            true
        }

        fn prefetch(&mut self, texts: &[Text<'_>]) {
            self.0 = texts.iter().map(|text| text.bytes().to_vec()).collect();
        }
    }

    #[test]
    fn a_later_pattern_that_prefetches_stays_in_step_with_the_texts() {
        let parsers: [Box<dyn Parser>; 2] = [Rig::new().build("@type json").unwrap(), Box::new(Prefetching::default())];
        let mut parser: Box<dyn Parser> =
            Box::new(MultiFormat::new(parsers.map(|parser| Pattern { parser, name: Vec::new() }).into(), None));
        let texts = ["{}", "a", "{}"];
        let mut out = Parsed::new(TAG.into(), NOW);
        parser.announce(texts.into_iter());
        texts.into_iter().for_each(|text| parser.parse(text.into(), &mut out).unwrap());
        assert_eq!(testing::records(&out.entries), [json!({}), json!({"remote": true}), json!({})]);
    }

    #[test]
    fn refuses_bad_patterns() {
        for (body, reason) in [
            (section(&[]), "needs a <pattern>"),
            (section(&["jsno"]), "unknown parser plugin `jsno`"),
            (section(&["/a/"]), "no named group"),
            ("@type multi_format\n<pattern>\n</pattern>".into(), "format"),
        ] {
            let refusal = Rig::new().refusal::<Box<dyn Parser>>(&body);
            assert!(refusal.contains(reason), "{refusal}");
        }
    }
}
