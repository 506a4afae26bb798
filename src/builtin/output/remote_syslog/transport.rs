//! Sends messages to one server, and decides what proves that it has them.
//!
//! Syslog has no acks, and the kernel of a server that hangs still takes data. So messages go over a connection of their
//! own, and are delivered once the server answers our half-close by closing: it has then read up to the end. A server that
//! dies with unread data resets the connection instead. Some servers, such as Fluentd, end every connection with a reset.
//! A connection without messages tells the two apart.

use std::fmt;
use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep, timeout};

use crate::net::tls::Connector;
use crate::net::{Endpoint, Lookup, Stream, is_hang_up, resolve, within};

const LOOKUP: Lookup = Lookup { lifetime: Duration::from_secs(60), is_shuffled: false };
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// After the last message, how long to wait for a refusal: a closed UDP port, or a proxy that finds no server.
const REFUSAL_WAIT: Duration = Duration::from_millis(20);
/// A server that ends connections with a reset does so within this time after the half-close, unless it is busy.
const PROMPT_RESET: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = Duration::from_millis(50);
/// UDP has no flow control, so a pause follows each burst of this many bytes, which a server's default buffer can hold.
const BURST_SIZE: usize = 48 << 10;
/// What a datagram takes in that buffer besides its own bytes.
const DATAGRAM_OVERHEAD: usize = 1024;
const BURST_PAUSE: Duration = Duration::from_millis(1);

pub enum Transport {
    Udp,
    Tcp(TcpOptions),
}

pub struct TcpOptions {
    pub tls: Option<Connector>,
    pub timeout: Duration,
    pub waits_for_close: bool,
}

pub struct Server {
    host: String,
    port: u16,
    endpoint: Endpoint,
    /// Since its last failure, the server has shown that it ends connections with a reset.
    always_resets: AtomicBool,
}

/// How a server has answered a half-close.
#[derive(PartialEq)]
enum Ending {
    Closed,
    PromptReset,
    LateReset,
}

impl Server {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.into(), port, endpoint: Endpoint::new(host, port, LOOKUP), always_resets: false.into() }
    }

    /// Fails if the server's host reports that nothing listens on the port.
    pub async fn send_datagrams(&self, messages: impl Iterator<Item = &[u8]>) -> io::Result<()> {
        // No answer shows which address works, and the gem uses only IPv4.
        let address = resolve(&self.host, self.port).await?.into_iter().min_by_key(|address| address.is_ipv6());
        let address = address.ok_or_else(|| io::Error::other("the name has no address"))?;
        let any: IpAddr = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(address).await?;
        let mut burst = 0;
        for message in messages {
            if burst >= BURST_SIZE {
                sleep(BURST_PAUSE).await;
                burst = 0;
            }
            burst += socket.send(message).await? + DATAGRAM_OVERHEAD;
        }
        sleep(REFUSAL_WAIT).await;
        socket.take_error()?.map_or(Ok(()), Err)
    }

    pub async fn send_stream(&self, options: &TcpOptions, messages: &[u8]) -> io::Result<()> {
        self.deliver(options, messages).await.inspect_err(|_| self.always_resets.store(false, Relaxed))
    }

    async fn deliver(&self, options: &TcpOptions, messages: &[u8]) -> io::Result<()> {
        let mut stream = self.connect(options).await?;
        stream.write(&mut [IoSlice::new(messages)], options.timeout).await?;
        // Under TLS the queue counts one byte while the server may yet refuse this client, which a close rules out.
        drain(&mut stream, usize::from(options.waits_for_close), options.timeout).await?;
        stay_open(&mut stream, REFUSAL_WAIT).await?;
        if !options.waits_for_close {
            return Ok(());
        }
        match half_close(stream, options.timeout).await? {
            Ending::Closed => Ok(()),
            Ending::PromptReset if self.always_resets.load(Relaxed) => Ok(()),
            _ if self.resets_empty_connection(options).await.unwrap_or(false) => Ok(()),
            _ => Err(io::Error::other("it reset the connection, and may not have read all messages")),
        }
    }

    async fn resets_empty_connection(&self, options: &TcpOptions) -> io::Result<bool> {
        let mut stream = self.connect(options).await?;
        stay_open(&mut stream, PROMPT_RESET).await?;
        let resets = half_close(stream, options.timeout).await? == Ending::PromptReset;
        self.always_resets.store(resets, Relaxed);
        Ok(resets)
    }

    async fn connect(&self, options: &TcpOptions) -> io::Result<Stream> {
        let stream = self.endpoint.connect(options.timeout.min(MAX_CONNECT_TIMEOUT)).await?;
        match &options.tls {
            Some(connector) => within(options.timeout, "no TLS handshake", connector.connect(stream, &self.host)).await,
            None => Ok(stream),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(formatter)
    }
}

/// Waits until the server's kernel has all but `slack` bytes. The kernel gives no signal for that, so it is polled.
async fn drain(stream: &mut Stream, slack: usize, time_limit: Duration) -> io::Result<()> {
    let mut interval = Duration::from_millis(1);
    let mut shortest = usize::MAX;
    let mut progress_at = Instant::now();
    loop {
        match stream.send_queue_length()? {
            length if length <= slack => return Ok(()),
            length if length < shortest => (shortest, progress_at) = (length, Instant::now()),
            _ if progress_at.elapsed() < time_limit => {}
            _ => return Err(io::Error::other(format!("the peer read no data within {time_limit:?}"))),
        }
        stay_open(stream, interval).await?;
        interval = LONGEST_POLL.min(interval * 2);
    }
}

/// Fails if the server ends the connection within `time`.
async fn stay_open(stream: &mut Stream, time: Duration) -> io::Result<()> {
    let Ok(end) = timeout(time, read_end(stream)).await else { return Ok(()) };
    end.and(Err(io::Error::other("it closed the connection early")))
}

async fn half_close(mut stream: Stream, time_limit: Duration) -> io::Result<Ending> {
    let started = Instant::now();
    let ending = async {
        // A server may end the connection at TLS's `close_notify`, before the half-close itself. The read tells how.
        let _ = stream.shutdown().await;
        read_end(&mut stream).await
    };
    let silence = "it may hang, or need `wait_for_close false`: it did not close the connection";
    match within(time_limit, silence, ending).await {
        Ok(()) => Ok(Ending::Closed),
        Err(error) if !is_hang_up(&error) => Err(error),
        Err(_) if started.elapsed() < PROMPT_RESET => Ok(Ending::PromptReset),
        Err(_) => Ok(Ending::LateReset),
    }
}

async fn read_end(stream: &mut Stream) -> io::Result<()> {
    match stream.read(&mut [0]).await? {
        0 => Ok(()),
        _ => Err(io::Error::other("it sent an answer, as no syslog server does; check `port` and `tls`")),
    }
}
