//! The `Input` implementation that the listening inputs share.

use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::processor::MessageProcessor;
use crate::event::{Entries, Receipt, Tag};
use crate::net::Server;
use crate::plugin::{Clock, Input, Pressure, Reparser, SampleReader, StartError};

#[async_trait]
pub trait Listener: Send + Sync + Sized + 'static {
    /// See [`Input::check_free`].
    async fn check_free(&self) -> Result<(), StartError>;

    /// Opens the sockets. `server` serves them until shutdown.
    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError>;

    /// Called at shutdown, before the sockets are closed.
    fn begin_shutdown(&self) {}

    /// For an input that parses messages.
    fn processor(&self) -> Option<&MessageProcessor> {
        None
    }

    fn into_input(self) -> Box<dyn Input> {
        Box::new(ListeningInput { listener: Arc::new(self), server: Server::default() })
    }
}

struct ListeningInput<L> {
    listener: Arc<L>,
    server: Server,
}

#[async_trait]
impl<L: Listener> Input for ListeningInput<L> {
    async fn check_free(&mut self) -> Result<(), StartError> {
        self.listener.check_free().await
    }

    async fn start(&mut self) -> Result<(), StartError> {
        Arc::clone(&self.listener).listen(&mut self.server).await
    }

    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        self.listener.begin_shutdown();
        std::mem::take(&mut self.server).stop().await;
    }

    fn sample_reader(&mut self, _: Option<&Path>) -> Option<Box<dyn SampleReader>> {
        self.listener.processor().map(|_| Box::new(DirectMessages(self.listener.clone())) as _)
    }

    fn reparser(&self) -> Option<Arc<dyn Reparser>> {
        self.listener.processor().map(|_| Arc::new(DirectMessages(self.listener.clone())) as _)
    }
}

/// Gives the input messages that do not come from its socket.
struct DirectMessages<L>(Arc<L>);

impl<L: Listener> SampleReader for DirectMessages<L> {
    fn tag(&self) -> Option<String> {
        Some(self.0.processor()?.tag.to_string())
    }

    fn run(
        &mut self,
        sample: &[u8],
        tag: Tag,
        clock: Clock,
        announce: &mut dyn FnMut(&[u8]),
    ) -> Result<(), &'static str> {
        self.0.processor().ok_or("the source has no parser")?.run_sample(sample, tag, clock, announce)
    }
}

#[async_trait]
impl<L: Listener> Reparser for DirectMessages<L> {
    async fn reparse(&self, lines: Vec<Entries>, receipt: Receipt) -> Result<Pressure, &'static str> {
        self.0.processor().ok_or("the source has no parser")?.reparse(&lines, receipt).await
    }
}

pub fn cannot_listen(bind: &str, port: u16) -> impl FnOnce(io::Error) -> StartError {
    move |error| StartError::cannot(format_args!("listen on {bind}:{port}"), error)
}
