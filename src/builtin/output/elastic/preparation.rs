//! What has to be known or installed before a chunk is sent: the server's version, templates, and what a data stream
//! needs. It is done at the first write, so that a cluster that is down does not prevent a start.

use std::collections::HashSet;
use std::path::Path;

use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};
use tokio::sync::Mutex;

use super::cluster::Cluster;
use crate::disk;
use crate::metrics::warn_throttled;
use crate::plugin::{Chunk, Chunking, Template, WriteError};

const MAX_CACHED_PATHS: usize = 4096;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn rendered(template: &Template, chunk: &Chunk) -> String {
    String::from_utf8_lossy(&template.render_with(&chunk.key, chunk.id, |value, out| out.extend_from_slice(value)))
        .into()
}

pub struct IndexTemplate {
    name: Template,
    text: String,
    /// Strings to replace in the file, each with its replacement.
    replacements: Vec<(String, Template)>,
}

impl IndexTemplate {
    pub fn read(name: &str, path: &Path, replaced: &[(String, String)], chunking: &Chunking) -> Result<Self, String> {
        let replacements = replaced.iter().map(|(old, new)| Ok((old.clone(), Template::new(new, chunking)?)));
        let replacements = replacements.collect::<Result<_, String>>()?;
        let text = disk::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let text = text.trim_start_matches('\u{feff}');
        if let (Err(error), []) = (serde_json::from_str::<Json>(text), replaced) {
            return Err(format!("{} is not JSON: {error}", path.display()));
        }
        Ok(Self { name: Template::new(name, chunking)?, text: text.into(), replacements })
    }

    fn body(&self, chunk: &Chunk) -> String {
        self.replacements.iter().fold(self.text.clone(), |text, (old, new)| {
            // A tag or field stays inside its JSON string.
            let new = new.render_with(&chunk.key, chunk.id, |value, out| {
                let quoted = Json::from(String::from_utf8_lossy(value).to_lowercase()).to_string();
                out.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]);
            });
            text.replace(old, &String::from_utf8_lossy(&new).to_lowercase())
        })
    }
}

pub struct DataStream {
    pub template_name: Template,
    pub has_wildcard: bool,
    /// Only Elasticsearch has such a policy: its name, its body, and whether it replaces an existing policy.
    pub lifecycle: Option<(Template, String, bool)>,
}

pub struct Preparation {
    pub templates: Vec<IndexTemplate>,
    pub uses_legacy_templates: bool,
    pub overwrites_templates: bool,
    pub ignores_template_errors: bool,
    pub data_stream: Option<DataStream>,
    /// The version to assume if the server reports none, and whether to ask the server at all.
    pub default_version: (Option<u32>, bool),
    pub known: Mutex<Known>,
}

#[derive(Default)]
pub struct Known {
    has_types: Option<bool>,
    /// The API paths of the templates, policies and streams that are known to exist.
    installed: HashSet<String>,
}

fn path(folder: &str, name: &str) -> Result<String, WriteError> {
    if matches!(name, "" | "." | "..") {
        return Err(WriteError::Rejected(format!("{name:?} is not a valid name for {folder}")));
    }
    Ok(format!("/{folder}/{}", utf8_percent_encode(name, ESCAPED)))
}

impl Preparation {
    /// Returns whether the server's documents have types, as they do up to Elasticsearch 6.
    pub async fn prepare(&self, cluster: &Cluster, chunk: &Chunk, index: &str) -> Result<bool, WriteError> {
        let known = &mut *self.known.lock().await;
        let has_types = match known.has_types {
            Some(has_types) => has_types,
            None => *known.has_types.insert(self.has_types(cluster).await?),
        };
        if known.installed.len() >= MAX_CACHED_PATHS {
            known.installed.clear();
        }
        let folder = if self.uses_legacy_templates { "_template" } else { "_index_template" };
        for template in &self.templates {
            let name = rendered(&template.name, chunk);
            let path = path(folder, &if self.uses_legacy_templates { name } else { name.to_lowercase() })?;
            match known.install(cluster, path.clone(), || template.body(chunk), self.overwrites_templates).await {
                Err(WriteError::Failed(reason)) if self.ignores_template_errors => {
                    warn_throttled!(path; reason, "events are sent without their template");
                    known.installed.insert(path);
                }
                result => result?,
            }
        }
        if let Some(stream) = &self.data_stream {
            stream.prepare(cluster, chunk, index, known).await?;
        }
        Ok(has_types)
    }

