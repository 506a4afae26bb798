//! The parameters of the `elasticsearch` and `opensearch` outputs.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::Elastic;
use super::cluster::Cluster;
use super::document::{Operation, Shape, Stamping};
use super::preparation::{DataStream, IndexTemplate, Preparation};
use crate::config::{self, Pairs, SectionReader, Size};
use crate::event::{Accessor, Effort};
use crate::plugin::helpers::time::TimeParser;
use crate::plugin::{Chunking, Destination, Flat, Plugin, Profile, Setup, Tags};
use crate::text::{Strftime, TimeWriter, Zone};

const REQUEST_BYTES: Size = Size::mib(4);
/// The gems' parameters for mechanisms that this output lacks, or that matter only with an unsupported parameter.
const IGNORED: &str = "reload_connections reload_on_failure reload_after reconnect_on_error \
    sniffer_class_name selector_class_name with_transporter_log http_backend http_backend_excon_nonblock content_type \
    prefer_oj_serializer validate_client_version ssl_version suppress_type_name log_es_400_reason log_os_400_reason \
    max_retry_putting_template max_retry_get_es_version max_retry_get_os_version fail_on_detecting_es_version_retry_exceed \
    fail_on_detecting_os_version_retry_exceed catch_transport_exception_on_retry truncate_caches_interval \
    verify_os_version_at_startup default_opensearch_version unrecoverable_error_types unrecoverable_record_types \
    ignore_exceptions exception_backup emit_error_label_event time_parse_error_tag application_name index_date_pattern \
    index_separator ilm_policy ilm_policies ilm_policy_id ilm_policy_overwrite";

/// Sends each event to Elasticsearch or OpenSearch as a document. Takes the parameters of `elastic_cluster`. The
/// default chunk key is `tag`, and names marked with * may hold chunk-key placeholders. See `docs/elasticsearch.md`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The index.*
    #[default("fluentd")]
    index_name: String,
    /// Name the index by each event's date, as in `logstash-2025.06.15`, and add `@timestamp`.
    logstash_format: bool,
    /// The prefix before that date.*
    #[default("logstash")]
    logstash_prefix: String,
    /// The separator between the prefix and the date.
    #[default("-")]
    logstash_prefix_separator: String,
    /// How the date is written.
    #[default("%Y.%m.%d")]
    logstash_dateformat: String,
    /// Take the date in UTC, and not in the local zone.
    #[default(true)]
    utc_index: bool,
    /// A field that names the index, such as `a.b`. It is taken out of the record.
    target_index_key: Option<String>,
    /// The documents' type.* It is sent only to Elasticsearch 6 and older.
    #[default("fluentd")]
    type_name: String,
    /// Add `@timestamp` without `logstash_format`. A record that has one keeps it.
    include_timestamp: bool,
    /// The field that holds the time for `@timestamp` and the date, instead of the event's time.
    time_key: Option<String>,
    /// The format of that field.
    time_key_format: Option<String>,
    /// Use that field for the date alone, and add no `@timestamp`.
    time_key_exclude_timestamp: bool,
    /// The number of fractional digits in `@timestamp`.
    #[default(9)]
    time_precision: u8,
    /// Add the tag.
    include_tag_key: bool,
    /// The field for the tag.
    #[default("tag")]
    tag_key: String,
    /// The field that holds a document's id, such as `a.b`.
    pub(super) id_key: Option<String>,
    /// Generate missing document ids. They stay the same through retries, so that no document is stored twice. They are
    /// left out for an index that refuses them.
    #[default(true)]
    generate_id: bool,
    /// Under `write_operation create`, send a record without its `id_key` to `@ERROR`.
    emit_error_for_missing_id: bool,
    /// The field that holds a document's routing.
    routing_key: Option<String>,
    /// What is done with a document. `update` and `upsert` need an id, and a record without one goes to `@ERROR`.
    #[default(Operation::Index)]
    write_operation: Operation,
    /// Fields to leave out.
    remove_keys: Vec<String>,
    /// Fields that an update leaves as they are.
    remove_keys_on_update: Vec<String>,
    /// The field in which a record lists its own `remove_keys_on_update`.
    remove_keys_on_update_key: Option<String>,
    /// An update's record is its whole body, such as a script, and not its `doc`.
    suppress_doc_wrap: bool,
    /// Turn nested fields into top-level ones.
    flatten_hashes: bool,
    /// The separator in the names of flattened fields.
    #[default("_")]
    flatten_hashes_separator: String,
    /// The ingest pipeline.*
    pipeline: Option<String>,
    /// The name of a template to install.*
    pub(super) template_name: Option<String>,
    /// That template, as JSON.
    template_file: Option<PathBuf>,
    /// Strings to replace in that file, each with its replacement.*
    customize_template: Pairs<String>,
    /// Further templates, each name with its file.
    templates: Pairs<PathBuf>,
    /// Replace an existing template.
    template_overwrite: bool,
    /// Install legacy templates instead of composable templates. The default is true, except for a data stream.
    use_legacy_template: Option<bool>,
    /// With `false`, events are sent even if the server refuses a template.
    #[default(true)]
    fail_on_putting_template_retry_exceed: bool,
    /// Route a document that the server cannot take at present again with this tag, instead of retrying it in the buffer.
    /// It goes to the output's `@label`, or else to the label that the output is in. `tag` must be a chunk key.
    retry_tag: Option<String>,
    /// The gzip compression level of requests.
    #[default(Level::NoCompression)]
    compression_level: Level,
    /// The request size at which a chunk is split, by default 4m.
    bulk_message_request_threshold: Option<String>,
    /// With `false` and a `default_elasticsearch_version`, the server is not asked for its version.
    #[default(true)]
    verify_es_version_at_startup: bool,
    /// The major version to assume if the server does not report one.
    default_elasticsearch_version: Option<u32>,
    /// Adds the chunk's id to each document.
    metadata: Option<Metadata>,
}

