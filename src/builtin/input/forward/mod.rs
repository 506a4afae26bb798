//! The `forward` input: builds it and opens its sockets.

mod params;
mod resends;
mod security;
mod session;
#[cfg(test)]
mod tests;
pub mod unix;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::params::Params;
use self::security::Security;
use self::session::Receiver;
use crate::builtin::input::socket::cannot_listen;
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
        let section = setup.section;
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
        let (max_connections, patience, sockets) = (self.max_connections.get(), self.stall_timeout.0, setup.sockets());
        let (bind, port, backlog) = (self.bind.clone(), self.port, self.backlog);
        let listen = Listen { bind, port, backlog, max_connections, patience, tls, sockets };
        let receiver = Receiver::new(self, security, setup.emitter()?, setup.dead_letters());
        Ok(Box::new(Forward { receiver: Arc::new(receiver), listen, server: Server::default() }))
    }
}

struct Forward {
    receiver: Arc<Receiver>,
    listen: Listen,
    server: Server,
}

#[async_trait]
impl Input for Forward {
    async fn check_free(&mut self) -> Result<(), StartError> {
        let params = &self.receiver.params;
        self.listen.check_free().await.map_err(cannot_listen(&params.bind, params.port))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        let params @ Params { bind, port, .. } = &self.receiver.params;
        if let Some(security) = &self.receiver.security {
            security.resolve_hosts().await?;
        }
        let receiver = Arc::clone(&self.receiver);
        let serve = move |connection| session::serve(Arc::clone(&receiver), connection);
        let listening = self.server.listen_tcp(&self.listen, serve).await;
        let address = listening.map_err(cannot_listen(&params.bind, params.port))?;
        if let Err(error) = self.server.listen_udp(address, HEARTBEAT.len(), |_, _| Some(HEARTBEAT)).await {
            tracing::warn!(port, bind, "cannot answer UDP heartbeats: {error}");
        }
        tracing::info!(port = address.port(), bind, "listening port");
        Ok(())
    }

    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        std::mem::take(&mut self.server).stop().await;
    }
}
