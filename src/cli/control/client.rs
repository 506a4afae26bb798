//! The client side of the control socket.

use std::io::{BufRead, BufReader, ErrorKind, Lines, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use serde::de::DeserializeOwned;

use super::request::{PREFIX, Request, config_key, path_key};
use crate::cli::console::Failure;

const NO_RESPONSE: &str = "the agent has stopped, or is of an earlier release and must be restarted";
/// Longer than the agent waits for a reload.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(90);

// Selects an agent if several are running. A doc comment would replace the description of each command that has it.
#[derive(Args)]
pub struct AgentSelector {
    /// The agent that runs this configuration
    #[arg(short, long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The agent with this process id
    #[arg(long)]
    pub pid: Option<u32>,
}

impl AgentSelector {
    /// The name of the agent's socket, if it is running.
    fn find(&self) -> Result<Option<String>, Failure> {
        let table = std::fs::read("/proc/net/unix")?;
        let key = self.config.as_deref().map(config_key);
        let path = self.config.as_deref().map(path_key);
        let pid = self.pid.map(|pid| pid.to_string());
        let table = String::from_utf8_lossy(&table);
        let mut names = Vec::from_iter(table.lines().filter_map(|line| line.split_once(" @")?.1.strip_prefix(PREFIX)));
        let part = |name: &str, index| name.split('/').nth(index).map(str::to_owned);
        names.retain(|name| pid.is_none() || part(name, 1) == pid);
        names.retain(|name| key.is_none() || part(name, 2) == key || part(name, 4) == path);
        names.sort_unstable();
        names.dedup();
        if names.len() > 1 {
            let pids = Vec::from_iter(names.iter().filter_map(|name| part(name, 1))).join(", ");
            return Err(
                format!("several agents are running; name one with -c FILE, or with --pid and one of {pids}").into()
            );
        }
        Ok(names.pop().map(str::to_owned))
    }

    pub fn is_running(&self) -> Result<bool, Failure> {
        Ok(self.find()?.is_some())
    }

    /// For a request whose response has one line.
    pub fn ask_for<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Failure> {
        // These two take the longer, the more dead letters there are.
        let has_no_bound = matches!(request, Request::Purge(_) | Request::CollectDeadLetters);
        self.ask_within(request, (!has_no_bound).then_some(RESPONSE_TIMEOUT))
    }

    pub fn ask_within<T: DeserializeOwned>(&self, request: &Request, timeout: Option<Duration>) -> Result<T, Failure> {
        match self.ask(request, timeout)?.next().ok_or(NO_RESPONSE)? {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err("the agent does not respond".into()),
            line => Ok(serde_json::from_str::<Result<T, String>>(&line?)??),
        }
    }

    /// Sends a request, and returns the lines of the response.
    pub fn ask(&self, request: &Request, timeout: Option<Duration>) -> Result<Lines<BufReader<UnixStream>>, Failure> {
        let name = self.find()?.ok_or("no such agent is running")?;
        let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(format!("{PREFIX}{name}"))?)?;
        // Not rustix's call, which fails if the agent is in another container's PID namespace.
        let agent = getsockopt(&socket, PeerCredentials)?.uid();
        let user = rustix::process::geteuid();
        if agent != user.as_raw() && !user.is_root() {
            return Err(format!("the agent runs as user {agent}, and answers only that user and root").into());
        }
        socket.set_read_timeout(timeout)?;
        writeln!(socket, "{}", serde_json::to_string(request)?)?;
        Ok(BufReader::new(socket).lines())
    }
}
