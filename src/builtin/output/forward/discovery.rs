//! `<service_discovery>`: servers that are listed in the configuration, in a file that may change, or in DNS.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use encoding_rs::Encoding;
use saphyr_parser::{Event, Parser, ScalarStyle};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::server::ServerParams;
use super::srv::SrvQuery;
use crate::builtin::defaults;
use crate::config::{self, Param, Place, Seconds, Secret, Section, SectionReader, Usage};

const LARGEST_FILE: u64 = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub struct DiscoveryParams {
    /// Where the servers are listed. `static` has a `<service>` section for each, with the keys of `<server>`. For
    /// `srv`, `service` is a parameter instead: the service's name.
    #[serde(rename = "@type", alias = "type")]
    source: Source,
    /// For `file`: a YAML or JSON list of servers, each with the keys of `<server>`. The file is read again when it
    /// changes.
    #[serde(default = "default_path")]
    path: String,
    /// For `file`: its encoding.
    #[serde(default = "default_encoding")]
    conf_encoding: String,
    /// For `srv`: the domain. The SRV records of `_SERVICE._PROTO.HOSTNAME` are the servers, with their ports and
    /// weights. As in Fluentd, their priorities are not used.
    hostname: Option<String>,
    /// For `srv`: the protocol in that name.
    #[serde(default = "default_proto")]
    proto: String,
    /// For `srv`: the name server, as `HOST` or `HOST:PORT`. The default is those of `/etc/resolv.conf`.
    dns_server_host: Option<String>,
    /// For `srv`: how often the records are looked up.
    #[serde(default = "default_interval")]
    interval: Seconds,
    /// For `srv`: ask that name server for the servers' addresses too.
    #[serde(default = "defaults::yes")]
    dns_lookup: bool,
    /// For `srv`: the servers' key, which overrides the key in `<security>`.
    shared_key: Option<Secret<String>>,
    /// For `srv`: the user, for servers that ask for one.
    username: Option<String>,
    /// For `srv`: that user's password.
    password: Option<Secret<String>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Source {
    Static,
    File,
    Srv,
}

fn default_path() -> String {
    "/etc/fluent/sd.yaml".into()
}

fn default_proto() -> String {
    "tcp".into()
}

fn default_interval() -> Seconds {
    Seconds::new(60)
}

fn default_encoding() -> String {
    "utf-8".into()
}

/// The servers of one source, as last seen.
#[derive(Clone)]
pub struct ServerList {
    pub servers: Vec<ServerParams>,
    /// `None` for a list that never changes.
    pub origin: Option<Origin>,
    next_read: Instant,
}

#[derive(Clone)]
pub enum Origin {
    File(ServerFile),
    Srv(Box<SrvQuery>, Duration),
}

impl ServerList {
    pub fn new(servers: Vec<ServerParams>, origin: Option<Origin>) -> Self {
        Self { servers, origin, next_read: Instant::now() }
    }

    /// Whether its servers are known only once the output has started.
    pub fn is_in_dns(&self) -> bool {
        matches!(self.origin, Some(Origin::Srv(..)))
    }

    /// Reads the servers again if that is due. After a failure they stay as they were.
    pub async fn refresh(&mut self) -> Result<(), String> {
        let Some(origin) = self.origin.clone().filter(|_| self.next_read <= Instant::now()) else { return Ok(()) };
        let read = spawn_blocking(move || match origin {
            Origin::File(file) => (file.read(), Duration::ZERO),
            Origin::Srv(query, interval) => (query.read(), interval),
        });
        let (servers, interval) = read.await.map_err(|panic| panic.to_string())?;
        self.next_read = Instant::now() + if servers.is_ok() { interval } else { interval.min(RETRY_INTERVAL) };
        servers.map(|servers| self.servers = servers)
    }
}

impl DiscoveryParams {
    pub fn list(self, section: SectionReader<'_>) -> Result<ServerList, config::Error> {
        match self.source {
            Source::Static => {
                let servers = section.children_named("service").map(SectionReader::parse);
                Ok(ServerList::new(servers.collect::<Result<_, _>>()?, None))
            }
            Source::File => self.of_file(section),
            Source::Srv => self.in_dns(section),
        }
    }

    fn in_dns(self, section: SectionReader<'_>) -> Result<ServerList, config::Error> {
        let incomplete = || section.error("the type `srv` needs `service` and `hostname`");
        let (service, hostname) = section.get("service").zip(self.hostname).ok_or_else(incomplete)?;
        let query = SrvQuery {
            name: format!("_{service}._{}.{hostname}", self.proto),
            name_server: self.dns_server_host,
            looks_up_addresses: self.dns_lookup,
            template: ServerParams {
                shared_key: self.shared_key,
                username: self.username,
                password: self.password,
                ..ServerParams::new(String::new(), 0)
            },
        };
        Ok(ServerList::new(Vec::new(), Some(Origin::Srv(query.into(), self.interval.0))))
    }

    fn of_file(self, section: SectionReader<'_>) -> Result<ServerList, config::Error> {
        let unknown = || section.error_at("conf_encoding", format!("the encoding `{}` is unknown", self.conf_encoding));
        let encoding = Encoding::for_label(self.conf_encoding.as_bytes()).ok_or_else(unknown)?;
        let file = ServerFile { path: self.path.into(), encoding };
        let servers = file.read().map_err(|error| section.error_at("path", error).unsafe_in_fluentd())?;
        Ok(ServerList::new(servers, Some(Origin::File(file))))
    }
}

#[derive(Clone)]
pub struct ServerFile {
    path: PathBuf,
    encoding: &'static Encoding,
}

impl ServerFile {
    /// Blocks.
    pub fn read(&self) -> Result<Vec<ServerParams>, String> {
        let read = || {
            let metadata = std::fs::metadata(&self.path).map_err(|error| error.to_string())?;
            if !metadata.is_file() || metadata.len() > LARGEST_FILE {
                return Err("it is not a regular file of at most 1 MiB".into());
            }
            let bytes = crate::disk::read(&self.path).map_err(|error| error.to_string())?;
            parse(&self.encoding.decode(&bytes).0)
        };
        read().map_err(|error: String| format!("cannot read the servers in {}: {error}", self.path.display()))
    }
}

/// Each server is read as a `<server>` section would be.
fn parse(text: &str) -> Result<Vec<ServerParams>, String> {
    // JSON is valid YAML if it has no tabs, so it is printed again first.
    let json = serde_json::from_str::<serde_json::Value>(text).map(|json| format!("{json:#}"));
    let mut servers = Vec::new();
    let mut depth = 0;
    let mut server = None::<Section>;
    let mut key = None;
    for event in Parser::new_from_str(json.as_deref().unwrap_or(text)) {
        match (event.map_err(|error| error.to_string())?.0, depth) {
            (Event::SequenceStart(..), 0) | (Event::MappingStart(..), 1) => {
                depth += 1;
                server = Some(Section::new("server", "", Place::default()));
            }
            (Event::MappingEnd, _) => {
                depth -= 1;
                let parsed = server.take().as_ref().map(read_server).transpose();
                servers.extend(parsed.map_err(|error| format!("server {}: {error}", servers.len() + 1))?);
            }
            (Event::SequenceEnd, _) => depth -= 1,
            (Event::Scalar(text, style, ..), 2) => match (key.take(), &mut server) {
                (None, _) => key = Some(text.into_owned()),
                _ if style == ScalarStyle::Plain && ["", "~", "null"].contains(&&*text.to_ascii_lowercase()) => {}
                (Some(key), server) => server.iter_mut().for_each(|server| {
                    server.params.retain(|earlier| earlier.key != key);
                    server.params.push(Param::new(&key, &*text, Place::default()));
                }),
            },
            (Event::Scalar(..) | Event::Alias(_) | Event::SequenceStart(..) | Event::MappingStart(..), _) => {
                return Err("it must be a list of servers, each with plain keys such as `host` and `port`".into());
            }
            _ => {}
        }
    }
    Ok(servers)
}

/// An unknown key is an error, since ignoring one such as a misspelt `port` or `shared_key` would send events to the
/// wrong place.
fn read_server(server: &Section) -> Result<ServerParams, String> {
    let usage = Usage::default();
    let parsed = server.tracked(&usage).parse().map_err(|error| error.one_line());
    let Some(unknown) = server.params.iter().find(|param| !usage.is_marked(&param.id)) else { return parsed };
    let hint = config::lookalike(&unknown.key).map(|character| format!("it holds {character}"));
    let hint = hint.or_else(|| usage.unused(server).into_iter().next()?.help).map(|hint| format!("; {hint}"));
    Err(format!("the key `{}` is unknown{}", unknown.key, hint.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_and_json_as_people_save_them_give_the_same_servers() {
        let folder = tempfile::tempdir().unwrap();
        let file = ServerFile { path: folder.path().join("sd"), encoding: encoding_rs::UTF_8 };
        for text in [
            "- host: a\n  port: 1\n  name:\n  password: 007\n- {host: b, port: '2', weight: 5, standby: true}\n",
            "\u{feff}---\r\n# two\r\n- 'host': a\r\n  port: 1\r\n  password: \"007\"\r\n\r\n- host: b\r\n  port: 2\r\n  weight: 5\r\n  standby: yes",
            "[\n\t{\"host\":\t\"a\",\"port\":1,\"name\":null,\"password\":\"007\"},\n\t{\"host\":\"b\",\"port\":2,\"weight\":5,\"standby\":true}]",
        ] {
            std::fs::write(&file.path, text).unwrap();
            let first =
                ServerParams { password: Some(config::Secret::new("007".into())), ..ServerParams::new("a".into(), 1) };
            let second = ServerParams { weight: 5, standby: true, ..ServerParams::new("b".into(), 2) };
            assert!(file.read().unwrap() == [first, second], "{text}");
        }
    }

    #[test]
    fn a_fault_is_named() {
        for (text, cause) in [
            ("host: a", "a list of servers"),
            ("- a:1", "a list of servers"),
            ("- host: [a]", "a list of servers"),
            ("- host: a\n- port: 1", "server 2"),
            ("- {host: a, port: 70000}", "port"),
            ("- host: 'a", "quoted"),
            ("- {host: a, prot: 1}", "`prot` is unknown; did you mean `port`?"),
            ("- {host: a, \"port\u{200b}\": 1}", "a zero-width space"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
