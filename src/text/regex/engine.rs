//! A safe wrapper around PCRE2.
//!
//! The `pcre2` crate lacks callouts and a limit for each match, which are needed to bound the time of a search. It also
//! lacks nested character classes. So this file calls the C library directly.
//!
//! A *slot* is the index of a capture group, where 0 is the whole match.
//!
//! Every pointer here is owned by one value, is not null, and is freed only when that value is dropped.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::LazyLock;

use pcre2_sys::*;

use super::memo::Memo;

/// The budget that each callout is charged. Scanning one byte costs 1.
pub const CALLOUT_COST: u64 = 16;
/// The callout before a back-reference has the group's slot as its number. This flag is added if case is ignored.
pub const IGNORES_CASE: usize = 128;
/// The JIT stack for each byte of the subject, clamped to `MIN_STACK..=MAX_STACK`. Only pages in use take memory.
const STACK_PER_BYTE: usize = 512;
const MIN_STACK: usize = 1 << 20;
const MAX_STACK: usize = 256 << 20;

/// Nested classes need PCRE2 10.45. `cargo install` links the host's library if there is one, which may be older.
pub static HAS_NESTED_CLASSES: LazyLock<bool> =
    LazyLock::new(|| Program::<false>::with_options("", PCRE2_ALT_EXTENDED_CLASS).is_ok());

/// The start of `pcre2_callout_block`, which `pcre2-sys` leaves out. New versions of the library only append fields.
#[repr(C)]
struct CalloutBlock {
    _version: u32,
    /// The slot of the back-reference that follows or, in a memoized pattern, the memoization point's number, or else
    /// 0.
    number: u32,
    /// The slots from this index on are unset.
    capture_top: u32,
    _capture_last: u32,
    offsets: *const [usize; 2],
    _mark: *const c_void,
    subject: *const u8,
    subject_length: usize,
    start_match: usize,
    current_position: usize,
}

type Callout = unsafe extern "C" fn(*const CalloutBlock, *mut c_void) -> c_int;

unsafe extern "C" {
    fn pcre2_set_callout_8(context: *mut pcre2_match_context_8, callout: Option<Callout>, data: *mut c_void) -> c_int;
}

/// A compiled pattern paired with its subject, so that a pattern compiled for UTF-8 can only be given a `&str`.
#[derive(Clone, Copy)]
pub enum Search<'a> {
    Bytes(&'a Program<false>, &'a [u8]),
    Unicode(&'a Program<true>, &'a str),
}

pub struct Program<const UNICODE: bool> {
    code: NonNull<pcre2_code_8>,
    /// A host may forbid executable memory, and then the interpreter runs.
    is_jit_compiled: bool,
}

// SAFETY: PCRE2 only reads a compiled pattern, from any thread. The JIT, which writes, needs `self` by value.
unsafe impl<const UNICODE: bool> Send for Program<UNICODE> {}
unsafe impl<const UNICODE: bool> Sync for Program<UNICODE> {}

impl<const UNICODE: bool> Program<UNICODE> {
    pub fn compile(pattern: &str) -> Result<Self, String> {
        let options = PCRE2_MULTILINE | PCRE2_DUPNAMES | PCRE2_NEVER_BACKSLASH_C;
        let options = options | if *HAS_NESTED_CLASSES { PCRE2_ALT_EXTENDED_CLASS } else { 0 };
        Self::with_options(pattern, options)
    }

    fn with_options(pattern: &str, options: u32) -> Result<Self, String> {
        let options = options | if UNICODE { PCRE2_UTF } else { PCRE2_NEVER_UTF };
        let mut error = 0;
        let mut offset = 0;
        let mut message = [0; 256];
        // SAFETY: each pointer comes with the length of what it points to, and none is kept.
        unsafe {
            let code = pcre2_compile_8(pattern.as_ptr(), pattern.len(), options, &mut error, &mut offset, null_mut());
            NonNull::new(code).map(|code| Self { code, is_jit_compiled: false }).ok_or_else(|| {
                let length = pcre2_get_error_message_8(error, message.as_mut_ptr(), message.len());
                String::from_utf8_lossy(&message[..length.max(0) as usize]).into_owned()
            })
        }
    }

