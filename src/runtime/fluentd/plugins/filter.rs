//! A Ruby filter. It also runs the Ruby filters that follow it on a route, in the same trip.

use std::sync::{Arc, Weak};

use crate::event::decode::Malformed;
use crate::event::{Batch, Entries, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::{Filter, Filtered};
use crate::runtime::fluentd::call::CallError;
use crate::runtime::fluentd::connection::Answer;
use crate::runtime::fluentd::events::{Emitted, Packed, Unpacker, invalid};
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::lifecycle::Lifecycle;
use crate::runtime::fluentd::protocol::{FilteredEvents, Id, Request};

pub struct RubyFilter {
    instance: Arc<Instance>,
    /// Has the filters that follow.
    lifecycle: Weak<Lifecycle>,
}

impl RubyFilter {
    pub fn new(instance: Arc<Instance>, lifecycle: &Arc<Lifecycle>) -> Self {
        Self { instance, lifecycle: Arc::downgrade(lifecycle) }
    }

    fn followers(&self, ids: &[Id]) -> Vec<Arc<Instance>> {
        let lifecycle = self.lifecycle.upgrade();
        ids.iter().map_while(|&id| lifecycle.as_ref()?.find(id)).collect()
    }
}

impl Filter for RubyFilter {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        let followers = self.followers(&out.followers);
        let Packed { times, records } = Packed::of(entries);
        let ids = &out.followers[..followers.len()];
        let request = Request::Filter { id: self.instance.id(), followers: ids, tag, times: &times };
        let timeout = self.instance.timeout(self.instance.supervisor.settings.limits.timeout);
        let result = self.instance.call_with(&followers, &timeout, 0, |connection| {
            let Answer { value: FilteredEvents { times, passed }, body, emitted } =
                connection.call(&request, &records)?;
            if passed.len() != 1 + ids.len() || emitted.iter().any(|emitted| emitted.step >= passed.len()) {
                return Err(invalid("a result belongs to no filter").into());
            }
            Ok((Unpacker::new(&times, &body).into_entries()?, passed, emitted))
        });
        match result {
            Ok(((entries, too_deep), passed, emitted)) => {
                let instances = Vec::from_iter([&self.instance].into_iter().chain(&followers));
                out.add_followers(&passed[..followers.len()]);
                for emitted in emitted {
                    pass_on(instances[emitted.step], tag, out.step(emitted.step), emitted);
                }
                let last = out.step(followers.len());
                too_deep.iter().for_each(|event| last.reject(event, Malformed::TooDeep));
                last.entries.append(entries);
            }
            Err(CallError::Unavailable(reason)) if out.receipt.is_retried() => {
                warn_throttled!((); reason, "a batch has failed, and its source sends it again");
                drop(out.hold());
                out.pause_source(self.instance.clone());
                followers.into_iter().for_each(|follower| out.pause_source(follower));
            }
            Err(error) => entries.iter().for_each(|event| out.reject(event, &error)),
        }
    }

    fn link(&self) -> Option<u32> {
        Some(self.instance.id())
    }
}

fn pass_on(instance: &Instance, own_tag: &Tag, out: &mut Filtered, Emitted { target, tag, entries, .. }: Emitted) {
    match instance.routes.emitter(&target) {
        Err(reason) if tag == *own_tag => entries.iter().for_each(|event| out.reject(event, reason)),
        emitter => out.emit(emitter.unwrap_or(&instance.routes.rejects), Batch { tag, entries, receipt: out.hold() }),
    }
}
