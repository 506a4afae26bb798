//! Tests of regexes from source to match. The expected values are Ruby's.

use super::*;

fn regex(source: &str) -> Regex {
    Regex::new(source, Flags::default()).unwrap()
}

fn found<'a>(source: &str, subject: &'a str) -> Option<&'a str> {
    Some(&subject[regex(source).matcher().captures(subject.as_bytes()).unwrap()?.whole()])
}

fn fields(mut matcher: Matcher, subject: &[u8]) -> Vec<Option<&[u8]>> {
    let count = matcher.regex().names().len();
    let captures = matcher.captures(subject).unwrap().unwrap();
    (0..count).map(|index| captures.named(index).map(|range| &subject[range])).collect()
}

#[test]
fn syntax_means_what_it_does_in_ruby() {
    for (source, subject, expected) in [
        (r"^b$", "a\nb\nc", Some("b")),
        (r"\n^", "a\n", None),
        (r"\Aa\Z", "a\n", Some("a")),
        (r"a\z", "a\n", None),
        (r"a.+", "a\r\nb", Some("a\r")),
        (r"(?m)a.(?-m:.*)", "a\nb\nc", Some("a\nb")),
        (r"a(?i)b|c", "c aC", Some("aC")),
        ("(?x) a + [ ] \\# # note\n b (?#more)", "aa #b", Some("aa #b")),
        (r"\h+\H", "xBEEF!", Some("BEEF!")),
        (r"\d\w+\s", "１7caf\x0bé", Some("7caf\x0b")),
        (r"(?u)\w+", "café", Some("café")),
        (r"[[:upper:]][[:digit:]][[:^alpha:]]", "É１、", Some("É１、")),
        (r"(?a)[[:alpha:]]", "é", None),
        (r"[[:punct:]]+", "é$+<~、", Some("$+<~、")),
        (r"\bE\d", "障害E1 E2", Some("E2")),
        (r"\p{Han}+\p{^Alpha}\P{Uppercase_Letter}", "、東京 a", Some("東京 a")),
        (r"\u00e9\u{61 62}+\xC3\xA9\040\e\cA", "éabbé \x1b\x01", Some("éabbé \x1b\x01")),
        (r"[a-z&&[^aeiou]]+", "aebcd", Some("bcd")),
        (r"(?<=[[:graph:]])[a-z&&[^aeiou]]+\b", " b abcd", Some("bcd")),
        (r"[^[a-c][x-z]~|]+", "a~|mn", Some("mn")),
        (r"[]\[]+[^]]]", "[]a]", Some("[]a]")),
        (r"[a-c-e]+[+--\d]+", "d-e,1", Some("-e,1")),
        (r"{a{,2}}{,}", "{aa}{,}", Some("{aa}{,}")),
        (r"a{2}?b", "ab", Some("b")),
        (r"a{1,2}+a", "aaaa", Some("aaaa")),
        (r"a++a", "aaaa", None),
        (r"\<\i\Q\y\pL", "<iQypL", Some("<iQypL")),
        (r"(?<!\\)(?<q>['x]).*?\k<q>", r"\'a'b'", Some("'b'")),
        (r"(a)(b)\2\k<-2>\18", "abba\x018", Some("abba\x018")),
        (r"(?<p>\((?:[^()]|\g<p>)*\))", "((a)(b)", Some("(a)")),
        (r"(<)?a(?(1)>|!)", "<a! <a>", Some("a!")),
        (r"a\Kb\R", "ab\r\n", Some("b\r\n")),
        ("", "", Some("")),
    ] {
        assert_eq!(found(source, subject), expected, "{source}");
    }
}

#[test]
fn names_may_be_odd_and_may_repeat() {
    let odd = regex(r"(?<@timestamp>.)(.)(?<a.b>.)(?'x-id'.)?(?<a b>.)?");
    assert_eq!(odd.names(), ["@timestamp", "a.b", "x-id", "a b"]);
    assert_eq!(fields(odd.matcher(), b"1234"), [Some(&b"1"[..]), Some(b"3"), Some(b"4"), None]);
    assert_eq!(odd.matcher().captures(b"1234").unwrap().unwrap().get(2), Some(2..3));

    let repeated = regex(r"(?:(?<n>a)|(?<n>b))(?<n>c)?");
    for (subject, expected) in [(&b"a"[..], b"a"), (b"b", b"b"), (b"ac", b"c")] {
        assert_eq!(fields(repeated.matcher(), subject), [Some(&expected[..])]);
    }
}

