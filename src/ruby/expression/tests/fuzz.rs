//! Mutates and recombines expressions, runs those that parse, and looks for a panic or a hang.
//!
//! `TAILFWD_FUZZ_SECONDS=300 cargo test --lib expression::tests::fuzz -- --ignored --nocapture`

use fastrand::Rng;

use super::*;
use crate::testing::fuzz::{mutated, run_for_a_while};

const VALUES: &str = "nil true 0 1 -1 3 64 2**31 2**63-1 -2**63 2**126 0.5 -1e300 0.0/0 1.0/0 '' 'a' 'é,b' '%s' '+09:00' \
    \"\\xff\" :a /(a)|/ [] [1,[2]] {} 1..2 -1.. 'a'..'b' record record['list'] record['h'] tag time String \
    time.to_date tag.match(/(b)/) URI('a://b')";

/// A chain of calls with awkward receivers and arguments, which mutation alone would seldom reach.
fn chain(names: &[&str], random: &mut Rng) -> String {
    let values: Vec<_> = VALUES.split(' ').collect();
    let mut code = format!("({})", values[random.usize(..values.len())]);
    for _ in 0..random.usize(1..3) {
        let arguments: Vec<_> = (0..random.usize(..3)).map(|_| values[random.usize(..values.len())]).collect();
        let block = ["", "", "", "", " { |a, b| a }", " { |a, b| record.clear; b }"][random.usize(..6)];
        code += &format!(".{}({}){block}", names[random.usize(..names.len())], arguments.join(", "));
    }
    code
}

/// Tries inputs while `go_on` allows, and returns how many ran and how many were refused.
fn fuzz(seed: u64, go_on: &mut dyn FnMut(&[u8]) -> bool) -> (u64, u64) {
    let (samples, names): (Vec<_>, Vec<_>) =
        (results().map(|(code, _)| code).collect(), methods::reference::names().collect());
    let (mut random, mut ran, mut refused) = (Rng::with_seed(seed), 0, 0);
    loop {
        let code = match random.bool() {
            true => String::from_utf8_lossy(&mutated(samples[random.usize(..samples.len())], &mut random)).into(),
            false => chain(&names, &mut random),
        };
        if !go_on(code.as_bytes()) {
            return (ran, refused);
        }
        assert!(interpolation_length(&code).is_none_or(|length| code[length..].starts_with('}')), "{code}");
        let Ok(expression) = compile(&code) else {
            refused += 1;
            continue;
        };
        drop(run(&expression, if random.bool() { TimeAs::Time } else { TimeAs::EventTime }));
        ran += 1;
    }
}

#[test]
fn any_code_runs_or_is_refused() {
    let mut rounds = 0..3000;
    let (ran, refused) = fuzz(1, &mut |_| rounds.next().is_some());
    assert!(ran > 100 && refused > 100, "{ran} ran, {refused} refused");
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_code_panics_or_hangs() {
    run_for_a_while(fuzz);
}
