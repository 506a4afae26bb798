//! An output that reports results for single events, written with the public API alone.

use serde_json::json;
use tailfwd::config;
use tailfwd::event::Value;
use tailfwd::plugin::{Chunk, Destination, Output, Plugin, Profile, Setup, WriteError, async_trait};
use tailfwd::testing::Rig;

/// Sends up to two events in a write, by appending their numbers to a file. Rejects records without a number.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct TwoAtATime {
    /// The file.
    path: std::path::PathBuf,
}

impl Plugin for TwoAtATime {
    type Kind = Destination;
    const NAME: &'static str = "two_at_a_time";

    fn build(self, _: &Setup<'_>) -> Result<Destination, config::Error> {
        Ok(Destination::Buffered(Profile::default(), Box::new(self)))
    }
}

#[async_trait]
impl Output for TwoAtATime {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let path = self.path.clone();
        let send = move |chunk: &Chunk| {
            let progress = chunk.progress();
            let mut numbers = Vec::new();
            chunk.each_event(|index, event| {
                match event.record.get(b"n").map(|number| number.value()) {
                    _ if !progress.is_pending(index) => {}
                    Some(Value::Int(number)) => {
                        numbers.push(number.to_string());
                        progress.mark_delivered(index);
                    }
                    _ => progress.reject(index, "the record has no number"),
                }
                numbers.len() < 2
            })?;
            std::fs::write(&path, std::fs::read_to_string(&path).unwrap_or_default() + &numbers.concat() + ";")
        };
        chunk.read_with(send).await?;
        match (0..chunk.count).any(|index| chunk.progress().is_pending(index)) {
            true => Err(WriteError::Failed("the destination is busy".into())),
            false => Ok(()),
        }
    }
}

#[tokio::test]
async fn a_retry_skips_finished_events_and_rejected_ones_go_to_error_once() {
    let rig = Rig::with(|plugins| plugins.add::<TwoAtATime>());
    let records = [json!(1), json!("a"), json!(2), json!(3), json!(4), json!(5), json!("b")].map(|n| json!({"n": n}));
    rig.write_with_retries("@type two_at_a_time\npath {DIR}/sent", &records, 5).await.unwrap();
    assert_eq!(std::fs::read_to_string(rig.dir().join("sent")).unwrap(), "12;34;5;");
    assert_eq!(rig.rejects.records(), [json!({"n": "a"}), json!({"n": "b"})]);
}
