//! Tells when a batch goes round in a loop.
//!
//! Routing is plain calls, so a batch's hops are the routers on this thread's stack. A limit on them is not enough: a
//! loop through two stores of a `copy` doubles the batch at each hop.

use std::cell::RefCell;

/// How often a batch may be routed anew before that counts as a loop.
pub const MAX_HOPS: usize = 32;

thread_local! {
    static TRIP: RefCell<Trip> = const { RefCell::new(Trip { path: Vec::new(), allowance: Some(0) }) };
}

/// The way of one batch from its source, with all its parts and copies.
struct Trip {
    /// The addresses of the routers that are at work.
    path: Vec<usize>,
    /// How many more events may reach a hop limit. `None` once the loop has shown that it multiplies them.
    allowance: Option<usize>,
}

pub enum Verdict {
    GoesOn,
    Loops,
    /// It went on looping after it was rejected.
    LoopsAgain,
}

/// Records a hop of `count` events into the router at this address. `leave` must follow.
pub fn enter(router: usize, count: usize) -> Verdict {
    TRIP.with_borrow_mut(|Trip { path, allowance }| {
        let hops = path.len();
        if hops == 0 {
            // Each event can reach both limits.
            *allowance = Some(2 * count);
        }
        if hops == MAX_HOPS || hops > 2 * MAX_HOPS {
            *allowance = allowance.and_then(|left| left.checked_sub(count));
        }
        let verdict = if hops > 2 * MAX_HOPS {
            Verdict::LoopsAgain
        } else if hops == MAX_HOPS || (allowance.is_none() && path.contains(&router)) {
            Verdict::Loops
        } else {
            Verdict::GoesOn
        };
        path.push(router);
        verdict
    })
}

pub fn leave() {
    TRIP.with_borrow_mut(|trip| trip.path.pop());
}
