//! What fuzz tests share: mutations of a sample, and a long run that names the input behind a panic or a hang.

use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Given a seed, tries inputs while the callback allows, and returns how many were accepted and how many refused.
type Fuzzer = fn(u64, &mut dyn FnMut(&[u8]) -> bool) -> (u64, u64);

const SYMBOLS: &str = "<>/\"'`#{}[]()\\ \t\r\n\0é\u{3000}1,:*&!-|?@$%.";

pub fn mutated(seed: &str, random: &mut fastrand::Rng) -> Vec<u8> {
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

/// Runs for `TAILFWD_FUZZ_SECONDS`.
pub fn run_for_a_while(fuzz: Fuzzer) {
    let seconds = std::env::var("TAILFWD_FUZZ_SECONDS").map_or(10, |seconds| seconds.parse().unwrap());
    let (end, seed) = (Instant::now() + Duration::from_secs(seconds), fastrand::u64(..));
    let (sender, inputs) = mpsc::channel();
    let fuzzer = std::thread::spawn(move || {
        fuzz(seed, &mut |input| sender.send(input.to_vec()).is_ok() && Instant::now() < end)
    });
    let mut last = Vec::new();
    let silence = loop {
        match inputs.recv_timeout(Duration::from_secs(30)) {
            Ok(input) => last = input,
            Err(silence) => break silence,
        }
    };
    let culprit = format!("seed {seed}, input \"{}\"", last.escape_ascii());
    assert_eq!(silence, mpsc::RecvTimeoutError::Disconnected, "a hang: {culprit}");
    let (accepted, refused) = fuzzer.join().expect(&culprit);
    println!("seed {seed}: {accepted} accepted, {refused} refused");
}