#[test]
fn a_called_group_keeps_what_it_captured_last() {
    assert_eq!(fields(regex(r"(?<n>\d+)\.\g<n>=\k<n>").matcher(), b"1.22=22"), [Some(&b"22"[..])]);
}

#[test]
fn what_cannot_run_is_refused_with_its_cause() {
    let nested = "(".repeat(10_000);
    let doubling: String = (0..40).map(|n| format!(r"(?<a{}>\g<a{n}>\g<a{n}>)", n + 1)).collect();
    for (source, cause) in [
        ("(a", "never closed"),
        ("a)", "closes no group"),
        ("[a", "never closed"),
        ("*a", "nothing to repeat"),
        ("[z-a]", "runs backwards"),
        ("(?P<a>x)", "(?<name>"),
        ("(?~a)", "absence operator"),
        (r"(?<a>.)\1", "by name"),
        (r"\k<a>", "no group `a`"),
        (r"\p{InBasicLatin}", "InBasicLatin"),
        (r"\xff", "not UTF-8"),
        ("(?<=a+)b", "lookbehind"),
        (&nested, "levels deep"),
        (&format!("(?<a0>x){doubling}"), "too large"),
    ] {
        let error = Regex::new(source, Flags::default()).unwrap_err().reason;
        assert!(error.contains(cause), "{source}: {error}");
    }
}

#[test]
fn a_parameter_has_slashes_or_none() {
    let read = |text: &str| serde_json::from_value::<Regex>(text.into()).map(|regex| format!("{regex:?}")).ok();
    assert_eq!(read("/a/b/imx").as_deref(), Some("/a/b/mi"));
    assert_eq!(read("a/b").as_deref(), Some("/a/b/"));
    assert_eq!([read("/"), read("/var/log"), read("/(/")], [None, None, None]);
}

#[test]
fn escaped_text_matches_itself() {
    let text: String = ('\0'..='\u{ff}').collect();
    let regex = Regex::new(&Regex::escape(&text), Flags { extended: true, ..Flags::default() }).unwrap();
    assert_eq!(regex.matcher().captures(text.as_bytes()).unwrap().unwrap().whole(), 0..text.len());
}

#[test]
fn bytes_that_are_not_utf8_are_characters() {
    assert_eq!(fields(regex(r"^(?<a>\S+) ").matcher(), b"ren\xe9 x"), [Some(&b"ren\xe9"[..])]);
    let line = ["【".as_bytes(), b"\xff\xe3", "】".as_bytes()].concat();
    assert_eq!(fields(regex("^【(?<a>[^】]+)】$").byte_matcher(), &line), [Some(&b"\xff\xe3"[..])]);
}

#[test]
fn a_byte_matcher_counts_bytes() {
    let three = regex("(?<a>.{3})");
    assert_eq!(fields(three.byte_matcher(), "東京都".as_bytes()), [Some("東".as_bytes())]);
    assert_eq!(fields(three.matcher(), "東京都".as_bytes()), [Some("東京都".as_bytes())]);
}

type Groups = Vec<Option<std::ops::Range<usize>>>;

fn groups(captures: Captures<'_>) -> Groups {
    (0..4).map(|number| captures.get(number)).collect()
}

fn first_from(matcher: &mut Matcher, subject: &[u8], start: usize) -> Option<Groups> {
    let mut first = None;
    let visit = |captures: Captures<'_>| {
        first = Some(groups(captures));
        None
    };
    matcher.each_match(subject, start, visit).unwrap();
    first
}

/// The text of each match, for a regex that matches no empty text.
fn all<'a>(source: &str, subject: &'a str) -> Result<Vec<&'a str>, BacktrackLimit> {
    let mut all = Vec::new();
    regex(source).matcher().each_match(subject.as_bytes(), 0, |found| {
        all.push(&subject[found.whole()]);
        Some(found.whole().end)
    })?;
    Ok(all)
}

