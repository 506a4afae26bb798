//! Mutates configurations in all three grammars, and the selectors in them, and looks for a panic or a hang.
//!
//! `TAILFWD_FUZZ_SECONDS=300 cargo test --lib config::load::fuzz -- --ignored --nocapture`

use super::*;
use crate::config::TagPattern;
use crate::config::matcher::MessageMatcher;
use crate::event::Accessor;
use crate::testing::entries;
use crate::testing::fuzz::{mutated, run_for_a_while};

const V1: &str = r##"# remark
<source>
  @type tail
  "a key" 'it\'s'
  tag "a.#{ENV['UNSET'] || "b#{1 + 2}"}\n\
 #{`echo`.strip}"
  keys ["a", # remark
    {"b": #{1}, "c": "#{'d'}"}] # remark
  usual "#{use_default}"
  <parse "x">
    @include part
  </parse>
</source>
"##;
const V0: &str =
    "include part\n<match a.**> # remark\n  type file\n  <include part />\n  <b>\n k \"v\n</b>\n</match>\n";
const YAML: &str = r##"base: &base {a: 1, b: [x, "y"]}
system: !include part
config:
  - label:
      $name: '@L'
      config:
        - match:
            $tag: [a, b]
            <<: [*base]
            text: |
              one
            types: !fluent/json {n: !fluent/s "#{1 + 1}"}
            store:
              - $type: null
              - ? k
                : !!str 1
"##;
/// A tag pattern, a record accessor and a `message_matcher`.
const SELECTORS: [&str; 3] = [
    r"a.** **.{b,c.{*,\d}} /a\.(b)+/",
    r#"$.a[-1]['b c']["d"]"#,
    r#"(Fields[a][0] >= 1.5 || a.b != 'x\'' && Tag =~ /^a\/?/i) && Timestamp < "2026-01-31T09:00:00Z" || c == NIL"#,
];

/// Reads the text as each kind of selector, and applies those that are valid.
fn select(text: &str) {
    let entries = entries(&[serde_json::json!({"a": [2, {"b c": {"d": "é"}}]})]);
    let event = entries.iter().next().unwrap();
    drop(TagPattern::new(text).map(|pattern| pattern.try_match("a.b.c")));
    drop(text.parse().map(|accessor: Accessor| accessor.get(event.record)));
    let mut section = parse("", "main").unwrap();
    section.set("message_matcher", text);
    match MessageMatcher::read(section.untracked()) {
        Ok(matcher) => drop(matcher.unwrap().matches("a.b.c", event)),
        Err(error) => assert!(error.render().contains("message_matcher"), "{error:?}"),
    }
}

/// Tries mutations while `go_on` allows, and returns how many loaded and how many were refused.
fn fuzz(seed: u64, go_on: &mut dyn FnMut(&[u8]) -> bool) -> (u64, u64) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("part"), "key: value\n").unwrap();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut loaded = 0;
    let mut refused = 0;
    for (sample, v0, yaml) in [(V1, false, false), (V0, true, false), (YAML, false, true)].into_iter().cycle() {
        if yaml {
            let selector = mutated(random.choice(SELECTORS).unwrap(), &mut random);
            if !go_on(&selector) {
                break;
            }
            select(&String::from_utf8_lossy(&selector));
        }
        let bytes = mutated(sample, &mut random);
        if !go_on(&bytes) {
            break;
        }
        let mut pretend = |_: &str| Ok("output\n".into());
        let mut loader = Loader::new(Options { v0, yaml, ..Options::default() }, &mut pretend);
        // Whatever an include names, it gets the one file of the folder.
        loader.find = |_, including_file| Ok(vec![including_file.with_file_name("part")]);
        match top_level(&mut loader, &clean(&bytes, UTF_8), &folder.path().join("main"), &mut SectionBuilder::root()) {
            Ok(()) => loaded += 1,
            Err(error) => {
                assert!(error.render().contains(&error.place.to_string()), "{error:?}");
                refused += 1;
            }
        }
    }
    (loaded, refused)
}

#[test]
fn mutated_files_are_loaded_or_refused_with_a_place() {
    let mut rounds = 0..3000;
    let (loaded, refused) = fuzz(1, &mut |_| rounds.next().is_some());
    assert!(loaded > 100 && refused > 100, "{loaded} loaded, {refused} refused");
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
