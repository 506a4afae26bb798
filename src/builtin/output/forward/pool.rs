//! A list of servers with their health. A message is tried on one server after another, until it is delivered.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::acks::AckPolicy;
use super::balancer::{Balancer, Change, Rules};
use super::connection::SendError;
use super::message::Message;
use super::params::{Heartbeat, Params};
use super::server::ServerParams;
use super::upstream::Upstream;
use crate::metrics::report::ServerReport;
use crate::plugin::WriteError;

pub struct ServerPool {
    pub servers: Vec<Arc<Upstream>>,
    balancer: Mutex<Balancer>,
}

impl ServerPool {
    /// A pool for servers that have yet to be discovered.
    pub fn empty(params: &Params) -> Self {
        Self::of(&[], None, params)
    }

    /// Servers that were on the `previous` list keep their health and their connections.
    pub fn new(list: &[ServerParams], previous: Option<&Self>, params: &Params) -> Result<Self, &'static str> {
        if list.iter().all(|server| server.weight == 0) {
            return Err("a forward output needs a <server> or a discovered one, with a weight above 0");
        }
        if list.iter().any(|server| server.host.is_empty()) {
            return Err("a server's `host` is empty");
        }
        Ok(Self::of(list, previous, params))
    }

    fn of(list: &[ServerParams], previous: Option<&Self>, params: &Params) -> Self {
        let silence_limit = (params.heartbeat_type != Heartbeat::None).then(|| params.silence_limit());
        let rules = Rules { silence_limit, recover_wait: params.recover_wait.0 };
        let mut balancer = Balancer::new(rules, list.iter().map(|server| (server.weight, server.standby)));
        let upstream = |(index, server): (usize, &ServerParams)| {
            if let Some(previous) = previous
                && let Some(was) = previous.servers.iter().position(|known| known.listed == *server)
            {
                balancer.inherit(index, &previous.balancer.lock(), was);
                return previous.servers[was].clone();
            }
            Arc::new(Upstream::new(server, params))
        };
        let servers = list.iter().enumerate().map(upstream).collect();
        Self { servers, balancer: Mutex::new(balancer) }
    }

    pub async fn deliver(&self, message: &Message<'_>, acks: &AckPolicy, params: &Params) -> Result<(), WriteError> {
        let order = self.balancer.lock().order(Instant::now());
        if order.is_empty() {
            return Err(WriteError::Unreachable("no server has been discovered yet".into()));
        }
        let mut failures = Vec::new();
        for index in order {
            let server = &self.servers[index];
            let delivered = tokio::select! {
                delivered = server.deliver(message, acks, params) => delivered,
                () = server.abandoned.notified() => Err(io::Error::other("it answers no heartbeats").into()),
            };
            match delivered {
                Ok(()) => {
                    *server.last_contact.lock() = Some(Ok(()));
                    let change = self.balancer.lock().delivered(index, Instant::now());
                    self.report(index, change, "");
                    return Ok(());
                }
                Err(SendError::Chunk(error)) => return Err(error),
                Err(SendError::Server(error)) => {
                    server.disconnect();
                    *server.last_contact.lock() = Some(Err(error.to_string()));
                    let change = self.balancer.lock().failed(index, Instant::now());
                    self.report(index, change, &error);
                    failures.push(format!("{}: {error}", server.name));
                }
            }
        }
        Err(WriteError::Unreachable(format!("cannot deliver to {}", failures.join("; nor to "))))
    }

    /// Runs until it is aborted.
    pub async fn send_heartbeats(self: Arc<Self>, index: usize, params: Arc<Params>) {
        let server = &self.servers[index];
        let interval = params.heartbeat_interval.0;
        loop {
            sleep(interval).await;
            if self.balancer.lock().is_fresh(index, interval, Instant::now()) {
                continue;
            }
            let answer = server.heartbeat(&params).await;
            *server.last_contact.lock() = Some(answer.as_ref().copied().map_err(ToString::to_string));
            let change = self.balancer.lock().heartbeat(index, answer.is_ok(), Instant::now());
            let cause = answer.err().map(|error| format!("it answers no heartbeats: {error}"));
            self.report(index, change, cause.unwrap_or_default());
            // Waiting for an ack is worth it only while no other server could take the chunk.
            if change == Some(Change::Detached) && self.balancer.lock().any_up(Instant::now()) {
                server.abandoned.notify_waiters();
            }
        }
    }

    pub fn health(&self) -> impl Iterator<Item = ServerReport> {
        self.servers.iter().map(|server| {
            let contact = server.last_contact.lock().clone();
            let is_up = contact.as_ref().map(Result::is_ok);
            let error = contact.and_then(Result::err);
            ServerReport { name: server.name.clone(), is_standby: server.listed.standby, is_up, error }
        })
    }

    /// Logs a change of health. A single server is tried whatever its health, and the buffer logs its failures.
    fn report(&self, index: usize, change: Option<Change>, cause: impl Display) {
        let name = &self.servers[index].name;
        match change.filter(|_| self.servers.len() > 1) {
            Some(Change::Detached) => tracing::warn!("detached forwarding server '{name}': {cause}"),
            Some(Change::Recovered) => tracing::warn!("recovered forwarding server '{name}'"),
            None => {}
        }
    }
}
