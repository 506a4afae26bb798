//! The bulk API: its request, and its answer, item by item.

use async_trait::async_trait;
use hyper::{Method, Uri};
use serde::Deserialize;
use serde_json::Value as Json;

use super::cluster::{self, Cluster};
use super::document::DocumentTarget;
use crate::metrics::excerpt;
use crate::plugin::WriteError;
use crate::plugin::http::{Api, Items, Reply, Request, Sender, Verdict, Verdicts};

/// How a time series index, an append-only index and OpenSearch Serverless refuse a document with an id.
const ID_REFUSALS: [&str; 3] = ["_id must be unset", "not allowed with a custom doc", "Document ID is not supported"];

/// A wrong assumption about the server that a refusal has shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Mismatch {
    NeedsTypes,
    RefusesIds,
}

pub struct Bulk<'a> {
    cluster: &'a Cluster,
    has_types: bool,
    generates_ids: bool,
    pub mismatch: Option<Mismatch>,
    pub was_bad_request: bool,
}

#[derive(Deserialize)]
struct BulkReply {
    errors: Option<bool>,
    #[serde(default)]
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Index(Outcome),
    Create(Outcome),
    Update(Outcome),
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<Box<Json>>,
}

impl<'a> Bulk<'a> {
    pub fn new(cluster: &'a Cluster, target: &DocumentTarget) -> Self {
        let has_types = target.kind.is_some();
        Self { cluster, has_types, generates_ids: target.generates_ids, mismatch: None, was_bad_request: false }
    }

    /// Returns whether the server's words for a 400 say that it takes no generated ids.
    fn note_id_refusal(&mut self, words: &str) -> bool {
        let refuses_ids = self.generates_ids && ID_REFUSALS.iter().any(|refusal| words.contains(refusal));
        self.mismatch = self.mismatch.or(refuses_ids.then_some(Mismatch::RefusesIds));
        refuses_ids
    }

    fn verdict(&mut self, item: Item) -> Verdict {
        let is_creation = matches!(item, Item::Create(_));
        let (Item::Index(Outcome { status, error })
        | Item::Create(Outcome { status, error })
        | Item::Update(Outcome { status, error })) = item;
        if status < 300 || status == 409 && is_creation {
            return Verdict::Delivered;
        }
        let error = error.map(|error| *error).unwrap_or_default();
        let parts = [&error, &error["type"], &error["reason"], &error["caused_by"]["reason"]];
        let words = Vec::from_iter(parts.into_iter().filter_map(Json::as_str)).join(": ");
        let is_temporary = match status {
            400 => self.note_id_refusal(&words),
            // An index is read-only for as long as its disk is full.
            403 => error["type"] == "cluster_block_exception",
            _ => matches!(status, 408 | 409 | 429 | 500..),
        };
        let words = excerpt(words.as_bytes());
        if is_temporary {
            Verdict::Retry(format!("the server has not taken every document: {status} {words}"))
        } else {
            Verdict::Rejected(format!("the server rejects the document: {status} {words}"))
        }
    }
}

#[async_trait]
impl Api for Bulk<'_> {
    fn request(&self, items: Items<'_>) -> Request {
        cluster::request(Method::POST, Uri::from_static("/_bulk"), "application/x-ndjson", items.joined())
    }

    async fn send(&self, _: &Sender, request: Request) -> Result<Reply, WriteError> {
        self.cluster.send(request).await
    }

    fn judge(&mut self, reply: &Reply, count: usize) -> Result<Verdicts, WriteError> {
        if reply.status() == 400 {
            let words = String::from_utf8_lossy(&reply.response.body);
            self.was_bad_request = true;
            if !self.note_id_refusal(&words) && !self.has_types && words.contains("type is missing") {
                self.mismatch = Some(Mismatch::NeedsTypes);
            }
        }
        match reply.is_success().then(|| reply.json()).flatten() {
            Some(BulkReply { items, .. }) if items.len() == count => {
                Ok(Verdicts::Each(items.into_iter().map(|item| self.verdict(item)).collect()))
            }
            // Gateways that only imitate the API leave the items out.
            Some(BulkReply { errors: Some(false), items }) if items.is_empty() => Ok(Verdicts::All(Verdict::Delivered)),
            _ => Err(reply.failure()),
        }
    }
}
