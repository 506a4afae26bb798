//! Reads the answer to a bulk request, item by item.

use serde::Deserialize;
use serde_json::Value as Json;

use crate::metrics::excerpt;

#[derive(Debug, PartialEq)]
pub enum ItemResult {
    Stored,
    Retry(String),
    Rejected(String),
}

#[derive(Deserialize)]
struct Reply {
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

/// Returns one result for each of `count` documents, or `None` if `body` is not a matching bulk response.
pub fn verdicts(body: &[u8], count: usize) -> Option<Vec<ItemResult>> {
    match serde_json::from_slice(body).ok()? {
        Reply { items, .. } if items.len() == count => Some(items.into_iter().map(Item::verdict).collect()),
        // Gateways that only imitate the API leave the items out.
        Reply { errors: Some(false), items } if items.is_empty() => {
            Some((0..count).map(|_| ItemResult::Stored).collect())
        }
        _ => None,
    }
}

impl Item {
    fn verdict(self) -> ItemResult {
        let is_creation = matches!(self, Self::Create(_));
        let (Self::Index(Outcome { status, error })
        | Self::Create(Outcome { status, error })
        | Self::Update(Outcome { status, error })) = self;
        if status < 300 || status == 409 && is_creation {
            return ItemResult::Stored;
        }
        let error = error.map(|error| *error).unwrap_or_default();
        let parts = [&error, &error["type"], &error["reason"], &error["caused_by"]["reason"]];
        let reason = format!(
            "{status} {}",
            excerpt(Vec::from_iter(parts.into_iter().filter_map(Json::as_str)).join(": ").as_bytes())
        );
        match status {
            408 | 409 | 429 | 500.. => ItemResult::Retry(reason),
            // An index is read-only for as long as its disk is full.
            403 if error["type"] == "cluster_block_exception" => ItemResult::Retry(reason),
            _ => ItemResult::Rejected(reason),
        }
    }
}
