//! The parameters of the `psv_schema` parser.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::builtin::defaults;
use crate::config::{Seconds, Secret};
#[cfg(feature = "s3")]
use crate::net::bucket::Addressing;

/// Reads lines of the form `schema_id|value|value…`. A JSON file, which may change while the agent runs, names each
/// id's fields and its destination. `docs/schemas.md` is the guide.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The schema file: a path, an `http://` or `https://` URL, `s3://BUCKET/KEY` or `oss://BUCKET/KEY`.
    pub(super) schema_path: Secret<String>,
    /// How often the file is checked for changes.
    #[serde(default = "twenty_seconds")]
    pub(super) schema_refresh_interval: Seconds,
    /// The tag of an event, with `${tag}`, `${logstore}` and `${schema_id}`.
    #[serde(default = "tag_and_logstore")]
    pub(super) tag_template: String,
    /// The text between values.
    #[serde(default = "bar")]
    pub(super) delimiter: String,
    /// A value in double quotes may hold the delimiter, and `""` for a quote. With `false`, quotes are plain text.
    #[serde(default = "defaults::yes")]
    pub(super) quoted_values: bool,
    /// Convert a value without a declared type to a number, if that number prints as the same text.
    #[serde(default)]
    pub(super) infer_types: bool,
    /// A line with too many or too few values is unmatched. With `false`, its first values fill the first fields.
    #[serde(default = "defaults::yes")]
    pub(super) strict_field_count: bool,
    /// A field to add, with the schema's id.
    pub(super) schema_id_key: Option<String>,
    /// A field to add, with the schema's `logstore`.
    pub(super) logstore_key: Option<String>,
    /// The object store's URL, without the bucket. The default follows from `region`.
    pub(super) endpoint: Option<String>,
    /// The bucket's region.
    pub(super) region: Option<String>,
    /// Where a request names the bucket. The default is `path` for `s3://` with an `endpoint`, and else `subdomain`.
    #[cfg(feature = "s3")]
    pub(super) addressing: Option<Addressing>,
    /// The id of the store's access key. The default comes from the environment.
    pub(super) access_key_id: Option<Secret<String>>,
    /// That key's secret.
    pub(super) secret_access_key: Option<Secret<String>>,
    /// The token that goes with a temporary key.
    pub(super) session_token: Option<Secret<String>>,
    /// Read a public object without any key.
    #[serde(default)]
    pub(super) anonymous: bool,
    /// A file of certificates to trust besides the system's.
    pub(super) tls_ca_cert_path: Option<PathBuf>,
}

fn twenty_seconds() -> Seconds {
    Seconds::new(20)
}

fn tag_and_logstore() -> String {
    "${tag}.${logstore}".into()
}

fn bar() -> String {
    "|".into()
}
