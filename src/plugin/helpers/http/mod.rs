//! What the built-in plugins use to speak HTTP.
//!
//! An output that sends events implements [`Api`], and gives each chunk to a [`Sender`] with a function that encodes
//! an event. The `Api` says what a request looks like and what a reply means. The `Sender` cuts the requests to size, compresses them,
//! halves those that get 413, obeys `Retry-After`, and sends only the remaining events when a chunk is retried.
//!
//! ```
//! use tailfwd::event::Event;
//! use tailfwd::plugin::http::{Api, Items, Reply, Request, Sender, Verdict, Verdicts};
//! use tailfwd::plugin::{Chunk, Output, WriteError, async_trait};
//!
//! struct Lines {
//!     sender: Sender,
//!     /// Has the URL and the headers.
//!     request: Request,
//! }
//!
//! #[async_trait]
//! impl Output for Lines {
//!     async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
//!         let encode = |_, event: Event<'_>, item: &mut Vec<u8>, _: &mut Vec<u8>| {
//!             let message = event.record.get(b"message").and_then(|value| value.as_text()).ok_or("no message")?;
//!             item.extend(message.escape_ascii());
//!             Ok(())
//!         };
//!         self.sender.send_events(chunk, &mut &*self, encode).await
//!     }
//! }
//!
//! impl Api for &Lines {
//!     fn request(&self, items: Items<'_>) -> Request {
//!         self.request.with_body(Vec::from_iter(items.iter()).join(&b'\n'))
//!     }
//!
//!     fn judge(&mut self, reply: &Reply, _: usize) -> Result<Verdicts, WriteError> {
//!         match reply.status() {
//!             200..300 => Ok(Verdicts::All(Verdict::Delivered)),
//!             400 => Ok(Verdicts::SomeInvalid(reply.summary())),
//!             _ => Err(reply.failure()),
//!         }
//!     }
//! }
//! ```
//!
//! For other requests, build a [`Client`] in [`Plugin::build`](crate::plugin::Plugin::build), and keep it, because it
//! holds the open connections.
//!
//! ```
//! use tailfwd::plugin::WriteError;
//! use tailfwd::plugin::http::{Client, Error, Options, Request};
//!
//! async fn post(client: &Client, url: &str, body: Vec<u8>) -> Result<(), WriteError> {
//!     let request = Request::new("POST", url, body).and_then(|it| it.with_header("Content-Type", "text/plain"));
//!     let request = request.map_err(|error| WriteError::Rejected(error.to_string()))?;
//!     match client.send(request).await {
//!         Ok(response) if (200..300).contains(&response.status()) => Ok(()),
//!         Ok(response) => Err(WriteError::Failed(format!("the server answered {}", response.status()))),
//!         Err(error @ Error::Connect(_)) => Err(WriteError::Unreachable(error.to_string())),
//!         Err(error) => Err(WriteError::Failed(error.to_string())),
//!     }
//! }
//!
//! let mut options = Options::default();
//! options.read_timeout = std::time::Duration::from_secs(10);
//! let client = Client::new(options)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
mod delivery;
mod items;
mod message;
mod reply;
mod sender;
#[cfg(test)]
mod tests;
mod verdict;

pub use crate::net::http::client::{Client, Error, Options, OptionsError, Request, Response};
pub use crate::net::tls::{ClientOptions as TlsOptions, Verify};
pub use api::Api;
pub use items::Items;
pub use reply::Reply;
pub use sender::Sender;
pub use verdict::{Verdict, Verdicts};

pub(crate) use items::ItemBatch;
pub(crate) use message::{insert_header, parse_header};
pub(crate) use reply::StatusRules;
pub(crate) use sender::Auth;
