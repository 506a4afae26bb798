//! One server: its addresses, its kept connections and its heartbeat.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::acks::{AckPolicy, Answer, Proof, Verdict};
use super::connection::{Connection, SendError};
use super::message::Message;
use super::params::{Heartbeat, Params};
use super::server::ServerParams;
use crate::net::forward::HEARTBEAT;
use crate::net::forward::handshake::{Client, Credentials};
use crate::net::{Endpoint, Lookup, is_hang_up, within};

/// A server that restarts hangs up once. One that cannot read the messages does so every time.
const REPEATED_HANG_UPS: usize = 2;
const TIME_ADVICE: &str = "if it is Fluentd 0.12 (td-agent 2), set `time_as_integer true` in this output";

pub struct Upstream {
    pub listed: ServerParams,
    /// The server's name in the log.
    pub name: String,
    /// Cancels the deliveries that are under way.
    pub abandoned: Notify,
    /// The result of the last delivery or heartbeat.
    pub last_contact: Mutex<Option<Result<(), String>>>,
    /// `host:port`, by which the server is remembered.
    key: String,
    endpoint: Endpoint,
    kept: Mutex<Vec<Connection>>,
    /// Since its last failure, the server has taken a message that asked for no ack, and did not demand a handshake.
    needs_no_handshake: AtomicBool,
    /// The server has acknowledged events, so it can read their times.
    has_acknowledged: AtomicBool,
    /// How often it has closed or reset the connection after a message, since its last delivery.
    hang_ups: AtomicUsize,
}

impl Upstream {
    pub fn new(server: &ServerParams, params: &Params) -> Self {
        let lookup = Lookup { lifetime: params.expire_dns_cache.0, is_shuffled: params.dns_round_robin };
        let endpoint = Endpoint::new(&server.host, server.port, lookup);
        let key = endpoint.to_string();
        let name = server.name.as_ref().map_or_else(|| key.clone(), |name| format!("{name} ({key})"));
        Self {
            listed: server.clone(),
            name,
            abandoned: Notify::new(),
            last_contact: Mutex::default(),
            key,
            endpoint,
            kept: Mutex::default(),
            needs_no_handshake: false.into(),
            has_acknowledged: false.into(),
            hang_ups: 0.into(),
        }
    }

    pub async fn deliver(&self, message: &Message<'_>, acks: &AckPolicy, params: &Params) -> Result<(), SendError> {
        self.close_stale_connections(params);
        let kept = self.kept.lock().pop();
        let is_kept = kept.is_some();
        let connection = match kept {
            Some(connection) => connection,
            None => self.connect(params).await?,
        };
        match self.deliver_on(connection, is_kept, message, acks, params).await {
            Ok(answer) => {
                self.has_acknowledged.fetch_or(answer == Answer::Ack, Ordering::Relaxed);
                self.hang_ups.store(0, Ordering::Relaxed);
                Ok(())
            }
            Err(SendError::Server(error)) if is_hang_up(&error) => Err(self.explain_hang_up(error, params).into()),
            Err(error) => Err(error),
        }
    }

    /// Fluentd 0.12 resets the connection at a time with a fraction, and gives the sender no reason.
    fn explain_hang_up(&self, error: io::Error, params: &Params) -> io::Error {
        let hang_ups = self.hang_ups.fetch_add(1, Ordering::Relaxed) + 1;
        if params.time_as_integer || self.has_acknowledged.load(Ordering::Relaxed) || hang_ups < REPEATED_HANG_UPS {
            return error;
        }
        // The buffer does not log each retry.
        if hang_ups == REPEATED_HANG_UPS {
            tracing::warn!(server = self.name, "the server keeps closing the connection without an ack; {TIME_ADVICE}");
        }
        io::Error::new(error.kind(), format!("{error}; {TIME_ADVICE}"))
    }

    async fn deliver_on(
        &self,
        mut connection: Connection,
        mut is_kept: bool,
        message: &Message<'_>,
        acks: &AckPolicy,
        params: &Params,
    ) -> Result<Answer, SendError> {
        let proof = acks.proof(&self.key, Instant::now());
        let answer = loop {
            match connection.deliver(message, proof, params).await {
                // The server or a load balancer may have closed the idle connection just now.
                Err(SendError::Server(error)) if is_kept && is_hang_up(&error) => {
                    connection = self.connect(params).await?;
                    is_kept = false;
                }
                done => break done?,
            }
        };
        if proof == Proof::EmptySendQueue && !self.needs_no_handshake.load(Ordering::Relaxed) {
            connection.check_for_handshake().await?;
            self.needs_no_handshake.store(true, Ordering::Relaxed);
        }
        if let Verdict::NeedsProbe(proof) = acks.judge(&self.key, answer)? {
            let answer = self.connect(params).await?.deliver(&message.probe(), proof, params).await?;
            acks.judge_probe(&self.key, answer, Instant::now())?;
        }
        if params.keepalive && matches!(answer, Answer::Ack | Answer::Sent) {
            self.kept.lock().push(connection);
        }
        Ok(answer)
    }

    pub async fn connect(&self, params: &Params) -> io::Result<Connection> {
        self.connect_within(params.connect_timeout.0, params).await
    }

    /// Each step gets `time_limit`, but a handshake no more than `hard_timeout`.
    async fn connect_within(&self, time_limit: Duration, params: &Params) -> io::Result<Connection> {
        let mut stream = self.endpoint.connect(time_limit).await?;
        let time_limit = time_limit.min(params.hard_timeout.0);
        if let Some(connector) = &params.connector {
            let encrypted = connector.connect(stream, self.listed.certified_name());
            stream = within(time_limit, "it did not finish the TLS handshake", encrypted).await?;
        }
        let mut connection = Connection::new(stream);
        if let Some(security) = &params.security {
            let ServerParams { shared_key, username, password, .. } = &self.listed;
            let credentials = Credentials {
                username: username.as_deref().unwrap_or_default(),
                password: password.as_ref().map_or("", |password| password.expose()),
            };
            let shared_key = shared_key.as_ref().unwrap_or(&security.shared_key).expose();
            let client = Client::new(&security.self_hostname, shared_key, credentials)?;
            let handshake = connection.handshake(client, time_limit);
            within(time_limit, "it did not finish the <security> handshake", handshake).await?;
        }
        Ok(connection)
    }

    pub async fn heartbeat(&self, params: &Params) -> io::Result<()> {
        let time_limit = params.connect_timeout.0.min(params.hard_timeout.0);
        match params.heartbeat_type {
            Heartbeat::Udp => self.endpoint.ping(HEARTBEAT, time_limit).await,
            _ => self.connect_within(time_limit, params).await.map(drop),
        }
    }

    pub fn close_stale_connections(&self, params: &Params) {
        self.kept.lock().retain(|connection| connection.is_reusable(params.keepalive_timeout.0));
    }

    /// Closes the kept connections. The next delivery resolves the server's name again.
    pub fn disconnect(&self) {
        self.needs_no_handshake.store(false, Ordering::Relaxed);
        self.kept.lock().clear();
        self.endpoint.expire();
    }
}
