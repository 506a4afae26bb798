//! Connects to a server by name. Tries each of its addresses, and resolves the name again after a failure.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::network::without_brackets;
use super::stream::Stream;
use super::timeout::within;
use crate::metrics::spawn_waiting;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REVERSE_LOOKUPS: usize = 32;

/// How the addresses of a name are used.
#[derive(Clone, Copy)]
pub struct Lookup {
    /// How long resolved addresses are cached, unless connecting fails.
    pub lifetime: Duration,
    /// Each connection starts at a random address.
    pub is_shuffled: bool,
}

pub struct Endpoint {
    host: String,
    port: u16,
    lookup: Lookup,
    cache: Mutex<AddressCache>,
}

#[derive(Default)]
struct AddressCache {
    /// The address that worked most recently comes first.
    addresses: Vec<SocketAddr>,
    fresh_until: Option<Instant>,
}

impl Endpoint {
    pub fn new(host: &str, port: u16, lookup: Lookup) -> Self {
        Self { host: without_brackets(host).into(), port, lookup, cache: Mutex::default() }
    }

    /// Tries the addresses in order. `timeout` applies to each one.
    pub async fn connect(&self, timeout: Duration) -> io::Result<Stream> {
        self.try_each(timeout, |address| async move { Stream::new(TcpStream::connect(address).await?) }).await
    }

    /// Sends a datagram, and waits for any reply.
    pub async fn ping(&self, datagram: &[u8], timeout: Duration) -> io::Result<()> {
        self.try_each(timeout, |address| async move {
            let any: IpAddr =
                if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let socket = UdpSocket::bind((any, 0)).await?;
            socket.connect(address).await?;
            socket.send(datagram).await?;
            socket.recv(&mut [0]).await.map(drop)
        })
        .await
    }

    /// Makes the next use resolve the name again.
    pub fn expire(&self) {
        self.cache.lock().fresh_until = None;
    }

    async fn try_each<T, F>(&self, timeout: Duration, attempt: impl Fn(SocketAddr) -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let mut failure = io::Error::other("the name has no address");
        for address in self.addresses().await? {
            match within(timeout, "no answer", attempt(address)).await {
                Ok(success) => {
                    self.cache.lock().addresses.sort_by_key(|cached| *cached != address);
                    return Ok(success);
                }
                Err(error) => failure = error,
            }
        }
        self.expire();
        Err(failure)
    }

    async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        if self.cache.lock().fresh_until.is_none_or(|until| until <= Instant::now()) {
            let answer = resolve(&self.host, self.port).await;
            let mut cache = self.cache.lock();
            match answer {
                Ok(addresses) => cache.addresses = addresses,
                Err(error) if cache.addresses.is_empty() => return Err(error),
                // The server may well be up while the name service is down.
                Err(_) => {}
            }
            cache.fresh_until = Some(Instant::now() + self.lookup.lifetime);
        }
        let mut addresses = self.cache.lock().addresses.clone();
        if self.lookup.is_shuffled {
            fastrand::shuffle(&mut addresses);
        }
        Ok(addresses)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}

/// A lookup hangs while DNS is down, so it must not take a thread from the pool that the disk needs.
pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let host = without_brackets(host).to_owned();
    if let Ok(address) = host.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let lookup = spawn_waiting("lookup", move || (host, port).to_socket_addrs());
    Ok(within(LOOKUP_TIMEOUT, "the name was not resolved", lookup).await??.collect())
}

/// Looks up the host names of addresses. Senders choose those, so only some lookups run at once.
pub struct ReverseLookup(Arc<Semaphore>);

impl Default for ReverseLookup {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_REVERSE_LOOKUPS)))
    }
}

impl ReverseLookup {
    /// The host name, or else the address as a string.
    pub async fn host_name_of(&self, address: IpAddr) -> String {
        let lookup = async {
            let permit = self.0.clone().acquire_owned().await;
            let lookup = spawn_waiting("lookup", move || permit.map(|_permit| dns_lookup::lookup_addr(&address).ok()));
            Ok(lookup.await?.ok().flatten())
        };
        within(LOOKUP_TIMEOUT, "no name was found", lookup).await.ok().flatten().unwrap_or_else(|| address.to_string())
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);
    const LOOKUP: Lookup = Lookup { lifetime: Duration::from_secs(3600), is_shuffled: false };

    /// An endpoint for `live`, whose name last resolved to an address that refuses and then to `others`.
    fn moved(live: SocketAddr, others: &[SocketAddr]) -> (Endpoint, tokio::net::TcpSocket) {
        let dead = tokio::net::TcpSocket::new_v4().unwrap();
        dead.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let endpoint = Endpoint::new("127.0.0.1", live.port(), LOOKUP);
        let addresses = [&[dead.local_addr().unwrap()], others].concat();
        *endpoint.cache.lock() = AddressCache { addresses, fresh_until: Some(Instant::now() + LOOKUP.lifetime) };
        (endpoint, dead)
    }

    #[tokio::test]
    async fn each_address_is_tried_and_the_good_one_is_preferred() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let live = listener.local_addr().unwrap();
        let (endpoint, _dead) = moved(live, &[live]);
        endpoint.connect(TIMEOUT).await.unwrap();
        assert_eq!(endpoint.addresses().await.unwrap()[0], live);
    }

    #[tokio::test]
    async fn a_failure_has_the_name_resolved_again() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (endpoint, _dead) = moved(listener.local_addr().unwrap(), &[]);
        assert!(endpoint.connect(TIMEOUT).await.is_err());
        assert!(endpoint.connect(TIMEOUT).await.is_ok());
    }

    #[test]
    fn an_ipv6_address_may_have_brackets() {
        assert_eq!(["::1", "[::1]"].map(|host| Endpoint::new(host, 1, LOOKUP).to_string()), ["[::1]:1", "[::1]:1"]);
    }
}
