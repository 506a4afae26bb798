//! Lets several threads use one plugin: each with a fork of it if it keeps no state, and otherwise one at a time.

use parking_lot::Mutex;

pub struct Forks<T> {
    /// The only instance if there are no forks. Otherwise it is used only to make them.
    original: Mutex<T>,
    /// `None` if the plugin cannot be forked.
    idle: Option<Mutex<Vec<T>>>,
    fork: fn(&T) -> Option<T>,
}

impl<T> Forks<T> {
    pub fn new(original: T, fork: fn(&T) -> Option<T>) -> Self {
        let idle = fork(&original).map(|first| Mutex::new(vec![first]));
        Self { original: Mutex::new(original), idle, fork }
    }

    /// Whether calls of `with` wait for each other.
    pub fn is_serial(&self) -> bool {
        self.idle.is_none()
    }

    /// Forks are made only when calls overlap. One that panics is not used again.
    pub fn with<R>(&self, call: impl FnOnce(&mut T) -> R) -> R {
        let Some(idle) = &self.idle else { return call(&mut self.original.lock()) };
        let spare = idle.lock().pop();
        let Some(mut fork) = spare.or_else(|| (self.fork)(&self.original.lock())) else {
            return call(&mut self.original.lock());
        };
        let result = call(&mut fork);
        idle.lock().push(fork);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_calls_get_forks_of_their_own_which_are_reused() {
        let forks = Forks::new(Vec::new(), |original| Some(original.clone()));
        forks.with(|outer| {
            forks.with(|inner| inner.push("inner"));
            outer.push("outer");
        });
        forks.with(|last| forks.with(|first| assert_eq!([&*first, &*last], [&["inner"], &["outer"]])));
    }

    #[test]
    fn a_plugin_without_forks_keeps_its_state() {
        let forks = Forks::new(0, |_| None);
        forks.with(|calls| *calls += 1);
        assert!(forks.is_serial());
        assert_eq!(forks.with(|calls| *calls), 1);
    }
}
