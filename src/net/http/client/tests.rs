//! The client against scripted servers and proxies on loopback.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::proxy::ProxyRules;
use super::*;
use crate::config;
use crate::net::Stream;
use crate::net::tls::{Acceptor, ClientOptions, Verify};
use crate::testing::web::{HANG_UP, OK, WebServer};

const BRIEF: Duration = Duration::from_millis(50);

fn options() -> Options {
    let tls = ClientOptions { verify: Verify::Nothing, ..ClientOptions::default() };
    Options { max_response_bytes: 8, tls, ..Options::default() }
}

fn client(options: Options) -> Client {
    Client::new(options).unwrap()
}

fn request(url: &str, length: usize) -> Request {
    Request(hyper::Request::post(url).header("content-length", "1").body(vec![b'x'; length].into()).unwrap())
}

async fn post(client: &Client, scheme: &str, server: &WebServer) -> Result<Response, Error> {
    client.send(request(&format!("{scheme}://u:p@127.0.0.1:{}?q=1", server.port), 300_000)).await
}

fn connections(server: &WebServer) -> Vec<usize> {
    server.requests().iter().map(|request| request.connection).collect()
}

#[tokio::test]
async fn a_connection_is_kept_on_request_and_replaced_when_it_has_closed() {
    for (keep_alive, answers, expected) in [(true, &[OK, HANG_UP][..], &[0, 0, 1, 2][..]), (false, &[], &[0, 1, 2])] {
        let (server, client) = (WebServer::start(answers).await, client(Options { keep_alive, ..options() }));
        for _ in 0..3 {
            assert_eq!(post(&client, "http", &server).await.unwrap().body, b"ok");
        }
        assert_eq!(connections(&server), expected);
        let request = &server.requests()[0];
        assert!(request.has("POST /?q=1 HTTP/1.1") && request.has(&format!("Host: 127.0.0.1:{}", server.port)));
        assert_eq!(request.body.len(), 300_000);
    }
}

