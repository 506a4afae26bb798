//! Puts what an agent did into the form of an expected result, and compares the two.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use rmpv::Value as Msgpack;
use serde_json::{Map, Value, json};

use crate::support::Event;

static HOST: LazyLock<String> = LazyLock::new(|| hostname::get().unwrap().into_string().unwrap());

/// Replaces `host` wherever it is a whole word.
fn hide_host(text: &str, host: &str) -> String {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut hidden = text.to_owned();
    for (at, _) in text.rmatch_indices(host) {
        if !text[..at].ends_with(in_word) && !text[at + host.len()..].starts_with(in_word) {
            hidden.replace_range(at..at + host.len(), "{HOST}");
        }
    }
    hidden
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Turns things into JSON, with a placeholder for whatever differs between runs and machines.
pub struct Observer {
    dir: String,
    began: i64,
}

impl Observer {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_str().unwrap().into(), began: now() }
    }

    pub fn bytes(&self, bytes: &[u8]) -> Value {
        let Ok(text) = str::from_utf8(bytes) else { return json!({ "hex": hex(bytes) }) };
        let text = hide_host(&text.replace(&self.dir, "{DIR}"), &HOST);
        hide_host(&text, HOST.split('.').next().unwrap()).into()
    }

    pub fn value(&self, value: &Msgpack) -> Value {
        match value {
            Msgpack::Nil => Value::Null,
            Msgpack::Boolean(flag) => json!(flag),
            Msgpack::Integer(number) => number.as_u64().map_or(json!(number.as_i64()), Value::from),
            // Read from text as the expected number was, so that both are rounded alike.
            Msgpack::F32(_) | Msgpack::F64(_) => {
                let text = format!("{:?}", value.as_f64().unwrap());
                serde_json::from_str(&text).unwrap_or(text.into())
            }
            Msgpack::String(text) => self.bytes(text.as_bytes()),
            Msgpack::Binary(bytes) => self.bytes(bytes),
            Msgpack::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Msgpack::Map(pairs) => {
                pairs.iter().map(|(key, item)| (as_key(self.value(key)), self.value(item))).collect()
            }
            Msgpack::Ext(code, bytes) => json!({ "ext": code, "hex": hex(bytes) }),
        }
    }

    pub fn event(&self, event: &Event) -> Value {
        let is_now = (self.began - 2..=now() + 2).contains(&event.seconds);
        let time = if is_now { "now".into() } else { format!("{}.{:09}", event.seconds, event.nanoseconds) };
        json!([self.bytes(event.tag.as_bytes()), time, self.value(&event.record)])
    }

    /// The files under `out/`, unpacked. One that cannot be read yet is left out.
    pub fn files(&self) -> Map<String, Value> {
        let paths = glob::glob(&format!("{}/out/**/*", glob::Pattern::escape(&self.dir))).unwrap();
        let file = |path: std::path::PathBuf| {
            let mut content = std::fs::read(&path).ok()?;
            if path.extension().is_some_and(|end| end == "gz") {
                let packed = std::mem::take(&mut content);
                flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut content).ok()?;
            }
            let name = self.bytes(path.strip_prefix(&self.dir).ok()?.as_os_str().as_bytes());
            Some((as_key(name), self.bytes(&content)))
        };
        paths.flatten().filter_map(file).collect()
    }
}

fn as_key(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A result as one line of text for each item, so that key order and number types count and a difference is readable.
pub fn lines(result: &Value, unordered: bool) -> Vec<String> {
    let mut lines = Vec::new();
    for (kind, value) in result.as_object().unwrap() {
        let mut items: Vec<Value> = match value {
            Value::Array(items) => items.clone(),
            Value::Object(files) => files.iter().map(|pair| json!(pair)).collect(),
            other => vec![other.clone()],
        };
        // Order is promised within a tag only.
        match kind.as_str() {
            "events" if unordered => items.sort_by_key(Value::to_string),
            "events" | "files" => items.sort_by_key(|item| item[0].to_string()),
            _ => {}
        }
        lines.extend(items.iter().map(|item| (kind, format!("{kind}: {item}"))));
    }
    lines.sort_by_key(|(kind, _)| *kind);
    lines.into_iter().map(|(_, line)| line).collect()
}

/// Both results, from the first line in which they differ.
pub fn difference(expected: &[String], got: &[String]) -> String {
    let same = expected.iter().zip(got).take_while(|(a, b)| a == b).count();
    let show = |label: &str, lines: &[String]| -> String {
        lines[same..].iter().take(10).map(|line| format!("\n  {label} {line:.400}")).collect()
    };
    format!("after {same} equal lines{}{}", show("expected", expected), show("got     ", got))
}
