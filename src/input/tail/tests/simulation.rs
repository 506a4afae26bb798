//! Random writes, rotations, outages, faults and crashes, held against the list of lines written.

use std::collections::HashMap;

use fastrand::Rng;

use super::*;
use crate::event::Receipt;

/// Sorts the events of the recorder into those that became safe and the rest.
#[derive(Default)]
struct Ledger {
    /// Each receipt, with the messages of the step that made it.
    open: Vec<(Vec<Receipt>, Vec<String>)>,
    safe: HashMap<String, usize>,
}

impl Ledger {
    fn note(&mut self, agent: &mut Agent) {
        self.open.push((agent.rig.events.take_receipts(), agent.take()));
    }

    fn settle(&mut self, index: usize) {
        let (receipts, messages) = self.open.remove(index);
        receipts.into_iter().for_each(Receipt::settle);
        messages.into_iter().for_each(|message| *self.safe.entry(message).or_default() += 1);
    }

    fn settle_all(&mut self) {
        while !self.open.is_empty() {
            self.settle(0);
        }
    }
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut agent = Agent::new(&format!("{ONE_LOG}\nopen_on_every_update {}", rng.u8(..4) == 0));
    let (mut ledger, mut written, is_rough) = (Ledger::default(), Vec::new(), rng.bool());
    agent.rig.events.hold_receipts();
    agent.write(LOG, "").start();
    for _ in 0..60 {
        match rng.u8(..if is_rough { 24 } else { 20 }) {
            0..7 => {
                let line = format!("{} {}", written.len(), "x".repeat(rng.usize(..400)));
                let (start, end) = line.split_at(rng.usize(..line.len()));
                agent.append(LOG, start).run(0.2 * f64::from(rng.u8(..2))).append(LOG, format!("{end}\n"));
                written.push(line);
            }
            7..11 => _ = agent.run([0.1, 1.0, 7.0][rng.usize(..3)]),
            11 | 12 => _ = agent.rotate(),
            13 => _ = agent.copytruncate(),
            14 => _ = agent.rotate().compress("/log/app.log.1"),
            15 => agent.rig.events.set_full(rng.bool()),
            16 if !ledger.open.is_empty() => ledger.settle(rng.usize(..ledger.open.len())),
            16 | 17 => ledger.settle_all(),
            18 | 19 => {
                agent.disk.set_faults(0, 0.0);
                let (now, mut tailer) = (agent.now(), agent.tailer.take().unwrap());
                tailer.stop(now);
                ledger.note(&mut agent);
                ledger.settle_all();
                tailer.close();
                agent.start();
            }
            20 => agent.disk.set_faults(rng.u64(..), [0.0, 0.02, 0.2][rng.usize(..3)]),
            21 => ledger.open.clear(),
            _ => {
                agent.disk.crash(&mut rng);
                agent.disk.set_faults(0, 0.0);
                ledger.open.clear();
                agent.kill().start();
            }
        }
        ledger.note(&mut agent);
    }
    agent.disk.set_faults(0, 0.0);
    agent.rig.events.set_full(false);
    for _ in 0..40 {
        ledger.note(agent.run(4.0));
        ledger.settle_all();
    }
    for record in agent.rig.rejects.records() {
        *ledger.safe.entry(record["message"].as_str().unwrap().into()).or_default() += 1;
    }
    for line in &written {
        let (number, count) = (line.split(' ').next().unwrap(), ledger.safe.remove(line).unwrap_or(0));
        assert!(count == 1 || (is_rough && count > 1), "seed {seed}: line {number} arrived {count} times");
    }
    assert!(ledger.safe.is_empty(), "seed {seed}: garbled {:?}", ledger.safe);
}

/// `TAIL_SEEDS` sets how many runs there are.
#[test]
fn no_line_is_lost_or_garbled_and_only_a_failure_repeats_one() {
    let seeds = std::env::var("TAIL_SEEDS").map_or(100, |count| count.parse().unwrap());
    (0..seeds).for_each(simulate);
}
