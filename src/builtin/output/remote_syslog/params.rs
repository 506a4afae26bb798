//! The parameters of the `remote_syslog` output.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::RemoteSyslog;
use super::header::{self, DEFAULT_FACILITY, DEFAULT_PROGRAM, DEFAULT_SEVERITY, HeaderTemplate};
use super::message::{FrameType, Layout, MessageFormat, OneLine};
use super::target::{Targets, split_address};
use super::transport::{TcpOptions, Transport};
use crate::config::{self, Seconds, Size, same_name};
use crate::net::tls::{ClientOptions, Connector, Verify};
use crate::plugin::{Destination, Plugin, Profile, Setup, host_name};

const MAX_DATAGRAM: usize = 65_507;
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// Sends each event as one syslog message, over UDP, TCP or TLS. Takes a `<format>`, by default `ltsv`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The server. It may hold placeholders for the chunk keys.
    host: Option<String>,
    /// The server's port.
    #[default(514)]
    port: u16,
    /// `HOST:PORT`, in place of `host` and `port`. It may hold placeholders.
    host_with_port: Option<String>,
    /// The hosts that a placeholder in `host` or `host_with_port` may lead to.
    allowed_hosts: Vec<String>,
    /// The transport.
    protocol: Protocol,
    /// The form of a message's header. RFC 3164 has the time of sending, and RFC 5424 the event's time.
    message_format: MessageFormat,
    /// What separates messages over TCP: a newline after each (`traditional`), or its length before it (`octet_count`).
    /// The default is `octet_count` for RFC 5424 over TLS, and otherwise `traditional`.
    frame_type: Option<FrameType>,
    /// The sender's name in the header, by default this host's. It may hold placeholders.
    hostname: String,
    /// The program's name in the header. It may hold placeholders.
    #[default(DEFAULT_PROGRAM.into())]
    program: String,
    /// A name such as `daemon` or `local0`, or its number. It may hold placeholders.
    #[default(DEFAULT_FACILITY.into())]
    facility: String,
    /// A name such as `err` or `info`, or its number. It may hold placeholders.
    #[default(DEFAULT_SEVERITY.into())]
    severity: String,
    /// The size at which a message is cut, with its header. Its whole text is then kept as a dead letter.
    #[default(Size(1024))]
    packet_size: Size,
    /// Encrypt the connection. It needs `protocol tcp`.
    tls: bool,
    /// Certificates that are trusted besides the system's.
    ca_file: Option<String>,
    /// With `0`, any certificate is accepted. With any other number, or none, the certificate and its name are checked.
    verify_mode: Option<String>,
    /// The timeout for the server to accept more data, and then to close the connection. `0` means none.
    #[default(Seconds::new(60))]
    timeout: Seconds,
    /// Count messages as delivered only once the server has closed the connection after them. With `false` it is enough
    /// that the server's kernel has them.
    #[default(true)]
    wait_for_close: bool,
    /// Has no effect: a timeout always leads to a retry.
    #[serde(rename = "timeout_exception")]
    _timeout_exception: Option<bool>,
    /// Has no effect: TCP keepalive is always on, and no connection is left idle.
    #[serde(rename = "keep_alive")]
    _keep_alive: Option<bool>,
    /// Has no effect.
    #[serde(rename = "keep_alive_idle")]
    _keep_alive_idle: Option<u32>,
    /// Has no effect.
    #[serde(rename = "keep_alive_cnt")]
    _keep_alive_cnt: Option<u32>,
    /// Has no effect.
    #[serde(rename = "keep_alive_intvl")]
    _keep_alive_intvl: Option<u32>,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    #[default]
    Udp,
    Tcp,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "remote_syslog";

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        if setup.nested_type("format").is_some_and(|format| same_name(format, "msgpack")) {
            return Err(setup.section().error("syslog messages are text, so the format cannot be `msgpack`"));
        }
        let profile = Profile {
            formatter: Some(Box::new(OneLine::new(setup.formatter(Some("ltsv"))?, self.message_format))),
            flush_interval: Some(Duration::from_secs(5)),
            is_a_stream: true,
            ..Profile::default()
        };
        let output = RemoteSyslog {
            targets: self.targets(setup, &profile)?,
            transport: self.transport(setup)?,
            header: self.header(setup, &profile)?,
            layout: self.layout(),
            dead_letters: setup.dead_letters(),
        };
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

