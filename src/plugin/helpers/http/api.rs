//! What an output tells the [`Sender`] about its service.

use async_trait::async_trait;

use super::items::Items;
use super::reply::Reply;
use super::sender::Sender;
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

/// What became of one event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The service has it.
    Delivered,
    /// The service cannot take it at present. It is sent again when the chunk is retried.
    Retry(String),
    /// The service will never take it. It goes to `@ERROR`.
    Rejected(String),
    /// The service has refused it, and the configuration says to drop such events.
    Dropped(String),
    /// The service stopped at an earlier item. It is sent again at once.
    Unread,
}

/// What became of the events of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdicts {
    /// The same for all.
    All(Verdict),
    /// One for each, in the order of [`Items::iter`].
    Each(Vec<Verdict>),
    /// The service refuses some item and does not say which. Ever smaller parts are sent to find it, so the service must
    /// store nothing of such a request, or detect duplicates. If many parts are refused, all their events are rejected.
    SomeInvalid(String),
}
