//! What Kafka's inputs and outputs share: the connection parameters, and the logging of librdkafka's errors.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Pairs, Seconds, Secret, SectionReader};
use crate::metrics::{Meter, warn_throttled};

const HAS_TLS: bool = cfg!(feature = "kafka-tls");
/// Properties are applied in no order, so a property that is set under two names could get either value.
const SYNONYMS: [(&str, &str); 8] = [
    ("metadata.broker.list", "bootstrap.servers"),
    ("acks", "request.required.acks"),
    ("compression.type", "compression.codec"),
    ("retries", "message.send.max.retries"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("sasl.mechanism", "sasl.mechanisms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
];
/// An empty value of these means that they are not set. A variable that is missing from the environment gives one.
const UNSET_IF_EMPTY: [&str; 15] = [
    "zookeeper",
    "offset_zookeeper",
    "connect_timeout",
    "socket_timeout",
    "ssl_client_cert",
    "ssl_client_cert_chain",
    "ssl_client_cert_key",
    "ssl_client_cert_key_password",
    "username",
    "scram_mechanism",
    "principal",
    "keytab",
    "sasl_aws_msk_iam_access_key_id",
    "sasl_aws_msk_iam_secret_key_id",
    "sasl_aws_msk_iam_aws_region",
];
/// The most that librdkafka takes. ruby-kafka needs more for a long `session_timeout`, which librdkafka allows for itself.
const MAX_SOCKET_TIMEOUT: Seconds = Seconds::new(300);
/// librdkafka repeats an error that persists at least this often.
const ERROR_LIFETIME: Duration = Duration::from_secs(35);

/// How Kafka's inputs and outputs reach the brokers. These go into the plugin's own section. TLS is used if any
/// certificate is named or `ssl_ca_certs_from_system` is set. An empty certificate, user or mechanism means none.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// Some of the cluster's brokers, as `HOST:PORT`.
    #[serde(default = "localhost")]
    brokers: Vec<String>,
    /// The name by which the brokers know the agent, by default the same as in fluent-plugin-kafka.
    client_id: Option<String>,
    /// The timeout for a connection, with its TLS and SASL handshakes.
    connect_timeout: Option<Seconds>,
    /// The timeout for a response.
    socket_timeout: Option<Seconds>,
    /// Files of the certificates that are trusted.
    #[serde(default)]
    ssl_ca_cert: Vec<PathBuf>,
    /// Trust the system's certificates.
    #[serde(default)]
    ssl_ca_certs_from_system: bool,
    /// The client's certificate.
    ssl_client_cert: Option<PathBuf>,
    /// The intermediate certificates of `ssl_client_cert`.
    ssl_client_cert_chain: Option<PathBuf>,
    /// The key of the client's certificate.
    ssl_client_cert_key: Option<PathBuf>,
    /// The passphrase of that key.
    ssl_client_cert_key_password: Option<Secret<String>>,
    /// Check that a broker's certificate has its name.
    #[serde(default = "yes")]
    ssl_verify_hostname: bool,
    /// The user for SASL.
    username: Option<String>,
    /// The user's password.
    password: Option<Secret<String>>,
    /// Authenticate with SCRAM, and not with PLAIN.
    scram_mechanism: Option<Scram>,
    /// Refuse to send credentials without TLS. The default is true, except under the names that start with `rdkafka`.
    sasl_over_ssl: Option<bool>,
    /// Any of librdkafka's properties, which override the parameters. Also called `kafka_configs`.
    #[serde(alias = "kafka_configs")]
    rdkafka_options: Option<Secret<Pairs<String>>>,
    /// Copy librdkafka's own log into the agent's.
    #[serde(default)]
    get_kafka_client_log: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Scram {
    Sha256,
    Sha512,
}

fn localhost() -> Vec<String> {
    vec!["localhost:9092".into()]
}

fn yes() -> bool {
    true
}

/// Whether `@type` names one of fluent-plugin-kafka's `rdkafka` plugins, whose defaults differ.
pub fn is_rdkafka(section: SectionReader<'_>) -> bool {
    section.type_param().is_some_and(|param| param.value.to_ascii_lowercase().starts_with("rd"))
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// The gem can ask ZooKeeper for the brokers' addresses, which `brokers` gives as well.
fn check_zookeeper(section: SectionReader<'_>) -> Result<(), config::Error> {
    section.refuse(&["offset_zookeeper"], "offsets need no ZooKeeper")?;
    section.ignore(&["zookeeper_path"]);
    if section.param("brokers").is_none_or(|brokers| is_blank(&brokers.value)) {
        return section.refuse(&["zookeeper"], "name some of the cluster's brokers in `brokers`");
    }
    if section.get("zookeeper").is_some() {
        section.warn(section.error_at("zookeeper", "`zookeeper` has no effect, since `brokers` names the cluster"));
    }
    Ok(())
}

/// librdkafka's properties. It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Properties(pub ClientConfig);

impl Properties {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.set(name, value.to_string());
    }

    pub fn set_if(&mut self, name: &str, value: Option<impl ToString>) {
        value.into_iter().for_each(|value| self.set(name, value));
    }

    pub fn set_millis(&mut self, name: &str, time: Option<Seconds>) {
        self.set_if(name, time.map(|time| time.0.as_millis()));
    }

    /// The value that librdkafka takes for a numeric property, which is its default if the property is not set.
    pub fn number(&self, name: &str) -> Option<usize> {
        self.0.create_native_config().ok()?.get(name).ok()?.trim_end_matches('\0').parse().ok()
    }

    /// Reads the shared parameters. `set_own` sets the plugin's own properties, which `rdkafka_options` may override.
    pub fn read(
        section: SectionReader<'_>,
        client_id: &str,
        set_own: impl FnOnce(&mut Self),
    ) -> Result<Self, config::Error> {
        let kept = section.without_empty(&UNSET_IF_EMPTY);
        let section = section.reading(&kept);
        check_zookeeper(section)?;
        let unsupported_methods =
            ["principal", "keytab", "sasl_aws_msk_iam_access_key_id", "sasl_aws_msk_iam_secret_key_id"];
        section.refuse(&unsupported_methods, "authenticate with PLAIN, SCRAM or a client's certificate")?;
        section.ignore(&["resolve_seed_brokers"]);
        let mut params: Params = section.parse()?;
        params.ssl_ca_cert.retain(|path| !is_blank(&path.to_string_lossy()));
        let mut properties = Self(ClientConfig::new());
        properties.0.set_log_level(match params.get_kafka_client_log {
            true => RDKafkaLogLevel::Debug,
            false => RDKafkaLogLevel::Warning,
        });
        properties.set("bootstrap.servers", params.brokers.join(","));
        properties.set("client.id", params.client_id.as_deref().unwrap_or(client_id));
        properties.set("socket.keepalive.enable", true);
        properties.set("enable.metrics.push", false);
        properties.set_millis("socket.connection.setup.timeout.ms", params.connect_timeout);
        properties.set_millis("socket.timeout.ms", params.socket_timeout.map(|time| time.min(MAX_SOCKET_TIMEOUT)));
        params.secure(&mut properties, section)?;
        set_own(&mut properties);
        for (name, value) in params.rdkafka_options.iter().flat_map(|options| options.expose().iter()) {
            properties.set(SYNONYMS.iter().find(|(other, _)| other == name).map_or(name, |(_, usual)| usual), value);
        }
        properties.check(section).map(|()| properties)
    }

    fn check(&self, section: SectionReader<'_>) -> Result<(), config::Error> {
        let has = |name, part| self.0.get(name).is_some_and(|value| value.to_ascii_lowercase().contains(part));
        if !HAS_TLS && (has("security.protocol", "ssl") || has("sasl.mechanisms", "scram")) {
            let refusal = section.error("this build has neither TLS nor SCRAM for Kafka");
            return Err(refusal.with_help("use a package, or build with `--features kafka-tls`"));
        }
        self.0.create_native_config().map(drop).map_err(|error| match error {
            KafkaError::ClientConfig(_, why, name, value) => {
                let why = why.replace(&format!("\"{value}\""), "\"xxxxxx\"");
                section.error(format!("librdkafka refuses `{name}`: {}", why.trim()))
            }
            _ => section.error("one of librdkafka's properties holds a null byte"),
        })
    }
}

impl Params {
    fn secure(&self, properties: &mut Properties, section: SectionReader<'_>) -> Result<(), config::Error> {
        let read = |paths: &[&PathBuf]| {
            let cannot = |path: &Path, error| section.error(format!("cannot read {}: {error}", path.display()));
            let texts = paths.iter().map(|path| crate::disk::read_to_string(path).map_err(|error| cannot(path, error)));
            let text = texts.collect::<Result<Vec<_>, _>>()?.join("\n").replace('\u{feff}', "");
            Ok::<_, config::Error>((!paths.is_empty()).then_some(text))
        };
        let is_tls = !self.ssl_ca_cert.is_empty() || self.ssl_client_cert.is_some() || self.ssl_ca_certs_from_system;
        if is_tls {
            let own = Vec::from_iter(self.ssl_client_cert.iter().chain(&self.ssl_client_cert_chain));
            properties.set_if("ssl.ca.pem", read(&Vec::from_iter(&self.ssl_ca_cert))?);
            properties.set_if("ssl.ca.location", self.ssl_ca_certs_from_system.then_some("probe"));
            properties.set_if("ssl.certificate.pem", read(&own)?);
            properties.set_if("ssl.key.pem", read(&Vec::from_iter(&self.ssl_client_cert_key))?);
            properties.set_if("ssl.key.password", self.ssl_client_cert_key_password.as_ref().map(Secret::expose));
            properties.set_if("ssl.endpoint.identification.algorithm", (!self.ssl_verify_hostname).then_some("none"));
            properties.set("security.protocol", "ssl");
        }
        let (user, password) = match (&self.username, &self.password) {
            (Some(user), Some(password)) => (user, password.expose()),
            (None, password) if password.as_ref().is_none_or(|password| password.expose().is_empty()) => return Ok(()),
            _ => return Err(section.error("`username` and `password` must be set together")),
        };
        if !is_tls && self.sasl_over_ssl.unwrap_or(!is_rdkafka(section)) {
            let refusal = section.error_at("username", "these credentials would go to the brokers without TLS");
            return Err(refusal.with_help("set `ssl_ca_cert`, or else `sasl_over_ssl false`").unsafe_in_fluentd());
        }
        let mechanism = match self.scram_mechanism {
            None => "PLAIN",
            Some(Scram::Sha256) => "SCRAM-SHA-256",
            Some(Scram::Sha512) => "SCRAM-SHA-512",
        };
        properties.set("security.protocol", if is_tls { "sasl_ssl" } else { "sasl_plaintext" });
        properties.set("sasl.mechanisms", mechanism);
        properties.set("sasl.username", user);
        properties.set("sasl.password", password);
        Ok(())
    }
}

/// Logs librdkafka's errors, from any thread, under the plugin that created this value, and remembers the latest.
pub struct ErrorLog {
    meter: Arc<Meter>,
    latest: Mutex<Option<(Instant, String)>>,
}

impl ErrorLog {
    pub fn new() -> Self {
        Self { meter: Meter::current(), latest: Mutex::default() }
    }

    pub fn record(&self, error: &KafkaError, reason: &str) {
        let _entered = self.meter.enter();
        let code = error.rdkafka_error_code();
        warn_throttled!((Arc::as_ptr(&self.meter), code.map(|code| code as i32)); "Kafka: {reason}");
        // The reason why the last broker failed is more useful than "all brokers are down".
        if code != Some(rdkafka::error::RDKafkaErrorCode::AllBrokersDown) || self.latest().is_none() {
            *self.latest.lock() = Some((Instant::now(), reason.into()));
        }
    }

    pub fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let _entered = self.meter.enter();
        match level {
            // Only this log line says that an offset has expired, and where the consumer resumes.
            RDKafkaLogLevel::Warning if facility == "OFFSET" => tracing::warn!("Kafka: {message}"),
            RDKafkaLogLevel::Notice | RDKafkaLogLevel::Info | RDKafkaLogLevel::Debug => {
                tracing::info!(facility, "librdkafka: {message}")
            }
            // librdkafka also reports these through its error callback.
            _ => tracing::debug!(facility, "librdkafka: {message}"),
        }
    }

    pub fn latest(&self) -> Option<String> {
        self.latest.lock().clone().filter(|(time, _)| time.elapsed() < ERROR_LIFETIME).map(|(_, reason)| reason)
    }

    pub fn clear(&self) {
        *self.latest.lock() = None;
    }
}

pub fn is_topic_name(name: &[u8]) -> bool {
    let is_legal = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    (1..250).contains(&name.len()) && name != b"." && name != b".." && name.iter().all(is_legal)
}

pub const TOPIC_NAMES: &str = "a topic's name has up to 249 letters, digits, `.`, `_` and `-`";
