//! Follows the objects that a field selector matches: lists them, and watches for changes from the list's version on.

use std::time::Duration;

use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, timeout_at};

use super::api::{Api, ApiError};
use super::objects::{AnyObject, Resource, Status, WatchEvent};
use crate::net::http::json::parse_lenient;

const PAGE_SIZE: &str = "25";
/// Several times the largest object that etcd stores.
const MAX_EVENT_BYTES: usize = 8 << 20;
/// The server ends a watch after a random time in this range, so that the nodes do not reconnect together.
const WATCH_SECONDS: std::ops::Range<u64> = 300..600;
/// A watch that lasts this much longer than was asked for has lost its connection.
const WATCH_GRACE: Duration = Duration::from_secs(30);
/// A watch that has lasted this long was a success, however it ended.
const STABLE: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub enum Change<T> {
    /// The object exists, and may be new or changed.
    Present(T),
    Deleted(T),
    /// A list is complete, so an object that has not been present since it began is deleted.
    Listed {
        since: std::time::Instant,
    },
}

#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub base: u32,
}

impl Backoff {
    fn wait(self, failures: u32) -> Duration {
        let longest = self.first.saturating_mul(self.base.max(1).saturating_pow(failures));
        longest.min(MAX_BACKOFF.max(self.first)).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// Where the next request starts.
enum Start {
    /// A list from the server's cache, which is cheap and may be slightly old.
    CachedList,
    /// A list that is not older than any change that was seen.
    FreshList,
    Watch {
        version: String,
    },
}

/// Never returns. `api` records the failures.
pub async fn follow<T: Resource>(api: &Api, selector: &str, backoff: Backoff, mut apply: impl FnMut(Change<T>)) {
    let mut start = Start::CachedList;
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let outcome = match &mut start {
            Start::Watch { version } => watch(api, selector, version, &mut apply).await,
            from => match list(api, selector, from, &mut apply).await {
                Ok(version) => {
                    start = Start::Watch { version };
                    continue;
                }
                Err(error) => Err(error),
            },
        };
        let is_answered = matches!(outcome, Ok(()) | Err(ApiError::Gone));
        if is_answered && began.elapsed() >= STABLE {
            failures = 0;
        }
        // The first watch in a row that ends or expires is routine, and is followed up at once.
        let mut wait = if is_answered && failures == 0 { Duration::ZERO } else { backoff.wait(failures) };
        match outcome {
            // The server's cache may ignore the size of a page.
            Err(ApiError::Gone | ApiError::TooLarge) => start = Start::FreshList,
            Err(ApiError::TooManyRequests { retry_after }) => wait = wait.max(retry_after),
            _ if matches!(&start, Start::Watch { version } if version.is_empty()) => start = Start::FreshList,
            _ => {}
        }
        failures += 1;
        sleep(wait).await;
    }
}

/// Returns the list's resource version.
async fn list<T: Resource>(
    api: &Api,
    selector: &str,
    start: &Start,
    apply: &mut impl FnMut(Change<T>),
) -> Result<String, ApiError> {
    let since = std::time::Instant::now();
    let mut position = matches!(start, Start::CachedList).then(|| ("resourceVersion", "0".to_owned()));
    loop {
        let mut query = vec![("fieldSelector", selector), ("limit", PAGE_SIZE)];
        query.extend(position.as_ref().map(|(key, value)| (*key, value.as_str())));
        let page = api.list::<T>(&query).await?;
        page.items.into_iter().for_each(|object| apply(Change::Present(object)));
        if page.metadata.next_page.is_empty() {
            apply(Change::Listed { since });
            return Ok(page.metadata.resource_version);
        }
        position = Some(("continue", page.metadata.next_page));
    }
}

/// Moves `version` past each event, or clears it if the watch cannot be resumed. A watch whose connection breaks has simply ended.
async fn watch<T: Resource>(
    api: &Api,
    selector: &str,
    version: &mut String,
    apply: &mut impl FnMut(Change<T>),
) -> Result<(), ApiError> {
    let seconds = fastrand::u64(WATCH_SECONDS);
    let deadline = Instant::now() + Duration::from_secs(seconds) + WATCH_GRACE;
    let seconds = seconds.to_string();
    let query = [
        ("watch", "true"),
        ("fieldSelector", selector),
        ("resourceVersion", version),
        ("allowWatchBookmarks", "true"),
        ("timeoutSeconds", &seconds),
    ];
    let mut events = api.watch::<T>(&query).await?;
    let mut line = Vec::new();
    while let Ok(Some(Ok(frame))) = timeout_at(deadline, events.frame()).await {
        for piece in frame.into_data().unwrap_or_default().split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            let outcome = match line.last() {
                _ if line.len() > MAX_EVENT_BYTES => Err(api.unreadable("an event is too large")),
                Some(b'\n') => take_event(&std::mem::take(&mut line), version, apply).map_err(|error| match error {
                    EventError::Status(Status { code: 410 | 504, .. }) => ApiError::Gone,
                    EventError::Status(Status { code: 429, .. }) => ApiError::TooManyRequests { retry_after: STABLE },
                    EventError::Status(Status { code, .. }) => api.unreadable(format!("a watch failed with {code}")),
                    EventError::Json(error) => api.unreadable(error),
                }),
                _ => Ok(()),
            };
            if let Err(ApiError::Failed(_)) = outcome {
                // The same event could come again, so only a new list gets past it.
                version.clear();
            }
            if outcome.is_err() {
                return api.noted(("watch", T::PLURAL), outcome);
            }
        }
    }
    Ok(())
}

enum EventError {
    Status(Status),
    Json(serde_json_lenient::Error),
}

fn take_event<T: Resource>(
    line: &[u8],
    version: &mut String,
    apply: &mut impl FnMut(Change<T>),
) -> Result<(), EventError> {
    fn object<T: serde::de::DeserializeOwned>(line: &[u8]) -> Result<T, EventError> {
        Ok(parse_lenient::<WatchEvent<T>>(line).map_err(EventError::Json)?.object)
    }
    if line.trim_ascii().is_empty() {
        return Ok(());
    }
    let event: WatchEvent<AnyObject> = parse_lenient(line).map_err(EventError::Json)?;
    match event.kind.as_str() {
        "ADDED" | "MODIFIED" => apply(Change::Present(object(line)?)),
        "DELETED" => apply(Change::Deleted(object(line)?)),
        "ERROR" => return Err(EventError::Status(object(line)?)),
        // A bookmark only has a version.
        _ => {}
    }
    if !event.object.metadata.resource_version.is_empty() {
        *version = event.object.metadata.resource_version;
    }
    Ok(())
}
