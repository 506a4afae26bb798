//! Finds the container that a line comes from, in its tag or in its record.

use std::sync::Arc;

use foldhash::HashMap;

use crate::event::{Raw, Record, Tag, Value};
use crate::text::{Flags, Matcher, Regex};

/// The names of kubelet's links and of the files that they lead to, with dots for slashes.
const DEFAULT_PATTERN: &str = concat!(
    r"var\.log\.containers\.(?<pod_name>[a-z0-9][-.a-z0-9]*)_(?<namespace>[^_]+)_(?<container_name>.+)",
    r"-(?<docker_id>[a-z0-9]{64})\.log$",
    r"|var\.log\.pods\.(?<namespace>[^_]+)_(?<pod_name>[a-z0-9][-.a-z0-9]*)_(?<pod_uuid>[-a-z0-9]*)",
    r"\.(?<container_name>.+)\.(?<restarts>.*)\.log$",
);
const GROUPS: [&str; 6] = ["namespace", "pod_name", "container_name", "docker_id", "pod_uuid", "restarts"];
const REQUIRED_GROUPS: usize = 3;
/// Tags come from outside, so the cache is cleared when it has this many.
const MAX_CACHED_TAGS: usize = 4096;
/// No path is longer, and neither are a container's names.
const MAX_NAME_BYTES: usize = 4096;

/// What a log file's name tells. An id that it lacks is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    pub namespace: String,
    pub pod: String,
    pub name: String,
    pub id: String,
    pub pod_uid: String,
    /// How often the container had been restarted when the log was made.
    pub restarts: Option<u32>,
}

impl Container {
    /// The names that an earlier agent has put into a record: namespace, pod, container and id.
    pub fn names_in(record: Record<'_>) -> Option<[&str; 4]> {
        let map = |key: &[u8]| if let Value::Map(map) = record.get(key)?.value() { Some(map) } else { None };
        let (kubernetes, docker) = (map(b"kubernetes")?, map(b"docker")?);
        let name = |key: &[u8]| text(kubernetes.get(key));
        Some([
            name(b"namespace_name")?,
            name(b"pod_name")?,
            name(b"container_name")?,
            text(docker.get(b"container_id"))?,
        ])
    }

    pub fn from_names(names: [&str; 4]) -> Self {
        let [namespace, pod, name, id] = names.map(String::from);
        Self { namespace, pod, name, id, ..Self::default() }
    }
}

fn text(value: Option<Raw<'_>>) -> Option<&str> {
    str::from_utf8(value?.as_text().filter(|text| text.len() <= MAX_NAME_BYTES)?).ok()
}

pub struct TagReader {
    matcher: Matcher,
    /// Where each of `GROUPS` is among the regex's names.
    groups: [Option<usize>; GROUPS.len()],
    known: HashMap<Tag, Option<Arc<Container>>>,
}

impl TagReader {
    pub fn new(pattern: Option<&str>) -> Result<Self, String> {
        let regex =
            Regex::new(pattern.unwrap_or(DEFAULT_PATTERN), Flags::default()).map_err(|error| error.to_string())?;
        let groups = GROUPS.map(|group| regex.names().iter().position(|name| name == group));
        if let Some(missing) = groups[..REQUIRED_GROUPS].iter().position(Option::is_none) {
            return Err(format!("the regex needs a group named `{}`", GROUPS[missing]));
        }
        Ok(Self { matcher: regex.matcher(), groups, known: HashMap::default() })
    }

    pub fn container(&mut self, tag: &Tag) -> Option<Arc<Container>> {
        if let Some(container) = self.known.get(tag) {
            return container.clone();
        } else if tag.len() > MAX_NAME_BYTES {
            return None;
        } else if self.known.len() >= MAX_CACHED_TAGS {
            self.known.clear();
        }
        let container = self.matcher.captures(tag.as_bytes()).ok().flatten().map(|captures| {
            let text = |group: Option<usize>| tag.get(captures.named(group?)?);
            let [namespace, pod, name, id, pod_uid, restarts] =
                self.groups.map(|group| text(group).unwrap_or_default().to_owned());
            Arc::new(Container { namespace, pod, name, id, pod_uid, restarts: restarts.parse().ok() })
        });
        self.known.insert(tag.clone(), container.clone());
        container
    }
}
