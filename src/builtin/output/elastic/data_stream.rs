//! The parameters of the outputs for data streams.

use schemars::JsonSchema;
use serde::Deserialize;

use super::params::{is_opensearch, profile};
use super::preparation::DataStream;
use crate::config;
use crate::plugin::{Destination, Flat, Plugin, Setup};

const DEFAULT_POLICY: &str =
    r#"{"policy":{"phases":{"hot":{"actions":{"rollover":{"max_size":"50gb","max_age":"30d"}}}}}}"#;

/// Sends each event to a data stream, with a `@timestamp`. Takes the parameters of `elasticsearch`, except those that
/// choose the index and the operation. A template is installed unless the stream or its template exists.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The stream, with placeholders for the chunk keys.
    data_stream_name: String,
    /// Its template, by default the stream's name and `_template`.
    data_stream_template_name: Option<String>,
    /// Whether that template also covers streams whose names begin with this one's. The default is true.
    data_stream_template_use_index_patterns_wildcard: Option<bool>,
    /// On Elasticsearch, the stream's lifecycle policy, by default its name and `_policy`.
    data_stream_ilm_name: Option<String>,
    /// That policy, as JSON. The default rolls over at 50 GB or 30 days.
    data_stream_ilm_policy: Option<String>,
    /// Replace an existing policy.
    #[serde(default)]
    data_stream_ilm_policy_overwrite: bool,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "elasticsearch_data_stream";
    const FLAT: &'static [Flat] = &[Flat::Buffer("")];
    const ALIASES: &'static [&'static str] = &["opensearch_data_stream"];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        let name = self.data_stream_name;
        let template = |key, text: &str| setup.template(key, text, &profile());
        let template_name = self.data_stream_template_name.unwrap_or(format!("{name}_template"));
        let policy = template("data_stream_ilm_name", &self.data_stream_ilm_name.unwrap_or(format!("{name}_policy")))?;
        let body = self.data_stream_ilm_policy.unwrap_or(DEFAULT_POLICY.into());
        let lifecycle = (policy, body, self.data_stream_ilm_policy_overwrite);
        let stream = DataStream {
            template_name: template("data_stream_template_name", &template_name)?,
            has_wildcard: self.data_stream_template_use_index_patterns_wildcard.unwrap_or(true),
            lifecycle: (!is_opensearch(section)).then_some(lifecycle),
        };
        let mut shared: super::Params = section.parse()?;
        if is_opensearch(section) {
            shared.template_name.get_or_insert(template_name);
            if shared.id_key.take().is_some() {
                setup.warn(
                    section.error_at("id_key", "`id_key` has no effect on OpenSearch's data streams, as in the gem"),
                );
            }
        }
        shared.destination(setup, Some((name, stream)))
    }
}
