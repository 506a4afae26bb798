//! The three PCRE2 programs of one regex, and the order in which a search tries them.
//!
//! A short subject is first searched with the plain program, under a step limit that costs nothing. A long one, or one
//! that exceeds the limit, is searched with the metered program, whose callouts measure the real work. If that is more
//! than linear, the memoized program takes over. It is the slowest on ordinary subjects, but linear on nearly all.

use std::sync::OnceLock;

use indexmap::IndexMap;

use super::engine::{BacktrackLimit, CALLOUT_COST, Program, Scratch, Search, SearchLimit};
use super::memo::{self, CALLOUT, Memo};
use super::one_pass::OnePass;
use super::state::Flags;
use super::translate::{group_numbers, translate};

/// The longest subject for the plain program, where each step may scan the whole subject.
const MAX_PLAIN_BYTES: usize = 4096;
/// The plain program's step limit, which is divided among all start positions.
const PLAIN_STEPS: u32 = 1 << 24;
/// The metered steps per byte, over all searches in one subject, before the memoized program takes over.
const EASY_STEPS_PER_BYTE: u64 = 32;
/// The step limit once that budget is spent: a fixed part, and a part per byte.
const HARD_STEPS: u64 = 4_000_000;
const HARD_STEPS_PER_BYTE: u64 = 256;
/// The memoized program gets five times the budget for this many bytes, since `.{0,1000}` costs 1000 steps per byte.
const FAVOURED_BYTES: usize = 128 << 10;

/// A regex after translation: its programs, and where each of Ruby's groups is among PCRE2's.
pub struct Compiled {
    pub source: String,
    pub flags: Flags,
    pub names: Vec<String>,
    /// A slot is a group as PCRE2 numbers them. One of Ruby's groups has a further slot for each `\g` that calls it.
    pub slots: usize,
    pub slots_by_number: Vec<Vec<usize>>,
    pub slots_by_name: Vec<Vec<usize>>,
    pub unicode: Programs<true>,
    /// The programs that match by byte. Only a regex that mentions nothing beyond ASCII has them.
    pub bytes: Option<Programs<false>>,
    one_pass: OnceLock<Option<OnePass>>,
}

impl Compiled {
    pub fn new(source: &str, flags: Flags) -> Result<Self, String> {
        let (pattern, found) = translate(source, flags, true, false)?;
        let bytes =
            if found.needs_unicode { None } else { Some(Programs::new(translate(source, flags, false, false)?.0)?) };
        let mut by_name = IndexMap::<&str, Vec<usize>>::new();
        for (name, slots) in found.groups.iter().filter_map(|group| group.name).zip(&found.slots_by_number[1..]) {
            by_name.entry(name).or_default().extend(slots);
        }
        Ok(Self {
            source: source.into(),
            flags,
            names: by_name.keys().map(|&name| name.into()).collect(),
            slots: 1 + found.slots,
            slots_by_number: found.slots_by_number,
            slots_by_name: by_name.into_values().collect(),
            unicode: Programs::new(pattern)?,
            bytes,
            one_pass: OnceLock::new(),
        })
    }

    #[inline]
    pub fn one_pass(&self) -> Option<&OnePass> {
        let plan = || OnePass::new(&self.bytes.as_ref().filter(|bytes| bytes.pattern == self.unicode.pattern)?.pattern);
        self.one_pass.get_or_init(plan).as_ref()
    }
}

/// The programs for one kind of subject. Each is compiled when it is first needed.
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

/// Whether the searches in one subject have had to move on to the memoized program.
pub enum SearchStage {
    Easy,
    /// With the memo and the scratch of the memoized program, if there is one.
    Hard(Option<(Memo, Scratch)>),
}

impl SearchStage {
    #[inline]
    pub fn begin(subject_length: usize, scratch: &mut Scratch) -> Self {
        scratch.budget = EASY_STEPS_PER_BYTE * (subject_length as u64 + 64) * CALLOUT_COST;
        Self::Easy
    }
}

fn compile<const UNICODE: bool>(pattern: &str) -> Option<Program<UNICODE>> {
    Program::compile(pattern).ok().map(Program::jit_compile)
}

impl<const UNICODE: bool> Programs<UNICODE> {
    fn new(pattern: String) -> Result<Self, String> {
        Program::<UNICODE>::compile(&pattern)?;
        Ok(Self { pattern, plain: OnceLock::new(), metered: OnceLock::new(), memoized: OnceLock::new() })
    }

    /// Returns whether there is a match, and stores its offsets in `scratch`. `on` pairs a program with the subject,
    /// which has `length` bytes.
    #[inline]
    pub fn search<'a>(
        &'a self,
        regex: &Compiled,
        (on, length): (impl Fn(&'a Program<UNICODE>) -> Search<'a>, usize),
        start: usize,
        stage: &mut SearchStage,
        scratch: &mut Scratch,
    ) -> Result<bool, BacktrackLimit> {
        if length <= MAX_PLAIN_BYTES
            && matches!(stage, SearchStage::Easy)
            && let Some(plain) = self.plain.get_or_init(|| compile(&self.pattern.replace(CALLOUT, "")))
            && let Ok(found) =
                scratch.search(on(plain), start, SearchLimit::Steps(PLAIN_STEPS >> (length | 64).ilog2()))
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
        stage: &mut SearchStage,
        scratch: &mut Scratch,
    ) -> Result<bool, BacktrackLimit> {
        let metered = self.metered.get_or_init(|| compile(&self.pattern)).as_ref().ok_or(BacktrackLimit)?;
        if matches!(stage, SearchStage::Easy) {
            if let Ok(found) = scratch.search(on(metered), start, SearchLimit::Work(None)) {
                return Ok(found);
            }
            *stage = self.hard_stage(regex, length, scratch);
        }
        let (SearchStage::Hard(Some((memo, own))), Some(Some(memoized))) = (stage, self.memoized.get()) else {
            return scratch.search(on(metered), start, SearchLimit::Work(None));
        };
        let is_found = own.search(on(&memoized.program), start, SearchLimit::Work(Some(memo)))?;
        if is_found {
            memo.clear(start, own.offsets()[0][1]);
            memoized.copy_match(regex, own.offsets(), scratch.offsets_mut());
        }
        Ok(is_found)
    }

    pub(super) fn hard_stage(&self, regex: &Compiled, length: usize, scratch: &mut Scratch) -> SearchStage {
        let budget = |bytes: usize| (HARD_STEPS + HARD_STEPS_PER_BYTE * bytes as u64) * CALLOUT_COST;
        scratch.budget = budget(length);
        SearchStage::Hard(self.memoized.get_or_init(|| Memoized::new(regex)).as_ref().and_then(|memoized| {
            let mut own = Scratch::new(1 + memoized.group_numbers.len());
            own.budget = budget(length + 4 * length.min(FAVOURED_BYTES));
            Some((Memo::new(memoized.points, length)?, own))
        }))
    }
}

impl<const UNICODE: bool> Memoized<UNICODE> {
    fn new(regex: &Compiled) -> Option<Self> {
        let (pattern, found) = translate(&regex.source, regex.flags, UNICODE, true).ok()?;
        let (pattern, points) = (!found.refers_back).then(|| memo::number_points(&pattern))?;
        Some(Self { program: compile(&pattern)?, points, group_numbers: group_numbers(&pattern) })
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