#[tokio::test]
async fn a_response_past_the_limit_is_truncated_and_its_connection_closed() {
    let server = WebServer::start(&["HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n0123456789"]).await;
    let client = client(options());
    let response = post(&client, "http", &server).await.unwrap();
    assert_eq!((&response.body[..], response.is_truncated), (&b"01234567"[..], true));
    assert!(!post(&client, "http", &server).await.unwrap().is_truncated);
    assert_eq!(connections(&server), [0, 1]);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let other = WebServer::start(&[]).await;
    let answer = format!("HTTP/1.1 307 X\r\nLocation: http://127.0.0.1:{}/\r\nContent-Length: 0\r\n\r\n", other.port);
    let server = WebServer::start(&[&answer]).await;
    assert_eq!(post(&client(options()), "http", &server).await.unwrap().head.status, 307);
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn silence_at_any_step_and_garbage_are_errors() {
    for answer in ["", "HTTP/1.1 200 OK\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nab"] {
        let client = client(Options { read_timeout: BRIEF, ..options() });
        let error = post(&client, "http", &WebServer::start(&[answer]).await).await.unwrap_err();
        assert_eq!(error.to_string(), "no whole response within 50ms");
    }
    let server = WebServer::start(&["SSH-2.0\r\n\r\n"]).await;
    assert!(matches!(post(&client(options()), "http", &server).await, Err(Error::Exchange(_))));

    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = mute.local_addr().unwrap().to_string();
    for (proxy, step) in [(None, "TLS handshake"), (Some(address.clone()), "no tunnel")] {
        let client = client(Options { connect_timeout: BRIEF * 10, proxy, ..options() });
        let error = client.send(request(&format!("https://{address}"), 0)).await;
        assert!(error.unwrap_err().to_string().contains(step));
    }
}

#[tokio::test]
async fn a_proxy_gets_the_whole_url_or_a_connect_with_its_credentials() {
    let (server, proxy) = (WebServer::start(&[]).await, WebServer::start(&[OK, "HTTP/1.1 407 No\r\n\r\n"]).await);
    let url = format!("http://me:p%40ss@127.0.0.1:{}", proxy.port);
    let client = client(Options { proxy: Some(url), ..options() });
    post(&client, "http", &server).await.unwrap();
    let refusal = post(&client, "https", &server).await.unwrap_err().to_string();
    assert_eq!(
        refusal,
        format!("the proxy http://127.0.0.1:{}: tunnel error: proxy authorization required", proxy.port)
    );
    let requests = proxy.requests();
    assert_eq!(requests[0].head[0], format!("POST http://127.0.0.1:{}/?q=1 HTTP/1.1", server.port));
    assert_eq!(requests[1].head[0], format!("CONNECT 127.0.0.1:{} HTTP/1.1", server.port));
    assert!(requests.iter().all(|request| request.has("Proxy-Authorization: Basic bWU6cEBzcw==")));
    assert!(server.requests().is_empty());
}

#[test]
fn an_origin_has_no_credentials_path_or_usual_port() {
    let origin = |url: &str| Origin::of(&url.parse().unwrap()).map(|origin| origin.to_string());
    assert_eq!(origin("HTTPS://u:p@Example.COM:443/secret").unwrap(), "https://example.com");
    assert_eq!(origin("http://[::1]:81").unwrap(), "http://[::1]:81");
    for url in ["ftp://a", "/path", "http://a:99999/"] {
        assert!(origin(url).is_err(), "{url}");
    }
}

#[tokio::test]
async fn a_request_is_resent_only_once_and_only_after_a_reused_connection_closed_without_a_response() {
    for (answers, expected) in [
        (&[HANG_UP][..], &[0][..]),
        (&[OK, HANG_UP, HANG_UP], &[0, 0, 1]),
        (&[OK, "SSH-2.0\r\n\r\n"], &[0, 0]),
        (&[OK, ""], &[0, 0]),
    ] {
        let server = WebServer::start(answers).await;
        let client = client(Options { read_timeout: BRIEF * 20, ..options() });
        if answers[0] == OK {
            post(&client, "http", &server).await.unwrap();
        }
        assert!(matches!(post(&client, "http", &server).await, Err(Error::Exchange(_))), "{answers:?}");
        assert_eq!(connections(&server), expected, "{answers:?}");
    }
}

#[tokio::test]
async fn the_connection_to_a_server_that_stops_reading_is_closed() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = client(Options { read_timeout: BRIEF, ..options() });
    let request = request(&format!("http://{}", listener.local_addr().unwrap()), 64 << 20);
    let (outcome, accepted) = tokio::join!(client.send(request), listener.accept());
    assert_eq!(outcome.unwrap_err().to_string(), "no whole response within 50ms");
    let _unread = accepted.unwrap();
    let runtime = tokio::runtime::Handle::current().metrics();
    let connection_ends = async {
        while runtime.num_alive_tasks() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), connection_ends).await.unwrap();
}

async fn read_head(stream: &mut (impl AsyncReadExt + Unpin)) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    head
}

#[tokio::test]
async fn a_server_behind_a_tunnel_gets_neither_the_whole_url_nor_the_credentials_of_the_proxy() {
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = proxy.local_addr().unwrap();
    let client = client(Options { proxy: Some(format!("me:pass@{address}")), ..options() });
    let section = config::parse("<transport tls>\ninsecure true\n</transport>", "test.conf").unwrap();
    let acceptor = Acceptor::from_section(section.untracked()).unwrap();
    let serve = async {
        let mut socket: TcpStream = proxy.accept().await.unwrap().0;
        let connect = read_head(&mut socket).await;
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut stream = Stream::accepted(socket, acceptor.as_ref()).unwrap();
        let inner = read_head(&mut stream).await;
        stream.write_all(OK.as_bytes()).await.unwrap();
        (connect, inner, stream)
    };
    let (response, (connect, inner, _)) = tokio::join!(client.send(request(&format!("https://{address}/a"), 0)), serve);
    assert_eq!(response.unwrap().body, b"ok");
    assert!(connect.starts_with(&format!("CONNECT {address} ")) && connect.contains("Proxy-Authorization"));
    assert!(inner.starts_with("POST /a ") && !inner.contains("Proxy-Authorization"), "{inner}");
}

fn rules(options: &Options, variables: &str) -> ProxyRules {
    let pairs = variables.split(';').filter_map(|pair| pair.split_once('='));
    ProxyRules::new(options, |name| Some(pairs.clone().find(|(own, _)| *own == name)?.1.into())).unwrap()
}

fn origin(url: &str) -> Origin {
    Origin::of(&url.parse().unwrap()).unwrap()
}

