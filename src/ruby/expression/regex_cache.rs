//! The regexes that are compiled while events run, such as those with `#{…}` in them.

use std::cell::{OnceCell, RefCell};

use super::class::Class;
use super::fault::Outcome;
use super::machine::{Machine, STEP};
use super::object::Object;
use super::tree::RegexCell;
use crate::text::{Flags, Regex};

/// A cache with more regexes is emptied before the next event.
const MAX_RETAINED: usize = 256;
/// With this cost, one event compiles at most 1,024 regexes.
const COMPILE_COST: usize = 256 << 10;
const MAX_SOURCE_BYTES: usize = 64 << 10;

/// A list that grows through a shared reference, so that objects can borrow from it.
#[derive(Default)]
pub struct RegexCache(OnceCell<Box<(RegexCell, RegexCache)>>);

impl RegexCache {
    #[inline]
    pub fn trim(&mut self) {
        if std::iter::successors(self.0.get(), |entry| entry.1.0.get()).nth(MAX_RETAINED).is_some() {
            self.0.take();
        }
    }
}

impl<'a> Machine<'a> {
    pub(super) fn compile_regex(&self, source: &[u8], flags: Flags) -> Outcome<Object<'a>> {
        let mut rest = self.regexes;
        while let Some((pattern, next)) = rest.0.get().map(|entry| &**entry) {
            self.spend(STEP + source.len() / 8)?;
            let matcher = pattern.borrow();
            if matcher.regex().source().as_bytes() == source && matcher.regex().flags() == flags {
                return Ok(Object::Regex(pattern));
            }
            rest = next;
        }
        if source.len() > MAX_SOURCE_BYTES {
            return Err(super::Fault::Limit("a regex that is computed may have at most 64 KiB"));
        }
        self.spend(COMPILE_COST + source.len() * 8 * STEP)?;
        let source = str::from_utf8(source).map_err(|_| Class::RegexpError.with("invalid multibyte character"))?;
        let regex = Regex::new(source, flags).map_err(|error| Class::RegexpError.with(error))?;
        Ok(Object::Regex(&rest.0.get_or_init(|| Box::new((RefCell::new(regex.matcher()), RegexCache::default()))).0))
    }
}
