//! Mutates streams in both framings. Looks for a panic, a hang, unbounded buffering, an invalid event, and for a result
//! that depends on how the stream was split into reads.
//!
//! `TAILFWD_FUZZ_SECONDS=300 cargo test --lib syslog::fuzz -- --ignored --nocapture`

use super::*;
use crate::builtin::input::socket::framing::tests::frames;
use crate::builtin::input::socket::{Interpret, SenderFields};
use crate::event::{Text, decode};
use crate::plugin::Parsed;
use crate::testing::fuzz::{mutated, run_for_a_while};
use crate::testing::{NOW, Rig, TAG};

const MESSAGES: [&str; 4] = [
    "<38>Mar  5 06:07:08 web1 sshd[4021]: Accepted publickey",
    r#"<134>1 2023-11-15T07:13:21.654321+09:00 web2 shop - - [req@1 path="/a\]b"] échec"#,
    "<999>1 - - - - - -",
    r#"<18446744073709551615>[{"n":1},2]"#,
];
const SECTIONS: [&str; 4] = [
    "<parse>\nmessage_format auto\n</parse>",
    "facility_key f\nseverity_key host\n<parse>\nmessage_format auto\nparser_engine string\n</parse>",
    "allow_without_priority true\n<parse>\nwith_priority false\n</parse>",
    "emit_unmatched_lines true\n<parse>\n@type json\n</parse>",
];

fn messages(rig: &Rig, body: &str) -> SyslogMessages {
    let root = config::parse(&format!("<source>\ntag t\n{body}\n</source>\n"), "test.conf").unwrap();
    let section = &root.children[0];
    SyslogMessages::new(&section.untracked().parse().unwrap(), None, &Setup::new(section.untracked(), rig)).unwrap()
}

fn fuzz(seed: u64, goes_on: &mut dyn FnMut(&[u8]) -> bool) -> (u64, u64) {
    let rig = Rig::new();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut accepted = 0;
    let mut refused = 0;
    let mut interpreters = SECTIONS.map(|body| messages(&rig, body));
    let samples = [
        (StreamFraming::OctetCounted, MESSAGES.map(|message| format!("{} {message}", message.len())).concat(), ""),
        (StreamFraming::delimited("\n"), MESSAGES.join("\n"), ".\n"),
        (StreamFraming::delimited("\r\n"), MESSAGES.join("\r\n"), ".\r\n"),
    ];
    loop {
        let (framing, sample, end) = random.choice(&samples).unwrap();
        let stream = [&mutated(sample, &mut random), end.as_bytes()].concat();
        if !goes_on(&stream) {
            return (accepted, refused);
        }
        let limit = random.choice([60, 100, 1 << 20]).unwrap();
        let (found, is_valid) = frames(framing, limit, &stream, usize::MAX);
        assert_eq!(frames(framing, limit, &stream, random.usize(1..40)), (found.clone(), is_valid));
        *if is_valid { &mut accepted } else { &mut refused } += 1;

        let [mut draft, mut out] = [0, 0].map(|scratch| Parsed::with_capacity(TAG.into(), NOW, scratch));
        let interpreter = &mut interpreters[random.usize(..SECTIONS.len())];
        for message in found.iter().flatten() {
            interpreter.interpret(Text::new(message), &SenderFields::default(), &mut draft, &mut out);
        }
        for (_, entries) in out.into_parts() {
            let valid = decode::valid_prefix(entries.bytes());
            assert_eq!((valid.length, valid.count), (entries.bytes().len(), entries.count()));
        }
    }
}

#[test]
fn a_few_mutations_are_survived() {
    let mut rounds = 0..2000;
    let (accepted, refused) = fuzz(1, &mut |_| rounds.next().is_some());
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
