//! The client against scripted servers and proxies on loopback.

use super::*;
use crate::net::tls::{ClientOptions, Verify};
use crate::testing::web::{HANG_UP, OK, WebServer};

const BRIEF: Duration = Duration::from_millis(50);

fn options() -> Options {
    let patience = Duration::from_secs(30);
    let tls = Connector::new(ClientOptions { verify: Verify::Nothing, ..ClientOptions::default() }).ok();
    Options { open_timeout: patience, read_timeout: patience, max_response: 8, keeps_alive: true, proxy: None, tls }
}

async fn post(client: &Client, scheme: &str, server: &WebServer) -> Result<Response, Error> {
    let url = format!("{scheme}://127.0.0.1:{}?q=1", server.port);
    client.send(Request::post(url).header("content-length", "1").body(vec![b'x'; 300_000].into()).unwrap()).await
}

fn connections(server: &WebServer) -> Vec<usize> {
    server.requests().iter().map(|request| request.connection).collect()
}

#[tokio::test]
async fn a_connection_is_kept_on_request_and_replaced_when_it_has_closed() {
    for (keeps_alive, answers, expected) in [(true, &[OK, HANG_UP][..], &[0, 0, 1, 1][..]), (false, &[], &[0, 1, 2])] {
        let (server, client) = (WebServer::start(answers).await, Client::new(Options { keeps_alive, ..options() }));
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
async fn a_response_past_the_cap_is_cut_and_its_connection_closed() {
    let server = WebServer::start(&["HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n0123456789"]).await;
    let client = Client::new(options());
    let response = post(&client, "http", &server).await.unwrap();
    assert_eq!((&response.body[..], response.is_cut), (&b"01234567"[..], true));
    assert!(!post(&client, "http", &server).await.unwrap().is_cut);
    assert_eq!(connections(&server), [0, 1]);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let other = WebServer::start(&[]).await;
    let answer = format!("HTTP/1.1 307 X\r\nLocation: http://127.0.0.1:{}/\r\nContent-Length: 0\r\n\r\n", other.port);
    let server = WebServer::start(&[&answer]).await;
    assert_eq!(post(&Client::new(options()), "http", &server).await.unwrap().head.status, 307);
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn silence_at_any_step_and_garbage_are_errors() {
    for answer in ["", "HTTP/1.1 200 OK\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nab"] {
        let client = Client::new(Options { read_timeout: BRIEF, ..options() });
        let error = post(&client, "http", &WebServer::start(&[answer]).await).await.unwrap_err();
        assert_eq!(error.to_string(), "no whole response within 50ms");
    }
    let server = WebServer::start(&["SSH-2.0\r\n\r\n"]).await;
    assert!(matches!(post(&Client::new(options()), "http", &server).await, Err(Error::Exchange(_))));

    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = mute.local_addr().unwrap().to_string();
    for (proxy, step) in [(None, "TLS handshake"), (Proxy::parse(&address).ok(), "no tunnel")] {
        let client = Client::new(Options { open_timeout: BRIEF * 10, proxy, ..options() });
        let error = client.send(Request::get(format!("https://{address}")).body(Bytes::new()).unwrap()).await;
        assert!(error.unwrap_err().to_string().contains(step));
    }
}

#[tokio::test]
async fn a_proxy_gets_the_whole_url_or_a_connect_with_its_login() {
    let (server, proxy) = (WebServer::start(&[]).await, WebServer::start(&[OK, "HTTP/1.1 407 No\r\n\r\n"]).await);
    let url = format!("http://me:p%40ss@127.0.0.1:{}", proxy.port);
    let client = Client::new(Options { proxy: Proxy::parse(&url).ok(), ..options() });
    post(&client, "http", &server).await.unwrap();
    let refusal = post(&client, "https", &server).await.unwrap_err().to_string();
    assert_eq!(refusal, format!("the proxy http://127.0.0.1:{}: it answered \"HTTP/1.1 407 No\"", proxy.port));
    let requests = proxy.requests();
    assert_eq!(requests[0].head[0], format!("POST http://127.0.0.1:{}/?q=1 HTTP/1.1", server.port));
    assert_eq!(requests[1].head[0], format!("CONNECT 127.0.0.1:{} HTTP/1.1", server.port));
    assert!(requests.iter().all(|request| request.has("Proxy-Authorization: Basic bWU6cEBzcw==")));
    assert!(server.requests().is_empty());
}

#[test]
fn an_origin_has_no_login_path_or_usual_port() {
    let origin = |url: &str| Origin::of(&url.parse().unwrap()).map(|origin| origin.to_string());
    assert_eq!(origin("HTTPS://u:p@Example.COM:443/secret").unwrap(), "https://example.com");
    assert_eq!(origin("http://[::1]:81").unwrap(), "http://[::1]:81");
    for url in ["ftp://a", "/path", "http://a:99999/"] {
        assert!(origin(url).is_err(), "{url}");
    }
}

#[tokio::test]
async fn a_host_that_is_excepted_is_asked_directly() {
    let (server, proxy) = (WebServer::start(&[OK]).await, WebServer::start(&[OK]).await);
    for hosts in ["example.com, 127.0.0.0/8", "example.com"] {
        let proxy = Proxy::parse(&format!("127.0.0.1:{}", proxy.port)).unwrap().except_for(hosts);
        let request = Request::get(format!("http://127.0.0.1:{}/", server.port)).body(Bytes::new()).unwrap();
        assert!(Client::new(Options { proxy: Some(proxy), ..options() }).send(request).await.is_ok());
    }
    assert_eq!((server.requests().len(), proxy.requests().len()), (1, 1));
}
