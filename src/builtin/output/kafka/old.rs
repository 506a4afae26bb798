//! The gem's outputs for Fluentd 0.12, whose format is given by flat parameters.

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::writer::Topics;
use crate::config::{self, same_name};
use crate::plugin::{Destination, Flat, Inject, Plugin, Profile, Setup};

/// The older form of `kafka2`, whose parameters it takes too, except `topic`. Each record's `topic_key` names its
/// topic. Under the name `kafka` it sends at once, unless it is given a buffer.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// A formatter's name, or `attr:a,b` for the values of these fields between tabs.
    #[default("json")]
    output_data_type: String,
    /// Add the field `tag`.
    output_include_tag: bool,
    /// Add the field `time`.
    output_include_time: bool,
    /// The format of that field. Without one it is seconds since 1970.
    time_format: Option<String>,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "kafka_buffered";
    const FLAT: &'static [Flat] = &[Flat::Buffer("tag")];
    const ALIASES: &'static [&'static str] = &["kafka", "rdkafka"];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        let mut format = section.implied_child("format");
        format.params.extend(section.params.iter().filter(|param| !param.key.starts_with('@')).cloned());
        format.set("@type", &self.output_data_type);
        if let Some(listed) = self.output_data_type.strip_prefix("attr:") {
            let added = [self.output_include_tag.then_some("tag"), self.output_include_time.then_some("time")];
            let keys =
                added.into_iter().flatten().chain(listed.split(',').map(str::trim).filter(|key| !key.is_empty()));
            format.set("@type", "tsv");
            format.set("keys", serde_json::Value::from_iter(keys).to_string());
            format.set("add_newline", "false");
        }
        let mut shared: super::Params =
            section.reading(&section.without_empty(super::Params::UNSET_IF_EMPTY)).parse()?;
        if shared.topic.take().is_some() {
            setup.warn(section.error_at("topic", "`topic` has no effect here").with_help("use `default_topic`"));
        }
        let profile = Profile {
            chunk_keys: &["tag"],
            is_immediate: section.type_param().is_some_and(|param| same_name(&param.value, "kafka")),
            inject: self.inject(setup)?.map(Box::new),
            ..Profile::default()
        };
        shared.destination(setup, profile, Topics::Field, format, "kafka")
    }
}

impl Params {
    fn inject(&self, setup: &Setup<'_>) -> Result<Option<Inject>, config::Error> {
        let mut output = setup.section().implied_child("match");
        let mut inject = setup.child_or_empty("inject");
        if self.output_include_tag {
            inject.set("tag_key", "tag");
        }
        if self.output_include_time {
            inject.set("time_key", "time");
            inject.set("time_type", if self.time_format.is_some() { "string" } else { "unixtime" });
            self.time_format.iter().for_each(|format| inject.set("time_format", format));
        }
        output.children.push(inject);
        Inject::read(setup.section().reading(&output))
    }
}
