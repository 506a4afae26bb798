//! One server: its addresses, its kept connections and its heartbeat.

use std::io;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::acks::{AckPolicy, Proof};
use super::link::{Fault, Link, Parcel};
use super::params::{Heartbeat, Params, ServerParams};
use crate::forward::HEARTBEAT;
use crate::net::{Endpoint, Lookup, is_hang_up};

pub struct Upstream {
    /// For the log.
    pub name: String,
    /// Calls off the deliveries that are under way.
    pub abandoned: Notify,
    /// `host:port`, by which the server is remembered.
    key: String,
    endpoint: Endpoint,
    kept: Mutex<Vec<Link>>,
}

impl Upstream {
    pub fn new(server: &ServerParams, params: &Params) -> Self {
        let lookup = Lookup { lifetime: params.expire_dns_cache.0, is_shuffled: params.dns_round_robin };
        let endpoint = Endpoint::new(&server.host, server.port, lookup);
        let key = endpoint.to_string();
        let name = server.name.as_ref().map_or_else(|| key.clone(), |name| format!("{name} ({key})"));
        Self { name, abandoned: Notify::new(), key, endpoint, kept: Mutex::default() }
    }

    pub async fn deliver(&self, parcel: &Parcel<'_>, acks: &AckPolicy, params: &Params) -> Result<(), Fault> {
        let proof = acks.proof(&self.key, Instant::now());
        let attempt = async |mut link: Link| {
            let is_acknowledged = link.deliver(parcel, proof, params).await?;
            if let Proof::AckOrSilence(_) = proof {
                acks.learn(&self.key, is_acknowledged, Instant::now());
            }
            // A link that still owes an ack could hand it to the next chunk.
            if params.keepalive && (is_acknowledged || proof == Proof::EmptySendQueue) {
                self.kept.lock().push(link);
            }
            Ok(())
        };
        self.close_stale_links(params);
        let kept = self.kept.lock().pop();
        if let Some(link) = kept {
            match attempt(link).await {
                // The server or a load balancer may have closed the idle connection just now.
                Err(Fault::Server(error)) if is_hang_up(&error) => {}
                done => return done,
            }
        }
        attempt(self.connect(params).await?).await
    }

    pub async fn connect(&self, params: &Params) -> io::Result<Link> {
        self.endpoint.connect(params.connect_timeout.0).await.map(Link::new)
    }

    pub async fn heartbeat(&self, params: &Params) -> io::Result<()> {
        match params.heartbeat_type {
            Heartbeat::Udp => self.endpoint.ping(HEARTBEAT, params.connect_timeout.0.min(params.hard_timeout.0)).await,
            _ => self.endpoint.connect(params.connect_timeout.0.min(params.hard_timeout.0)).await.map(drop),
        }
    }

    pub fn close_stale_links(&self, params: &Params) {
        self.kept.lock().retain(|link| link.is_reusable(params.keepalive_timeout.0));
    }

    /// The next delivery starts from the server's name.
    pub fn disconnect(&self) {
        self.kept.lock().clear();
        self.endpoint.expire();
    }
}
