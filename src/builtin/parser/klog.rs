//! The `kubernetes` and `multiline_kubernetes` parsers, for the klog format of Kubernetes' own programs.

use schemars::JsonSchema;
use serde::Deserialize;

use super::multiline;
use super::regexp::{GroupParser, built_in, with_time_format};
use crate::config;
use crate::plugin::{Parser, Plugin, Setup};

const START: &str = r"^\w\d{4}";
/// As in `I0301 09:15:00.123456   1 main.go:88] Started`.
const RECORD: &str = r"^(?<severity>\w)(?<time>\d{4} \S*)\s+(?<pid>\d+)\s+(?<source>[^\] ]+)\] (?<message>(?m:.*))";
const TIME_FORMAT: &str = "%m%d %H:%M:%S.%N";

/// Reads the klog lines of kubelet and other Kubernetes programs into `severity`, `pid`, `source` and `message`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "kubernetes";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = with_time_format(setup.section(), TIME_FORMAT);
        Ok(Box::new(GroupParser::new(&setup.with_section(&section), "@type", &built_in(RECORD))?))
    }
}

/// As the `kubernetes` parser, but the lines that follow a klog line are part of its `message`.
#[derive(Deserialize, JsonSchema)]
pub struct MultilineParams {}

impl Plugin for MultilineParams {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "multiline_kubernetes";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let mut section = with_time_format(setup.section(), TIME_FORMAT);
        section.set("format_firstline", format!("/{START}/"));
        section.set("format1", format!("/{RECORD}/"));
        let setup = setup.with_section(&section);
        setup.section().parse::<multiline::Params>()?.build(&setup)
    }
}
