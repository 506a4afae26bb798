//! The state that is kept across a reload: counters, metrics, positions, sockets and the sources that keep running.
//!
//! Each pipeline has a `Handover`, which inherits the values of the previous pipeline. A plugin that asks for a value
//! under the key that it had before gets the same value. Unclaimed values are dropped once the start has succeeded.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

type Values = HashMap<(TypeId, String), Arc<dyn Any + Send + Sync>>;

#[derive(Default)]
pub struct Handover {
    own: Mutex<Values>,
    inherited: Mutex<Values>,
    /// Set while the pipeline is built, by a source that was handed no positions and reads its input from the start.
    pub starts_over: Arc<AtomicBool>,
}

impl Handover {
    /// Creates the handover for the next pipeline.
    pub fn successor(&self) -> Self {
        let mut inherited = self.inherited.lock().clone();
        inherited.extend(self.own.lock().clone());
        Self { inherited: Mutex::new(inherited), ..Self::default() }
    }

    /// The value of this type and key, which is usually a section's identity. It is made if there is none yet.
    pub fn share<T: Any + Send + Sync>(&self, key: &str, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let value = self.peek(key).unwrap_or_else(make);
        self.own.lock().insert((TypeId::of::<T>(), key.into()), value.clone());
        value
    }

    /// As `share`, but it neither makes the value nor keeps it for the next pipeline.
    pub fn peek<T: Any + Send + Sync>(&self, key: &str) -> Option<Arc<T>> {
        let key = (TypeId::of::<T>(), key.to_owned());
        [&self.own, &self.inherited].into_iter().find_map(|values| values.lock().get(&key).cloned()?.downcast().ok())
    }

    /// Drops the inherited values that this pipeline has not asked for.
    pub fn finish(&self) {
        self.inherited.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_passes_only_to_its_own_key_and_only_while_it_is_asked_for() {
        let first = Handover::default();
        ["a", "b"].into_iter().zip([1, 2]).for_each(|(key, value)| drop(first.share::<u8>(key, || Arc::new(value))));
        let second = first.successor();
        assert_eq!(
            [second.share::<u8>("a", Arc::default), second.share("c", Arc::default)].map(|value| *value),
            [1, 0]
        );
        assert_eq!(second.successor().peek::<u8>("b"), Some(Arc::new(2)), "for the fallback after a failed start");
        second.finish();
        assert_eq!(["a", "b"].map(|key| second.successor().peek::<u8>(key)), [Some(Arc::new(1)), None]);
    }
}
