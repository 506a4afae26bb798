//! Which servers are up, and which gets the next chunk. It does no I/O and takes the time as an argument.

use std::time::Duration;

use tokio::time::Instant;

pub struct Rules {
    /// `None` without heartbeats.
    pub silence_limit: Option<Duration>,
    pub recover_wait: Duration,
}

pub struct Balancer {
    rules: Rules,
    members: Vec<Member>,
}

struct Member {
    weight: i64,
    is_standby: bool,
    /// Grows by the weight with each chunk, and shrinks when this server is chosen. This is a smooth weighted round
    /// robin.
    credit: i64,
    /// When the server last answered or, if it never has, when the first heartbeat was sent.
    last_seen: Option<Instant>,
    health: Health,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Up,
    Down,
    /// The server is up again at that time, unless it fails before then.
    Recovering(Instant),
}

/// A change of health that is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Detached,
    Recovered,
}

impl Balancer {
    /// Takes each server's weight, and whether it is a standby.
    pub fn new(rules: Rules, servers: impl Iterator<Item = (u32, bool)>) -> Self {
        let member = |(weight, is_standby): (u32, bool)| Member {
            weight: weight.into(),
            is_standby,
            credit: 0,
            last_seen: None,
            health: Health::Up,
        };
        Self { rules, members: servers.map(member).collect() }
    }

    /// The order in which to try the servers for one chunk. Those that look down are still tried, but last.
    pub fn order(&mut self, now: Instant) -> Vec<usize> {
        let members = &mut self.members;
        // As in Fluentd, standbys are activated one by one until they make up the weight that is missing.
        let mut missing: i64 = members.iter().filter(|m| !m.is_standby && !m.is_up(now)).map(|m| m.weight).sum();
        let mut total = 0;
        let mut ranks = Vec::new();
        for (index, member) in members.iter_mut().enumerate().filter(|(_, member)| member.weight > 0) {
            let is_active = member.is_up(now) && (!member.is_standby || missing > 0);
            if is_active {
                missing -= if member.is_standby { member.weight } else { 0 };
                member.credit += member.weight;
                total += member.weight;
            } else {
                member.credit = 0;
            }
            ranks.push((!is_active, !member.is_up(now), -member.credit, member.is_standby, index));
        }
        ranks.sort_unstable();
        let order: Vec<usize> = ranks.into_iter().map(|(.., index)| index).collect();
        if let Some(&first) = order.first() {
            members[first].credit -= total;
        }
        order
    }

    /// Copies the health of the server that has the index `was` in `previous`.
    pub fn inherit(&mut self, index: usize, previous: &Self, was: usize) {
        let member = &mut self.members[index];
        let known = &previous.members[was];
        member.health = known.health;
        member.last_seen = known.last_seen;
    }

    pub fn any_up(&self, now: Instant) -> bool {
        self.members.iter().any(|member| member.weight > 0 && member.is_up(now))
    }

    /// Whether the server has been up and heard from in the last `period`.
    pub fn is_fresh(&self, index: usize, period: Duration, now: Instant) -> bool {
        let member = &self.members[index];
        member.health == Health::Up && member.last_seen.is_some_and(|at| now - at < period)
    }

    pub fn delivered(&mut self, index: usize, now: Instant) -> Option<Change> {
        self.members[index].last_seen = Some(now);
        self.members[index].set(Health::Up)
    }

    pub fn failed(&mut self, index: usize, now: Instant) -> Option<Change> {
        let has_heartbeats = self.rules.silence_limit.is_some();
        let health = if has_heartbeats { Health::Down } else { Health::Recovering(now + self.rules.recover_wait) };
        self.members[index].set(health)
    }

