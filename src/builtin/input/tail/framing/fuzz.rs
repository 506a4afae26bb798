//! Mutated files in every encoding: conversion gives valid text, and records do not depend on where blocks end.

use std::path::Path;

use super::*;
use crate::event::Entries;
use crate::metrics::Counters;
use crate::plugin::Parsed;
use crate::testing::fuzz::{GoOn, check_mutations, run_briefly, run_for_a_while};
use crate::testing::{NOW, Rig, TAG};
use crate::text::{Encoding, Replace};

const TEXT: &str = "\u{feff}S1 é\r\n at 日本語 ｱ;\n\nS2 Ж 한\u{a0a}\n🙂 ~\\;\nS";
/// One for each kind of `Framing`.
const PARSERS: [&str; 3] = [
    "@type none",
    "@type multiline\nformat_firstline /^S/\nformat1 /^(?<message>[^!]*)\\z/",
    "@type multiline\nformat1 /\\A(?<message>[^;]*);/",
];

fn converted(bytes: &[u8], from: Encoding, to: Encoding) -> Vec<u8> {
    let mut out = Vec::new();
    from.transcode(bytes, to, Replace::ALL, &mut out).unwrap();
    assert!(to.is_valid(&out), "{from} to {to}");
    out
}

fn records(framer: &mut Framer, bytes: &[u8], encoding: Encoding, ends: impl Iterator<Item = usize>) -> Entries {
    let mut partial = PartialRecord::default();
    let mut out = Parsed::new(TAG.into(), NOW);
    let mut start = 0;
    for end in ends.chain([bytes.len()]) {
        let lines = EncodedLines { bytes: &bytes[start..end], encoding, path: Path::new("a.log") };
        framer.parse_lines(lines, &mut partial, &mut out);
        start = end;
    }
    framer.flush(&mut partial, &mut out);
    out.entries
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    let rig = Rig::new();
    let framer =
        |parser, max_line_size| Framer::new(rig.build(parser).unwrap(), max_line_size, true, Counters::default());
    let mut framers = Vec::from_iter(PARSERS.iter().flat_map(|parser| [framer(parser, 30), framer(parser, 1 << 20)]));
    // UTF-8 has paths of its own, so it is tried more often.
    let encodings = Vec::from_iter(Encoding::all().chain([Encoding::UTF_8; 20]));
    let samples = Vec::from_iter(encodings.iter().map(|&to| converted(TEXT.as_bytes(), Encoding::UTF_8, to)));
    check_mutations(seed, go_on, &samples, |index, input, random| {
        let encoding = encodings[index];
        assert!(encoding.characters(input).flat_map(|(Ok(bytes) | Err(bytes))| bytes).eq(input), "{encoding}");
        converted(input, encoding, *random.choice(&encodings).unwrap());
        if let Ok(encoding) = Encoding::named(encoding.name()) {
            let framer = random.choice(&mut framers).unwrap();
            let in_blocks = records(framer, input, encoding, encoding.line_ends(input).filter(|_| random.bool()));
            assert_eq!(in_blocks, records(framer, input, encoding, std::iter::empty()), "{encoding}");
        }
        encoding.transcode(input, Encoding::UTF_16LE, Replace::default(), &mut Vec::new()).is_ok()
    })
}

#[test]
fn mutated_files_give_the_same_records_in_any_blocks() {
    run_briefly(fuzz, 1500);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
