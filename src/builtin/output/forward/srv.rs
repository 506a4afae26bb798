//! The servers that DNS lists in SRV records.

use std::io;

use super::server::ServerParams;
use crate::net::dns::Resolver;

#[derive(Clone)]
pub struct SrvQuery {
    /// Such as `_fluentd._tcp.example.com`.
    pub name: String,
    pub name_server: Option<String>,
    /// Ask the same name server for each target's address.
    pub looks_up_addresses: bool,
    /// Has the credentials of all servers.
    pub template: ServerParams,
}

impl SrvQuery {
    /// Blocks.
    pub fn read(&self) -> Result<Vec<ServerParams>, String> {
        self.look_up().map_err(|error| format!("cannot look up the servers of {}: {error}", self.name))
    }

    fn look_up(&self) -> io::Result<Vec<ServerParams>> {
        let resolver = self.name_server.as_deref().map_or_else(Resolver::of_host, Resolver::at)?;
        let mut servers = Vec::new();
        for record in resolver.services(&self.name)? {
            // If this lookup fails, the name is looked up again for each connection.
            let address = self.looks_up_addresses.then(|| resolver.address(&record.target).ok()).flatten().flatten();
            servers.push(ServerParams {
                host: address.map_or_else(|| record.target.clone(), |address| address.to_string()),
                port: record.port,
                name: Some(record.target),
                // In DNS a weight of 0 is the usual way to give no weights.
                weight: record.weight.max(1).into(),
                ..self.template.clone()
            });
        }
        if servers.is_empty() { Err(io::Error::other("it has no SRV record")) } else { Ok(servers) }
    }
}