impl Params {
    fn targets(&self, setup: &Setup<'_>, profile: &Profile) -> Result<Targets, config::Error> {
        let (key, address) = match (&self.host_with_port, &self.host) {
            (Some(address), _) => ("host_with_port", address.clone()),
            (None, Some(host)) if host.matches(':').count() == 1 && !host.contains("${") => {
                return Err(setup.error_at("host", "`host` has a port; use `port` or `host_with_port`"));
            }
            (None, Some(host)) => ("host", format!("{host}:{}", self.port)),
            (None, None) => return Err(setup.section().error("`host` or `host_with_port` is required")),
        };
        let template = setup.template(key, &address, profile)?;
        if !address.contains("${") {
            split_address(&address).map_err(|why| setup.error_at(key, why))?;
            return Ok(Targets::new(template, None));
        }
        if self.allowed_hosts.is_empty() {
            return Err(setup.error_at(key, format!("a placeholder in `{key}` needs `allowed_hosts`")));
        }
        Ok(Targets::new(template, Some(self.allowed_hosts.clone())))
    }

    fn transport(&self, setup: &Setup<'_>) -> Result<Transport, config::Error> {
        if self.protocol == Protocol::Tcp {
            return Ok(Transport::Tcp(TcpOptions {
                tls: self.tls.then(|| self.connector(setup)).transpose()?,
                timeout: if self.timeout.0.is_zero() { NO_TIMEOUT } else { self.timeout.0 },
                waits_for_close: self.wait_for_close,
            }));
        }
        if self.tls {
            let error = setup.error_at("tls", "over UDP, `tls` has no effect and nothing is encrypted");
            if !setup.section().has("protocol") {
                return Err(error
                    .with_help("add `protocol tcp`, or `protocol udp` to send in clear")
                    .unsafe_in_fluentd());
            }
            setup.warn(error);
        }
        Ok(Transport::Udp)
    }

    /// Configurations that read the environment give `""` for what is not set.
    fn connector(&self, setup: &Setup<'_>) -> Result<Connector, config::Error> {
        let verify = match self.verify_mode.as_deref().filter(|mode| !mode.is_empty()).map(str::parse::<u32>) {
            Some(Ok(0)) => {
                setup.warn(
                    setup.error_at("verify_mode", "any certificate is accepted, so anyone can pose as the server"),
                );
                Verify::Nothing
            }
            Some(Err(_)) => return Err(setup.error_at("verify_mode", "`verify_mode` is 1 to verify, or 0 not to")),
            _ => Verify::ChainAndName,
        };
        let ca_paths = self.ca_file.iter().filter(|path| !path.is_empty()).map(PathBuf::from).collect();
        let options = ClientOptions { ca_paths, verify, ..ClientOptions::default() };
        Connector::new(options).map_err(|why| setup.error_at("ca_file", why))
    }

    fn header(&self, setup: &Setup<'_>, profile: &Profile) -> Result<HeaderTemplate, config::Error> {
        let code = |key, text: &str, read: fn(&[u8]) -> Result<usize, String>| match read(text.as_bytes()) {
            Err(why) if !text.contains("${") => Err(setup.error_at(key, why)),
            _ => setup.template(key, text, profile),
        };
        Ok(HeaderTemplate {
            facility: code("facility", &self.facility, header::facility)?,
            severity: code("severity", &self.severity, header::severity)?,
            hostname: setup.template("hostname", &self.hostname, profile)?,
            program: setup.template("program", &self.program, profile)?,
            own_hostname: host_name(setup.section())?,
            max_program: if self.message_format == MessageFormat::Rfc5424 { 48 } else { 32 },
        })
    }

    fn layout(&self) -> Layout {
        let format = self.message_format;
        let packet_size = self.packet_size.0 as usize;
        if self.protocol == Protocol::Udp {
            return Layout { format, frame_type: None, packet_size: packet_size.min(MAX_DATAGRAM) };
        }
        let is_rfc5425 = self.tls && format == MessageFormat::Rfc5424;
        let usual = if is_rfc5425 { FrameType::OctetCount } else { FrameType::Traditional };
        Layout { format, frame_type: Some(self.frame_type.unwrap_or(usual)), packet_size }
    }
}
