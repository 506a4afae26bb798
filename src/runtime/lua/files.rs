//! A script's source file, its modules and its lookup files, with the content that each had when it was read.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mlua::chunk::ChunkMode;
use mlua::{Function, Lua};

use super::fail;
use super::lookup_files::LookupFiles;
use crate::disk::{self, Access};

const MAX_SIZE: u64 = 4 << 20;
const MAX_FILES: usize = 1024;

type Content = Result<Arc<[u8]>, (io::ErrorKind, String)>;

#[derive(Clone, Default)]
pub struct Files {
    /// Paths at which a module was not found are kept too, because a file that appears there must cause a reload.
    code: BTreeMap<PathBuf, Content>,
    pub lookups: LookupFiles,
}

fn read(path: &Path) -> Content {
    let read = || {
        let mut bytes = Vec::new();
        if disk::open(path, Access::Read)?.take(MAX_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_SIZE {
            return Err(io::Error::other("it is larger than 4 MiB"));
        }
        Ok(bytes.into())
    };
    read().map_err(|error: io::Error| (error.kind(), error.to_string()))
}

impl Files {
    pub fn new(lookups: LookupFiles) -> Self {
        Self { code: BTreeMap::new(), lookups }
    }

    pub fn has_code_changed(&self) -> bool {
        self.code.iter().any(|(path, content)| read(path) != *content)
    }

    fn content(&mut self, path: &Path) -> &Content {
        self.code.entry(path.into()).or_insert_with(|| read(path))
    }

    pub fn compile(&mut self, lua: &Lua, path: &Path) -> mlua::Result<Function> {
        let name = path.display();
        let text = match self.content(path) {
            Ok(bytes) if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = bytes[..] => {
                return fail(format_args!("{name} is in UTF-16; save it as UTF-8"));
            }
            Ok(bytes) => bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes),
            Err((_, cause)) => return fail(format_args!("cannot read {name}: {cause}")),
        };
        // A line such as `#!/usr/bin/lua` becomes a comment.
        let text = [if text.starts_with(b"#") { b"--".as_slice() } else { b"" }, text].concat();
        lua.load(text).set_name(format!("@{name}")).set_mode(ChunkMode::Text).into_function()
    }

    /// The module `a.b` is `a/b.lua` or `a/b/init.lua`, in the first of the folders that has one.
    pub fn compile_module(&mut self, lua: &Lua, name: &str, folders: &[PathBuf]) -> mlua::Result<Function> {
        let is_plain = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        if name.len() > 255 || !name.split(['.', '/']).all(is_plain) {
            return fail("a module's name must consist of letters, digits, `_` and `-`, with dots between its parts");
        }
        if self.code.len() > MAX_FILES {
            return fail("the script has looked for more than 1,024 files");
        }
        let stem = name.replace('.', "/");
        let places = [format!("{stem}.lua"), format!("{stem}/init.lua")];
        let mut paths = folders.iter().flat_map(|folder| places.iter().map(|place| folder.join(place)));
        match paths.find(|path| !matches!(self.content(path), Err((io::ErrorKind::NotFound, _)))) {
            Some(path) => self.compile(lua, &path),
            None => fail(format_args!("no plugin folder has {}", places[0])),
        }
    }
}
