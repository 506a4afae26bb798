//! Paths, and reading files. No method writes, and the grammar refuses to open a path that depends on a record.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::array::flattened;
use super::string::lines;
use super::{Call, MANY, Table, functions, gap, methods, row};
use crate::disk::{self, Access};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::{Fault, Outcome};
use crate::ruby::expression::machine::STEP;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::ruby::expression::tree::Node;

const MAX_BYTES: u64 = 16 << 20;
/// The cost of one call to the file system.
const SYSTEM_CALL_COST: usize = 256 * STEP;

pub(super) const FUNCTIONS: Table = functions(&[
    row("File.join", 0..=MANY, join),
    row("File.basename", 1..=2, basename),
    row("File.dirname", 1..=1, |call| part(call, split(text(call)?).0)),
    row("File.extname", 1..=1, |call| part(call, extension(split(text(call)?).1))),
    row("Dir.pwd Dir.getwd", 0..=0, |call| {
        call.machine.spend(SYSTEM_CALL_COST)?;
        call.machine.string(std::env::current_dir().map_err(Fault::raised)?.as_os_str().as_bytes())
    }),
    row("File.exist? File.exists?", 1..=1, |call| Ok(path(call)?.exists().into())).opening_a_path(),
    row("File.file?", 1..=1, |call| Ok(path(call)?.is_file().into())).opening_a_path(),
    row("File.directory? Dir.exist?", 1..=1, |call| Ok(path(call)?.is_dir().into())).opening_a_path(),
    row("File.read IO.read", 1..=1, read).opening_a_path(),
    row("File.readlines IO.readlines", 1..=1, |call| lines(call, read(call)?.text()?, None))
        .with_options("chomp")
        .opening_a_path(),
    row("File.open", 1..=2, open).opening_a_path().checked_at_load(check_mode).giving(Class::File),
    row("File.open", 1..=2, open).needs_block().opening_a_path().checked_at_load(check_mode),
]);

pub(super) const METHODS: Table = methods(
    &[Class::File],
    &[
        row("read", 0..=0, |call| call.give(file(call)?.read())),
        row("readlines each_line", 0..=0, |call| file(call)?.lines(call)).with_options("chomp"),
        row("gets first", 0..=0, |call| call.give(file(call)?.next_line())),
        row("readline", 0..=0, |call| {
            call.give(file(call)?.next_line().ok_or_else(|| Class::EofError.with("end of file reached"))?)
        }),
        row("close", 0..=0, |_| Ok(Object::Nil)),
        gap("<< each_line path size to_i truncate"),
    ],
);

fn text<'a>(call: &Call<'a>) -> Outcome<&'a [u8]> {
    let path = call.machine.read(call.argument(0).bytes()?)?;
    if path.contains(&0) { Err(Class::ArgumentError.with("path name contains null byte")) } else { Ok(path) }
}

/// A part of the first argument, in its encoding.
fn part<'a>(call: &Call<'a>, bytes: &'a [u8]) -> Outcome<Object<'a>> {
    call.give(call.argument(0).text()?.with(bytes))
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
    let suffix = match call.optional(1).map(Object::bytes).transpose()? {
        Some(b".*") => extension(name),
        suffix => suffix.unwrap_or_default(),
    };
    part(call, name.strip_suffix(suffix).filter(|stem| !stem.is_empty()).unwrap_or(name))
}

fn join<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let parts = flattened(call.machine, call.machine.array(call.arguments.iter().copied())?, MANY)?;
    call.machine.build(|out| {
        for (at, part) in parts.list()?.items(call.machine)?.iter().enumerate() {
            if part.bytes()?.starts_with(b"/") {
                let kept = without_last_slashes(out).len();
                out.truncate(kept);
            } else if at > 0 && !out.ends_with(b"/") {
                out.push(b'/');
            }
            call.machine.append_text(out, part.text()?)?;
        }
        Ok(())
    })
}

fn read<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let path = path(call)?;
    call.machine.build(|out| {
        read_regular_file(path, out).map_err(|error| {
            let class = match error.kind() {
                io::ErrorKind::NotFound => Class::NoSuchFile,
                io::ErrorKind::PermissionDenied => Class::PermissionDenied,
                _ => Class::SystemCallError,
            };
            class.with(format_args!("cannot read {}: {error}", path.display()))
        })
    })
}

/// A pipe or a device might never end.
fn read_regular_file(path: &Path, out: &mut Vec<u8>) -> io::Result<()> {
    let length = disk::open(path, Access::Read)?.take(MAX_BYTES + 1).read_to_end(out)?;
    if length as u64 > MAX_BYTES { Err(io::Error::other("it is larger than 16 MiB")) } else { Ok(()) }
}

fn check_mode(_: &Node, arguments: &[Node]) -> Result<(), String> {
    match arguments {
        [_] => Ok(()),
        [_, Node::Str(mode)] if matches!(&mode[..], b"r" | b"rb" | b"rt") => Ok(()),
        _ => Err("a file can be opened only to read it, with the mode `r`, `rb` or `rt`".into()),
    }
}

fn open<'a>(call: &Call<'a>) -> Outcome<Object<'a>> {
    let text = read(call)?.text()?;
    let is_binary = call.argument(1).bytes().is_ok_and(|mode| mode == b"rb");
    let unread = if is_binary { Encoded::binary(text.bytes) } else { text };
    call.block(&[Object::File(call.machine.arena.alloc(OpenFile(unread.into())))])
}

fn file<'a>(call: &Call<'a>) -> Outcome<&'a OpenFile<'a>> {
    if let Object::File(file) = call.this { Ok(file) } else { Err(call.this.is_not(Class::File)) }
}

/// The part of a file's contents that has not been read yet.
pub struct OpenFile<'a>(Cell<Encoded<'a>>);

impl<'a> OpenFile<'a> {
    fn read(&self) -> Encoded<'a> {
        self.0.replace(self.0.get().part(..0))
    }

    pub(super) fn lines(&self, call: &Call<'a>) -> Outcome<Object<'a>> {
        lines(call, self.read(), None)
    }

    fn next_line(&self) -> Option<Encoded<'a>> {
        let unread = self.0.get();
        let length = unread.bytes.split_inclusive(|&byte| byte == b'\n').next()?.len();
        self.0.set(unread.part(length..));
        Some(unread.part(..length))
    }
}
