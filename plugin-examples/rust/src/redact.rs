//! A filter.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tailfwd::config::Error;
use tailfwd::event::{Entries, Tag};
use tailfwd::plugin::{Filter, Filtered, Plugin, Setup};

/// Hides the values of some fields.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Params {
    /// The fields to hide.
    fields: Vec<String>,
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "redact";

    fn build(self, _: &Setup<'_>) -> Result<Self::Kind, Error> {
        Ok(Box::new(self))
    }
}

impl Filter for Params {
    fn filter(&mut self, _: &Tag, entries: &Entries, out: &mut Filtered) {
        for event in entries.iter() {
            let present = self.fields.iter().filter(|name| event.record.get(name.as_bytes()).is_some());
            let hidden = BTreeMap::from_iter(present.map(|name| (name, "hidden")));
            if hidden.is_empty() {
                out.entries.add_event(event);
            } else if let Err(error) = out.entries.add_with(event, &hidden) {
                out.reject(event, error);
            }
        }
    }

    fn fork(&self) -> Option<Box<dyn Filter>> {
        Some(Box::new(self.clone()))
    }
}
