//! The `stdout` output.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use crate::config;
use crate::plugin::helpers::printing;
use crate::plugin::{Chunk, ChunkReadError, Destination, Flat, Output, Plugin, Profile, Setup, WriteError};

/// Prints events on standard output, immediately unless it has a `<buffer>`. Takes a `<format>`, by default `stdout`.
/// Control characters other than tabs and line ends are escaped, as in `\u001b`, in every format except `msgpack`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// If the agent's log is a file, write the events there. With `false` they go to standard output all the same,
    /// unless the agent is a daemon.
    #[default(true)]
    use_logger: bool,
}

/// The standard output that the process started with, if the log file has replaced it. It reaches the output through
/// `Setup::shared`.
#[derive(Default)]
pub struct OriginalStdout(pub Option<Mutex<File>>);

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "stdout";
    const FLAT: &'static [Flat] = &[Flat::Inject, Flat::Format];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        setup.describe(|plugin| plugin.writes_to_stdout = true);
        let has_buffer = setup.section().child("buffer").is_some();
        let profile = Profile {
            // One chunk for all tags keeps the events in arrival order.
            chunk_keys: if has_buffer { &["tag"] } else { &[] },
            chunk_limit_size: has_buffer.then_some(10 << 10),
            is_immediate: true,
            formatter: Some(printing::for_stdout(setup)?),
            ..Profile::default()
        };
        let original = if self.use_logger { Arc::default() } else { setup.shared("", Arc::default) };
        Ok(Destination::Buffered(profile, Box::new(Printer(original))))
    }
}

struct Printer(Arc<OriginalStdout>);

#[async_trait]
impl Output for Printer {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let original = self.0.clone();
        let printed = chunk.read_with(move |chunk| match &original.0 {
            Some(file) => io::copy(&mut chunk.reader(), &mut *file.lock()).map(drop),
            None => {
                let mut stdout = io::stdout().lock();
                io::copy(&mut chunk.reader(), &mut stdout).and_then(|_| stdout.flush())
            }
        });
        printed.await.map_err(|ChunkReadError(error)| {
            WriteError::Unreachable(format!("cannot write to standard output: {error}"))
        })
    }
}
