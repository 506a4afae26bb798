//! What a reply says about the events of its request.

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
    /// One for each, in the order of [`Items::iter`](super::Items::iter).
    Each(Vec<Verdict>),
    /// The service refuses some item and does not say which. Ever smaller parts are sent to find it, so the service must
    /// store nothing of such a request, or detect duplicates. If many parts are refused, all their events are rejected.
    SomeInvalid(String),
}
