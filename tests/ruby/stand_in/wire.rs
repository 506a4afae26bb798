//! The child's side of the sockets and their frames. It shares no code with the agent's own.

use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde_json::{Map, Value, json};

/// Standard input, over which the agent sends a socket for each connection.
pub struct Control {
    socket: UnixStream,
    /// The kernel kills this process when the agent closes the other end.
    _pipe: OwnedFd,
}

impl Control {
    pub fn from_stdin() -> io::Result<Self> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        // The two parts of the script, each after its length.
        for _ in 0..2 {
            let length = String::from_utf8(read(&mut socket, 8)?).unwrap();
            read(&mut socket, length.parse().unwrap())?;
        }
        Ok(Self { _pipe: receive_descriptor(&socket)?, socket })
    }

    pub fn accept(&self) -> io::Result<Wire> {
        Ok(Wire(receive_descriptor(&self.socket)?.into()))
    }
}

fn receive_descriptor(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    match ancillary.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => Ok(descriptors.next().unwrap()),
        _ => Err(ErrorKind::UnexpectedEof.into()),
    }
}

fn read(socket: &mut UnixStream, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    socket.read_exact(&mut bytes)?;
    Ok(bytes)
}

pub struct Request {
    pub name: String,
    pub arguments: Value,
    pub body: Vec<u8>,
}

impl Request {
    /// The records or texts in the body.
    pub fn items(&self) -> Vec<rmpv::Value> {
        rmpv::decode::read_value(&mut &self.body[..]).unwrap().try_into().unwrap()
    }

    /// The seconds and nanoseconds of each record.
    pub fn times(&self) -> Vec<[i64; 2]> {
        let runs: Vec<i64> = serde_json::from_value(self.arguments["times"].clone()).unwrap();
        runs.chunks(3).flat_map(|run| vec![[run[0], run[1]]; run[2] as usize]).collect()
    }
}

pub struct Wire(UnixStream);

impl Wire {
    pub fn receive(&mut self) -> io::Result<Request> {
        let lengths = u64::from_be_bytes(read(&mut self.0, 8)?.try_into().unwrap());
        let header: Map<_, _> = rmp_serde::from_slice(&read(&mut self.0, (lengths >> 32) as usize)?).unwrap();
        let (name, arguments) = header.into_iter().next().unwrap();
        Ok(Request { name, arguments, body: read(&mut self.0, lengths as u32 as usize)? })
    }

    pub fn send(&mut self, name: &str, arguments: Value, body: &[u8]) -> io::Result<()> {
        self.send_bytes(&frame(name, arguments, body))
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }
}

pub fn frame(name: &str, arguments: Value, body: &[u8]) -> Vec<u8> {
    let header = rmp_serde::to_vec(&json!({ name: arguments })).unwrap();
    [&(header.len() as u32).to_be_bytes()[..], &(body.len() as u32).to_be_bytes(), &header, body].concat()
}
