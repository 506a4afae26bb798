//! A safe wrapper around libsystemd's reader of journal files.
//!
//! The library is loaded when it is first needed, so that the binary runs without it. It is never unloaded, so its
//! functions stay valid. A `Journal` owns its handle, and is not `Send`, since the library ties a handle to its thread.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::Duration;

use crate::event::EventTime;

type Handle = *mut c_void;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: libloading::Library,
        }

        /// # Safety
        /// `library` must be libsystemd, whose `sd-journal.h` the signatures follow.
        unsafe fn look_up(library: libloading::Library) -> Result<Functions, libloading::Error> {
            Ok(Functions {
                // SAFETY: the caller guarantees that the library is libsystemd, so the signatures match.
                $($name: *unsafe { library.get(concat!("sd_journal_", stringify!($name)).as_bytes()) }?,)*
                _library: library,
            })
        }
    };
}

functions! {
    open_directory(*mut Handle, *const c_char, c_int) -> c_int;
    close(Handle);
    set_data_threshold(Handle, usize) -> c_int;
    add_match(Handle, *const u8, usize) -> c_int;
    add_disjunction(Handle) -> c_int;
    seek_head(Handle) -> c_int;
    seek_tail(Handle) -> c_int;
    seek_cursor(Handle, *const c_char) -> c_int;
    test_cursor(Handle, *const c_char) -> c_int;
    get_cursor(Handle, *mut *mut c_char) -> c_int;
    next(Handle) -> c_int;
    previous(Handle) -> c_int;
    get_realtime_usec(Handle, *mut u64) -> c_int;
    restart_data(Handle);
    enumerate_data(Handle, *mut *const u8, *mut usize) -> c_int;
    wait(Handle, u64) -> c_int;
}

static FUNCTIONS: LazyLock<Result<Functions, String>> = LazyLock::new(|| {
    // SAFETY: this is libsystemd, and loading it has no effect on the process.
    let loaded = unsafe { libloading::Library::new("libsystemd.so.0").and_then(|library| look_up(library)) };
    loaded.map_err(|error| format!("libsystemd.so.0 cannot be loaded: {error}"))
});

/// Turns a negative result into an error, and otherwise returns whether the result is above zero.
fn checked(result: c_int) -> io::Result<bool> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result > 0) }
}

pub struct Journal {
    functions: &'static Functions,
    handle: Handle,
}

// SAFETY, for each call below: the handle is open, and any other pointer is valid for the call and is not kept.
impl Journal {
    /// An entry is read if it has all the `NAME=value` fields of any one list in `matches`. Fields with the same name
    /// are alternatives.
    pub fn open(folder: &Path, matches: &[Vec<String>]) -> io::Result<Self> {
        let functions = FUNCTIONS.as_ref().map_err(|why| io::Error::other(why.clone()))?;
        let folder = CString::new(folder.as_os_str().as_bytes())?;
        let mut handle = null_mut();
        checked(unsafe { (functions.open_directory)(&mut handle, folder.as_ptr(), 0) })?;
        let journal = Self { functions, handle };
        // Without this call, long fields are truncated.
        checked(unsafe { (functions.set_data_threshold)(handle, 0) })?;
        for fields in matches {
            for field in fields {
                checked(unsafe { (functions.add_match)(handle, field.as_ptr(), field.len()) })?;
            }
            checked(unsafe { (functions.add_disjunction)(handle) })?;
        }
        // The library notices new files only after the first wait.
        journal.wait(Duration::ZERO)?;
        Ok(journal)
    }

    /// Seeks so that `step` moves to the cursor's entry or, if that entry was deleted, to the closest later entry.
    pub fn seek(&self, cursor: Option<&CStr>) -> io::Result<()> {
        match cursor {
            Some(cursor) => checked(unsafe { (self.functions.seek_cursor)(self.handle, cursor.as_ptr()) }).map(drop),
            None => checked(unsafe { (self.functions.seek_head)(self.handle) }).map(drop),
        }
    }

    /// The cursor of the last entry, if there is any.
    pub fn last_cursor(&self) -> io::Result<Option<CString>> {
        checked(unsafe { (self.functions.seek_tail)(self.handle) })?;
        checked(unsafe { (self.functions.previous)(self.handle) })?.then(|| self.cursor()).transpose()
    }

    /// Returns whether there was another entry.
    pub fn step(&self) -> io::Result<bool> {
        checked(unsafe { (self.functions.next)(self.handle) })
    }

    pub fn is_at(&self, cursor: &CStr) -> io::Result<bool> {
        checked(unsafe { (self.functions.test_cursor)(self.handle, cursor.as_ptr()) })
    }

    pub fn cursor(&self) -> io::Result<CString> {
        let mut text = null_mut();
        checked(unsafe { (self.functions.get_cursor)(self.handle, &mut text) })?;
        // SAFETY: `text` is a NUL-terminated string from `malloc`, which the caller of `get_cursor` must free.
        unsafe {
            let cursor = CStr::from_ptr(text).to_owned();
            libc::free(text.cast());
            Ok(cursor)
        }
    }

    pub fn time(&self) -> io::Result<EventTime> {
        let mut micros = 0;
        checked(unsafe { (self.functions.get_realtime_usec)(self.handle, &mut micros) })?;
        Ok(EventTime::new((micros / 1_000_000) as i64, (micros % 1_000_000) as u32 * 1000))
    }

    /// Calls `take` with each `NAME=value` of the current entry.
    pub fn each_field(&mut self, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let mut start = std::ptr::null();
        let mut length = 0;
        unsafe { (self.functions.restart_data)(self.handle) };
        while checked(unsafe { (self.functions.enumerate_data)(self.handle, &mut start, &mut length) })? {
            // SAFETY: the bytes are valid until the next call on the handle. `&mut self` prevents such a call in
            // `take`.
            take(unsafe { std::slice::from_raw_parts(start, length) });
        }
        Ok(())
    }

    /// Waits for a change. This call also opens new journal files and closes deleted ones.
    pub fn wait(&self, timeout: Duration) -> io::Result<()> {
        checked(unsafe { (self.functions.wait)(self.handle, timeout.as_micros() as u64) }).map(drop)
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // SAFETY: this `Journal` owns the handle, which is not used after this call.
        unsafe { (self.functions.close)(self.handle) }
    }
}
