//! A cache of compiled patterns and formats. They do not count towards `memory_limit`, so the cache has its own limits.

use std::fmt::Display;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::fail;

const MAX_ITEMS: usize = 1024;
const MAX_TEXT: usize = 64 << 10;
const MAX_TOTAL_TEXT: usize = 4 * MAX_TEXT;

pub struct Cache<T>(Mutex<Contents<T>>);

struct Contents<T> {
    items: HashMap<Box<[u8]>, Arc<T>>,
    text_bytes: usize,
}

impl<T> Cache<T> {
    pub fn new() -> Self {
        Self(Mutex::new(Contents { items: HashMap::default(), text_bytes: 0 }))
    }

    pub fn get<E: Display>(&self, text: &[u8], compile: impl FnOnce() -> Result<T, E>) -> mlua::Result<Arc<T>> {
        let mut contents = self.0.lock();
        if let Some(item) = contents.items.get(text) {
            return Ok(item.clone());
        }
        if text.len() > MAX_TEXT {
            return fail("the pattern or format is longer than 64 KiB");
        }
        let item = Arc::new(compile().or_else(fail)?);
        if contents.items.len() == MAX_ITEMS || contents.text_bytes > MAX_TOTAL_TEXT {
            contents.items.clear();
            contents.text_bytes = 0;
        }
        contents.text_bytes += text.len();
        contents.items.insert(text.into(), item.clone());
        Ok(item)
    }
}
