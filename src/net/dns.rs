//! A small DNS client for SRV records, which the C library's `getaddrinfo` cannot look up. Its calls block.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};

const PORT: u16 = 53;
const TIMEOUT: Duration = Duration::from_secs(3);
const HEADER_LENGTH: usize = 12;
const MAX_NAME_LENGTH: usize = 255;
const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;
const TYPE_SRV: u16 = 33;
const IS_RESPONSE: u16 = 1 << 15;
const IS_TRUNCATED: u16 = 1 << 9;
const WANTS_RECURSION: u16 = 1 << 8;
const NO_SUCH_NAME: u16 = 3;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SrvRecord {
    pub priority: u16,
    pub target: String,
    pub port: u16,
    pub weight: u16,
}

enum Answer {
    Address(IpAddr),
    Service(SrvRecord),
}

pub struct Resolver {
    servers: Vec<SocketAddr>,
    /// Each is appended to a name that has no records by itself.
    search_domains: Vec<String>,
}

impl Resolver {
    /// The name server `HOST` or `HOST:PORT`.
    pub fn at(server: &str) -> io::Result<Self> {
        let servers = match server.parse::<IpAddr>() {
            Err(_) if server.contains(':') => server.to_socket_addrs()?,
            _ => (server, PORT).to_socket_addrs()?,
        };
        Ok(Self { servers: servers.collect(), search_domains: Vec::new() })
    }

    pub fn of_host() -> io::Result<Self> {
        crate::disk::read_to_string(Path::new("/etc/resolv.conf")).map(|text| Self::of_resolv_conf(&text))
    }

    fn of_resolv_conf(text: &str) -> Self {
        let mut resolver = Self { servers: Vec::new(), search_domains: Vec::new() };
        for mut words in text.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default().split_whitespace()) {
            match words.next() {
                Some("nameserver") => {
                    resolver.servers.extend(words.flat_map(str::parse).map(|ip| SocketAddr::new(ip, PORT)))
                }
                Some("search" | "domain") => resolver.search_domains = words.map(String::from).collect(),
                _ => {}
            }
        }
        resolver
    }

    /// The records in a fixed order, whatever order the server has chosen.
    pub fn services(&self, name: &str) -> io::Result<Vec<SrvRecord>> {
        let domains = self.search_domains.iter().filter(|_| !name.ends_with('.'));
        let mut records = Vec::new();
        for name in std::iter::once(name.to_owned()).chain(domains.map(|domain| format!("{name}.{domain}"))) {
            records.extend(self.ask(&name, TYPE_SRV)?.into_iter().filter_map(|answer| match answer {
                // An empty target says that the service is not offered.
                Answer::Service(record) if !record.target.is_empty() => Some(record),
                _ => None,
            }));
            if !records.is_empty() {
                break;
            }
        }
        records.sort();
        Ok(records)
    }

    /// The lowest IPv4 address of a name, or else its lowest IPv6 address.
    pub fn address(&self, name: &str) -> io::Result<Option<IpAddr>> {
        let lowest = |kind| {
            let addresses = self.ask(name, kind)?.into_iter().filter_map(|answer| match answer {
                Answer::Address(address) => Some(address),
                Answer::Service(_) => None,
            });
            Ok(addresses.min())
        };
        lowest(TYPE_A).transpose().or_else(|| lowest(TYPE_AAAA).transpose()).transpose()
    }

    fn ask(&self, name: &str, kind: u16) -> io::Result<Vec<Answer>> {
        let query = query(name, kind)?;
        let mut last_error = io::Error::other("no name server is configured");
        for server in &self.servers {
            match exchange(*server, &query).and_then(|response| answers(&response, query.len())) {
                Ok(answers) => return Ok(answers),
                Err(error) => last_error = io::Error::new(error.kind(), format!("the name server {server}: {error}")),
            }
        }
        Err(last_error)
    }
}

