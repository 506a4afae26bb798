//! The `unix` input: the forward input's sessions, on a Unix domain socket.

use std::num::NonZeroUsize;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::receiver::ForwardReceiver;
use super::session;
use crate::builtin::input::socket::{self, Listener};
use crate::config::{self, Seconds};
use crate::net::{ListenUnix, Server};
use crate::plugin::{Flat, Input, Need, Plugin, Setup, StartError};

/// Receives events over the forward protocol, in msgpack or JSON, on a Unix domain socket.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The socket's path. The default is the environment variable `FLUENT_SOCKET`, or else
    /// `/var/run/fluent/fluent.sock`. An existing file is replaced, unless a process listens on it.
    path: Option<String>,
    /// Replaces the tag of every event.
    tag: Option<String>,
    /// The length of the kernel's queue of connections that are not accepted yet.
    backlog: u32,
    /// The maximum number of concurrent connections, apart from those that wait for a full buffer. Further clients
    /// wait. Not in Fluentd.
    max_connections: NonZeroUsize,
    /// A connection is closed if its sender stalls this long in a message or in reading an ack. Not in Fluentd.
    stall_timeout: Seconds,
    /// Has no effect.
    #[serde(rename = "blocking_timeout")]
    _blocking_timeout: Option<Seconds>,
}

impl Default for Params {
    fn default() -> Self {
        let super::Params { backlog, max_connections, stall_timeout, .. } = super::Params::default();
        Self { path: None, tag: None, backlog, max_connections, stall_timeout, _blocking_timeout: None }
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "unix";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.cannot_replay = true);
        let path = self.path.or_else(|| std::env::var("FLUENT_SOCKET").ok());
        let listen = ListenUnix {
            path: path.as_deref().unwrap_or("/var/run/fluent/fluent.sock").into(),
            backlog: self.backlog,
            max_connections: self.max_connections.get(),
            timeout: self.stall_timeout.0,
            sockets: setup.sockets(),
            budget: socket::read_budget(setup),
        };
        setup.describe(|plugin| plugin.needs.push(Need::Socket(listen.path.clone())));
        let params = super::Params { tag: self.tag, stall_timeout: self.stall_timeout, ..super::Params::default() };
        let receiver = ForwardReceiver::new(params, None, None, setup.emitter()?, listen.budget.clone(), setup);
        Ok(Unix { listen, receiver }.into_input())
    }
}

struct Unix {
    listen: ListenUnix,
    receiver: Arc<ForwardReceiver>,
}

impl Unix {
    fn cannot_listen(&self, error: std::io::Error) -> StartError {
        StartError::cannot(format_args!("listen on {}", self.listen.path.display()), error)
    }
}

#[async_trait]
impl Listener for Unix {
    async fn check_free(&self) -> Result<(), StartError> {
        self.listen.check_free().await.map_err(|error| self.cannot_listen(error))
    }

    async fn listen(self: Arc<Self>, server: &mut Server) -> Result<(), StartError> {
        let receiver = Arc::clone(&self.receiver);
        let serve = move |connection| session::serve(Arc::clone(&receiver), connection);
        server.listen_unix(&self.listen, serve).await.map_err(|error| self.cannot_listen(error))?;
        tracing::info!(path = %self.listen.path.display(), "listening unix socket");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::AsyncWriteExt;
    use tokio::net::UnixStream;

    use super::*;
    use crate::testing::Rig;

    #[tokio::test]
    async fn a_socket_in_use_is_left_alone_and_a_stale_one_is_replaced() {
        let rig = Rig::new();
        let build = || rig.build::<Box<dyn Input>>("@type unix\npath {DIR}/run/in.sock").unwrap();
        let (mut first, mut second) = (build(), build());
        first.start().await.unwrap();
        assert!(second.check_free().await.is_err() && second.start().await.is_err());
        first.stop().await;
        second.start().await.unwrap();
        let mut client = UnixStream::connect(rig.folder.path().join("run/in.sock")).await.unwrap();
        client.write_all(br#"["t",1,{"n":1}]"#).await.unwrap();
        assert_eq!(rig.events.wait_for(1).await, [json!({"n": 1})]);
    }
}