    /// Clears what is known about the server. Called after a bad request, since the server may have been replaced.
    pub async fn forget(&self) {
        *self.known.lock().await = Known::default();
    }

    /// Called when the server has asked for types, though it has not told its version.
    pub async fn use_types(&self) {
        self.known.lock().await.has_types = Some(true);
    }

    async fn has_types(&self, cluster: &Cluster) -> Result<bool, WriteError> {
        let (default, is_asked) = self.default_version;
        let mut major = default;
        if is_asked || default.is_none() {
            let answer = cluster.send_json(Method::GET, "/", String::new()).await?;
            if let outage @ WriteError::Unreachable(_) = answer.failure() {
                return Err(outage);
            }
            let version = &answer.json::<Json>().unwrap_or_default()["version"];
            if version["distribution"] == "opensearch" {
                return Ok(false);
            }
            major = version["number"].as_str().and_then(|number| number.split('.').next()?.parse().ok()).or(default);
        }
        Ok(major.is_some_and(|major| major < 7))
    }
}

impl Known {
    /// Whether `path` exists. If access is forbidden, this assumes that an administrator has installed it.
    async fn has(&mut self, cluster: &Cluster, path: &str) -> Result<bool, WriteError> {
        if !self.installed.contains(path) {
            let answer = cluster.send_json(Method::GET, path, String::new()).await?;
            match answer.status() {
                404 => return Ok(false),
                200 if answer.response.body.trim_ascii() == b"{}" => return Ok(false),
                200 | 403 => self.installed.insert(path.into()),
                _ => return Err(answer.failure()),
            };
        }
        Ok(true)
    }

    async fn install(
        &mut self,
        cluster: &Cluster,
        path: String,
        body: impl FnOnce() -> String,
        overwrites: bool,
    ) -> Result<(), WriteError> {
        if self.installed.contains(&path) || !overwrites && self.has(cluster, &path).await? {
            return Ok(());
        }
        let answer = cluster.send_json(Method::PUT, &path, body()).await?;
        if !answer.is_success() {
            return Err(answer.failure());
        }
        tracing::info!("installed {path}");
        self.installed.insert(path);
        Ok(())
    }
}

impl DataStream {
    /// Creates the stream in advance. Without a template, the first document would create a plain index instead.
    async fn prepare(&self, cluster: &Cluster, chunk: &Chunk, name: &str, known: &mut Known) -> Result<(), WriteError> {
        let stream = path("_data_stream", name)?;
        let template = path("_index_template", &rendered(&self.template_name, chunk).to_lowercase())?;
        let is_set_up = known.has(cluster, &stream).await? || known.has(cluster, &template).await?;
        let mut body = json!({"index_patterns": [format!("{name}{}", if self.has_wildcard { "*" } else { "" })], "data_stream": {}});
        if let Some((policy, text, overwrites)) =
            self.lifecycle.as_ref().filter(|(.., overwrites)| *overwrites || !is_set_up)
        {
            let policy = rendered(policy, chunk).to_lowercase();
            known.install(cluster, path("_ilm/policy", &policy)?, || text.clone(), *overwrites).await?;
            body["template"] = json!({"settings": {"index.lifecycle.name": policy}});
        }
        if !is_set_up {
            known.install(cluster, template, || body.to_string(), true).await?;
        }
        known.install(cluster, stream, String::new, true).await
    }
}
