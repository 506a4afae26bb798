//! A Kafka broker on loopback for producers, with what librdkafka's mock cluster lacks: TLS, SASL, a limit on the size
//! of a batch, and a topic that disappears. It has the topic `logs`, and speaks the oldest version of each request.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::num::NonZeroU32;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::{Buf, BufMut};
use parking_lot::{Mutex, MutexGuard};
use ring::{digest, hmac, pbkdf2};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::{Agent, tail, wait_until};

pub const USER: &str = "agent";
pub const PASSWORD: &str = "open sesame";
pub const NOT_LEADER: i16 = 6;
pub const NOT_ENOUGH_REPLICAS: i16 = 19;
/// Not one of Kafka's codes. The connection gets no further response.
pub const HANG: i16 = i16::MIN;
const UNKNOWN_TOPIC: i16 = 3;
const TOO_LARGE: i16 = 10;
const AUTHENTICATION_FAILED: i16 = 58;
const PARTITIONS: i32 = 3;

const PRODUCE: i16 = 0;
const FETCH: i16 = 1;
const METADATA: i16 = 3;
const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;
/// Each request with its lowest and highest version. A client uses record batches only if it sees `FETCH` too.
const APIS: [[i16; 3]; 6] = [
    [PRODUCE, 3, 3],
    [FETCH, 4, 4],
    [METADATA, 1, 1],
    [SASL_HANDSHAKE, 0, 1],
    [API_VERSIONS, 0, 3],
    [SASL_AUTHENTICATE, 0, 0],
];

#[derive(Default)]
pub struct State {
    pub tls: Option<Arc<ServerConfig>>,
    /// The SASL mechanism that a client must use.
    pub mechanism: Option<&'static str>,
    pub max_batch_bytes: Option<usize>,
    pub is_topic_unknown: bool,
    /// The error codes for the next batches. Zero accepts a batch.
    pub answers: VecDeque<i16>,
    /// The values of the accepted messages, in the order of their arrival.
    pub stored: Vec<serde_json::Value>,
}

pub struct Broker {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Broker {
    pub fn start(state: State) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = shared.clone();
                let connection = Connection { port, state, is_authenticated: false, scram_transcript: None };
                std::thread::spawn(move || connection.open(socket));
            }
        });
        Self { port, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<serde_json::Value> {
        wait_until("the broker has the messages", || self.state().stored.len() >= count);
        self.state().stored.clone()
    }

    /// An agent that sends the JSON lines of `in.log` here, with further parameters for its output and its buffer.
    pub fn agent(&self, output: &str, buffer: &str) -> Agent {
        let agent = Agent::new(&format!(
            "{}<match app>\n@type kafka2\n@id out\nbrokers 127.0.0.1:{}\ndefault_topic logs\n{output}\n\
             <buffer>\nflush_interval 0.05\nretry_wait 0.05\nretry_max_interval 0.1\n{buffer}\n</buffer>\n</match>\n",
            tail("format json"),
            self.port
        ));
        agent.write("in.log", "");
        agent
    }
}

struct Connection {
    port: u16,
    state: Arc<Mutex<State>>,
    is_authenticated: bool,
    /// The first message of the client and of the server, once they are exchanged.
    scram_transcript: Option<String>,
}

impl Connection {
    fn open(self, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let tls = self.state.lock().tls.clone();
        match tls {
            Some(config) => self.serve(StreamOwned::new(ServerConnection::new(config).unwrap(), socket)),
            None => self.serve(socket),
        }
    }

    fn serve(mut self, mut stream: impl Read + Write) -> io::Result<()> {
        loop {
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            let mut request = vec![0; u32::from_be_bytes(length) as usize];
            stream.read_exact(&mut request)?;
            let mut request = &request[..];
            let api = request.get_i16();
            let _version = request.get_i16();
            let mut response = request.get_i32().to_be_bytes().to_vec();
            let _client = string(&mut request);
            let mechanism = self.state.lock().mechanism;
            match api {
                API_VERSIONS => list_versions(&mut response),
                SASL_HANDSHAKE => offer(mechanism.unwrap(), string(&mut request), &mut response),
                SASL_AUTHENTICATE => self.authenticate(mechanism.unwrap(), &request[4..], &mut response),
                _ if mechanism.is_some() && !self.is_authenticated => return Ok(()),
                METADATA => self.describe(&mut response),
                PRODUCE if self.produce(request, &mut response) != HANG => {}
                _ => return io::copy(&mut stream, &mut io::sink()).map(drop),
            }
            stream.write_all(&[&(response.len() as u32).to_be_bytes(), &response[..]].concat())?;
            stream.flush()?;
        }
    }

    fn describe(&self, response: &mut Vec<u8>) {
        const NODE: i32 = 1;
        let is_unknown = self.state.lock().is_topic_unknown;
        let partitions = if is_unknown { 0 } else { PARTITIONS };
        put_numbers(response, &[1, NODE]);
        put_string(response, "127.0.0.1");
        response.put_i32(self.port.into());
        put_string(response, "rack");
        put_numbers(response, &[NODE, 1]);
        response.put_i16(if is_unknown { UNKNOWN_TOPIC } else { 0 });
        put_string(response, "logs");
        response.put_u8(0);
        response.put_i32(partitions);
        for partition in 0..partitions {
            response.put_i16(0);
            // The leader, the replicas, and those that are in sync.
            put_numbers(response, &[partition, NODE, 1, NODE, 1, NODE]);
        }
    }