    pub fn jit_compile(mut self) -> Self {
        // SAFETY: nothing else refers to the code yet.
        self.is_jit_compiled = unsafe { pcre2_jit_compile_8(self.code.as_ptr(), PCRE2_JIT_COMPLETE) } == 0;
        self
    }
}

impl<const UNICODE: bool> Drop for Program<UNICODE> {
    fn drop(&mut self) {
        // SAFETY: this value is the only owner of the compiled pattern.
        unsafe { pcre2_code_free_8(self.code.as_ptr()) }
    }
}

/// The limit at which a search is aborted.
pub enum SearchLimit<'a> {
    /// PCRE2's own match limit. It has no overhead, but its counter is reset at each start position, and a scan of any
    /// length counts as one step.
    Steps(u32),
    /// Each callout is charged to `Scratch::budget`, for itself and for the bytes since the last one. With a memo, the
    /// numbered callouts are the memoization points.
    Work(Option<&'a mut Memo>),
}

/// A search exceeded its limit. Treating that as "no match" would leak the text that a pattern is meant to mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Self::REASON)]
pub struct BacktrackLimit;

impl BacktrackLimit {
    pub const REASON: &str = "a regex exceeded its backtracking limit";
}

struct WorkMeter<'a> {
    left: u64,
    start: usize,
    position: usize,
    memo: Option<&'a mut Memo>,
}

