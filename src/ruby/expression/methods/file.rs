//! Paths, and reading files. No method writes, and the grammar refuses to open a path that depends on a record.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::array::flattened;
use super::{Call, MANY, Table, functions, row};
use crate::disk::{self, Access};
use crate::ruby::expression::machine::{Fault, Outcome, STEP};
use crate::ruby::expression::object::Object;

const MAX_BYTES: u64 = 16 << 20;
/// The cost of one call to the file system.
const SYSTEM_CALL_COST: usize = 256 * STEP;

pub(super) const FUNCTIONS: Table = functions(&[
    row("File.join", 0..=MANY, join),
    row("File.basename", 1..=2, basename),
    row("File.dirname", 1..=1, |call| Ok(split(text(call)?).0.into())),
    row("File.extname", 1..=1, |call| Ok(extension(split(text(call)?).1).into())),
    row("Dir.pwd Dir.getwd", 0..=0, |call| {
        call.machine.spend(SYSTEM_CALL_COST)?;
        call.machine.string(std::env::current_dir().map_err(Fault::raised)?.as_os_str().as_bytes())
    }),
    row("File.exist? File.exists?", 1..=1, |call| Ok(path(call)?.exists().into())).opening_a_path(),
    row("File.file?", 1..=1, |call| Ok(path(call)?.is_file().into())).opening_a_path(),
    row("File.directory? Dir.exist?", 1..=1, |call| Ok(path(call)?.is_dir().into())).opening_a_path(),
    row("File.read IO.read", 1..=1, read).opening_a_path(),
    row("File.readlines IO.readlines", 1..=1, |call| lines(call, read(call)?.text()?)).opening_a_path(),
    row("File.open", 1..=2, open).may_take_block().opening_a_path(),
]);

pub(super) const METHODS: Table = Table {
    receives: |this| matches!(this, Object::File(_)),
    rows: &[
        row("read", 0..=0, |call| Ok(unread(call)?.take().into())),
        row("readlines", 0..=0, |call| lines(call, unread(call)?.take())),
        row("gets first", 0..=0, |call| next_line(call).map(Object::from)),
        row("readline", 0..=0, |call| {
            next_line(call)?.map(Object::Str).ok_or_else(|| Fault::raised("end of file reached"))
        }),
        row("close", 0..=0, |_| Ok(Object::Nil)),
    ],
};

fn text<'a>(call: &Call<'a>) -> Outcome<&'a [u8]> {
    call.machine.read(call.argument(0).text()?)
}

fn path<'a>(call: &Call<'a>) -> Outcome<&'a Path> {
    call.machine.spend(SYSTEM_CALL_COST)?;
    text(call).map(|text| Path::new(OsStr::from_bytes(text)))
}

fn without_last_slashes(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1)]
}

/// The folder and the name. Unlike `Path`, Ruby treats `.` and `..` as ordinary names.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let trimmed = without_last_slashes(path);
    match memchr::memrchr(b'/', trimmed) {
        None if trimmed.is_empty() && !path.is_empty() => (b"/", b"/"),
        None => (b".", trimmed),
        Some(slash) => match without_last_slashes(&trimmed[..slash]) {
            [] => (b"/", &trimmed[slash + 1..]),
            folder => (folder, &trimmed[slash + 1..]),
        },
    }
}

fn extension(name: &[u8]) -> &[u8] {
    let stem = &name[name.iter().take_while(|&&byte| byte == b'.').count()..];
    &stem[memchr::memrchr(b'.', stem).unwrap_or(stem.len())..]
}

fn basename<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let name = split(text(call)?).1;
    let suffix = match call.optional(1).map(Object::text).transpose()? {
        Some(b".*") => extension(name),
        suffix => suffix.unwrap_or_default(),
    };
    Ok(name.strip_suffix(suffix).filter(|stem| !stem.is_empty()).unwrap_or(name).into())
}

fn join<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let parts = flattened(call.machine, call.machine.array(call.arguments.iter().copied())?, MANY)?;
    call.machine.build(|out| {
        for (at, part) in parts.list()?.items(call.machine)?.iter().enumerate() {
            if part.text()?.starts_with(b"/") {
                out.truncate(without_last_slashes(out).len());
            } else if at > 0 && !out.ends_with(b"/") {
                out.push(b'/');
            }
            call.machine.append(out, part.text()?)?;
        }
        Ok(())
    })
}

fn read<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let path = path(call)?;
    call.machine.build(|out| {
        read_regular_file(path, out).map_err(|error| Fault::Raised(format!("cannot read {}: {error}", path.display())))
    })
}

/// A pipe or a device might never end.
fn read_regular_file(path: &Path, out: &mut Vec<u8>) -> io::Result<()> {
    let length = disk::open(path, Access::Read)?.take(MAX_BYTES + 1).read_to_end(out)?;
    if length as u64 > MAX_BYTES { Err(io::Error::other("it is larger than 16 MiB")) } else { Ok(()) }
}

fn open<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    if !matches!(call.argument(1), Object::Nil | Object::Str(b"r" | b"rb" | b"rt")) {
        return Err(Fault::Limit("a file can be opened only to read it"));
    }
    call.block(&[Object::File(call.machine.arena.alloc(Cell::new(read(call)?.text()?)))])
}

fn unread<'a>(call: &Call<'a>) -> Outcome<&'a Cell<&'a [u8]>> {
    if let Object::File(unread) = call.this { Ok(unread) } else { Err(call.this.is_not("a File")) }
}

fn lines<'a>(call: &Call<'a>, text: &'a [u8]) -> Outcome<Object<'a>> {
    call.machine.array(text.split_inclusive(|&byte| byte == b'\n'))
}

fn next_line<'a>(call: &Call<'a>) -> Outcome<Option<&'a [u8]>> {
    let unread = unread(call)?;
    let line = unread.get().split_inclusive(|&byte| byte == b'\n').next();
    Ok(line.inspect(|line| unread.set(&unread.get()[line.len()..])))
}
