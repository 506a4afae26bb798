//! What a plugin is: a parameter struct that implements [`Plugin`], and one of the five traits that it builds.
//!
//! | trait | its job |
//! | --- | --- |
//! | [`Input`] | emits batches of events |
//! | [`Parser`] | parses text into events |
//! | [`Filter`] | passes on, changes or drops the events of a batch |
//! | [`Formatter`] | formats an event as bytes |
//! | [`Output`] | writes a chunk. The host buffers, formats and retries for it |

mod checkpoint;
mod chunk;
mod chunking;
mod clock;
mod dead_letters;
mod description;
mod emitter;
mod environment;
mod fallback;
mod filter;
pub(crate) mod flat;
mod formatter;
mod handover;
pub(crate) mod helpers;
mod input;
mod intake;
mod output;
mod parser;
mod prefetch;
mod progress;
mod reemit;
mod registry;
mod rejections;
mod replay;
mod replay_point;
mod ruby_plugin;
mod send_queue;
mod service;
mod setup;
mod start_error;
mod store;
mod stored_state;

/// Put this attribute on each `impl` of [`Input`] and [`Output`].
pub use async_trait::async_trait;

pub use crate::metrics::{Count, Counters};
pub use chunk::{Chunk, ChunkId, ChunkKey, ChunkReadError};
pub use description::{Description, Tags};
pub(crate) use description::{FoundLogs, LogSearch, Need, RawTextQuery};
pub use emitter::{Emitter, Pressure, Sink};
pub use filter::{Filter, Filtered};
pub use flat::Flat;
pub use formatter::Formatter;
pub use helpers::http;
pub use helpers::template::Template;
pub use input::{Input, SampleReader};
pub use output::{Destination, Output, Profile, SendOrder, WriteError};
pub use parser::{Framing, ParseError, Parsed, Parser, Reading};
pub use progress::ChunkProgress;
pub use registry::{Kind, Plugin, Registry};
pub use replay::Reparser;
pub use service::Service;
pub use setup::Setup;
pub use start_error::StartError;
pub use stored_state::StoredState;

pub(crate) use crate::event::{Compression, Effort};
pub(crate) use checkpoint::{Checkpoint, SNAPSHOT_EXTENSION, Snapshot, Ticket};
pub(crate) use chunk::read_entries;
pub(crate) use chunking::{Chunking, Slicing};
pub(crate) use clock::Clock;
pub(crate) use dead_letters::{BadInput, BadInputKind, DeadLetters, HELD_TAG, OVERFLOW, held_event};
pub(crate) use emitter::{Gate, Route, RouteProbe};
pub(crate) use environment::{Environment, Purpose};
pub(crate) use fallback::{AnyPlugin, Fallback};
pub(crate) use filter::text_of;
pub(crate) use handover::Handover;
pub(crate) use helpers::extract::Extract;
pub(crate) use helpers::inject::{Inject, host_name};
pub(crate) use input::sample_messages;
pub(crate) use intake::{Bypass, ChunkFormatter, Piece};
pub(crate) use parser::READY_POLL_INTERVAL;
pub(crate) use prefetch::ParseQueue;
pub(crate) use reemit::REEMITTED_CHUNK_SIZE;
pub(crate) use registry::{Entry, SCRIPT_KEY};
pub(crate) use rejections::wait_until_safe;
pub(crate) use replay::kept_field;
pub(crate) use replay_point::ReplayPoint;
pub(crate) use ruby_plugin::{RubyCause, RubyPlugin};
pub(crate) use send_queue::{SendQueue, Turn};
pub(crate) use setup::Host;
pub(crate) use store::{Selector, Store};
