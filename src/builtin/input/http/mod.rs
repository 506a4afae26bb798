//! The `http` input: builds it and opens its socket.

mod added;
mod body;
mod cors;
mod decoder;
mod error;
mod forms;
mod intake;
mod items;
mod params;
mod payload;
mod pieces;
mod receiver;
mod storage;
#[cfg(test)]
mod tests;
mod time_field;
mod window;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::params::Params;
use self::receiver::HttpReceiver;
use crate::builtin::input::socket::{self, Listener, cannot_listen};
use crate::config;
use crate::net::tls::Acceptor;
use crate::net::{Connection, Listen, Server, http};
use crate::plugin::{Input, Plugin, Setup, StartError};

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
        Ok(Http { receiver: Arc::new(HttpReceiver::new(self, setup)?), listen }.into_input())
    }
}

struct Http {
    receiver: Arc<HttpReceiver>,
    listen: Listen,
}

#[async_trait]
impl Listener for Http {
    async fn check_free(&self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError> {
        let receiver = Arc::clone(&self.receiver);
        let keepalive = self.listen.timeout;
        let serve = move |connection: Connection| {
            let receiver = Arc::clone(&receiver);
            let peer = connection.peer.ip();
            let account = Some(receiver.intake.storage.account.clone());
            http::server::serve_within(account, connection, keepalive, move |request| {
                Arc::clone(&receiver).answer(request, peer)
            })
        };
        let listening = server.listen_tcp(&self.listen, serve).await;
        let port = listening.map_err(cannot_listen(&self.listen.bind, self.listen.port))?.port();
        tracing::info!(port, bind = self.listen.bind, "listening port");
        Ok(())
    }

    fn begin_shutdown(&self) {
        self.receiver.intake.stop_waiting_for_room();
    }
}
