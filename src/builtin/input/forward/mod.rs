//! The `forward` input: builds it and opens its sockets.

mod acks;
mod batches;
mod client;
mod large;
mod params;
mod reader;
mod receiver;
mod resends;
mod security;
mod session;
#[cfg(test)]
mod tests;
pub mod unix;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::params::Params;
use self::receiver::ForwardReceiver;
use self::security::Security;
use crate::builtin::input::senders::sender_table;
use crate::builtin::input::socket::{self, Listener, cannot_listen};
use crate::config;
use crate::net::forward::HEARTBEAT;
use crate::net::tls::Acceptor;
use crate::net::{Listen, Server};
use crate::plugin::{Flat, Input, Plugin, Setup, StartError};

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "forward";
    const FLAT: &'static [Flat] = &[];

    fn build(mut self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.cannot_replay = true);
        let section = setup.section();
        let security = self.security.take().zip(section.child("security"));
        let security = security.map(|(params, section)| Security::new(params, section)).transpose()?;
        let tls = Acceptor::from_section(section)?;
        for (key, value) in [("tag", &self.tag), ("add_tag_prefix", &self.add_tag_prefix)] {
            if value.as_deref() == Some("") {
                return Err(section.error_at(key, format!("`{key}` must not be empty")));
            }
        }
        if self.source_hostname_key.is_some() && self.resolve_hostname == Some(false) {
            return Err(section.error_at("resolve_hostname", "`source_hostname_key` needs `resolve_hostname true`"));
        }
        let listen = socket::listen(setup, &self.bind, self.port, self.max_connections, self.stall_timeout.0);
        let listen = Listen { backlog: self.backlog, tls, ..listen };
        let receiver = ForwardReceiver::new(
            self,
            security,
            Some(sender_table(setup)),
            setup.emitter()?,
            listen.budget.clone(),
            setup,
        );
        Ok(Forward { receiver, listen }.into_input())
    }
}

struct Forward {
    receiver: Arc<ForwardReceiver>,
    listen: Listen,
}

#[async_trait]
impl Listener for Forward {
    async fn check_free(&self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError> {
        let Listen { bind, port, .. } = &self.listen;
        if let Some(security) = &self.receiver.security {
            security.clients.resolve_hosts().await?;
        }
        let receiver = Arc::clone(&self.receiver);
        let serve = move |connection| session::serve(Arc::clone(&receiver), connection);
        let address = server.listen_tcp(&self.listen, serve).await.map_err(cannot_listen(bind, *port))?;
        if let Err(error) = server.listen_udp(address, HEARTBEAT.len(), |_, _| Some(HEARTBEAT)).await {
            tracing::warn!(port, bind, "cannot answer UDP heartbeats: {error}");
        }
        tracing::info!(port = address.port(), bind, "listening port");
        Ok(())
    }
}