    /// librdkafka sends one batch in each request. Returns the error code.
    fn produce(&self, mut request: &[u8], response: &mut Vec<u8>) -> i16 {
        // The transaction's id, the acks, the timeout and the number of topics.
        request.advance(2 + 2 + 4 + 4);
        let topic = string(&mut request);
        let _partitions = request.get_i32();
        let partition = request.get_i32();
        let batch = &request[4..];
        let mut state = self.state.lock();
        let code = match state.max_batch_bytes {
            _ if state.is_topic_unknown => UNKNOWN_TOPIC,
            Some(limit) if batch.len() > limit => TOO_LARGE,
            _ => state.answers.pop_front().unwrap_or(0),
        };
        if code == 0 {
            state.stored.extend(values(batch));
        }
        response.put_i32(1);
        put_string(response, topic);
        put_numbers(response, &[1, partition]);
        response.put_i16(code);
        // The offset, the time of the append, and the time of throttling.
        response.put_bytes(0, 8 + 8 + 4);
        code
    }

    fn authenticate(&mut self, mechanism: &str, message: &[u8], response: &mut Vec<u8>) {
        let message = str::from_utf8(message).unwrap();
        let answer = if mechanism == "PLAIN" {
            self.is_authenticated = message == format!("\0{USER}\0{PASSWORD}");
            self.is_authenticated.then(String::new)
        } else {
            self.scram(mechanism, message)
        };
        response.put_i16(if answer.is_some() { 0 } else { AUTHENTICATION_FAILED });
        put_string(response, if answer.is_some() { "" } else { "wrong credentials" });
        let answer = answer.unwrap_or_default();
        response.put_i32(answer.len() as i32);
        response.put(answer.as_bytes());
    }

    /// The server's side of RFC 5802.
    fn scram(&mut self, mechanism: &str, message: &str) -> Option<String> {
        const SALT: &[u8] = b"salt";
        const ROUNDS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
        let Some(transcript) = self.scram_transcript.take() else {
            let nonce = message.strip_prefix(&format!("n,,n={USER},r="))?;
            let challenge = format!("r={nonce}broker,s={},i={ROUNDS}", BASE64_STANDARD.encode(SALT));
            self.scram_transcript = Some(format!("{},{challenge}", &message["n,,".len()..]));
            return Some(challenge);
        };
        let (derivation, algorithm) = match mechanism {
            "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            _ => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(algorithm, key), text.as_bytes());
        let mut salted = vec![0; algorithm.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, ROUNDS, SALT, PASSWORD.as_bytes(), &mut salted);
        let (unsigned, proof) = message.split_once(",p=")?;
        let transcript = format!("{transcript},{unsigned}");
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(algorithm.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
        let expected = Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b));
        self.is_authenticated = proof == BASE64_STANDARD.encode(expected);
        let verifier = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        self.is_authenticated.then(|| format!("v={}", BASE64_STANDARD.encode(verifier)))
    }
}

/// In version 3, where a list's length is one too high and each structure ends with its number of tags.
fn list_versions(response: &mut Vec<u8>) {
    response.put_i16(0);
    response.put_u8(APIS.len() as u8 + 1);
    for api in APIS {
        api.into_iter().for_each(|number| response.put_i16(number));
        response.put_u8(0);
    }
    response.put_bytes(0, 4 + 1);
}

fn offer(mechanism: &str, wanted: &str, response: &mut Vec<u8>) {
    const UNSUPPORTED_MECHANISM: i16 = 33;
    response.put_i16(if wanted == mechanism { 0 } else { UNSUPPORTED_MECHANISM });
    response.put_i32(1);
    put_string(response, mechanism);
}

/// The values in a record batch, which may be compressed with gzip.
fn values(batch: &[u8]) -> Vec<serde_json::Value> {
    let (header, mut records) = batch.split_at(61);
    let mut decompressed = Vec::new();
    if header[22] & 7 != 0 {
        flate2::read::GzDecoder::new(records).read_to_end(&mut decompressed).unwrap();
        records = &decompressed;
    }
    let mut values = Vec::new();
    while !records.is_empty() {
        // After the attributes come the time and the offset.
        let mut record = &sized(&mut records)[1..];
        varint(&mut record);
        varint(&mut record);
        let _key = sized(&mut record);
        values.push(serde_json::from_slice(sized(&mut record)).unwrap());
    }
    values
}

fn varint(bytes: &mut &[u8]) -> i64 {
    let length = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
    let digits = bytes.split_off(..length).unwrap();
    let zigzag = digits.iter().rev().fold(0, |number, byte| number << 7 | i64::from(byte & 0x7f));
    (zigzag >> 1) ^ -(zigzag & 1)
}

fn sized<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = varint(bytes).max(0) as usize;
    bytes.split_off(..length).unwrap()
}

fn string<'a>(bytes: &mut &'a [u8]) -> &'a str {
    let length = bytes.get_i16() as usize;
    str::from_utf8(bytes.split_off(..length).unwrap()).unwrap()
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put(text.as_bytes());
}

fn put_numbers(out: &mut Vec<u8>, numbers: &[i32]) {
    numbers.iter().for_each(|&number| out.put_i32(number));
}
