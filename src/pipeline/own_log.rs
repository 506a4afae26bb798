//! Turns the agent's own log into events, for `<label @FLUENT_LOG>`.

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::outline::{OWN_LOG, Outline, ROOT};
use crate::event::{Batch, Entries, Guarantee, Receipt, Tag};
use crate::plugin::Emitter;
use crate::resources::blocking;

/// The log cannot wait for a full buffer. Lines beyond this many are logged, but do not become events.
const WAITING_LINES: usize = 1024;
const TAGS: [&str; 5] = ["fluent.trace", "fluent.debug", "fluent.info", "fluent.warn", "fluent.error"];

/// Global, because the log that feeds it is.
static LISTENER: Mutex<Option<Listener>> = Mutex::new(None);

struct Listener {
    tags: Vec<&'static str>,
    lines: mpsc::Sender<(Tag, Entries)>,
}

/// Hands a line of the log to the running pipeline, if that has a match for its level.
pub fn offer(level: &str, line: impl FnOnce() -> Entries) {
    let listener = LISTENER.lock();
    let Some(Listener { tags, lines }) = &*listener else { return };
    if let Some(&tag) = tags.iter().find(|tag| tag.ends_with(level)) {
        let _ = lines.try_send((tag.into(), line()));
    }
}

pub struct OwnLog {
    tags: Vec<&'static str>,
    emitter: Emitter,
}

impl OwnLog {
    /// Without the label, only a top-level match that names `fluent` gets the log: `<match **>` does not.
    pub fn route(outline: &Outline<'_>, router: impl FnOnce(&str) -> Emitter) -> Option<Self> {
        let label = outline.label(OWN_LOG).or(outline.label(ROOT))?;
        let outputs = || label.rules.iter().filter(|(part, _)| part.section.name == "match");
        let asks = |arg: &str| label.name == OWN_LOG || arg.contains("fluent");
        let is_wanted = |tag: &&str| outputs().any(|(part, pattern)| asks(&part.section.arg) && pattern.matches(tag));
        let tags: Vec<&str> = TAGS.into_iter().filter(is_wanted).collect();
        (!tags.is_empty()).then(|| Self { tags, emitter: router(label.name) })
    }

    /// Starts to collect log lines immediately, and emits them until the future is dropped.
    pub fn listen(self) -> impl Future<Output = ()> {
        let (lines, mut inbox) = mpsc::channel(WAITING_LINES);
        *LISTENER.lock() = Some(Listener { tags: self.tags, lines });
        async move {
            while let Some((tag, entries)) = inbox.recv().await {
                let (receipt, _) = Receipt::issue(Guarantee::Buffered);
                blocking(|| self.emitter.emit(Batch { tag, entries, receipt })).wait().await;
            }
        }
    }
}
