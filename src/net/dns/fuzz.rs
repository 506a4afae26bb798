//! Mutated responses: no more answers than were declared, and no name longer than the protocol allows.

use super::tests::response;
use super::*;
use crate::testing::fuzz::{GoOn, check_mutations, run_briefly, run_for_a_while};

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    let query = query("_f._tcp.logs.test", TYPE_SRV).unwrap();
    let mut addresses = response(&query, &[1]);
    addresses[7] = 3;
    for (kind, length) in [(TYPE_A, 4), (TYPE_AAAA, 16)] {
        addresses.extend([0xc00c, kind, 1, 0, 60, length].map(u16::to_be_bytes).concat());
        addresses.extend(vec![1; length.into()]);
    }
    check_mutations(seed, go_on, &[response(&query, &[1, 2, 3]), addresses], |_, input, _| {
        let Ok(answers) = answers(input, query.len()) else { return false };
        assert!(answers.len() <= number(input, 6).unwrap_or(0).into());
        for answer in answers {
            assert!(!matches!(answer, Answer::Service(record) if record.target.len() > MAX_NAME_LENGTH));
        }
        true
    })
}

#[test]
fn a_mutated_response_has_bounded_answers() {
    run_briefly(fuzz, 4000);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
