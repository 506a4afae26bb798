//! Compares the interpreter with a real Ruby 3.1, on every method with every kind of receiver and argument.
//!
//! `cargo test --lib expression::tests::against_ruby -- --ignored --nocapture`. `TAILFWD_SEED` chooses other samples, and
//! `UPDATE_RESULTS=1` stores a part of Ruby's results in `sampled.txt`, for the tests that need no Ruby.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::process::Command;

use super::differences::documented;
use super::samples::{self, Sample};
use super::{RECORD, TimeAs, outcome, results};

/// What Ruby makes of each line of code.
fn in_ruby<'a>(code: impl Iterator<Item = &'a str>, zone: Option<&str>) -> Vec<String> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(code.map(|line| format!("{line}\n")).collect::<String>().as_bytes()).unwrap();
    input.rewind().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/ruby/expression/tests/evaluate.rb");
    let mut ruby = Command::new("ruby");
    let output =
        ruby.args(["-EUTF-8", script, RECORD]).envs(zone.map(|zone| ("TZ", zone))).stdin(input).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).split_terminator('\n').map(String::from).collect()
}

#[test]
#[ignore = "needs Ruby 3.1"]
fn stored_results_hold_against_ruby() {
    let found = in_ruby(results().map(|(code, _)| code), None);
    let differences: Vec<_> = results().zip(&found).filter(|((_, stored), found)| stored != found).collect();
    assert!(found.len() == results().count() && differences.is_empty(), "{differences:#?}");
}

#[test]
#[ignore = "needs Ruby 3.1"]
fn every_method_holds_against_ruby() {
    let seed = std::env::var("TAILFWD_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut counts = BTreeMap::<_, usize>::new();
    let mut ran = Vec::new();
    for sample in samples::all(seed) {
        // Ruby is spared the code that reaches a limit, since it has no such limits.
        match outcome(&sample.code, TimeAs::Time) {
            here if here.starts_with("refused") => *counts.entry("refused at load").or_default() += 1,
            here if here.starts_with("stopped") && !here.contains("not supported for") => {
                *counts.entry("at a limit").or_default() += 1
            }
            here => ran.push((sample, here)),
        }
    }
    let wanted = in_ruby(ran.iter().map(|(sample, _)| sample.code.as_str()), None);
    assert_eq!(wanted.len(), ran.len());
    let mut equal = Vec::new();
    let mut differences = Vec::new();
    for ((sample, here), ruby) in ran.iter().zip(&wanted) {
        if here == ruby {
            equal.push((sample, ruby.as_str()));
        } else if let Some(reason) = documented(sample, ruby, here) {
            *counts.entry(reason).or_default() += 1;
        } else {
            differences.push(format!("{}\t{}\t{ruby}\t{here}", sample.subject, sample.code));
        }
    }
    println!("{} equal, {} different, and {counts:#?}", equal.len(), differences.len());
    assert!(equal.len() > 100_000 && differences.is_empty(), "subject\tcode\tRuby\there\n{}", differences.join("\n"));
    if std::env::var_os("UPDATE_RESULTS").is_some() {
        store(equal);
    }
}

/// Stores some results of each subject, mostly values, that hold in any time zone and read no file.
fn store(mut results: Vec<(&Sample, &str)>) {
    fastrand::Rng::with_seed(1).shuffle(&mut results);
    let mut chosen = BTreeMap::<_, Vec<_>>::new();
    for (Sample { subject, code }, result) in results {
        let is_error = result.starts_with("raises");
        let most = if subject.contains('«') { 30 } else { 5 } / if is_error { 5 } else { 1 };
        let kept = chosen.entry((subject, is_error)).or_default();
        let is_new = !kept.iter().any(|&(_, known)| known == result);
        if is_new
            && kept.len() < most
            && code.len() + result.len() < 170
            && !code.contains(".open")
            && result != "raises NoMethodError"
        {
            kept.push((code.as_str(), result));
        }
    }
    let chosen: Vec<_> = chosen.into_values().flatten().collect();
    let elsewhere = in_ruby(chosen.iter().map(|&(code, _)| code), Some("America/St_Johns"));
    let mut text = String::from("# Written by against_ruby.rs: code, and what Ruby 3.1 made of it.\n\n");
    for ((code, result), _) in chosen.iter().zip(&elsewhere).filter(|((_, result), elsewhere)| result == elsewhere) {
        text += &format!("{code}  #=> {result}\n");
    }
    std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/src/ruby/expression/tests/sampled.txt"), text).unwrap();
}
