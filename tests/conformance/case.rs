//! A case as it stands in a topic's file.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

pub const TAIL: &str = "@type tail\npath {DIR}/in.log\npos_file {DIR}/in.pos\nread_from_head true";
pub const CAPTURE: &str = "@type forward\nheartbeat_type none\n<server>\nhost 127.0.0.1\nport {SINK}\n</server>\n\
                           <buffer tag>\nflush_mode immediate\n</buffer>";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    config: Option<String>,
    tail: String,
    parse: Option<String>,
    filter: String,
    format: Option<String>,
    pub input: Option<Data>,
    pub files: toml::Table,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub config_name: Option<String>,
    pub steps: Vec<Step>,
    pub names: Option<String>,
    pub printed: Option<String>,
    pub unordered: bool,
    pub settle: Option<f64>,
    pub start_seconds: Option<f64>,
    /// The result, as JSON.
    pub expect: String,
    pub why: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Data {
    Text(String),
    Hex { hex: String },
    Msgpack { msgpack: String },
    Parts(Vec<Data>),
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Step {
    Append { append: String, data: Data },
    Write { write: String, data: Data },
    Rename { rename: String, to: String },
    Symlink { symlink: String, to: String },
    Remove { remove: String },
    Sleep { sleep: f64 },
    WaitEvents { wait_events: usize },
    Signal { signal: String },
    Agent { agent: Action },
    Udp { udp: Data },
    Tcp { tcp: Data, reply: Option<bool> },
    Unix { unix: Data, reply: Option<bool> },
    Http { http: String, data: Option<Data>, method: Option<String>, headers: Option<toml::Table> },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Start,
    Stop,
}

/// A topic's cases. One that states no result gets the one recorded from Fluentd in the file beside it.
pub fn load(path: &Path) -> Vec<Case> {
    #[derive(Deserialize)]
    struct Topic {
        case: Vec<Case>,
    }

    #[derive(Deserialize)]
    struct Recorded {
        name: String,
        expect: Value,
    }

    let rows = fs::read_to_string(path.with_extension("jsonl")).unwrap_or_default();
    let rows = rows.lines().map(|row| serde_json::from_str::<Recorded>(row).unwrap());
    let recorded: HashMap<_, _> = rows.map(|row| (row.name, row.expect)).collect();
    let mut topic: Topic = toml::from_str(&fs::read_to_string(path).unwrap())
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    for case in topic.case.iter_mut().filter(|case| case.expect.is_empty()) {
        case.expect = recorded.get(&case.name).unwrap_or_else(|| panic!("{} has no result", case.name)).to_string();
    }
    topic.case
}

impl Case {
    /// The whole configuration, with its placeholders still in it.
    pub fn config(&self) -> String {
        let Self { tail, filter, .. } = self;
        let parse = self.parse.as_deref().unwrap_or("@type json");
        let output = self.format.as_ref().map_or(CAPTURE.into(), |format| {
            format!(
                "@type file\npath {{DIR}}/out/events\nappend true\n<format>\n{format}\n</format>\n\
                 <buffer []>\n@type memory\nflush_mode immediate\n</buffer>"
            )
        });
        self.config.clone().unwrap_or(format!(
            "<source>\n{TAIL}\ntag app.log\n{tail}\n<parse>\n{parse}\n</parse>\n</source>\n\
             {filter}\n<match app.**>\n{output}\n</match>\n"
        ))
    }
}
