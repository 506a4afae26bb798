//! Opens the socket of an input that is an HTTP server, and hands each request to that input.

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;

use super::intake::Intake;
use crate::builtin::input::socket::{Listener, cannot_listen};
use crate::net::http::server::{Request, Response, serve_within};
use crate::net::{Connection, Listen, Server};
use crate::plugin::StartError;

pub trait Receiver: Send + Sync + 'static {
    fn intake(&self) -> &Intake;

    fn answer(self: Arc<Self>, request: Request, peer: IpAddr) -> impl Future<Output = Response> + Send;
}

pub struct HttpListener<R> {
    pub receiver: Arc<R>,
    pub listen: Listen,
}

#[async_trait]
impl<R: Receiver> Listener for HttpListener<R> {
    async fn check_free(&self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(cannot_listen(&self.listen.bind, self.listen.port))
    }

    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError> {
        let receiver = Arc::clone(&self.receiver);
        let keepalive = self.listen.timeout;
        let serve = move |connection: Connection| {
            let receiver = Arc::clone(&receiver);
            let peer = connection.peer.ip();
            let account = Some(receiver.intake().storage.account.clone());
            serve_within(account, connection, keepalive, move |request| Arc::clone(&receiver).answer(request, peer))
        };
        let listening = server.listen_tcp(&self.listen, serve).await;
        let port = listening.map_err(cannot_listen(&self.listen.bind, self.listen.port))?.port();
        tracing::info!(port, bind = self.listen.bind, "listening port");
        Ok(())
    }

    fn begin_shutdown(&self) {
        self.receiver.intake().stop_waiting_for_room();
    }
}
