//! What fuzz tests share: mutations of a sample, the loop that tries them, a watch on allocations, and a long run that
//! names the input behind a panic or a hang.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Given a seed, tries inputs while the callback allows, and returns how many were accepted and how many refused.
type Fuzzer = fn(u64, GoOn<'_>) -> (u64, u64);
pub type GoOn<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

/// At this length, work that grows with the square of the input shows as the slowest input, or as a hang.
const LONG_INPUT: usize = 256 << 10;
/// Long inputs are slow, so they are rare, and a quick test ends before the first one.
const ROUNDS_PER_LONG_INPUT: u64 = 5000;

const SYMBOLS: &str = "<>/\"'`#{}[]()\\ \t\r\n\0é\u{3000}1,:*&!-|?@$%.";

pub fn mutated(seed: impl AsRef<[u8]>, random: &mut fastrand::Rng) -> Vec<u8> {
    let seed = seed.as_ref();
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..6) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..12));
        let from = random.usize(..seed.len());
        let borrowed = &seed[from..seed.len().min(from + random.usize(1..30))];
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

/// Changes up to two bytes. The length stays, so the lengths and offsets in the input mostly stay right.
pub fn overwritten(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..random.usize(..3).min(sample.len()) {
        let at = random.usize(..bytes.len());
        bytes[at] = match random.u8(..4) {
            0 => random.u8(..),
            1 => bytes[at] ^ 1 << random.u8(..8),
            2 => random.u8(b'0'..=b'9'),
            _ => sample[random.usize(..sample.len())],
        };
    }
    bytes
}

fn lengthened(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let start = random.usize(..sample.len());
    let most = if random.bool() { 4 } else { 200 };
    let part = &sample[start..sample.len().min(start + random.usize(1..most))];
    [&sample[..start], &part.repeat(LONG_INPUT / part.len()), &sample[start..]].concat()
}

/// Gives `check` the index of a sample and a mutation of it, while `go_on` allows. `check` returns whether the input was
/// accepted. An accepted input is mutated further, which reaches inputs that are far from every sample.
pub fn check_mutations(
    seed: u64,
    go_on: GoOn<'_>,
    samples: &[impl AsRef<[u8]>],
    mut check: impl FnMut(usize, &[u8], &mut fastrand::Rng) -> bool,
) -> (u64, u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut last_accepted = Vec::from_iter(samples.iter().map(|sample| sample.as_ref().to_vec()));
    let mut accepted = 0;
    let mut refused = 0;
    loop {
        let index = random.usize(..samples.len());
        let sample = if random.u8(..3) == 0 { samples[index].as_ref() } else { &last_accepted[index] };
        let input = match random.bool() {
            _ if (accepted + refused + 1) % ROUNDS_PER_LONG_INPUT == 0 => lengthened(sample, &mut random),
            true => mutated(sample, &mut random),
            false => overwritten(sample, &mut random),
        };
        if !go_on(&input) {
            return (accepted, refused);
        }
        let (is_accepted, largest) = largest_allocation(|| check(index, &input, &mut random));
        // The fixed part allows for buffers that are reserved ahead.
        assert!(largest <= (4 << 20) + 64 * input.len(), "{largest} bytes were allocated at once");
        *if is_accepted { &mut accepted } else { &mut refused } += 1;
        if is_accepted && (1..=2 * samples[index].as_ref().len() + 32).contains(&input.len()) && random.u8(..32) > 0 {
            last_accepted[index] = input;
        } else if is_accepted {
            last_accepted[index] = samples[index].as_ref().to_vec();
        }
    }
}

/// Splits an input such as `PATTERN~SUBJECT` at its first tilde.
pub fn pattern_and_subject(input: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'~', input).map_or((input, input), |at| (&input[..at], &input[at + 1..]))
}

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

/// Runs `step`, and also returns the most bytes that it asked Rust's allocator for at once.
pub fn largest_allocation<T>(step: impl FnOnce() -> T) -> (T, usize) {
    LARGEST.set(0);
    (step(), LARGEST.get())
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: every call goes to the system's allocator as it is, and `LARGEST` neither allocates nor has a destructor.
#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(size));
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs with a fixed seed. Fails if nearly all inputs have the same outcome, since they then test little.
pub fn run_briefly(fuzz: Fuzzer, rounds: u64) {
    let mut left = 0..rounds;
    let (accepted, refused) = fuzz(1, &mut |_| left.next().is_some());
    assert!(accepted.min(refused) > rounds / 20, "{accepted} accepted, {refused} refused");
}

/// The CPU time of this thread. Unlike the clock, it does not count the time in which a busy host ran other work.
fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Runs for `TAILFWD_FUZZ_SECONDS`.
pub fn run_for_a_while(fuzz: Fuzzer) {
    let seconds = std::env::var("TAILFWD_FUZZ_SECONDS").map_or(10, |seconds| seconds.parse().unwrap());
    let (end, seed) = (Instant::now() + Duration::from_secs(seconds), fastrand::u64(..));
    let (sender, inputs) = mpsc::channel();
    let fuzzer = std::thread::spawn(move || {
        fuzz(seed, &mut |input| sender.send((input.to_vec(), cpu_time())).is_ok() && Instant::now() < end)
    });
    let mut last = Vec::new();
    let mut last_start = Duration::ZERO;
    let mut slowest = (Duration::ZERO, Vec::new());
    let silence = loop {
        match inputs.recv_timeout(Duration::from_secs(30)) {
            Ok((input, start)) => {
                let elapsed = start - std::mem::replace(&mut last_start, start);
                slowest = slowest.max((elapsed, std::mem::replace(&mut last, input)));
            }
            Err(silence) => break silence,
        }
    };
    let culprit = format!("seed {seed}, input \"{}\"", last.escape_ascii());
    assert_eq!(silence, mpsc::RecvTimeoutError::Disconnected, "a hang: {culprit}");
    let (accepted, refused) = fuzzer.join().expect(&culprit);
    println!("seed {seed}: {accepted} accepted, {refused} refused");
    let (elapsed, input) = slowest;
    let start = input[..input.len().min(1000)].escape_ascii();
    println!("the slowest input took {elapsed:.1?} of CPU for {} bytes: \"{start}\"", input.len());
}