/// Returns 0 to continue, 1 to backtrack, and an error to abort the search.
unsafe extern "C" fn charge(block: *const CalloutBlock, meter: *mut c_void) -> c_int {
    // SAFETY: PCRE2 passes its own block, and the meter that `Scratch::run` has set, which outlives the match.
    let (block, meter) = unsafe { (&*block, &mut *meter.cast::<WorkMeter<'_>>()) };
    // PCRE2 has moved on to a new start position, which no callout announces.
    if meter.start != block.start_match {
        meter.start = block.start_match;
        meter.position = block.start_match;
    }
    let position = block.current_position;
    let mut bytes = position.abs_diff(meter.position);
    let mut has_failed_before = false;
    let slot = block.number as usize % IGNORES_CASE;
    let ignores_case = block.number as usize >= IGNORES_CASE;
    if let Some(memo) = &mut meter.memo {
        has_failed_before =
            (block.number as usize).checked_sub(1).is_some_and(|point| !memo.first_visit(point, position));
    } else if (1..block.capture_top as usize).contains(&slot) {
        // SAFETY: the block has the offsets of `capture_top` slots, and the subject that is being searched.
        let [start, end] = unsafe { *block.offsets.add(slot) };
        let subject = unsafe { std::slice::from_raw_parts(block.subject, block.subject_length) };
        // A comparison that fails leaves the position where it was, however far it got.
        let pairs = subject.get(start..end).unwrap_or_default().iter().zip(subject.get(position..).unwrap_or_default());
        let may_fold = |a: &u8, b: &u8| ignores_case && (a.eq_ignore_ascii_case(b) || !a.is_ascii() || !b.is_ascii());
        bytes += pairs.take_while(|(wanted, byte)| wanted == byte || may_fold(wanted, byte)).count();
    }
    meter.left = meter.left.saturating_sub(CALLOUT_COST + bytes as u64);
    meter.position = position;
    if meter.left == 0 { PCRE2_ERROR_CALLOUT } else { has_failed_before.into() }
}

/// PCRE2's working memory, which is reused from one search to the next.
pub struct Scratch {
    /// The remaining budget of the searches under `SearchLimit::Work`.
    pub budget: u64,
    data: NonNull<pcre2_match_data_8>,
    context: NonNull<pcre2_match_context_8>,
    /// Points into `data`.
    offsets: NonNull<[[usize; 2]]>,
}

// SAFETY: PCRE2 ties neither the match data nor the context to a thread, and they change only through `&mut self`.
unsafe impl Send for Scratch {}
unsafe impl Sync for Scratch {}

impl Scratch {
    /// `slots` counts the whole match and each capturing group.
    pub fn new(slots: usize) -> Self {
        // SAFETY: the slice has the length that PCRE2 reports, and is initialised before anything reads it.
        unsafe {
            let data = NonNull::new(pcre2_match_data_create_8(slots as u32, null_mut())).expect("out of memory");
            let context = NonNull::new(pcre2_match_context_create_8(null_mut())).expect("out of memory");
            let first = NonNull::new_unchecked(pcre2_get_ovector_pointer_8(data.as_ptr())).cast::<[usize; 2]>();
            let count = pcre2_get_ovector_count_8(data.as_ptr()) as usize;
            first.write_bytes(0xff, count);
            Self { budget: 0, data, context, offsets: NonNull::slice_from_raw_parts(first, count) }
        }
    }

    /// Each slot's start and end in the last match. Both are `usize::MAX` for a group that took no part.
    #[inline]
    pub fn offsets(&self) -> &[[usize; 2]] {
        // SAFETY: the offsets live as long as `data`, and change only through `&mut self`.
        unsafe { self.offsets.as_ref() }
    }

    pub fn offsets_mut(&mut self) -> &mut [[usize; 2]] {
        // SAFETY: as in `offsets`, and no search runs while `self` is borrowed.
        unsafe { self.offsets.as_mut() }
    }

    /// Whether there is a match from `start` on. A start inside a character moves on to the next one.
    #[inline]
    pub fn search(
        &mut self,
        search: Search<'_>,
        start: usize,
        mut limit: SearchLimit<'_>,
    ) -> Result<bool, BacktrackLimit> {
        let (code, is_jit_compiled, subject, start) = match search {
            Search::Bytes(program, bytes) => (program.code, program.is_jit_compiled, bytes, start),
            Search::Unicode(program, text) => {
                (program.code, program.is_jit_compiled, text.as_bytes(), text.ceil_char_boundary(start).max(start))
            }
        };
        if start > subject.len() {
            return Ok(false);
        }
        // An empty slice may dangle, and the JIT reads whole aligned blocks around the subject.
        let bytes = if subject.is_empty() { c"".as_ptr().cast() } else { subject.as_ptr() };
        let length = subject.len();
        let data = self.data.as_ptr();
        let context = self.context.as_ptr();
        let matcher = if is_jit_compiled { pcre2_jit_match_8 } else { pcre2_match_8 };
        // SAFETY: `start` is in the subject, at a character boundary if the pattern is for UTF-8, and `Search`
        // guarantees a UTF-8 subject for such a pattern. The stack is detached from the context before it is freed.
        let result = unsafe {
            let attempt = || matcher(code.as_ptr(), bytes, length, start, PCRE2_NO_UTF_CHECK, data, context);
            let budget = self.budget;
            let mut result = self.run(&mut limit, start, attempt);
            if result == PCRE2_ERROR_JIT_STACKLIMIT {
                // The JIT's default stack of 32 KiB is too small for long lines, so those are retried with a larger
                // one.
                let size = length.saturating_mul(STACK_PER_BYTE).clamp(MIN_STACK, MAX_STACK);
                let stack = pcre2_jit_stack_create_8(size, size, null_mut());
                pcre2_jit_stack_assign_8(context, None, stack.cast());
                self.budget = budget;
                if let SearchLimit::Work(Some(memo)) = &mut limit {
                    memo.clear(start, length);
                }
                result = self.run(&mut limit, start, attempt);
                pcre2_jit_stack_assign_8(context, None, null_mut());
                pcre2_jit_stack_free_8(stack);
            }
            result
        };
        if result >= PCRE2_ERROR_NOMATCH { Ok(result >= 0) } else { Err(BacktrackLimit) }
    }

    #[inline]
    fn run(&mut self, limit: &mut SearchLimit<'_>, start: usize, attempt: impl Fn() -> c_int) -> c_int {
        let context = self.context.as_ptr();
        // SAFETY: this value owns the context, and the callout is unset before the meter is dropped.
        unsafe {
            match limit {
                SearchLimit::Steps(steps) => {
                    pcre2_set_match_limit_8(context, *steps);
                    attempt()
                }
                SearchLimit::Work(memo) => {
                    let mut meter = WorkMeter { left: self.budget, start, position: start, memo: memo.as_deref_mut() };
                    pcre2_set_match_limit_8(context, u32::MAX);
                    pcre2_set_callout_8(context, Some(charge), (&raw mut meter).cast());
                    let result = attempt();
                    pcre2_set_callout_8(context, None, null_mut());
                    self.budget = meter.left;
                    result
                }
            }
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: this value is the only owner of the match data and the context.
        unsafe {
            pcre2_match_data_free_8(self.data.as_ptr());
            pcre2_match_context_free_8(self.context.as_ptr());
        }
    }
}
