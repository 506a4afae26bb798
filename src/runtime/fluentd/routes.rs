//! Where the events of a Ruby plugin go.

use std::collections::HashMap;

use super::events::{Emitted, Target};
use crate::event::{Batch, Receipt};
use crate::plugin::{Emitter, Pressure, Setup};

pub struct Routes {
    /// A plugin may ask for any label at any time, so it has an emitter for each.
    labels: HashMap<String, Emitter>,
    pub rejects: Emitter,
}

impl Routes {
    pub fn new(labels: &[String], setup: &Setup<'_>) -> Self {
        let labels = labels.iter().filter_map(|name| Some((name.clone(), setup.label(name)?)));
        Self { labels: labels.collect(), rejects: setup.rejects() }
    }

    /// The emitter for a target, or the reason to reject its events.
    pub fn emitter<'a>(&'a self, target: &'a Target) -> Result<&'a Emitter, &'a str> {
        match target {
            Target::Label(name) => self.labels.get(name).ok_or("a parser or formatter cannot emit events"),
            Target::Error(reason) => Err(reason),
        }
    }

    /// Passes events on, with parts of `receipt`.
    pub fn emit_all(&self, all: impl IntoIterator<Item = Emitted>, receipt: &Receipt, pressure: &mut Pressure) {
        for Emitted { target, tag, entries, .. } in all {
            let batch = Batch { tag, entries, receipt: receipt.split() };
            match self.emitter(&target) {
                Ok(emitter) => emitter.take(batch, pressure),
                Err(reason) => self.rejects.reject(batch, reason, pressure),
            }
        }
    }
}
