//! Chooses the server for a chunk. A tag or field can select a host only from `allowed_hosts`.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::transport::Server;
use crate::metrics::excerpt;
use crate::net::without_brackets;
use crate::plugin::{Chunk, Template, WriteError};

/// Fields may name any port, so the servers are forgotten once there are this many.
const MAX_SERVERS: usize = 1024;

pub struct Targets {
    /// `HOST:PORT`.
    address: Template,
    /// `None` if the address is fixed.
    allowed_hosts: Option<Vec<String>>,
    servers: Mutex<HashMap<String, Arc<Server>>>,
}

impl Targets {
    pub fn new(address: Template, allowed_hosts: Option<Vec<String>>) -> Self {
        Self { address, allowed_hosts, servers: Mutex::default() }
    }

    pub fn server_for(&self, chunk: &Chunk) -> Result<Arc<Server>, String> {
        let address = self.address.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value));
        let address = String::from_utf8_lossy(&address);
        let (host, port) = split_address(&address)?;
        let is_target = |allowed: &String| without_brackets(allowed).eq_ignore_ascii_case(host);
        if self.allowed_hosts.as_ref().is_some_and(|hosts| !hosts.iter().any(is_target)) {
            return Err(format!("the host {:?} is not in `allowed_hosts`", excerpt(host.as_bytes())));
        }
        let mut servers = self.servers.lock();
        if servers.len() >= MAX_SERVERS {
            servers.clear();
        }
        Ok(servers.entry(address.to_string()).or_insert_with(|| Arc::new(Server::new(host, port))).clone())
    }

    /// One server's outage must not delay the chunks for the others.
    pub fn outage(&self, reason: String) -> WriteError {
        if self.allowed_hosts.is_none() { WriteError::Unreachable(reason) } else { WriteError::Blocked(reason) }
    }
}

pub fn split_address(address: &str) -> Result<(&str, u16), String> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((without_brackets(host), port.parse().ok()?)));
    let parts = parts.filter(|(host, port)| !host.is_empty() && *port > 0);
    parts.ok_or_else(|| format!("{:?} is not a host with a port", excerpt(address.as_bytes())))
}
