//! An HTTP server on loopback that records requests byte for byte, and answers from a script.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
/// In place of an answer, closes the connection.
pub const HANG_UP: &str = "hang up";

#[derive(Clone)]
pub struct Received {
    /// Counts from 0.
    pub connection: usize,
    /// The request line, then the headers.
    pub head: Vec<String>,
    pub body: Vec<u8>,
}

impl Received {
    pub fn has(&self, line: &str) -> bool {
        self.head.iter().any(|own| own == line)
    }
}

#[derive(Default)]
struct Script {
    answers: VecDeque<String>,
    requests: Vec<Received>,
}

pub struct WebServer {
    pub port: u16,
    script: Arc<Mutex<Script>>,
    _listener: JoinSet<()>,
}

impl WebServer {
    /// Once the answers are used up, each is `OK`.
    pub async fn start(answers: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let answers = answers.iter().map(|&answer| answer.into()).collect();
        let script = Arc::new(Mutex::new(Script { answers, ..Script::default() }));
        let shared = script.clone();
        let accepting = async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(serve(BufReader::new(socket), connections.len(), shared.clone()));
            }
        };
        Self { port, script, _listener: JoinSet::from_iter([accepting]) }
    }

    pub fn requests(&self) -> Vec<Received> {
        self.script.lock().requests.clone()
    }
}

async fn serve(mut socket: BufReader<TcpStream>, connection: usize, script: Arc<Mutex<Script>>) -> io::Result<()> {
    loop {
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            if socket.read_line(&mut text).await? == 0 {
                return Ok(());
            }
        }
        let head: Vec<String> = text.trim_end().lines().map(str::to_owned).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        socket.read_exact(&mut body).await?;
        script.lock().requests.push(Received { connection, head, body });
        let answer = script.lock().answers.pop_front().unwrap_or_else(|| OK.into());
        if answer == HANG_UP {
            return Ok(());
        }
        socket.write_all(answer.as_bytes()).await?;
    }
}
