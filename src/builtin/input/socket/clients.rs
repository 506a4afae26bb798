//! `<security>` on the `tcp` input: the addresses that may send.

use std::net::IpAddr;
use std::sync::OnceLock;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Section};
use crate::net;
use crate::plugin::StartError;

#[derive(Deserialize, JsonSchema)]
pub struct Security {
    /// Who may send.
    client: Vec<Client>,
}

#[derive(Deserialize, JsonSchema)]
struct Client {
    /// An address, or a name that is resolved at the start.
    host: Option<String>,
    /// In place of `host`, a network such as `10.0.0.0/8`.
    network: Option<String>,
}

#[derive(Default)]
pub struct Clients {
    networks: Vec<IpNet>,
    hosts: Vec<String>,
    resolved: OnceLock<Vec<IpAddr>>,
}

impl Clients {
    pub fn new(security: Security, section: &Section) -> Result<Self, config::Error> {
        let mut clients = Self::default();
        for (client, section) in security.client.into_iter().zip(section.children_named("client")) {
            match (client.host, client.network) {
                (Some(host), None) => clients.hosts.push(host),
                (None, Some(text)) => clients.networks.push(net::parse_network(&text).ok_or_else(|| {
                    section.error_at("network", format!("`{text}` is not a network such as 10.0.0.0/8"))
                })?),
                _ => return Err(section.error("<client> needs either `host` or `network`")),
            }
        }
        Ok(clients)
    }

    pub(super) async fn resolve_hosts(&self) -> Result<(), StartError> {
        let mut addresses = Vec::new();
        for host in &self.hosts {
            let found = net::resolve(host, 0).await;
            let found = found.map_err(|error| StartError::cannot(format_args!("resolve {host}"), error))?;
            addresses.extend(found.iter().map(|address| address.ip().to_canonical()));
        }
        self.resolved.get_or_init(|| addresses);
        Ok(())
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&address))
            || self.resolved.get().is_some_and(|hosts| hosts.contains(&address))
    }
}
