//! Both sides against real captures, and against each other.

use super::*;
use crate::net::forward::tests::capture;

const CLIENT: &str = "web1.example.test";
const SERVER: &str = "aggregator.example.test";
const KEY: &str = "example-shared-key";
const ANN: Credentials<'_> = Credentials { username: "ann", password: "example-password" };

fn policy(users: Option<&[Credentials<'static>]>) -> AuthPolicy<'static> {
    AuthPolicy::Authenticate { shared_key: KEY, users: users.map(Vec::from) }
}

/// HELO, PING and PONG.
fn exchange(name: &str) -> [Vec<u8>; 3] {
    let (mut client, mut server) = (capture(&format!("{name}.client")), capture(&format!("{name}.server")));
    [take(&mut server, ""), take(&mut client, ""), take(&mut server, "")].map(|message| message.unwrap().unwrap())
}

#[test]
fn the_server_says_what_fluentd_said() {
    for (name, users, outcome) in [
        ("fluentd-1.16.11.shared-key", None, Ok(CLIENT.into())),
        ("fluentd-1.16.11.user-auth", Some(&[ANN][..]), Ok(CLIENT.into())),
        ("fluent-bit.user-auth", Some(&[ANN]), Ok(CLIENT.into())),
        ("fluentd-1.16.11.wrong-key", None, Err(Error::WrongKey)),
        ("fluentd-1.16.11.wrong-password", Some(&[ANN]), Err(Error::WrongLogin)),
    ] {
        let [helo, ping, pong] = exchange(name);
        let (nonce, auth) = (helo[15..31].try_into().unwrap(), helo[38..54].try_into().unwrap());
        let server = Server { host_name: SERVER, policy: policy(users), nonce, auth };
        assert_eq!(server.helo(true), helo, "{name}");
        assert!((0..ping.len()).all(|length| server.answer(&mut ping[..length].to_vec()).is_none()), "{name}");
        let mut received = [&ping, &b"next"[..]].concat();
        let verdict = server.answer(&mut received).unwrap();
        assert_eq!((verdict.pong, verdict.outcome, &*received), (pong, outcome, &b"next"[..]), "{name}");
    }
}

#[test]
fn the_client_says_what_fluentd_said() {
    let done = || Ok(HandshakeStep::Done { keepalive: true });
    for (name, shared_key, credentials, end) in [
        ("shared-key", KEY, Credentials::default(), done()),
        ("user-auth", KEY, ANN, done()),
        ("wrong-key", "another-key", Credentials::default(), Err(Error::Refused("shared_key mismatch".into()))),
    ] {
        let [mut helo, ping, mut pong] = exchange(&format!("fluentd-1.16.11.{name}"));
        let salt = str::from_utf8(text(fields::<5>(&ping, "PING").unwrap()[1])).unwrap().into();
        let mut client = Client { host_name: CLIENT, shared_key, credentials, salt, helo: None };
        assert_eq!(client.advance(&mut helo[..20].to_vec()), Ok(HandshakeStep::Read));
        assert_eq!(client.advance(&mut helo), Ok(HandshakeStep::Send(ping)), "{name}");
        assert_eq!(client.advance(&mut helo), Ok(HandshakeStep::Read));
        assert_eq!(client.advance(&mut pong), end, "{name}");
    }
}

fn ping_for(server: &Server<'_>, credentials: Credentials<'static>) -> (Client<'static>, Vec<u8>) {
    let mut client = Client::new(CLIENT, KEY, credentials).unwrap();
    let Ok(HandshakeStep::Send(ping)) = client.advance(&mut server.helo(false)) else { panic!("no PING") };
    (client, ping)
}

#[test]
fn a_password_counts_only_for_its_user() {
    let bob = Credentials { username: "bob", password: "other" };
    let server = Server::new(SERVER, policy(Some(&[ANN, bob]))).unwrap();
    let outcome = |credentials| server.answer(&mut ping_for(&server, credentials).1).unwrap().outcome;
    assert_eq!([outcome(ANN), outcome(bob)], [Ok(CLIENT.into()), Ok(CLIENT.into())]);
    let shifted = Credentials { username: "anne", password: "xample-password" };
    for credentials in [Credentials { username: "bob", ..ANN }, shifted, Credentials::default()] {
        assert_eq!(outcome(credentials), Err(Error::WrongLogin));
    }
}

#[test]
fn a_ping_is_good_for_one_connection() {
    let [first, second] = [(); 2].map(|()| Server::new(SERVER, policy(None)).unwrap());
    assert_eq!(second.answer(&mut ping_for(&first, ANN).1).unwrap().outcome, Err(Error::WrongKey));
}

#[test]
fn the_client_wants_the_servers_proof() {
    let end = |host_name, spoil: fn(&mut Vec<u8>)| {
        let server = Server::new(host_name, policy(None)).unwrap();
        let (mut client, mut ping) = ping_for(&server, ANN);
        let mut pong = server.answer(&mut ping).unwrap().pong;
        spoil(&mut pong);
        client.advance(&mut pong)
    };
    assert_eq!(end(SERVER, |_| ()), Ok(HandshakeStep::Done { keepalive: false }));
    assert_eq!(end(SERVER, |pong| *pong.last_mut().unwrap() = b'x'), Err(Error::WrongKey));
    assert_eq!(end(CLIENT, |_| ()), Err(Error::SameHostName));
}

#[test]
fn what_is_no_ping_is_refused_within_the_limit() {
    let server = Server::new(SERVER, policy(None)).unwrap();
    let outcome = |bytes: &[u8]| server.answer(&mut bytes.to_vec()).unwrap().outcome;
    let endless = [&b"\x96\xa4PING\xdb\xff\xff\xff\xff"[..], &[0; MAX_MESSAGE_LENGTH]].concat();
    for bytes in [&b"G"[..], b"\x92\xa4PING\xa0", &[0x92; 5000], &endless, &capture("fluentd-1.16.11.plain.client")] {
        assert_eq!(outcome(bytes), Err(Error::Expected("PING")));
    }
    assert_eq!(outcome(b"\x16\x03\x01"), Err(Error::Tls));
}
