//! Mutates configurations in all three grammars, and looks for a panic or a hang.
//!
//! `TAILFWD_FUZZ_SECONDS=300 cargo test --lib config::load::fuzz -- --ignored --nocapture`

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::*;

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
const SYMBOLS: &str = "<>/\"'`#{}[]()\\ \t\r\n\0é\u{3000}1,:*&!-|?@$%.";

fn mutated(seed: &str, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = seed.as_bytes().to_vec();
    for _ in 0..random.usize(1..6) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..12));
        let from = random.usize(..seed.len());
        let borrowed = &seed.as_bytes()[from..seed.len().min(from + random.usize(1..30))];
        let (range, new) = match random.u8(..12) {
            0 => (start..bytes.len(), Vec::new()),
            1 => (start..start, vec![random.u8(..)]),
            2 => (start..start, borrowed.repeat(random.usize(..200))),
            3..6 => (start..end, Vec::new()),
            6..8 => (start..end, borrowed.to_vec()),
            _ => (start..start, random.choice(SYMBOLS.chars().collect::<Vec<_>>()).unwrap().to_string().into_bytes()),
        };
        bytes.splice(range, new);
    }
    bytes
}

/// Tries mutations while `go_on` allows, and returns how many loaded and how many were refused.
fn fuzz(seed: u64, mut go_on: impl FnMut(&[u8]) -> bool) -> (u64, u64) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("part"), "key: value\n").unwrap();
    let (mut random, mut loaded, mut refused) = (fastrand::Rng::with_seed(seed), 0, 0);
    for (sample, v0, yaml) in [(V1, false, false), (V0, true, false), (YAML, false, true)].into_iter().cycle() {
        let bytes = mutated(sample, &mut random);
        if !go_on(&bytes) {
            break;
        }
        let mut pretend = |_: &str| Ok("output\n".into());
        let mut loader = Loader::new(Options { v0, yaml, ..Options::default() }, &mut pretend);
        // Whatever an include names, it gets the one file of the folder.
        loader.find = |_, including_file| Ok(vec![including_file.with_file_name("part")]);
        match loader.top_level(&clean(&bytes, UTF_8), &folder.path().join("main"), &mut Draft::root()) {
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
    let (loaded, refused) = fuzz(1, |_| rounds.next().is_some());
    assert!(loaded > 100 && refused > 100, "{loaded} loaded, {refused} refused");
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    let seconds = std::env::var("TAILFWD_FUZZ_SECONDS").map_or(10, |seconds| seconds.parse().unwrap());
    let (end, seed) = (Instant::now() + Duration::from_secs(seconds), fastrand::u64(..));
    let (sender, inputs) = mpsc::channel();
    let fuzzer =
        std::thread::spawn(move || fuzz(seed, |input| sender.send(input.to_vec()).is_ok() && Instant::now() < end));
    let mut last = Vec::new();
    let silence = loop {
        match inputs.recv_timeout(Duration::from_secs(30)) {
            Ok(input) => last = input,
            Err(silence) => break silence,
        }
    };
    let culprit = format!("seed {seed}, input \"{}\"", last.escape_ascii());
    assert_eq!(silence, mpsc::RecvTimeoutError::Disconnected, "a hang: {culprit}");
    let (loaded, refused) = fuzzer.join().expect(&culprit);
    println!("seed {seed}: {loaded} loaded, {refused} refused");
}
