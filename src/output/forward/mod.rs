//! The `forward` output: offers each chunk to its servers in turn, until one has it.
//!
//! A flush thread has one chunk in flight, on a connection of its own, so one thread keeps chunks in order.

mod acks;
mod balancer;
mod link;
mod params;
#[cfg(test)]
mod tests;
mod upstream;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::acks::AckPolicy;
use self::balancer::{Balancer, Change, Rules};
use self::link::{Fault, Parcel};
pub use self::params::Params;
use self::params::{Heartbeat, ServerParams};
use self::upstream::Upstream;
use crate::config::{self, Section};
use crate::plugin::{Chunk, Destination, Output, Plugin, Profile, Setup, StartError, WriteError};

/// How often kept connections are checked, so that those which the server has closed do not linger.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "forward";

    fn build(mut self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        self.servers.extend(self.host.take().map(|host| ServerParams::new(host, self.port)));
        self.validate(setup.section)?;
        let (compression, time_as_integer) = (self.compress, self.time_as_integer);
        let profile = Profile { chunk_keys: &["tag"], compression, time_as_integer, ..Profile::default() };
        if let Some(buffer) = setup.section.child("buffer").filter(|buffer| !buffer.arg.is_empty())
            && !setup.chunking(&profile)?.by_tag
        {
            return Err(buffer.error("the chunk keys of a forward output must include `tag`"));
        }
        let silence_limit = (self.heartbeat_type != Heartbeat::None).then(|| self.silence_limit());
        let rules = Rules { silence_limit, recover_wait: self.recover_wait.0 };
        let cluster = Cluster {
            servers: self.servers.iter().map(|server| Upstream::new(server, &self)).collect(),
            balancer: Mutex::new(Balancer::new(
                rules,
                self.servers.iter().map(|server| (server.weight, server.standby)),
            )),
            acks: AckPolicy::new(self.require_ack_response, setup.stored_state("acks")),
            params: self,
        };
        Ok(Destination::Buffered(profile, Box::new(Forward { cluster: Arc::new(cluster), timers: Mutex::default() })))
    }
}

impl Params {
    fn validate(&self, section: &Section) -> Result<(), config::Error> {
        if let Some(child) = ["security", "service_discovery"].iter().find_map(|name| section.child(name)) {
            return Err(child.error(format!("<{}> is not supported by the forward output", child.name)));
        }
        if !self.transport.eq_ignore_ascii_case("tcp") {
            let message = format!("`transport {}` is not supported by the forward output", self.transport);
            return Err(section.error_at("transport", message));
        }
        if self.servers.iter().all(|server| server.weight == 0) {
            return Err(section.error("a forward output needs a <server>, with a weight above 0"));
        }
        if self.servers.iter().any(|server| server.host.is_empty()) {
            return Err(section.error("a server's `host` is empty"));
        }
        let times = [
            ("ack_response_timeout", self.ack_response_timeout),
            ("connect_timeout", self.connect_timeout),
            ("hard_timeout", self.hard_timeout),
            ("heartbeat_interval", self.heartbeat_interval),
            ("send_timeout", self.send_timeout),
        ];
        match times.iter().find(|(_, time)| time.0.is_zero()) {
            Some((key, _)) => Err(section.error_at(key, format!("`{key}` must be more than 0"))),
            None => Ok(()),
        }
    }
}

struct Forward {
    cluster: Arc<Cluster>,
    timers: Mutex<JoinSet<()>>,
}

struct Cluster {
    params: Params,
    servers: Vec<Upstream>,
    balancer: Mutex<Balancer>,
    acks: AckPolicy,
}

#[async_trait]
impl Output for Forward {
    async fn start(&self) -> Result<(), StartError> {
        let Cluster { params, servers, acks, .. } = &*self.cluster;
        acks.load();
        for server in servers.iter().filter(|_| params.verify_connection_at_startup) {
            let connected = server.connect(params).await;
            connected.map_err(|error| StartError::cannot(format_args!("connect to {}", server.name), error))?;
        }
        let mut timers = self.timers.lock();
        for index in (0..servers.len()).filter(|_| params.heartbeat_type != Heartbeat::None) {
            timers.spawn(Arc::clone(&self.cluster).send_heartbeats(index));
        }
        if params.keepalive {
            timers.spawn(Arc::clone(&self.cluster).sweep_links());
        }
        Ok(())
    }

    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        if chunk.length() == 0 {
            return Ok(());
        }
        self.cluster.deliver(&Parcel::new(chunk, self.cluster.params.compress)?).await
    }

    async fn stop(&self) {
        self.timers.lock().abort_all();
        self.cluster.servers.iter().for_each(Upstream::disconnect);
    }
}

impl Cluster {
    async fn deliver(&self, parcel: &Parcel<'_>) -> Result<(), WriteError> {
        let order = self.balancer.lock().order(Instant::now());
        let mut failures = Vec::new();
        for index in order {
            let server = &self.servers[index];
            let delivered = tokio::select! {
                delivered = server.deliver(parcel, &self.acks, &self.params) => delivered,
                () = server.abandoned.notified() => Err(std::io::Error::other("it answers no heartbeats").into()),
            };
            match delivered {
                Ok(()) => {
                    let change = self.balancer.lock().delivered(index, Instant::now());
                    self.report(index, change, "");
                    return Ok(());
                }
                Err(Fault::Chunk(error)) => return Err(error),
                Err(Fault::Server(error)) => {
                    server.disconnect();
                    let change = self.balancer.lock().failed(index, Instant::now());
                    self.report(index, change, &error);
                    failures.push(format!("{}: {error}", server.name));
                }
            }
        }
        Err(WriteError::Unreachable(format!("cannot deliver to {}", failures.join("; nor to "))))
    }

    async fn send_heartbeats(self: Arc<Self>, index: usize) {
        let (server, interval) = (&self.servers[index], self.params.heartbeat_interval.0);
        loop {
            sleep(interval).await;
            if self.balancer.lock().is_fresh(index, interval, Instant::now()) {
                continue;
            }
            let answer = server.heartbeat(&self.params).await;
            let change = self.balancer.lock().heartbeat(index, answer.is_ok(), Instant::now());
            self.report(index, change, "it answers no heartbeats");
            // Waiting for an ack is the better bet only while no other server could take the chunk.
            if change == Some(Change::Detached) && self.balancer.lock().any_up(Instant::now()) {
                server.abandoned.notify_waiters();
            }
        }
    }

    async fn sweep_links(self: Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.servers.iter().for_each(|server| server.close_stale_links(&self.params));
        }
    }

    /// A lone server is tried whatever its health, and the host reports its failures.
    fn report(&self, index: usize, change: Option<Change>, cause: impl Display) {
        let name = &self.servers[index].name;
        match change.filter(|_| self.servers.len() > 1) {
            Some(Change::Detached) => tracing::warn!("detached forwarding server '{name}': {cause}"),
            Some(Change::Recovered) => tracing::warn!("recovered forwarding server '{name}'"),
            None => {}
        }
    }
}
