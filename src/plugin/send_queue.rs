//! Makes the writes to one output begin in the order of their chunks, although their tasks run in any order.

use std::collections::BTreeSet;

use tokio::sync::watch;

use super::chunk::Chunk;
use super::output::{Output, SendOrder, WriteError};

#[derive(Clone)]
pub struct SendQueue {
    order: SendOrder,
    /// How many writes may be sending at once.
    width: usize,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    next_number: u64,
    /// The numbers of the turns that have not ended.
    open: BTreeSet<u64>,
    /// How many writes have found the destination unreachable, and the last of those errors.
    outages: u64,
    last_outage: String,
}

/// One write's position in a [`SendQueue`]. Dropping it lets the next write begin.
pub struct Turn {
    queue: SendQueue,
    number: u64,
    earlier_outages: u64,
}

impl SendQueue {
    pub fn new(order: SendOrder, flush_threads: usize) -> Self {
        let width = if order == SendOrder::Pipelined { flush_threads } else { 1 };
        Self { order, width, state: watch::Sender::default() }
    }

    pub fn join(&self) -> Turn {
        let mut turn = Turn { queue: self.clone(), number: 0, earlier_outages: 0 };
        self.state.send_modify(|state| {
            turn.number = state.next_number;
            turn.earlier_outages = state.outages;
            state.open.insert(turn.number);
            state.next_number += 1;
        });
        turn
    }
}

impl Turn {
    /// Waits for the writes ahead of this one.
    pub async fn wait(&self) {
        let is_due = |state: &State| state.open.range(..self.number).count() < self.queue.width;
        let _ = self.queue.state.subscribe().wait_for(is_due).await;
    }

    /// Waits for the turn, writes the chunk, and ends the turn as early as the [`SendOrder`] allows.
    pub async fn write(self, output: &dyn Output, chunk: &Chunk) -> Result<(), WriteError> {
        self.wait().await;
        self.check_for_outage()?;
        let mut write = output.write(chunk);
        let result = tokio::select! {
            // The write must run up to its first wait before the turn can end.
            biased;
            result = &mut write => result,
            () = self.end_early(chunk) => write.await,
        };
        if let Err(WriteError::Unreachable(error)) = &result {
            self.queue.state.send_modify(|state| {
                state.outages += 1;
                state.last_outage.clone_from(error);
            });
        }
        result
    }

    /// After an outage, a pipelined chunk would either overtake the one that failed, or wait for the same timeout.
    fn check_for_outage(&self) -> Result<(), WriteError> {
        let state = self.queue.state.borrow();
        if self.queue.order == SendOrder::Pipelined && state.outages > self.earlier_outages {
            return Err(WriteError::Unreachable(state.last_outage.clone()));
        }
        Ok(())
    }

    async fn end_early(&self, chunk: &Chunk) {
        match self.queue.order {
            SendOrder::Concurrent => {}
            SendOrder::Pipelined => chunk.sent.notified().await,
            SendOrder::Sequential => std::future::pending().await,
        }
        self.end();
    }

    fn end(&self) {
        self.queue.state.send_if_modified(|state| state.open.remove(&self.number));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use async_trait::async_trait;
    use parking_lot::Mutex;
    use tokio::sync::oneshot;

    use super::*;
    use crate::testing::chunk;

    type Outcome = Result<(), WriteError>;

    /// Each write waits until the test ends it.
    #[derive(Default)]
    struct Stalled(Mutex<Vec<(usize, oneshot::Sender<Outcome>)>>);

    #[async_trait]
    impl Output for Stalled {
        async fn write(&self, chunk: &Chunk) -> Outcome {
            let (sender, outcome) = oneshot::channel();
            self.0.lock().push((chunk.count, sender));
            outcome.await.unwrap()
        }
    }

    /// Queues three chunks, and has `act` interfere. Returns the chunks whose writes are running before and after that,
    /// and the number of writes that have failed.
    fn run(order: SendOrder, threads: usize, act: impl Fn(&Stalled, &Chunk)) -> (Vec<usize>, Vec<usize>, usize) {
        let (queue, output) = (SendQueue::new(order, threads), Stalled::default());
        let chunks = [1, 2, 3].map(|count| chunk(b"", count));
        let mut writes = Vec::from_iter(chunks.iter().map(|chunk| Box::pin(queue.join().write(&output, chunk))));
        // Later tasks run first.
        writes.reverse();
        let mut failures = 0;
        let mut running = || {
            for _ in &chunks {
                writes.retain_mut(|write| match Pin::new(write).poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(result) => {
                        failures += usize::from(result.is_err());
                        false
                    }
                    Poll::Pending => true,
                });
            }
            Vec::from_iter(output.0.lock().iter().map(|(count, _)| *count))
        };
        let before = running();
        act(&output, &chunks[0]);
        (before, running(), failures)
    }

    fn fail_first(output: &Stalled, _: &Chunk) {
        output.0.lock().remove(0).1.send(Err(WriteError::Unreachable("down".into()))).unwrap();
    }

    #[test]
    fn concurrent_writes_begin_in_the_order_of_their_chunks() {
        assert_eq!(run(SendOrder::Concurrent, 3, fail_first), (vec![1, 2, 3], vec![2, 3], 1));
    }

    #[test]
    fn a_sequential_write_waits_for_the_end_of_the_one_before() {
        assert_eq!(run(SendOrder::Sequential, 3, |_, first| first.mark_sent()), (vec![1], vec![1], 0));
        assert_eq!(run(SendOrder::Sequential, 3, fail_first), (vec![1], vec![2], 1));
    }

    #[test]
    fn a_pipelined_write_follows_a_chunk_that_is_sent_and_overtakes_none_that_fails() {
        assert_eq!(run(SendOrder::Pipelined, 1, |_, first| first.mark_sent()), (vec![1], vec![1, 2], 0));
        assert_eq!(run(SendOrder::Pipelined, 2, |_, first| first.mark_sent()), (vec![2, 1], vec![2, 1, 3], 0));
        assert_eq!(run(SendOrder::Pipelined, 1, fail_first), (vec![1], vec![], 3));
    }
}
