//! Mutated regexes on mutated subjects: the one-pass matcher and the memoized program agree with the plain program.

use std::ops::Range;

use super::*;
use crate::testing::fuzz::{GoOn, check_mutations, overwritten, pattern_and_subject, run_briefly, run_for_a_while};

const SAMPLES: [&str; 8] = [
    r"^(?<time>[^ ]+) (?<stream>stdout|stderr) (?<message>.*)$~t stderr é z",
    r#"^\[(.*?)\] (\d{3})(?: "([^"]*)")?\s{1,3}\w+?:\z~[a b] 200 "c d"  e:"#,
    "\\A(a|ab|)(\\S*) [a-c\\h]{2,}(b)?$~ab1 cab\nb",
    r"(?i)[[:upper:]&&[^aeiou]]+\p{^Han}\u{61 62}\xC3\xA9\040\cA?\b~Bc-abé x",
    r"(?<p>\((?:[^()]|\g<p>)*\))(?<q>['x]).*?\k<q>~((a)(b))'a'",
    "(?x) (<)? a{,2}+ (?(1)>|!) \\1? \\K \\R # note\n(?#more)~<aa><\r\n",
    r"(?<=a|bc)(?>b*)(?!c)(?:(a)|b+?){1,3}(?m:.)(?<!\\)\Z~abbaba.",
    r"(?u)(\w+\s?)*(?a:\W)[^[a-c][x-z]\]-]|\G.~café au lait!m",
];

type Groups = Vec<Option<Range<usize>>>;

fn groups(captures: Captures<'_>, regex: &Regex) -> Groups {
    (0..=regex.groups()).map(|number| captures.get(number)).collect()
}

fn check(regex: &Regex, subject: &[u8], by_byte: bool) {
    let case = format!("{regex:?} on \"{}\"", subject.escape_ascii());
    let mut matcher = regex.matcher();
    matcher.match_by_byte(by_byte);
    let mut expected = None;
    let searched = matcher.each_match(subject, 0, |captures| {
        expected = Some(groups(captures, regex));
        None
    });
    if searched.is_err() {
        return;
    }
    assert!(expected.iter().flatten().flatten().all(|range| subject.get(range.clone()).is_some()), "{case}");
    assert_eq!(matcher.captures(subject).unwrap().map(|captures| groups(captures, regex)), expected, "{case}");
    if let [first, ..] = subject
        && !subject.contains(&b'\n')
    {
        assert!(expected.is_none() || regex.line_starts()[usize::from(*first)], "{case}");
    }
    if !by_byte && let Ok(text) = str::from_utf8(subject) {
        let mut of_rest = None;
        let searched = matcher.each_match_of_rest(format!("é{text}").as_bytes(), 2, |captures| {
            of_rest = Some(groups(captures, regex));
            None
        });
        assert!(searched.is_err() || of_rest == expected, "{case}: {of_rest:?}, not {expected:?}");
    }
    // On a longer subject the memoized program may reach its limit where the plain one does not.
    if let Ok(text) = str::from_utf8(subject)
        && !by_byte
        && text.len() < 100
    {
        let mut memoized = None;
        let has_program = matcher.each_memoized_match(text, |captures| {
            memoized = Some(groups(captures, regex));
            None
        });
        assert!(has_program.is_none() || memoized == expected, "{case}: {memoized:?}, not {expected:?}");
    }
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    check_mutations(seed, go_on, &SAMPLES, |_, input, random| {
        let (source, subject) = pattern_and_subject(input);
        let [ignore_case, dot_all, extended] = [(); 3].map(|()| random.u8(..8) == 0);
        let flags = Flags { ignore_case, dot_all, extended };
        let Ok(regex) = Regex::new(&String::from_utf8_lossy(source), flags) else { return false };
        check(&regex, subject, false);
        check(&regex, &overwritten(subject, random), random.bool());
        true
    })
}

#[test]
fn every_matcher_of_a_mutated_regex_agrees() {
    run_briefly(fuzz, 800);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
