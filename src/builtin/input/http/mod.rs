//! The `http` input: builds it and opens its socket.

mod added;
mod cors;
mod decoder;
mod params;
mod payload;
mod receiver;
mod refusal;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::params::Params;
use self::receiver::Receiver;
use crate::builtin::input::socket::cannot_listen;
use crate::config;
use crate::net::tls::Acceptor;
use crate::net::{Connection, Listen, Server, http};
use crate::plugin::{Input, Plugin, Setup, StartError};

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "http";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section;
        if self.add_tag_prefix.as_deref() == Some("") {
            return Err(section.error_at("add_tag_prefix", "`add_tag_prefix` must not be empty"));
        }
        let listen = Listen {
            bind: self.bind.clone(),
            port: self.port,
            backlog: self.backlog,
            max_connections: self.max_connections.get(),
            patience: self.patience(),
            tls: Acceptor::from_section(section)?,
            sockets: setup.sockets(),
        };
        Ok(Box::new(Http { receiver: Arc::new(Receiver::new(self, setup)?), listen, server: Server::default() }))
    }
}

struct Http {
    receiver: Arc<Receiver>,
    listen: Listen,
    server: Server,
}

#[async_trait]
impl Input for Http {
    async fn check_free(&mut self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn start(&mut self) -> Result<(), StartError> {
        let (receiver, keepalive) = (Arc::clone(&self.receiver), self.listen.patience);
        let serve = move |connection: Connection| {
            let (receiver, peer) = (Arc::clone(&receiver), connection.peer.ip());
            http::server::serve(connection, keepalive, move |request| Arc::clone(&receiver).answer(request, peer))
        };
        let address = self
            .server
            .listen_tcp(&self.listen, serve)
            .await
            .map_err(cannot_listen(&self.listen.bind, self.listen.port))?;
        tracing::info!(port = address.port(), bind = self.listen.bind, "listening port");
        Ok(())
    }

    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        self.receiver.stop_waiting_for_room();
        std::mem::take(&mut self.server).stop().await;
    }
}
