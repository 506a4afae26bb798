//! What a plugin is: a parameter struct that implements [`Plugin`], and one of the five traits that it builds.
//!
//! | trait | its job |
//! | --- | --- |
//! | [`Input`] | emits batches of events |
//! | [`Parser`] | makes events of text |
//! | [`Filter`] | passes on, changes or drops the events of a batch |
//! | [`Formatter`] | makes bytes of an event |
//! | [`Output`] | writes a chunk. The host buffers, formats and retries for it |

mod checkpoint;
mod chunk;
mod chunking;
mod dead_letters;
mod emitter;
mod filter;
pub(crate) mod flat;
mod handover;
pub(crate) mod helpers;
mod output;
mod parser;
mod progress;
mod registry;
mod rejections;
mod send_queue;
mod service;
mod setup;
mod store;

use std::fmt::Display;
use std::path::Path;

/// Goes on each `impl` of [`Input`] and [`Output`].
pub use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

pub use crate::metrics::Counters;
pub use chunk::{Chunk, ChunkId, ChunkKey, ChunkReadError};
pub use emitter::{Emitter, Pressure, Sink};
pub use filter::{Filter, Filtered};
pub use flat::Flat;
pub use helpers::http;
pub use output::{Destination, Output, Profile, SendOrder, WriteError};
pub use parser::{Framing, ParseError, Parsed, Parser, Reading};
pub use progress::ChunkProgress;
pub use registry::{Kind, Registry};
pub use setup::{Setup, StoredState};

pub(crate) use crate::event::{Compression, Effort};
pub(crate) use checkpoint::{Checkpoint, HELD, Holder, Ticket};
pub(crate) use chunk::read_entries;
pub(crate) use chunking::{Chunking, Slicing};
pub(crate) use dead_letters::{DeadLetters, Flaw, HELD_TAG, Unusable, held_event};
pub(crate) use emitter::Gate;
pub(crate) use filter::text_of;
pub(crate) use handover::Handover;
pub(crate) use helpers::extract::Extract;
pub(crate) use helpers::inject::{Inject, host_name};
pub(crate) use helpers::template::Template;
pub(crate) use parser::READY_CHECK;
pub(crate) use registry::{Entry, SCRIPT_KEY};
pub(crate) use send_queue::{SendQueue, Turn};
pub(crate) use service::Service;
pub(crate) use setup::{Environment, Host, Purpose};
pub(crate) use store::{Selector, Store};

use crate::config;
use crate::event::{Event, Tag};

/// The parameters of a plugin. The struct's doc comments are the plugin's reference page. Text is coerced to the types of
/// its fields, and a field that is a struct reads a section. Serde's `flatten` would defeat both.
pub trait Plugin: DeserializeOwned + JsonSchema + 'static {
    /// A `Box` of `dyn Input`, `dyn Parser`, `dyn Filter` or `dyn Formatter`, or for an output a `Destination`.
    type Kind: Kind;
    /// What `@type` calls it. Letter case, `_` and `-` make no difference.
    const NAME: &'static str;
    /// Its other names.
    const ALIASES: &'static [&'static str] = &[];
    /// The flat parameters of Fluentd v0.12 that it takes. By default those are `<parse>`'s for an input, and `<inject>`'s,
    /// `<format>`'s and `<buffer>`'s for an output.
    const FLAT: &'static [Flat] = <Self::Kind as registry::Named>::FLAT;

    /// Must open no socket and write no file, so that checking a configuration is harmless. What it returns may
    /// never be started: at a reload, a source whose section is unchanged runs on in its place.
    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error>;
}

/// A source of events. It takes its emitter from `Setup::emitter`.
#[async_trait]
pub trait Input: Send {
    /// Fails if another agent has the input's port or pos file. Asked before any buffer is opened, since an agent that
    /// is started twice must not touch the chunks of the first.
    async fn check_free(&mut self) -> Result<(), StartError> {
        Ok(())
    }

    /// Returns once the input listens, or knows where it starts to read.
    async fn start(&mut self) -> Result<(), StartError>;

    /// A listener stops after the first flush, since this agent's own outputs may be sending to it.
    fn is_listener(&self) -> bool {
        false
    }

    /// Returns once nothing more will be emitted. The agent waits for it, so it must not wait for a full buffer, or for
    /// a `Durable` receipt.
    async fn stop(&mut self);

    /// Follows `stop` when the buffers are closed, so that every receipt has its outcome and positions can be saved.
    async fn close(&mut self) {}

    /// In place of `start`, for an input that does more to a line than parse it. `sample` is the file of the lines.
    #[doc(hidden)]
    fn rehearsal(&mut self, _sample: Option<&Path>) -> Option<Box<dyn Rehearsal>> {
        None
    }
}

/// A source that takes its lines from `tailfwd try`.
#[doc(hidden)]
pub trait Rehearsal: Send {
    /// The file as which it reads them.
    fn file(&self) -> Option<&Path> {
        None
    }

    /// The tag that it would give them.
    fn tag(&self) -> Option<String>;

    /// Emits the events of `sample`, and calls `announce` before each line.
    fn run(&mut self, sample: &[u8], tag: Tag, announce: &mut dyn FnMut(&[u8])) -> Result<(), &'static str>;
}

/// Turns an event into the bytes that an output writes.
pub trait Formatter: Send {
    /// Appends to `out`. After an error the host takes back what was appended, and the event goes to `@ERROR`.
    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String>;

    /// Precedes the first event of each batch.
    fn begin_batch(&mut self) {}
}

/// Why the agent cannot start, in words for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub(crate) String);

impl StartError {
    /// For example `StartError::cannot(format_args!("listen on {address}"), error)`.
    pub fn cannot(action: impl Display, cause: impl Display) -> Self {
        Self(format!("cannot {action}: {cause}"))
    }
}
