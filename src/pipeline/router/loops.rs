//! Detects routing loops.
//!
//! Routing is done by nested function calls, so the hops of a batch are the routers that it has entered and not left. A
//! limit on hops is not enough, because a loop through two stores of a `copy` doubles the batch at each hop.

use crate::plugin::Route;

/// How often a batch may be routed again before that counts as a loop.
pub const MAX_HOPS: usize = 32;

pub enum LoopCheck {
    Continue,
    Loops,
    /// The batch kept looping after it was sent to `@ERROR`.
    LoopsAgain,
}

/// Records a hop of `count` events into the router at this address. The caller pops it from `route.routers` afterwards.
pub fn enter(route: &mut Route, router: usize, count: usize) -> LoopCheck {
    let Route { routers, loop_allowance: allowance, .. } = route;
    let hops = routers.len();
    if hops == 0 {
        // Each event can reach the limit twice: before and after it is sent to `@ERROR`.
        *allowance = Some(2 * count);
    }
    if hops == MAX_HOPS || hops > 2 * MAX_HOPS {
        *allowance = allowance.and_then(|left| left.checked_sub(count));
    }
    let verdict = if hops > 2 * MAX_HOPS {
        LoopCheck::LoopsAgain
    } else if hops == MAX_HOPS || (allowance.is_none() && routers.contains(&router)) {
        LoopCheck::Loops
    } else {
        LoopCheck::Continue
    };
    routers.push(router);
    verdict
}
