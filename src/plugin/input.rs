//! Inputs: the plugins of `<source>` sections.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::{Clock, Reparser, StartError};
use crate::event::{Tag, Text};

/// A source of events. It takes its emitter from `Setup::emitter`.
#[async_trait]
pub trait Input: Send {
    /// Fails if another agent has the input's port or pos file. Called before any buffer is opened, since an agent that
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

    /// Called after `stop`, once the buffers are closed, so every receipt has its outcome and positions can be saved.
    async fn close(&mut self) {}

    /// `tailfwd try` calls this instead of `start`. It is for an input that does more to a line than parse it. `sample`
    /// is the file that the lines come from.
    #[doc(hidden)]
    fn sample_reader(&mut self, _sample: Option<&Path>) -> Option<Box<dyn SampleReader>> {
        None
    }

    /// Called after `start`. `None` if the input cannot parse its dead letters again.
    #[doc(hidden)]
    fn reparser(&self) -> Option<Arc<dyn Reparser>> {
        None
    }
}

/// Runs the sample lines of `tailfwd try`.
#[doc(hidden)]
pub trait SampleReader: Send {
    /// The path that the events will show as their file.
    fn file(&self) -> Option<&Path> {
        None
    }

    /// The paths and patterns of the files that the source follows, as they are written.
    fn patterns(&self) -> &[String] {
        &[]
    }

    /// Replaces `file`.
    fn set_file(&mut self, _file: PathBuf) {}

    /// The tag that the source would give them.
    fn tag(&self) -> Option<String>;

    /// Emits the events and dead letters of `sample`, and calls `announce` before each line.
    fn run(
        &mut self,
        sample: &[u8],
        tag: Tag,
        clock: Clock,
        announce: &mut dyn FnMut(&[u8]),
    ) -> Result<(), &'static str>;
}

/// The lines of a sample for a source that takes messages, without a byte order mark and line ends.
pub fn sample_messages(sample: &[u8]) -> impl Iterator<Item = Text<'_>> {
    let lines = sample.strip_prefix("\u{feff}".as_bytes()).unwrap_or(sample).split_inclusive(|&byte| byte == b'\n');
    lines.map(|line| Text::new(line).chomp())
}
