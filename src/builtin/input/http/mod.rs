//! The `http` input: builds it. The `opentelemetry` input shares its listener and its intake.

mod added;
pub(super) mod body;
mod cors;
mod decoder;
pub(super) mod error;
mod forms;
#[cfg(test)]
mod fuzz;
pub(super) mod intake;
mod items;
pub(super) mod listener;
mod params;
mod payload;
pub(super) mod pieces;
mod receiver;
pub(super) mod storage;
#[cfg(test)]
mod tests;
mod time_field;
pub(super) mod window;

use std::sync::Arc;

use self::listener::HttpListener;
pub use self::params::Params;
use self::receiver::HttpReceiver;
use crate::builtin::input::socket::{self, Listener};
use crate::config;
use crate::net::Listen;
use crate::net::tls::Acceptor;
use crate::plugin::{Input, Plugin, Setup};

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "http";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.cannot_replay = true);
        let section = setup.section();
        if self.add_tag_prefix.as_deref() == Some("") {
            return Err(section.error_at("add_tag_prefix", "`add_tag_prefix` must not be empty"));
        }
        let listen = socket::listen(setup, &self.bind, self.port, self.max_connections, self.timeout());
        let listen = Listen { backlog: self.backlog, tls: Acceptor::from_section(section)?, ..listen };
        Ok(HttpListener { receiver: Arc::new(HttpReceiver::new(self, setup)?), listen }.into_input())
    }
}
