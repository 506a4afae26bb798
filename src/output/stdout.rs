//! The `stdout` output.

use std::io::{self, Write};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::event::Event;
use crate::plugin::{Chunk, Destination, Formatter, Output, Plugin, Profile, Setup, WriteError};

/// Prints events on standard output, at once unless it has a `<buffer>`. Takes a `<format>`, by default `stdout`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "stdout";

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let has_buffer = setup.section.child("buffer").is_some();
        let profile = Profile {
            // One chunk for all tags keeps the events in the order of their arrival.
            chunk_keys: if has_buffer { &["tag"] } else { &[] },
            chunk_limit_size: has_buffer.then_some(10 << 10),
            is_immediate: true,
            formatter: Some(Box::new(WholeLines(setup.formatter(Some("stdout"))?))),
            ..Profile::default()
        };
        Ok(Destination::Buffered(profile, Box::new(self)))
    }
}

struct WholeLines(Box<dyn Formatter>);

impl Formatter for WholeLines {
    fn begin_batch(&mut self) {
        self.0.begin_batch();
    }

    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        self.0.format(tag, event, out)?;
        if !out[start..].ends_with(b"\n") {
            out.push(b'\n');
        }
        Ok(())
    }
}

#[async_trait]
impl Output for Params {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let chunk = chunk.clone();
        let printed = tokio::task::spawn_blocking(move || {
            let mut stdout = io::stdout().lock();
            io::copy(&mut chunk.reader(), &mut stdout).and_then(|_| stdout.flush())
        });
        let printed = printed.await.map_err(io::Error::other).flatten();
        printed.map_err(|error| WriteError::Unreachable(format!("cannot write to standard output: {error}")))
    }
}
