//! The agent's one HTTP/1.1 client, built on hyper-util's connection pool.

mod connector;
mod exchange;
mod message;
mod options;
mod origin;
mod proxy;
#[cfg(test)]
mod tests;
mod upload;

pub use exchange::Client;
pub use message::{Error, Request, Response, basic_authorization};
pub(crate) use options::ProxyVariables;
pub use options::{Options, OptionsError};
pub use origin::Origin;
#[cfg(feature = "s3")]
pub(crate) use upload::StreamedBody;
