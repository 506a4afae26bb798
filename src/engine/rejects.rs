//! What stands in for `<label @ERROR>` where there is none: a file buffer whose chunks end in the `rejected` folder.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use super::state_folder::StateFolder;
use crate::buffer::{Aside, Buffer, Intake, Places, Settings, Store, Writers};
use crate::config::{self, Place, Section};
use crate::event::Batch;
use crate::metrics::{self, Count, warn_throttled};
use crate::plugin::{Chunk, Output, Pressure, Profile, Sink, WriteError};

const NAME: &str = "rejected";

pub fn buffer(state: &StateFolder) -> Result<Arc<Buffer>, config::Error> {
    let mut output = Section::new("match", "**", Place::default());
    let mut section = Section::new("buffer", "tag", Place::default());
    // Bad records must never hold up good ones, so this buffer drops, and counts, where another would pause.
    for (key, value) in [
        ("@type", "file"),
        ("flush_interval", "10m"),
        ("flush_at_shutdown", "true"),
        ("chunk_limit_size", "8m"),
        ("total_limit_size", "64m"),
        ("overflow_action", "drop_oldest_chunk"),
        ("retry_forever", "true"),
        ("retry_max_interval", "1m"),
    ] {
        section.set(key, value);
    }
    output.children.push(section);
    let settings = Settings::read(&output, &Profile::default(), state.environment.modes)?;
    let former = state.spill_layouts(NAME);
    let own = Store { disk: state.environment.disk.clone(), layout: former[0].clone(), modes: settings.modes };
    let places = Places { own, former, aside: state.aside.clone() };
    let archive = Arc::new(Archive(state.rejected.clone()));
    let writers = Writers { primary: archive.clone(), secondary: None };
    Ok(Arc::new(Buffer::new(NAME.into(), settings, places, Intake::default(), writers, archive)))
}

struct Archive(Arc<Aside>);

#[async_trait]
impl Output for Archive {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let (folder, copy) = (self.0.clone(), chunk.clone());
        let kept =
            tokio::task::spawn_blocking(move || folder.keep(&copy, false, "there is no <label @ERROR>", None)).await;
        match kept.map_err(io::Error::other).flatten() {
            Ok(path) => {
                warn_throttled!((), count = chunk.count; chunk = %path.display(), "there is no <label @ERROR>, so rejected records are set aside");
            }
            Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => {
                metrics::count(Count::Refused, chunk.count);
                warn_throttled!((), count = chunk.count; %error, "rejected records are dropped");
            }
            Err(error) => return Err(WriteError::Unreachable(error.to_string())),
        }
        Ok(())
    }
}

/// A buffer hands on what its formatter refuses. This one has no formatter.
impl Sink for Archive {
    fn take(&self, _: Batch, _: &mut Pressure) {}
}
