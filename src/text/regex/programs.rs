//! The programs of one regex, and the order in which a subject meets them.
//!
//! A short subject first meets the plain program, under a count of steps that costs nothing. A long one, or one that
//! used up those steps, meets the metered program, which knows how much work it has really done. Where that is more
//! than linear, the memoized program takes over. It is the slowest on easy subjects, and is linear on nearly all.

use std::sync::OnceLock;

use super::Compiled;
use super::engine::{CALLOUT_COST, GaveUp, Limit, Program, Scratch, Search};
use super::memo::{self, Memo};
use super::translate::{self, CALLOUT};

/// The longest subject for the plain program, where each step may pass over the whole of it.
const MAX_PLAIN_BYTES: usize = 4096;
/// The plain program's steps, to be shared among all places where a match may start.
const PLAIN_STEPS: u32 = 1 << 24;
/// For all searches in one subject: the metered steps for each byte before the memoized program takes over.
const EASY_STEPS_PER_BYTE: u64 = 32;
/// The steps after that, and more for each byte.
const HARD_STEPS: u64 = 4_000_000;
const HARD_STEPS_PER_BYTE: u64 = 256;
/// For the memoized program so many bytes count five times, since `.{0,1000}` takes its count in steps for each.
const FAVOURED_BYTES: usize = 128 << 10;

/// Each is compiled when it is first needed.
pub struct Programs<const UNICODE: bool> {
    pattern: String,
    plain: OnceLock<Option<Program<UNICODE>>>,
    metered: OnceLock<Option<Program<UNICODE>>>,
    memoized: OnceLock<Option<Memoized<UNICODE>>>,
}

struct Memoized<const UNICODE: bool> {
    program: Program<UNICODE>,
    points: usize,
    /// Ruby's number for each of its groups.
    group_numbers: Vec<usize>,
}

/// How far the searches in one subject have got through the programs.
pub enum Stage {
    Easy,
    /// With the memo and the scratch of the memoized program, if there is one.
    Hard(Option<(Memo, Scratch)>),
}

impl Stage {
    #[inline]
    pub fn begin(subject_length: usize, scratch: &mut Scratch) -> Self {
        scratch.budget = EASY_STEPS_PER_BYTE * (subject_length as u64 + 64) * CALLOUT_COST;
        Self::Easy
    }
}

fn compile<const UNICODE: bool>(pattern: &str) -> Option<Program<UNICODE>> {
    Program::compile(pattern).ok().map(Program::with_machine_code)
}

impl<const UNICODE: bool> Programs<UNICODE> {
    pub fn new(pattern: String) -> Result<Self, String> {
        Program::<UNICODE>::compile(&pattern)?;
        Ok(Self { pattern, plain: OnceLock::new(), metered: OnceLock::new(), memoized: OnceLock::new() })
    }

    /// Leaves a match in `scratch`. `on` pairs a program with the subject, which has `length` bytes.
    #[inline]
    pub fn search<'a>(
        &'a self,
        regex: &Compiled,
        (on, length): (impl Fn(&'a Program<UNICODE>) -> Search<'a>, usize),
        start: usize,
        stage: &mut Stage,
        scratch: &mut Scratch,
    ) -> Result<bool, GaveUp> {
        if length <= MAX_PLAIN_BYTES
            && matches!(stage, Stage::Easy)
            && let Some(plain) = self.plain.get_or_init(|| compile(&self.pattern.replace(CALLOUT, "")))
            && let Ok(found) = scratch.search(on(plain), start, Limit::Steps(PLAIN_STEPS >> (length | 64).ilog2()))
        {
            return Ok(found);
        }
        self.search_metered(regex, (on, length), start, stage, scratch)
    }

    #[inline(never)]
    fn search_metered<'a>(
        &'a self,
        regex: &Compiled,
        (on, length): (impl Fn(&'a Program<UNICODE>) -> Search<'a>, usize),
        start: usize,
        stage: &mut Stage,
        scratch: &mut Scratch,
    ) -> Result<bool, GaveUp> {
        let metered = self.metered.get_or_init(|| compile(&self.pattern)).as_ref().ok_or(GaveUp)?;
        if matches!(stage, Stage::Easy) {
            if let Ok(found) = scratch.search(on(metered), start, Limit::Work(None)) {
                return Ok(found);
            }
            *stage = self.hard_stage(regex, length, scratch);
        }
        let (Stage::Hard(Some((memo, own))), Some(Some(memoized))) = (stage, self.memoized.get()) else {
            return scratch.search(on(metered), start, Limit::Work(None));
        };
        let is_found = own.search(on(&memoized.program), start, Limit::Work(Some(memo)))?;
        if is_found {
            memo.forget(start, own.offsets()[0][1]);
            memoized.copy_match(regex, own.offsets(), scratch.offsets_mut());
        }
        Ok(is_found)
    }

    pub(super) fn hard_stage(&self, regex: &Compiled, length: usize, scratch: &mut Scratch) -> Stage {
        let budget = |bytes: usize| (HARD_STEPS + HARD_STEPS_PER_BYTE * bytes as u64) * CALLOUT_COST;
        scratch.budget = budget(length);
        Stage::Hard(self.memoized.get_or_init(|| Memoized::new(regex)).as_ref().and_then(|memoized| {
            let mut own = Scratch::new(1 + memoized.group_numbers.len());
            own.budget = budget(length + 4 * length.min(FAVOURED_BYTES));
            Some((Memo::new(memoized.points, length)?, own))
        }))
    }
}

impl<const UNICODE: bool> Memoized<UNICODE> {
    fn new(regex: &Compiled) -> Option<Self> {
        let (pattern, points) =
            memo::number_points(&translate::translate_with_points(&regex.source, regex.flags, UNICODE)?);
        Some(Self { program: compile(&pattern)?, points, group_numbers: translate::group_numbers(&pattern) })
    }

    /// Puts a match into the slots of the other programs. Of the copies of a group, the one that matched last counts.
    fn copy_match(&self, regex: &Compiled, from: &[[usize; 2]], to: &mut [[usize; 2]]) {
        const UNSET: [usize; 2] = [usize::MAX; 2];
        to.fill(UNSET);
        for (&number, &offsets) in [0].iter().chain(&self.group_numbers).zip(from) {
            let slot = &mut to[regex.slots_by_number[number][0]];
            if offsets[0] != UNSET[0] && (*slot == UNSET || offsets >= *slot) {
                *slot = offsets;
            }
        }
    }
}
