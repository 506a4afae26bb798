//! What an output tells the [`Sender`] about its service.

use async_trait::async_trait;

use super::items::Items;
use super::reply::Reply;
use super::sender::Sender;
use super::verdict::{Verdict, Verdicts};
use crate::net::http::client::Request;
use crate::plugin::WriteError;

/// A service's API for events. A value serves one write of one chunk, so it can hold what follows from the chunk's key.
/// `request` and `judge` run where they may take long.
#[async_trait]
pub trait Api: Send + Sync {
    /// The request for one or more items, without compression.
    fn request(&self, items: Items<'_>) -> Request;

    /// Override this to choose among several hosts.
    async fn send(&self, sender: &Sender, request: Request) -> Result<Reply, WriteError> {
        sender.send(request).await
    }

    /// What became of the `count` items of a request. An error ends the write. The status 413 does not come here.
    fn judge(&mut self, reply: &Reply, count: usize) -> Result<Verdicts, WriteError>;

    /// What becomes of an item that gets 413 in a request of its own.
    fn judge_too_large(&mut self, reply: &Reply) -> Result<Verdict, WriteError> {
        Ok(Verdict::Rejected(format!("the event is too large: {}", reply.summary())))
    }
}
