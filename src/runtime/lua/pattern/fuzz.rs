//! Mutated patterns and subjects: the results are those of Lua's own matcher, and the budget ends a long search.

use mlua::{BString, Function, Lua};

use super::tests::SURVEY;
use super::{Pattern, install};
use crate::runtime::lua::budget::Budget;
use crate::testing::fuzz::{GoOn, check_mutations, pattern_and_subject, run_briefly, run_for_a_while};

const SAMPLES: [&str; 5] = [
    "([%w.]+)@([%w.]+)~aaa.bbb aab@b.c a@",
    "^(%S-)%s*()[]a-c%]]?$~aab  ]",
    "%f[%w](a*)b-%1[^%d-]~aabaab aba1 abax",
    "%b()%.(.-)%d+x~(a(b)).aa11a11x",
    "a*[ab]-a+(b?)c~aaabaaab aabac",
];

fn survey(budget: Option<u64>) -> (Function, Lua) {
    let lua = Lua::new();
    budget.inspect(|&budget| install(&lua, Budget::install(&lua, budget).unwrap(), 1 << 20).unwrap());
    (lua.load(SURVEY).eval().unwrap(), lua)
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    let own = survey(None);
    let counted = survey(Some(u64::MAX));
    check_mutations(seed, go_on, &SAMPLES, |_, input, random| {
        let (pattern, subject) = pattern_and_subject(input);
        let arguments = (BString::from(subject), BString::from(pattern), random.bool().then(|| random.i64(-9..10)));
        let call = |(survey, _): &(Function, Lua)| survey.call::<BString>(arguments.clone()).ok();
        // The cache refuses a longer pattern before it is compiled.
        let is_valid = pattern.len() <= 64 << 10 && Pattern::new(pattern, true).is_ok();
        // The time of Lua's own matcher is the subject's length to the power of the repetitions.
        let is_slow = input.len() > 64 || pattern.iter().filter(|byte| b"*+-?".contains(byte)).count() > 4;
        // Lua's manual gives no meaning to a range that ends in an escape, as in `[a-%%]`.
        let is_undefined = pattern.windows(3).any(|bytes| matches!(bytes, b"-%%" | b"-%]"));
        if is_slow || is_undefined {
            call(&survey(Some(100_000)));
        } else {
            // Lua finds a mistake only once a match gets as far as it.
            assert_eq!(call(&counted), is_valid.then(|| call(&own)).flatten(), "from {:?}", arguments.2);
        }
        is_valid
    })
}

#[test]
fn mutated_patterns_match_as_in_lua() {
    run_briefly(fuzz, 1000);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
