//! A thread for an input that reads through calls that block, and whose position waits for receipts.

use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::thread::Thread;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::metrics::spawn_thread;
use crate::plugin::StartError;

pub trait Work {
    /// Reads, or waits for a fraction of a second.
    fn step(&mut self);

    /// Every receipt has its outcome by now.
    fn close(self);
}

/// The thread also ends when this is dropped.
#[derive(Default)]
pub struct Worker(Option<mpsc::Sender<Order>>);

/// The thread drops the sender when it has carried the order out.
enum Order {
    Stop(oneshot::Sender<()>),
    Close(oneshot::Sender<()>),
}

impl Worker {
    /// `begin` runs on the new thread.
    pub async fn start<W: Work>(
        &mut self,
        name: &str,
        begin: impl FnOnce() -> Result<W, StartError> + Send + 'static,
    ) -> Result<(), StartError> {
        let ((orders, inbox), (started, has_started)) = (mpsc::channel(), oneshot::channel());
        let thread = spawn_thread(name, move || match begin() {
            Ok(work) => drop(started.send(Ok(())).map(|()| run(work, &inbox))),
            Err(error) => drop(started.send(Err(error))),
        });
        thread.map_err(|error| StartError::cannot("start a thread", error))?;
        self.0 = Some(orders);
        has_started.await.map_err(|error| StartError::cannot(format_args!("start {name}"), error))?
    }

    pub async fn stop(&mut self) {
        self.order(Order::Stop).await;
    }

    pub async fn close(&mut self, patience: Duration) {
        if tokio::time::timeout(patience, self.order(Order::Close)).await.is_err() {
            tracing::warn!("the source has not confirmed its last position, so some events may be read again");
        }
    }

    async fn order(&mut self, order: fn(oneshot::Sender<()>) -> Order) {
        let (done, is_done) = oneshot::channel();
        if self.0.as_ref().is_some_and(|orders| orders.send(order(done)).is_ok()) {
            let _ = is_done.await;
        }
    }
}

fn run(mut work: impl Work, orders: &mpsc::Receiver<Order>) {
    let mut order = loop {
        match orders.try_recv() {
            Err(mpsc::TryRecvError::Empty) => work.step(),
            order => break order.ok(),
        }
    };
    while let Some(Order::Stop(done)) = order {
        drop(done);
        order = orders.recv().ok();
    }
    work.close();
    if let Some(Order::Close(done)) = order {
        drop(done);
    }
}

/// Ends a `park` of the calling thread.
pub fn thread_waker() -> Waker {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Arc::new(Unpark(std::thread::current())).into()
}