#[test]
fn a_search_can_start_anywhere() {
    let mut matcher = regex(r"(?<!\A).").matcher();
    let found: Vec<_> = (0..6).map(|start| first_from(&mut matcher, "aéb".as_bytes(), start)?[0].clone()).collect();
    assert_eq!(found, [Some(1..3), Some(1..3), Some(3..4), Some(3..4), None, None]);
}

#[test]
fn masking_patterns_finish_on_long_lines() {
    for token in ["0123456789abcdef".repeat(6400), "7".repeat(100_000), "é".repeat(10) + &"a.b-".repeat(25_000)] {
        for (source, secret) in [
            (r"([\w.+-]+)@([\w.-]+)", "alice@example.com"),
            (r"(?i)\b[a-z0-9._%+-]+@[a-z0-9.-]+\.[a-z]{2,}\b", "alice@example.com"),
            (r"[\w.+-]{1,256}@[\w-]+(\.[\w-]+)+", "alice@example.com"),
            (r"(?<!@)[\w.]+(?=@)", "alice"),
            (r"\S+?@\S+", "alice@example.com"),
            (r"[[:alnum:]]{3,}@\S*", "alice@example.com"),
            (r"(?:\d+\.){3}\d+", "10.0.0.1"),
            (r"(\w*(?:key|token))=(\S+)", "my_token=s3"),
        ] {
            let line = format!("body {token} by alice@example.com from 10.0.0.1 my_token=s3 {token}");
            assert_eq!(all(source, &line), Ok(vec![secret]), "{source}");
        }
    }
}

#[test]
fn a_long_counted_repetition_finishes_too() {
    assert_eq!(all(r"\S{1,320}@\S+", &("7".repeat(30_000) + " a@b")), Ok(vec!["a@b"]));
}

/// Plain backtracking would run for hours on each of these.
#[test]
fn a_near_match_has_an_answer() {
    for (source, subject) in [
        (r"^(?:\w+ ?)+$", "a".repeat(80) + "!"),
        (r"^(?:a|a)*$", "a".repeat(80) + "!"),
        (r"\S*a\S*b\S*\d", "ab".repeat(1 << 16)),
    ] {
        assert_eq!(regex(source).matcher().is_match(subject.as_bytes()), Ok(false), "{source}");
    }
    assert_eq!(all(r"\w+@\w+|\d", &"1".repeat(50_000)).unwrap().len(), 50_000);
}

#[test]
fn what_cannot_be_memoized_is_given_up_with_an_error() {
    for (source, subject) in [(r"^(a|a)*\1$", "a".repeat(80) + "!"), (r"(?=[ab]*+c)a\d", "a".repeat(1 << 18) + "c")] {
        assert_eq!(regex(source).matcher().is_match(subject.as_bytes()), Err(BacktrackLimit), "{source}");
    }
}

#[test]
fn the_memoized_program_finds_what_the_plain_one_does() {
    fn source(random: &mut fastrand::Rng, depth: usize) -> String {
        let piece = |random: &mut fastrand::Rng| {
            let atom = match random.choice(["(", "(", "(?:", "(?>", "(?=", "(?!"]).unwrap() {
                opening if depth > 0 && random.bool() => format!("{opening}{})", source(random, depth - 1)),
                _ => random.choice(["a", "a", "b", "[ab]", ".", "é", r"\b", "$", "(?<!b)"]).unwrap().into(),
            };
            let quantifiers = ["", "", "", "*", "+", "?", "*?", "+?", "??", "*+", "{2}", "{2,}", "{1,3}", "{0,2}?"];
            atom + random.choice(quantifiers).unwrap()
        };
        let branch = |random: &mut fastrand::Rng| String::from_iter((0..random.usize(..4)).map(|_| piece(random)));
        Vec::from_iter((0..random.usize(1..3)).map(|_| branch(random))).join("|")
    }
    let (mut random, mut matches) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..3000 {
        let source = source(&mut random, 2);
        let mut matcher = regex(&source).matcher();
        for _ in 0..5 {
            let text: String =
                (0..random.usize(..10)).filter_map(|_| random.choice(['a', 'a', 'b', 'é', ' '])).collect();
            let (mut plain, mut memoized) = (Vec::new(), Vec::new());
            let collect = |all: &mut Vec<Groups>, found: Captures<'_>| {
                all.push(groups(found));
                Some(found.whole().end + usize::from(found.whole().is_empty()))
            };
            // Loops that may take nothing, inside each other, are too much for any program.
            if matcher.each_match(text.as_bytes(), 0, |found| collect(&mut plain, found)).is_err() {
                break;
            }
            matcher.each_memoized_match(&text, |found| collect(&mut memoized, found)).unwrap();
            assert_eq!(memoized, plain, "/{source}/ on {text:?}");
            matches += plain.len();
        }
    }
    assert!(matches > 10_000);
}

