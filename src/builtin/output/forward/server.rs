//! The parameters of one `<server>` of a `forward` output.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Secret;
use crate::net::forward::DEFAULT_PORT;

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
pub struct ServerParams {
    /// The server's name or address.
    pub host: String,
    /// Its port.
    #[serde(default = "default_port")]
    pub port: u16,
    /// Its name in the log. With TLS and an address as `host`, also the name that its certificate must have.
    pub name: Option<String>,
    /// Its share of the chunks. With 0 it gets none.
    #[serde(default = "default_weight")]
    pub weight: u32,
    /// Use this server only while another server is down.
    #[serde(default)]
    pub standby: bool,
    /// Its own key, which overrides the key in `<security>`.
    pub shared_key: Option<Secret<String>>,
    /// The user, for a server that asks for one.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret<String>>,
}

impl ServerParams {
    /// The name that the server's certificate must have.
    pub fn certified_name(&self) -> &str {
        let is_address = self.host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
        self.name.as_deref().filter(|_| is_address).unwrap_or(&self.host)
    }

    pub fn new(host: String, port: u16) -> Self {
        Self {
            host,
            port,
            name: None,
            weight: default_weight(),
            standby: false,
            shared_key: None,
            username: None,
            password: None,
        }
    }
}

fn default_port() -> u16 {
    DEFAULT_PORT
}

fn default_weight() -> u32 {
    60
}