fn query(name: &str, kind: u16) -> io::Result<Vec<u8>> {
    let mut id = [0; 2];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut id)
        .map_err(|_| io::Error::other("no random bytes"))?;
    let mut query = [u16::from_be_bytes(id), WANTS_RECURSION, 1, 0, 0, 0].map(u16::to_be_bytes).concat();
    for label in name.strip_suffix('.').unwrap_or(name).split('.') {
        if !(1..64).contains(&label.len()) || name.len() > MAX_NAME_LENGTH {
            return Err(io::Error::other(format!("`{name}` is not a valid name")));
        }
        query.push(label.len() as u8);
        query.extend_from_slice(label.as_bytes());
    }
    query.push(0);
    query.extend([kind, 1].map(u16::to_be_bytes).concat());
    Ok(query)
}

/// Whether `response` has the id and the question of `query`.
fn is_response_to(query: &[u8], response: &[u8]) -> bool {
    let question = response.get(HEADER_LENGTH..query.len());
    question.is_some_and(|question| question.eq_ignore_ascii_case(&query[HEADER_LENGTH..]))
        && response[..2] == query[..2]
        && number(response, 2).is_some_and(|flags| flags & IS_RESPONSE != 0)
}

/// Asks by UDP, and by TCP if the response does not fit into a datagram.
fn exchange(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any = if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server)?;
    socket.send(query)?;
    let deadline = Instant::now() + TIMEOUT;
    let mut response = vec![0; u16::MAX.into()];
    loop {
        let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        socket.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        match socket.recv(&mut response) {
            Ok(length) if is_response_to(query, &response[..length]) => break response.truncate(length),
            Err(error) if !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                return Err(error);
            }
            _ => {}
        }
    }
    if number(&response, 2).is_some_and(|flags| flags & IS_TRUNCATED == 0) {
        return Ok(response);
    }
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(&[&(query.len() as u16).to_be_bytes(), query].concat())?;
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    response.resize(u16::from_be_bytes(length).into(), 0);
    stream.read_exact(&mut response)?;
    if is_response_to(query, &response) { Ok(response) } else { Err(invalid()) }
}

fn invalid() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its response is not valid")
}

/// The answers of a response, which begin at `at`. Those of other types, such as CNAME, are left out.
fn answers(response: &[u8], mut at: usize) -> io::Result<Vec<Answer>> {
    match number(response, 2).ok_or_else(invalid)? & 0xf {
        0 => {}
        NO_SUCH_NAME => return Ok(Vec::new()),
        code => return Err(io::Error::other(format!("it has answered with the error code {code}"))),
    }
    let mut next_answer = || {
        let (_, fields) = name(response, at)?;
        // The type, the class, the time to live and the length come before the data.
        let start = fields + 10;
        at = start + usize::from(number(response, fields + 8)?);
        let data = response.get(start..at)?;
        Some(match number(response, fields)? {
            TYPE_A => Some(Answer::Address(<[u8; 4]>::try_from(data).ok()?.into())),
            TYPE_AAAA => Some(Answer::Address(<[u8; 16]>::try_from(data).ok()?.into())),
            TYPE_SRV => Some(Answer::Service(SrvRecord {
                priority: number(data, 0)?,
                weight: number(data, 2)?,
                port: number(data, 4)?,
                target: name(response, start + 6)?.0,
            })),
            _ => None,
        })
    };
    let count = number(response, 6).ok_or_else(invalid)?;
    (0..count).filter_map(|_| next_answer().ok_or_else(invalid).transpose()).collect()
}

