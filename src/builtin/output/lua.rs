//! The `lua` output.

use std::path::PathBuf;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Size};
use crate::plugin::{Chunk, Destination, Flat, Inject, Output, Plugin, Profile, Setup, WriteError, flat};
use crate::runtime::lua::{Http, Script, ScriptKind, ScriptOptions};

/// Passes each chunk's events to the function `write` of a Lua script. See `docs/lua.md`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The path of the script.
    path: Option<PathBuf>,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "lua";
    const FLAT: &'static [Flat] = &[Flat::Buffer("")];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let http = Some(Http::read(setup.section())?);
        let script = Script::new(setup, ScriptOptions { kind: ScriptKind::Output, path: self.path, http })?;
        // The script must be loaded first, because a parameter that it declares hides a flat parameter of that name.
        let rewritten = flat::rewrite(setup.section(), &[Flat::Inject], script.parameter_names())?;
        let inject = Inject::read(setup.section().reading(&rewritten))?.map(Box::new);
        // Chunks are small, so that several copies of one fit into the script's memory limit.
        let profile =
            Profile { chunk_keys: &["tag"], chunk_limit_size: Some(Size::mib(1).0), inject, ..Profile::default() };
        Ok(Destination::Buffered(profile, Box::new(script)))
    }
}

#[async_trait]
impl Output for Script {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let chunk = chunk.clone();
        self.locked_blocking(move |script| script.interpreter().write(&chunk)).await.map_err(WriteError::Failed)?
    }
}
