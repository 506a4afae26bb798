//! What fuzz tests share: mutations of a sample, a watch on allocations, and a long run that names the input behind a
//! panic or a hang.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Given a seed, tries inputs while the callback allows, and returns how many were accepted and how many refused.
type Fuzzer = fn(u64, &mut dyn FnMut(&[u8]) -> bool) -> (u64, u64);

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
