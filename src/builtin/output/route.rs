//! The `route` output.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, TagPattern};
use crate::event::{Batch, Tag};
use crate::metrics::{Count, Counters, warn_throttled};
use crate::plugin::{Destination, Emitter, Flat, Plugin, Pressure, Setup, Sink, Tags};
use crate::text::BacktrackLimit;

/// Routes events again by the first `<route PATTERN>` that matches their tag, with another tag prefix or in another
/// label. Events that no route takes become dead letters.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The routes, which are tried in order. The pattern is written as in `<match>`, and is `**` by default.
    #[serde(default)]
    route: Vec<RouteParams>,
    /// A prefix that is removed, with the dot after it, before the routes see the tag.
    remove_tag_prefix: Option<String>,
    /// A prefix that is then added, with a dot.
    add_tag_prefix: Option<String>,
    /// Has no effect.
    #[serde(rename = "match_cache_size")]
    _match_cache_size: Option<i64>,
    /// Has no effect.
    #[serde(rename = "tag_cache_size")]
    _tag_cache_size: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
struct RouteParams {
    /// The label that gets the events. The default is the label that the output is in.
    #[serde(rename = "@label")]
    label: Option<String>,
    /// A prefix that this route removes from the tag, with the dot after it.
    remove_tag_prefix: Option<String>,
    /// A prefix that this route then adds, with a dot.
    add_tag_prefix: Option<String>,
    /// Take a copy of the events, and let them go on to the later routes.
    #[serde(default)]
    copy: bool,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "route";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        section.refuse(&["store"], "use `copy` for stores, or give each <route> a `@label`")?;
        if self.route.is_empty() {
            return Err(section.error("`route` needs a <route> section"));
        }
        setup.describe(|plugin| plugin.tags = Some(Tags::Any));
        let prefixes = Prefixes::new(self.remove_tag_prefix, self.add_tag_prefix);
        let mut branches = Vec::new();
        for (params, own) in self.route.into_iter().zip(section.children_named("route")) {
            let branch = Branch {
                pattern: TagPattern::new(own.argument()).map_err(|why| own.error(why))?,
                prefixes: Prefixes::new(params.remove_tag_prefix, params.add_tag_prefix),
                is_copy: params.copy,
                router: setup.with_section(own.raw).emitter()?,
            };
            let tags = if prefixes.are_empty() && branch.prefixes.are_empty() { Tags::Unchanged } else { Tags::Any };
            setup.describe(|plugin| plugin.branches.push((params.label, tags)));
            branches.push(branch);
        }
        Ok(Destination::Direct(Arc::new(Branches {
            prefixes,
            branches,
            rejects: setup.rejects(),
            unmatched: setup.dead_letters_for("no <route> matches its tag"),
            counters: setup.counters(),
        })))
    }
}

/// Each ends in a dot, unless it is empty.
struct Prefixes {
    removed: String,
    added: String,
}

impl Prefixes {
    fn new(removed: Option<String>, added: Option<String>) -> Self {
        let dotted = |prefix: Option<String>| prefix.map(|prefix| prefix + ".").unwrap_or_default();
        Self { removed: dotted(removed), added: dotted(added) }
    }

    fn are_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    fn apply(&self, tag: &Tag) -> Tag {
        if self.are_empty() {
            return tag.clone();
        }
        [&self.added, tag.strip_prefix(&self.removed).unwrap_or(tag)].concat().into()
    }
}

struct Branch {
    pattern: TagPattern,
    prefixes: Prefixes,
    is_copy: bool,
    router: Emitter,
}

struct Branches {
    prefixes: Prefixes,
    branches: Vec<Branch>,
    rejects: Emitter,
    unmatched: Emitter,
    counters: Counters,
}

impl Branches {
    fn matching(&self, tag: &str) -> Result<Vec<&Branch>, BacktrackLimit> {
        let mut matching = Vec::new();
        for branch in &self.branches {
            if branch.pattern.try_match(tag)? {
                matching.push(branch);
                if !branch.is_copy {
                    break;
                }
            }
        }
        Ok(matching)
    }
}

impl Sink for Branches {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let tag = self.prefixes.apply(&batch.tag);
        let Ok(matching) = self.matching(&tag) else {
            return self.rejects.reject(batch, BacktrackLimit::REASON, pressure);
        };
        let Some((last, others)) = matching.split_last() else {
            let count = batch.entries.count();
            self.counters.add(Count::Unmatched, count);
            warn_throttled!(tag, count = count; tag = &*tag, "events match no <route>, and become dead letters");
            return self.unmatched.take(batch, pressure);
        };
        for branch in others {
            let copy = Batch::new(branch.prefixes.apply(&tag), batch.entries.clone(), batch.receipt.split());
            branch.router.take(copy, pressure);
        }
        last.router.take(Batch { tag: last.prefixes.apply(&tag), ..batch }, pressure);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::{Claim, Guarantee, Outcome, Receipt};
    use crate::testing::{Rig, TAG, entries};

    fn send(rig: &Rig, body: &str) -> Claim {
        let built = rig.build(&format!("@type route\n{body}")).unwrap();
        let Destination::Direct(output) = built else { panic!("the output has a buffer") };
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        drop(output.emit(Batch { tag: TAG.into(), entries: entries(&[json!({"a": 1})]), receipt }));
        claim
    }

    #[test]
    fn a_batch_is_safe_once_each_copy_is() {
        let rig = Rig::new();
        rig.events.hold_receipts();
        let claim =
            send(&rig, "<route>\ncopy\nadd_tag_prefix a\n</route>\n<route x test.*>\n</route>\n<route>\n</route>");
        assert_eq!(Vec::from_iter(rig.events.events().into_iter().map(|(tag, ..)| tag)), ["a.test.tag", TAG]);
        for receipt in rig.events.take_receipts() {
            assert_eq!(claim.outcome(), None);
            receipt.settle();
        }
        assert_eq!(claim.outcome(), Some(Outcome::Settled));
    }

    #[test]
    fn events_that_no_route_takes_are_dead_letters_under_their_old_tag() {
        let rig = Rig::new();
        send(&rig, "add_tag_prefix a\n<route test.**>\n</route>");
        assert_eq!((rig.events.records(), &*rig.dead_letters.events()[0].0), (vec![], TAG));
        assert_eq!(rig.counters().get(Count::Unmatched), 1);
    }

    #[test]
    fn refuses_bad_sections() {
        for (body, reason) in [
            ("", "needs a <route>"),
            ("<route>\n</route>\n<store>\n</store>", "<store> is not supported"),
            ("<route>\ncopy perhaps\n</route>", "copy"),
        ] {
            let refusal = Rig::new().refusal::<Destination>(&format!("@type route\n{body}"));
            assert!(refusal.contains(reason), "{refusal}");
        }
    }
}