#[test]
fn the_variable_follows_from_the_scheme_and_a_configured_proxy_overrides_it() {
    use ProxyVariables::*;
    for (proxy, proxy_variables, variables, expected) in [
        (None, ByScheme, "", ["", ""]),
        (None, ByScheme, "http_proxy=a;HTTP_PROXY=b", ["a", ""]),
        (None, ByScheme, "HTTP_PROXY=a;HTTPS_PROXY=http://b:1", ["a", "b"]),
        (None, ByScheme, "http_proxy=;HTTP_PROXY=a;https_proxy=b;HTTPS_PROXY=c", ["", "b"]),
        (None, HttpAsFallback, "http_proxy=a", ["a", "a"]),
        (None, HttpAsFallback, "http_proxy=a;https_proxy=b", ["a", "b"]),
        (None, HttpsOnly, "http_proxy=a;https_proxy=b", ["", "b"]),
        (Some("c"), ByScheme, "http_proxy=a;https_proxy=b", ["c", "c"]),
        (Some(""), ByScheme, "http_proxy=a;https_proxy=b", ["", ""]),
    ] {
        let rules = rules(&Options { proxy: proxy.map(String::from), proxy_variables, ..options() }, variables);
        let host = |url| rules.for_scheme(&origin(url)).unwrap().map_or("", |proxy| &proxy.origin.host);
        assert_eq!([host("http://h.test"), host("https://h.test")], expected, "{variables}");
    }
    let configured = rules(&Options { proxy: Some("c".into()), ..options() }, "no_proxy=*");
    assert!(!configured.is_exception(&origin("http://127.0.0.1"), "127.0.0.1".parse().ok()));
}

#[test]
fn local_addresses_and_those_in_no_proxy_bypass_the_proxy() {
    for (no_proxy, url, address, expected) in [
        ("", "http://a.test", "192.0.2.1", false),
        ("", "http://a.test.", "", false),
        ("", "http://a.test", "127.1.2.3", true),
        ("", "http://[::1]", "::1", true),
        ("", "http://a.test", "169.254.0.1", true),
        ("", "http://a.test", "fd00:ec2::1", true),
        ("b.test, A.test", "http://a.test", "", true),
        ("b.test a.test", "http://x.a.test", "", true),
        ("a.test", "http://xa.test", "", false),
        (".a.test", "http://x.a.test", "", true),
        (".a.test", "http://a.test", "", false),
        ("a.test:443", "https://a.test", "", true),
        ("a.test:443", "http://a.test", "", false),
        ("192.0.2.0/24", "http://a.test", "192.0.2.1", true),
        ("192.0.2.0/24:81", "http://a.test", "192.0.2.1", false),
        ("192.0.2.0/24", "http://a.test", "", false),
        ("2001:db8::/32", "http://a.test", "2001:db8::1", true),
        ("*", "http://a.test", "", true),
    ] {
        for name in ["no_proxy", "NO_PROXY"] {
            let rules = rules(&options(), &format!("{name}={no_proxy}"));
            assert_eq!(rules.is_exception(&origin(url), address.parse().ok()), expected, "{no_proxy} {url} {address}");
        }
    }
}

#[tokio::test]
async fn an_invalid_variable_fails_only_the_requests_that_would_use_it() {
    let rules = rules(&options(), "http_proxy=socks5://me:secret@a");
    for url in ["http://127.0.0.1", "http://localhost", "https://192.0.2.1"] {
        assert!(rules.choose(&origin(url)).await.unwrap().is_none(), "{url}");
    }
    let refusal = rules.choose(&origin("http://192.0.2.1")).await.err().unwrap().to_string();
    assert_eq!(refusal, "the proxy in $http_proxy is not valid: only a proxy at http:// is supported");
}

#[tokio::test]
async fn a_failed_lookup_does_not_send_a_direct_host_to_the_proxy() {
    let rules = rules(&options(), "http_proxy=proxy.test;no_proxy=10.0.0.0/8");
    let target = origin("http://es.test");
    let start = std::time::Instant::now();
    let steps =
        [(0, "", false), (1, "10.0.0.1", false), (61, "10.0.0.1", true), (200, "", true), (300, "192.0.2.1", false)];
    for (seconds, address, is_direct) in steps {
        let now = start + Duration::from_secs(seconds);
        assert_eq!(rules.decide(&target, now, async { address.parse().ok() }).await, is_direct, "{seconds}");
    }
}