#[derive(Deserialize, JsonSchema)]
struct Metadata {
    /// Whether to add the chunk's id.
    #[serde(default)]
    include_chunk_id: bool,
    /// The field for the chunk's id, by default `chunk_id`.
    chunk_id_key: Option<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Level {
    NoCompression,
    BestSpeed,
    DefaultCompression,
    BestCompression,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "elasticsearch";
    const FLAT: &'static [Flat] = &[Flat::Buffer("")];
    const ALIASES: &'static [&'static str] = &["opensearch"];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        self.destination(setup, None)
    }
}

pub(super) fn profile() -> Profile {
    Profile { chunk_keys: &["tag"], is_a_stream: true, slices_by_utc: true, ..Profile::default() }
}

pub(super) fn is_opensearch(section: SectionReader<'_>) -> bool {
    section.type_param().is_some_and(|param| param.value.to_ascii_lowercase().starts_with("open"))
}

fn refuse_unsupported(section: SectionReader<'_>) -> Result<(), config::Error> {
    let by_stream = "use a data stream, or set the policy and the alias up on the cluster itself";
    for (switch, help) in [
        ("enable_ilm", by_stream),
        ("rollover_index", by_stream),
        ("target_index_affinity", "name each record's index with `target_index_key`"),
        ("include_index_in_url", "allow `rest.action.multi.allow_explicit_index` on the cluster"),
    ] {
        if section.value(switch)?.unwrap_or(false) {
            section.refuse(&[switch], help)?;
        }
    }
    section.refuse(&["deflector_alias"], by_stream)?;
    section.refuse(
        &["parent_key", "target_type_key"],
        "these are not supported after Elasticsearch 5; use `routing_key` and `type_name`",
    )
}

impl Params {
    /// Builds the output. For a data stream, `stream` holds its name and settings.
    pub(super) fn destination(
        mut self,
        setup: &Setup<'_>,
        stream: Option<(String, DataStream)>,
    ) -> Result<Destination, config::Error> {
        let section = setup.section();
        let chunking = setup.chunking(&profile())?;
        refuse_unsupported(section)?;
        section.ignore(&Vec::from_iter(IGNORED.split_whitespace()));
        if self.include_tag_key && !chunking.by_tag {
            return Err(section.error_at("include_tag_key", "`include_tag_key` needs `tag` among the chunk keys"));
        }
        let (name, data_stream) = stream.unzip();
        let (index_key, index) = match name {
            Some(name) => {
                (self.logstash_format, self.include_timestamp, self.write_operation) = (false, true, Operation::Create);
                self.target_index_key = None;
                ("data_stream_name", name)
            }
            None if self.logstash_format => {
                ("logstash_prefix", format!("{}{}", self.logstash_prefix, self.logstash_prefix_separator))
            }
            None => ("index_name", self.index_name.clone()),
        };
        let template = |key, text: &str| setup.template(key, text, &profile());
        let request_bytes = match self.bulk_message_request_threshold.as_deref() {
            None | Some("-1") => REQUEST_BYTES,
            Some(size) => size.parse().map_err(|why| section.error_at("bulk_message_request_threshold", why))?,
        };
        let pipeline = self.pipeline.as_ref().filter(|name| !name.is_empty());
        let metadata = self.metadata.take_if(|metadata| metadata.include_chunk_id);
        let retry_tag = self.retry_tag.take().filter(|tag| !tag.is_empty());
        // Only the chunk's tag shows that events have come back. Without it, they would be routed again without end.
        if retry_tag.is_some() && !chunking.by_tag {
            return Err(section.error_at("retry_tag", "`retry_tag` needs `tag` among the chunk keys"));
        }
        setup.describe(|plugin| plugin.tags = retry_tag.clone().map(Tags::Exactly));
        let gzip =
            [None, Some(Effort::Fastest), Some(Effort::Usual), Some(Effort::Best)][self.compression_level as usize];
        let output = Elastic {
            cluster: Cluster::read(setup, request_bytes.0.min(Size::gib(1).0) as usize, gzip)?,
            generates_ids: self.generate_id,
            indexes_without_ids: Default::default(),
            retry_route: retry_tag.map(|tag| setup.emitter().map(|emitter| (tag.into(), emitter))).transpose()?,
            shape: Arc::new(self.shape(section, data_stream.is_some() && is_opensearch(section))?),
            preparation: Preparation {
                templates: self.templates(section, &chunking)?,
                uses_legacy_templates: self.use_legacy_template.unwrap_or(data_stream.is_none()),
                overwrites_templates: self.template_overwrite,
                ignores_template_errors: !self.fail_on_putting_template_retry_exceed,
                data_stream,
                default_version: match is_opensearch(section) {
                    true => (Some(u32::MAX), false),
                    false => (self.default_elasticsearch_version, self.verify_es_version_at_startup),
                },
                known: Default::default(),
            },
            index: template(index_key, &index)?,
            kind: template("type_name", &self.type_name)?,
            pipeline: pipeline.map(|name| template("pipeline", name)).transpose()?,
            tag_key: self.include_tag_key.then_some(self.tag_key),
            chunk_id_key: metadata.map(|metadata| metadata.chunk_id_key.unwrap_or("chunk_id".into())),
        };
        Ok(Destination::Buffered(profile(), Box::new(output)))
    }