#[test]
fn the_bytes_that_a_back_reference_compares_count_as_work() {
    let mut matcher = regex(r"\A(a+b)a*?\1!").matcher();
    let subject = |length: usize| format!("{0}b{0}{0}b!", "a".repeat(length));
    assert_eq!(matcher.is_match(subject(3000).as_bytes()), Ok(true));
    assert_eq!(matcher.is_match(subject(18_000).as_bytes()), Err(BacktrackLimit));
    let mut matcher = regex(r"(?i)\A(é+b)é*?\1!").matcher();
    let subject = |length: usize| format!("{}b{}b!", "é".repeat(length), "É".repeat(2 * length));
    assert_eq!(matcher.is_match(subject(2000).as_bytes()), Ok(true));
    assert_eq!(matcher.is_match(subject(18_000).as_bytes()), Err(BacktrackLimit));
}

#[test]
fn all_matches_in_one_subject_are_bounded_together_but_not_where_the_work_is_linear() {
    let keys = Vec::from_iter((0..120).map(|number| format!("key{number}"))).join("|");
    let subject = format!("{} key7=x ", "key".repeat(330)).repeat(300);
    assert_eq!(all(&format!(r"(?:{keys})=\S+"), &subject).unwrap().len(), 300);
    assert_eq!(all(r"(\w)\w*@\1|\d", &"1".repeat(50_000)), Err(BacktrackLimit));
}

#[test]
fn long_and_laborious_lines_still_match() {
    let mut quoted = regex(r#"^"(?<text>(?:[^"\\]|\\.)*)"$"#).matcher();
    for length in [1000, 1 << 19] {
        let line = format!("\"{}\"", r#"a\""#.repeat(length));
        assert_eq!(quoted.captures(line.as_bytes()).unwrap().unwrap().named(0), Some(1..line.len() - 1));
    }
    let line = format!("a b c [{}", "word ".repeat(100));
    assert_eq!(found(r"^(.*) (.*) (.*) \[", &line), Some("a b c ["));
}

#[test]
fn no_source_or_subject_panics() {
    let tokens: Vec<_> = r"( ( ) ) (?<a> (?<= (?i) (?x) (?( [ [^ ] && - \ \g<a> \k<a> \1 \b \K \p{L} \u \xc3 * +? {2} {, | . ^ é a # [:word:]"
        .split(' ')
        .collect();
    let (mut random, mut matches) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let source: String = (0..random.usize(..8)).filter_map(|_| random.choice(&tokens).copied()).collect();
        let Ok(regex) = Regex::new(&source, Flags::default()) else { continue };
        let subject: Vec<u8> = (0..random.usize(..8)).filter_map(|_| random.choice(*b"aa \n\xc3\xa9\xff")).collect();
        if let Some(groups) = first_from(&mut regex.matcher(), &subject, random.usize(..3)) {
            assert!(groups.into_iter().flatten().all(|range| subject.get(range).is_some()), "{source}");
            matches += 1;
        }
    }
    assert!(matches > 100);
}

impl Regex {
    pub fn byte_matcher(&self) -> Matcher {
        let mut matcher = self.matcher();
        matcher.match_by_byte(true);
        matcher
    }
}
