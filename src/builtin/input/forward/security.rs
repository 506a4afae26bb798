//! The `<security>` section: the credentials that each client needs, and the handshake that checks them.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::builtin::defaults;
use crate::builtin::input::socket::Clients;
use crate::config::{self, Secret, SectionReader};
use crate::event::Block;
use crate::net::forward::handshake::{self, AuthPolicy, Credentials};
use crate::net::{self, Connection};

/// The timeout covers the whole handshake, so that a client cannot hold a connection by sending one byte at a time.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize, JsonSchema)]
pub struct SecurityParams {
    /// The host name that this server reports in the handshake. It must differ from each client's.
    self_hostname: String,
    /// The key that a client must know, unless its `<client>` has another.
    shared_key: Secret<String>,
    /// A client must also know the password of a `<user>`.
    #[serde(default)]
    user_auth: bool,
    /// Accepts clients whose address matches no `<client>`.
    #[serde(default = "defaults::yes")]
    allow_anonymous_source: bool,
    /// The users for `user_auth`.
    #[serde(default, rename = "user")]
    users: Vec<User>,
    /// Settings for particular addresses. The first section that matches a client's address applies.
    #[serde(default, rename = "client")]
    clients: Vec<KnownClient>,
}

#[derive(Deserialize, JsonSchema)]
struct User {
    /// The user's name.
    username: String,
    /// The user's password.
    password: Secret<String>,
}

#[derive(Deserialize, JsonSchema)]
struct KnownClient {
    /// An address, or a host name that is resolved at startup.
    host: Option<String>,
    /// Instead of `host`, a network such as `10.0.0.0/8`.
    network: Option<String>,
    /// The key for these clients.
    shared_key: Option<Secret<String>>,
    /// The user names that these clients may use. If empty, all are allowed.
    #[serde(default)]
    users: Vec<String>,
}

pub struct Security {
    params: SecurityParams,
    pub clients: Clients,
}

impl Security {
    pub fn new(params: SecurityParams, section: SectionReader<'_>) -> Result<Self, config::Error> {
        let client_keys = params.clients.iter().filter_map(|client| client.shared_key.as_ref());
        if client_keys.chain([&params.shared_key]).any(|key| key.expose().is_empty()) {
            let error = section.error("a `shared_key` is empty, so anyone could send");
            let help = "if the key comes from an environment variable, check that the variable is set";
            return Err(error.with_help(help).unsafe_in_fluentd());
        }
        if params.user_auth && params.users.is_empty() {
            return Err(section.error_at("user_auth", "`user_auth true` needs a <user>"));
        }
        if !params.allow_anonymous_source && params.clients.is_empty() {
            return Err(section.error_at("allow_anonymous_source", "`allow_anonymous_source false` needs a <client>"));
        }
        let addresses = params.clients.iter().map(|client| (client.host.as_deref(), client.network.as_deref()));
        Ok(Self { clients: Clients::new(addresses, section)?, params })
    }

    fn policy_for(&self, address: IpAddr) -> AuthPolicy<'_> {
        let params = &self.params;
        let client = self.clients.position(address).map(|index| &params.clients[index]);
        if client.is_none() && !params.allow_anonymous_source {
            return AuthPolicy::Denied(address);
        }
        let shared_key = client.and_then(|client| client.shared_key.as_ref()).unwrap_or(&params.shared_key).expose();
        let names = client.map_or(&[][..], |client| &client.users);
        let users = params.users.iter().filter(|user| names.is_empty() || names.contains(&user.username));
        let users = users.map(|user| Credentials { username: &user.username, password: user.password.expose() });
        AuthPolicy::Authenticate { shared_key, users: params.user_auth.then(|| users.collect()) }
    }

    /// Runs the handshake and returns the client's host name, or `None` if the client closed without sending, as a
    /// health check does. Bytes that follow its PING stay in `received`.
    pub async fn authenticate(
        &self,
        connection: &mut Connection,
        received: &mut Block,
        keepalive: bool,
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        let server = handshake::Server::new(&self.params.self_hostname, self.policy_for(connection.peer.ip()))?;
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
        net::within(timeout.min(HANDSHAKE_TIMEOUT), "the handshake was not done", exchange).await
    }
}

/// Writes to the sender. A closed connection is not an error, since the data that was already sent must still be read.
async fn reply(connection: &mut Connection, bytes: &[u8]) -> io::Result<()> {
    connection.write(bytes).await.or_else(|error| if net::is_hang_up(&error) { Ok(()) } else { Err(error) })
}
