//! The `<client>` sections in `<security>`, which list the addresses that may send.

use std::net::IpAddr;

use ipnet::IpNet;
use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, SectionReader};
use crate::net;
use crate::plugin::StartError;

#[derive(Deserialize, JsonSchema)]
pub struct SecurityParams {
    /// A host or network that may send.
    client: Vec<AllowedClient>,
}

#[derive(Deserialize, JsonSchema)]
struct AllowedClient {
    /// An address, or a host name that is resolved at startup.
    host: Option<String>,
    /// Instead of `host`, a network such as `10.0.0.0/8`.
    network: Option<String>,
}

impl SecurityParams {
    pub fn clients(&self, section: SectionReader<'_>) -> Result<Clients, config::Error> {
        Clients::new(self.client.iter().map(|client| (client.host.as_deref(), client.network.as_deref())), section)
    }
}

/// For each `<client>` section, its `host` if it has one, and its addresses. A host has none until it is resolved.
pub struct Clients(Vec<(Option<String>, RwLock<Vec<IpNet>>)>);

impl Clients {
    /// `clients` yields the `host` and the `network` of each `<client>` in `security`.
    pub fn new<'a>(
        clients: impl Iterator<Item = (Option<&'a str>, Option<&'a str>)>,
        security: SectionReader<'_>,
    ) -> Result<Self, config::Error> {
        let clients = clients.zip(security.children_named("client")).map(|(client, section)| match client {
            (Some(host), None) => Ok((Some(host.to_owned()), RwLock::default())),
            (None, Some(text)) => match net::parse_network(text) {
                Some(network) => Ok((None, RwLock::new(vec![network]))),
                None => Err(section.error_at("network", format!("`{text}` is not a network such as 10.0.0.0/8"))),
            },
            _ => Err(section.error("<client> needs either `host` or `network`")),
        });
        clients.collect::<Result<_, _>>().map(Self)
    }

    pub async fn resolve_hosts(&self) -> Result<(), StartError> {
        for (host, networks) in &self.0 {
            let Some(host) = host else { continue };
            let found = net::resolve(host, 0).await;
            let found = found.map_err(|error| StartError::cannot(format_args!("resolve {host}"), error))?;
            *networks.write() = found.iter().map(|address| address.ip().to_canonical().into()).collect();
        }
        Ok(())
    }

    /// The index of the first `<client>` that covers `address`.
    pub fn position(&self, address: IpAddr) -> Option<usize> {
        self.0.iter().position(|(_, networks)| networks.read().iter().any(|network| network.contains(&address)))
    }
}