fn number(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

/// The name at `at`, and where the next field begins.
fn name(message: &[u8], mut at: usize) -> Option<(String, usize)> {
    let mut labels = Vec::new();
    let mut end = None;
    let mut total_length = 0;
    // The limit ends a loop of pointers.
    for _ in 0..MAX_NAME_LENGTH {
        match usize::from(*message.get(at)?) {
            0 => return Some((labels.join("."), end.unwrap_or(at + 1))),
            length @ ..64 => {
                // Without this limit, each answer could make a name of 16 KiB out of one pointer.
                total_length = Some(total_length + 1 + length).filter(|&total| total < MAX_NAME_LENGTH)?;
                labels.push(str::from_utf8(message.get(at + 1..at + 1 + length)?).ok()?);
                at += 1 + length;
            }
            0xc0.. => {
                end.get_or_insert(at + 2);
                at = usize::from(number(message, at)? & 0x3fff);
            }
            _ => return None,
        }
    }
    None
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// A response with one SRV record for each port. The target is `n` and a pointer to the end of the question's name.
    pub(super) fn response(query: &[u8], ports: &[u16]) -> Vec<u8> {
        let mut response = query.to_vec();
        response[2] |= 0x80;
        response[7] = ports.len() as u8;
        for port in ports {
            response
                .extend([0xc00c, TYPE_SRV, 1, 0, 60, 10, 1, 5, *port, 0x016e, 0xc014].map(u16::to_be_bytes).concat());
        }
        response
    }

    #[test]
    fn a_truncated_response_is_fetched_by_tcp_and_a_stray_one_is_ignored() {
        let bind = || {
            let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
            UdpSocket::bind(tcp.local_addr().unwrap()).ok().map(|udp| (tcp, udp))
        };
        let (tcp, udp) = std::iter::repeat_with(bind).flatten().next().unwrap();
        let resolver = Resolver::at(&udp.local_addr().unwrap().to_string()).unwrap();
        let server = std::thread::spawn(move || {
            let mut query = vec![0; 512];
            let (length, client) = udp.recv_from(&mut query).unwrap();
            query.truncate(length);
            let mut stray = response(&query, &[9]);
            stray[0] ^= 1;
            udp.send_to(&stray, client).unwrap();
            let mut truncated = response(&query, &[]);
            truncated[2] |= 2;
            udp.send_to(&truncated, client).unwrap();
            let mut stream = tcp.accept().unwrap().0;
            stream.read_exact(&mut vec![0; length + 2]).unwrap();
            let whole = response(&query, &[8, 7]);
            stream.write_all(&[&(whole.len() as u16).to_be_bytes(), &whole[..]].concat()).unwrap();
        });
        let record = |port| SrvRecord { priority: 1, target: "n.logs.test".into(), port, weight: 5 };
        assert_eq!(resolver.services("_f._tcp.logs.test").unwrap(), [record(7), record(8)]);
        server.join().unwrap();
    }

    #[test]
    fn a_damaged_response_is_an_error_or_has_no_more_than_its_count() {
        let query = query("_f._tcp.logs.test", TYPE_SRV).unwrap();
        let whole = response(&query, &[1, 2]);
        assert!((0..whole.len()).all(|length| answers(&whole[..length], query.len()).is_err()));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut damaged = whole.clone();
            (0..3).for_each(|_| damaged[random.usize(query.len()..whole.len())] = random.u8(..));
            assert!(answers(&damaged, query.len()).unwrap_or_default().len() <= 2);
        }
        assert_eq!(name(&[0xc0, 0], 0), None);
    }

    #[test]
    fn a_name_has_at_most_255_bytes() {
        let labels = |last: u8| [63, 63, 63, last, 0].map(|length| vec![length; 1 + usize::from(length)]).concat();
        assert_eq!(name(&labels(61), 0).map(|(_, end)| end), Some(MAX_NAME_LENGTH));
        assert_eq!(name(&labels(62), 0), None);
    }

    #[test]
    fn resolv_conf_gives_servers_and_search_domains() {
        let resolver =
            Resolver::of_resolv_conf("# nameserver 192.0.2.9\ndomain old\nnameserver ::1 ; local\nsearch a.test b");
        assert_eq!(resolver.servers, ["[::1]:53".parse().unwrap()]);
        assert_eq!(resolver.search_domains, ["a.test", "b"]);
    }
}
