//! `<security>`: what is asked of which client, and the handshake on a connection.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Secret, Section};
use crate::event::Block;
use crate::net::forward::handshake::{self, Login, Terms};
use crate::net::{self, Connection};
use crate::plugin::StartError;

/// For the whole handshake, so that a client gains nothing by sending it a byte at a time.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Deserialize, JsonSchema)]
pub struct SecurityParams {
    /// The name that clients are told. It must differ from theirs.
    self_hostname: String,
    /// The key that a client must know, unless its `<client>` has another.
    shared_key: Secret<String>,
    /// A client must also know the password of a `<user>`.
    #[serde(default)]
    user_auth: bool,
    /// Let in clients that no `<client>` covers.
    #[serde(default = "yes")]
    allow_anonymous_source: bool,
    /// The users for `user_auth`.
    #[serde(default, rename = "user")]
    users: Vec<User>,
    /// Terms for certain addresses. The first one that covers a client counts.
    #[serde(default, rename = "client")]
    clients: Vec<Client>,
}

fn yes() -> bool {
    true
}

#[derive(Deserialize, JsonSchema)]
struct User {
    /// The user's name.
    username: String,
    /// The user's password.
    password: Secret<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Client {
    /// An address, or a name that is resolved at the start.
    host: Option<String>,
    /// In place of `host`, a network such as `10.0.0.0/8`.
    network: Option<String>,
    /// The key for these clients.
    shared_key: Option<Secret<String>>,
    /// The users that these clients may be. If empty, all.
    #[serde(default)]
    users: Vec<String>,
}

pub struct Security {
    params: SecurityParams,
    /// The addresses of each `<client>`. Those of a `host` are known from the start on.
    networks: parking_lot::RwLock<Vec<Vec<IpNet>>>,
}

impl Security {
    pub fn new(params: SecurityParams, section: &Section) -> Result<Self, config::Error> {
        let clients = params.clients.iter().filter_map(|client| client.shared_key.as_ref());
        if clients.chain([&params.shared_key]).any(|key| key.expose().is_empty()) {
            let error = section.error("a `shared_key` is empty, so anyone could send");
            return Err(error.with_help("if it comes from a variable of the environment, that is not set"));
        }
        if params.user_auth && params.users.is_empty() {
            return Err(section.error_at("user_auth", "`user_auth true` needs a <user>"));
        }
        if !params.allow_anonymous_source && params.clients.is_empty() {
            return Err(section.error_at("allow_anonymous_source", "`allow_anonymous_source false` needs a <client>"));
        }
        let networks = params.clients.iter().zip(section.children_named("client")).map(|(client, section)| {
            match (&client.host, &client.network) {
                (Some(_), None) => Ok(Vec::new()),
                (None, Some(text)) => net::parse_network(text).map(|network| vec![network]).ok_or_else(|| {
                    section.error_at("network", format!("`{text}` is not a network such as 10.0.0.0/8"))
                }),
                _ => Err(section.error("<client> needs either `host` or `network`")),
            }
        });
        Ok(Self { networks: networks.collect::<Result<Vec<_>, _>>()?.into(), params })
    }

    pub async fn resolve_hosts(&self) -> Result<(), StartError> {
        for (index, client) in self.params.clients.iter().enumerate() {
            let Some(host) = &client.host else { continue };
            let addresses = net::resolve(host, 0).await;
            let addresses = addresses.map_err(|error| StartError::cannot(format_args!("resolve {host}"), error))?;
            self.networks.write()[index] = addresses.iter().map(|address| address.ip().to_canonical().into()).collect();
        }
        Ok(())
    }

    fn terms_for(&self, address: IpAddr) -> Terms<'_> {
        let params = &self.params;
        let covers = |networks: &Vec<IpNet>| networks.iter().any(|network| network.contains(&address));
        let client = self.networks.read().iter().position(covers).map(|index| &params.clients[index]);
        if client.is_none() && !params.allow_anonymous_source {
            return Terms::Denied(address);
        }
        let shared_key = client.and_then(|client| client.shared_key.as_ref()).unwrap_or(&params.shared_key).expose();
        let names = client.map_or(&[][..], |client| &client.users);
        let users = params.users.iter().filter(|user| names.is_empty() || names.contains(&user.username));
        let logins = users.map(|user| Login { username: &user.username, password: user.password.expose() });
        Terms::Prove { shared_key, logins: params.user_auth.then(|| logins.collect()) }
    }

    /// Returns the client's name, or `None` if it left without a word, as a health check does. What it sent after
    /// its PING stays in `received`.
    pub async fn admit(
        &self,
        connection: &mut Connection,
        received: &mut Block,
        keepalive: bool,
        patience: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        let server = handshake::Server::new(&self.params.self_hostname, self.terms_for(connection.peer.ip()))?;
        let exchange = async {
            reply(connection, &server.helo(keepalive)).await?;
            while connection.read(received).await? {
                if let Some(verdict) = server.answer(received) {
                    let written = reply(connection, &verdict.pong).await;
                    let name = verdict.outcome?;
                    return written.map(|()| Some(name));
                }
            }
            Ok(None)
        };
        net::within(patience.min(HANDSHAKE_DEADLINE), "the handshake was not done", exchange).await
    }
}

/// A sender may leave without waiting for a reply. What it sent before that is still to be read.
pub async fn reply(connection: &mut Connection, bytes: &[u8]) -> io::Result<()> {
    connection.write(bytes).await.or_else(|error| if net::is_hang_up(&error) { Ok(()) } else { Err(error) })
}
