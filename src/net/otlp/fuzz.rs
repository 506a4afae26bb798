//! Mutated requests in both encodings: what is accepted becomes valid JSON within its limit, and can be sent on.

use super::tests::generate;
use super::*;
use crate::testing::fuzz::{GoOn, check_mutations, run_briefly, run_for_a_while};

fn converted(convert: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    let result = convert(&mut out);
    assert!(result.is_ok() || out.is_empty());
    result.map(|()| out)
}

fn samples(random: &mut fastrand::Rng) -> Vec<(Signal, Encoding, Vec<u8>)> {
    let mut samples = Vec::new();
    for signal in Signal::ALL.repeat(8) {
        let mut protobuf = Vec::new();
        while !(100..600).contains(&protobuf.len()) {
            protobuf.clear();
            // A start at this depth leaves few levels, which keeps the request short.
            generate(Message::Request(signal), 5, random, &mut protobuf);
        }
        samples.push((signal, Encoding::Json, converted(|out| to_json(signal, &protobuf, usize::MAX, out)).unwrap()));
        samples.push((signal, Encoding::Protobuf, protobuf));
    }
    samples
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    let samples = samples(&mut fastrand::Rng::with_seed(seed));
    check_mutations(seed, go_on, &Vec::from_iter(samples.iter().map(|(.., body)| body)), |index, input, _| {
        let (signal, encoding, _) = samples[index];
        PartialSuccess::read(encoding, input);
        status_message(encoding, input);
        let message =
            |encoding, body: &[u8], limit| converted(|out| to_record_message(signal, encoding, body, limit, out));
        let Ok(first) = message(encoding, input, usize::MAX) else { return false };
        serde_json::from_str::<serde::de::IgnoredAny>(str::from_utf8(&first).unwrap()).unwrap();
        assert_eq!(message(encoding, input, first.len() - 1), Err(Error::TooLarge));
        let protobuf = converted(|out| to_protobuf(signal, &first, out)).unwrap();
        converted(|out| to_json(signal, &protobuf, usize::MAX, out)).unwrap();
        // The first conversion may leave a zero, such as a number that was cut to 32 bits, which the second omits.
        let second = message(Encoding::Json, &first, usize::MAX).unwrap();
        assert_eq!(message(Encoding::Json, &second, second.len()).as_ref(), Ok(&second));
        true
    })
}

#[test]
fn a_mutated_request_is_refused_or_can_be_sent_on() {
    run_briefly(fuzz, 600);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