    pub fn heartbeat(&mut self, index: usize, is_answered: bool, now: Instant) -> Option<Change> {
        let member = &mut self.members[index];
        let silence = now - *member.last_seen.get_or_insert(now);
        if is_answered {
            member.last_seen = Some(now);
        }
        member.set(match (member.health, is_answered) {
            (Health::Up, false) if self.rules.silence_limit.is_some_and(|limit| silence > limit) => Health::Down,
            (Health::Up, _) => Health::Up,
            (_, false) => Health::Down,
            (Health::Down, true) => Health::Recovering(now + self.rules.recover_wait),
            (Health::Recovering(at), true) if at <= now => Health::Up,
            (recovering, true) => recovering,
        })
    }
}

impl Member {
    fn is_up(&self, now: Instant) -> bool {
        match self.health {
            Health::Up => true,
            Health::Down => false,
            Health::Recovering(at) => at <= now,
        }
    }

    fn set(&mut self, health: Health) -> Option<Change> {
        match (std::mem::replace(&mut self.health, health) == Health::Up, health == Health::Up) {
            (true, false) => Some(Change::Detached),
            (false, true) => Some(Change::Recovered),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn balancer(has_heartbeats: bool, servers: &[(u32, bool)]) -> (Balancer, impl Fn(u32) -> Instant + use<>) {
        let rules = Rules { silence_limit: has_heartbeats.then_some(5 * SECOND), recover_wait: 2 * SECOND };
        let start = Instant::now();
        (Balancer::new(rules, servers.iter().copied()), move |seconds| start + seconds * SECOND)
    }

    fn turns(balancer: &mut Balancer, count: usize, now: Instant) -> Vec<usize> {
        (0..count).map(|_| balancer.order(now)[0]).collect()
    }

    #[test]
    fn turns_follow_the_weights() {
        let (mut balancer, at) = balancer(true, &[(60, false), (30, false), (0, false), (60, true)]);
        assert_eq!(turns(&mut balancer, 6, at(0)), [0, 1, 0, 0, 1, 0]);
        assert_eq!(balancer.order(at(0)), [0, 1, 3]);
    }

    #[test]
    fn standbys_make_up_the_missing_weight_and_no_more() {
        let (mut balancer, at) = balancer(true, &[(60, false), (60, false), (60, true), (60, true)]);
        balancer.failed(0, at(0));
        assert_eq!(turns(&mut balancer, 4, at(0)), [1, 2, 1, 2]);
    }

    #[test]
    fn the_primary_returns_after_answering_for_recover_wait() {
        let (mut balancer, at) = balancer(true, &[(60, false), (60, true)]);
        assert_eq!(balancer.failed(0, at(0)), Some(Change::Detached));
        for (second, is_answered) in [(10, true), (11, false), (12, true), (13, true)] {
            assert_eq!(balancer.heartbeat(0, is_answered, at(second)), None);
            assert_eq!(balancer.order(at(second)), [1, 0]);
        }
        assert_eq!(balancer.heartbeat(0, true, at(14)), Some(Change::Recovered));
        assert_eq!(turns(&mut balancer, 3, at(14)), [0, 0, 0]);
    }

    #[test]
    fn without_heartbeats_a_failed_server_rests_for_recover_wait() {
        let (mut balancer, at) = balancer(false, &[(60, false), (60, true)]);
        balancer.failed(0, at(0));
        assert_eq!((balancer.order(at(1)), balancer.order(at(2))), (vec![1, 0], vec![0, 1]));
    }

    #[test]
    fn silence_detaches_unless_chunks_are_delivered() {
        let (mut balancer, at) = balancer(true, &[(60, false)]);
        assert_eq!(balancer.heartbeat(0, false, at(0)), None);
        balancer.delivered(0, at(4));
        assert_eq!(balancer.heartbeat(0, false, at(9)), None);
        assert_eq!(balancer.heartbeat(0, false, at(10)), Some(Change::Detached));
        assert_eq!(balancer.delivered(0, at(11)), Some(Change::Recovered));
    }

    #[test]
    fn when_all_look_down_all_are_tried() {
        let (mut balancer, at) = balancer(true, &[(60, true), (60, false)]);
        balancer.failed(0, at(0));
        balancer.failed(1, at(0));
        assert_eq!(balancer.order(at(0)), [1, 0]);
    }
}