    fn shape(&self, section: SectionReader<'_>, rewrites_timestamps: bool) -> Result<Shape, config::Error> {
        // As in the gem, a dot leads into a nested field.
        let accessor = |key, path: &Option<String>| {
            let Some(path) = path.as_deref().filter(|path| !path.is_empty()) else { return Ok(None) };
            let root = if path.contains('.') && !path.starts_with('$') { "$." } else { "" };
            format!("{root}{path}").parse::<Accessor>().map(Some).map_err(|why| section.error_at(key, why))
        };
        if self.logstash_dateformat.contains("${") {
            return Err(
                section.error_at("logstash_dateformat", "placeholders are not supported in `logstash_dateformat`")
            );
        }
        let zone = if self.utc_index { Zone::utc() } else { Zone::local() };
        let updates = matches!(self.write_operation, Operation::Update | Operation::Upsert);
        if updates && self.id_key.is_none() {
            return Err(section.error_at("write_operation", "this `write_operation` needs an `id_key`"));
        }
        Ok(Shape {
            operation: self.write_operation,
            target_index: accessor("target_index_key", &self.target_index_key)?,
            date: self.logstash_format.then(|| TimeWriter::new(Strftime::new(&self.logstash_dateformat), zone)),
            stamping: (self.logstash_format || self.include_timestamp)
                .then(|| self.stamping(section, rewrites_timestamps))
                .transpose()?,
            id: accessor("id_key", &self.id_key)?,
            needs_own_id: updates || self.emit_error_for_missing_id && self.write_operation == Operation::Create,
            routing: accessor("routing_key", &self.routing_key)?,
            flattening: self.flatten_hashes.then(|| self.flatten_hashes_separator.clone()),
            removed: self.remove_keys.clone(),
            removed_on_update: self.remove_keys_on_update.clone(),
            removed_on_update_key: self.remove_keys_on_update_key.clone(),
            wraps_updates: !self.suppress_doc_wrap,
        })
    }

    fn stamping(&self, section: SectionReader<'_>, rewrites: bool) -> Result<Stamping, config::Error> {
        let fraction = if self.time_precision == 0 { String::new() } else { format!(".%{}N", self.time_precision) };
        // Without a format, the gem reads a time that has no zone as UTC.
        let parser = match &self.time_key_format {
            Some(format) => TimeParser::for_format(Some(format), None).map(TimeParser::or_float),
            None => TimeParser::strict(None, Some(Zone::utc())),
        };
        Ok(Stamping {
            time_key: self.time_key.clone(),
            parser: parser.map_err(|why| section.error_at("time_key_format", why))?,
            writer: TimeWriter::new(Strftime::new(&format!("%Y-%m-%dT%H:%M:%S{fraction}%:z")), Zone::local()),
            stamps_from_key: !self.time_key_exclude_timestamp,
            rewrites,
        })
    }

    fn templates(&self, section: SectionReader<'_>, chunking: &Chunking) -> Result<Vec<IndexTemplate>, config::Error> {
        let read = |key, name: &str, path: &PathBuf, replaced: &[(String, String)]| {
            IndexTemplate::read(name, path, replaced, chunking).map_err(|why| section.error_at(key, why))
        };
        let main = self.template_name.as_ref().filter(|name| !name.is_empty()).zip(self.template_file.as_ref());
        let main = main.map(|(name, path)| read("template_file", name, path, &self.customize_template));
        main.into_iter().chain(self.templates.iter().map(|(name, path)| read("templates", name, path, &[]))).collect()
    }
}
