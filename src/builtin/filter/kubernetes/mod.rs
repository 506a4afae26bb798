//! The `kubernetes_metadata` filter.
//!
//! `cluster` keeps an `inventory` of pods and namespaces from the API server. The `resolver` finds those of a
//! `container`, and keeps their encoded `fields`, which the `enricher` appends to records. A batch whose container is
//! not known yet waits in `queues` for one lookup.

mod cluster;
mod container;
mod enricher;
mod fields;
mod inventory;
mod objects;
mod params;
mod queues;
mod resolver;
mod service;
mod table;
mod tasks;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use self::cluster::Cluster;
use self::container::TagReader;
use self::enricher::Enricher;
use self::fields::FieldEncoder;
use self::inventory::Inventory;
use self::objects::AnnotationMatch;
pub use self::params::Params;
use self::queues::Queues;
use self::service::Background;
use self::tasks::Tasks;
use crate::config;
use crate::event::{Entries, Tag};
use crate::plugin::{Emitter, Filter, Filtered, Plugin, Purpose, Setup};

const NODE_VARIABLE: &str = "K8S_NODE_NAME";

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "kubernetes_metadata";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let tags = TagReader::new(self.tag_to_kubernetes_name_regexp.as_deref());
        let tags = tags.map_err(|why| setup.error_at("tag_to_kubernetes_name_regexp", why))?;
        let annotations = AnnotationMatch::new(&self.annotation_match);
        let annotations = annotations.map_err(|why| setup.error_at("annotation_match", why))?;
        let url = self.url();
        let lacks_server = url.is_none() && self.kubernetes_url.is_none();
        let api = url.as_ref().map(|url| self.api(url, setup)).transpose()?;
        let node = std::env::var(NODE_VARIABLE).ok().map(|node| node.trim().to_owned()).filter(|node| !node.is_empty());
        if api.is_some() && self.watch && node.is_none() {
            let warning =
                setup.section().error(format!("{NODE_VARIABLE} is not set, so the node of the first pod is watched"));
            setup.warn(warning.with_help("set it from `spec.nodeName` in the DaemonSet"));
        }
        let encoder = Arc::new(FieldEncoder { params: self, url: url.unwrap_or_default(), annotations });
        let inventory: Arc<Mutex<Inventory>> = setup.shared(setup.identity(), Arc::default);
        let api = api.filter(|_| setup.environment().purpose != Purpose::Preview);
        let cluster = api.map(|api| Arc::new(Cluster::new(api, node, encoder.clone(), inventory.clone())));
        let enricher = Arc::new(Enricher {
            encoder,
            inventory,
            resolver: Default::default(),
            cluster: cluster.clone(),
            tasks: Tasks::new(setup.meter()),
            is_running: false.into(),
            lookup_ended: Default::default(),
        });
        let queues = Arc::new(Queues::new(enricher.clone(), setup.memory_account()));
        if let Some(cluster) = cluster {
            let probed = Arc::downgrade(&cluster);
            setup.meter().add_probe(move |report| {
                report.troubles.extend(probed.upgrade().into_iter().flat_map(|cluster| cluster.api.troubles()));
            });
            setup.add_service(Arc::new(Background {
                enricher: enricher.clone(),
                cluster,
                queues: queues.clone(),
                meters: setup.shared("", Arc::default),
                file: setup.stored_state("pods"),
                saved: Arc::default(),
            }));
        }
        Ok(Box::new(KubernetesMetadata { tags, enricher, queues, has_named_other_tag: false, lacks_server }))
    }
}

/// It has no forks, since a batch must see whether an earlier one of its tag is queued.
struct KubernetesMetadata {
    tags: TagReader,
    enricher: Arc<Enricher>,
    queues: Arc<Queues>,
    /// A filter may be meant to see other tags too, so such a tag is named only once.
    has_named_other_tag: bool,
    /// It is warned about at the first line and not at load, since `check` often runs outside the cluster.
    lacks_server: bool,
}

impl Filter for KubernetesMetadata {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        let container = self.tags.container(tag);
        let of_tag = container.as_ref();
        let survey = self.enricher.survey(of_tag, entries);
        if !survey.names_container() && !std::mem::replace(&mut self.has_named_other_tag, true) {
            tracing::warn!(
                tag = &**tag,
                "the tag does not hold the path of a container's log, so its events get no metadata"
            );
        } else if survey.names_container() && std::mem::take(&mut self.lacks_server) {
            tracing::warn!(
                "neither `kubernetes_url` nor KUBERNETES_SERVICE_HOST is set, so only the names in the tag are added"
            );
        }
        let must_wait = (survey.awaits_lookup || survey.needs_pieces()) && self.enricher.is_running.load(Relaxed);
        if let Some(queue) = self.queues.reserve(tag, of_tag, must_wait) {
            return out.defer(queue, tag, entries);
        }
        out.entries.make_room(survey.capacity(entries));
        let mut events = entries.iter();
        let end = out.entries.count() + entries.count();
        while out.entries.count() < end {
            self.enricher.write_piece(of_tag, &survey, &mut events, &mut out.entries);
        }
    }

    fn set_downstream(&mut self, downstream: Emitter) {
        self.queues.downstream.get_or_init(|| downstream);
    }
}
