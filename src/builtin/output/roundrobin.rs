//! The `roundrobin` output.

use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::event::{Batch, Tag};
use crate::plugin::{self, Destination, Flat, Plugin, Pressure, RouteProbe, Setup, Sink};

/// Sends each batch of events to one `<store>`, chosen by weighted round robin. Events that a store's `message_matcher`
/// does not match go to the next store.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// An output, with its `@type` and its own parameters.
    #[serde(default)]
    store: Vec<WeightedStore>,
}

#[derive(Deserialize, JsonSchema)]
struct WeightedStore {
    /// The store's share of the batches.
    #[serde(default = "one")]
    weight: u32,
}

fn one() -> u32 {
    1
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "roundrobin";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let outputs = setup.stores()?.into_iter().map(|(_, output)| output).collect();
        if self.store.iter().all(|store| store.weight == 0) {
            return Err(setup.section().error("at least one <store> needs a `weight` above 0"));
        }
        let shares = self.store.iter().map(|store| Share { weight: store.weight.into(), credit: 0 });
        Ok(Destination::Direct(Arc::new(RoundRobin { outputs, shares: Mutex::new(shares.collect()) })))
    }
}

struct RoundRobin {
    outputs: Vec<plugin::Store>,
    shares: Mutex<Vec<Share>>,
}

struct Share {
    weight: i64,
    credit: i64,
}

/// Smooth weighted round robin, which spreads each store's turns evenly: every credit grows by its weight, and the
/// highest is chosen and reduced by the sum of the weights.
fn next_turn(shares: &mut [Share]) -> usize {
    shares.iter_mut().for_each(|share| share.credit += share.weight);
    let chosen = (0..shares.len()).min_by_key(|&index| -shares[index].credit).unwrap_or_default();
    shares[chosen].credit -= shares.iter().map(|share| share.weight).sum::<i64>();
    chosen
}

impl Sink for RoundRobin {
    fn take(&self, mut batch: Batch, pressure: &mut Pressure) {
        let (earlier, later) = self.outputs.split_at(next_turn(&mut self.shares.lock()));
        later.iter().chain(earlier).for_each(|store| _ = store.take_from(&mut batch, pressure));
        batch.receipt.settle();
    }

    /// A store without weight takes no events.
    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        let shares = Vec::from_iter(self.shares.lock().iter().map(|share| share.weight > 0));
        self.outputs
            .iter()
            .zip(shares)
            .filter(|(_, has_weight)| *has_weight)
            .for_each(|(store, _)| store.probe(tag, route));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Rig;

    #[test]
    fn turns_follow_the_weights_and_are_spread_out() {
        for (weights, expected) in [([1, 1, 1], [0, 1, 2, 0, 1, 2]), ([0, 40, 20], [1, 2, 1, 1, 2, 1])] {
            let mut shares = weights.map(|weight| Share { weight, credit: 0 });
            assert_eq!(expected.map(|_| next_turn(&mut shares)), expected);
        }
    }

    #[test]
    fn some_store_must_have_a_weight() {
        let refusal = Rig::new().refusal::<Destination>("@type roundrobin\n<store>\n@type null\nweight 0\n</store>");
        assert!(refusal.contains("weight"), "{refusal}");
    }
}
