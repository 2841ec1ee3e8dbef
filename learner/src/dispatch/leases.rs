//! Who works on which group. No I/O, and the time is an argument.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

pub type ActorId = u64;

pub struct Seat {
    pub threads: usize,
    pub working: usize,
    /// It missed a deadline, and gets no more leases until it finishes one.
    pub late: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Outstanding {
    pub actor: ActorId,
    pub group: usize,
    pub since: Instant,
    /// The actor has done its part, and the unroll is on its way.
    pub played: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Open,
    Leased(Outstanding),
    Delivered,
}

pub struct Leases {
    actors: BTreeMap<ActorId, Seat>,
    groups: Vec<Group>,
    /// For environments that cannot save their state: the actor that has each group's. A move costs its episodes.
    homes: Option<Vec<Option<ActorId>>>,
    least_patience: Duration,
    /// The longest that a lease took in the rollout before this one, and so far in this one.
    slowest: [Duration; 2],
}

impl Leases {
    pub fn new(groups: usize, least_patience: Duration, sticky: bool) -> Self {
        Self {
            actors: BTreeMap::new(),
            groups: vec![Group::Delivered; groups],
            homes: sticky.then(|| vec![None; groups]),
            least_patience,
            slowest: Default::default(),
        }
    }

    pub fn join(&mut self, actor: ActorId, threads: usize) {
        self.actors.insert(actor, Seat { threads, working: 0, late: false });
        self.settle();
    }

    pub fn leave(&mut self, gone: ActorId) {
        self.actors.remove(&gone);
        self.reopen(|actor, _| actor == gone);
        self.settle();
    }

    /// Evens out the groups over the threads of the actors that are on time, with as few moves as that takes.
    fn settle(&mut self) {
        let Some(homes) = &mut self.homes else { return };
        let seats = self.actors.iter().filter(|(_, seat)| !seat.late && seat.threads > 0);
        // Each actor's groups and threads.
        let mut loads: BTreeMap<_, _> = seats.map(|(&actor, seat)| (actor, (0, seat.threads))).collect();
        let threads: usize = loads.values().map(|(_, threads)| threads).sum();
        let turns = homes.len().div_ceil(threads.max(1));
        for home in homes.iter_mut() {
            let kept =
                home.and_then(|actor| loads.get_mut(&actor)).filter(|(groups, threads)| *groups < turns * threads);
            match kept {
                Some((groups, _)) => *groups += 1,
                None => *home = None,
            }
        }
        for home in homes.iter_mut().filter(|home| home.is_none()) {
            let least = loads.iter_mut().min_by_key(|(_, (groups, threads))| groups / threads);
            *home = least.map(|(&actor, (groups, _))| {
                *groups += 1;
                actor
            });
        }
    }

    /// Opens the undelivered groups that `pick` accepts, by actor and group.
    pub fn reopen(&mut self, pick: impl Fn(ActorId, usize) -> bool) {
        for group in &mut self.groups {
            if matches!(*group, Group::Leased(lease) if pick(lease.actor, lease.group)) {
                *group = Group::Open;
            }
        }
    }

    /// One of the actor's threads is free again, having played `group` of this rollout.
    pub fn finished(&mut self, actor: ActorId, group: Option<usize>, now: Instant) {
        let late = self.actors.get(&actor).is_some_and(|seat| seat.late);
        match group.and_then(|group| Some((group, self.groups.get_mut(group)?))) {
            Some((_, Group::Leased(lease))) => lease.played |= lease.actor == actor,
            // Past its deadline, but nobody has taken it over: its unroll is about to come.
            Some((group, state @ Group::Open)) if late => {
                *state = Group::Leased(Outstanding { actor, group, since: now, played: true })
            }
            _ => {}
        }
        let patience = self.patience();
        if let Some(seat) = self.actors.get_mut(&actor) {
            // Slow rather than stalled: the next rollout must allow for it.
            self.slowest[1] = self.slowest[1].max(if seat.late { patience } else { Duration::ZERO });
            seat.working = seat.working.saturating_sub(1);
            if std::mem::take(&mut seat.late) {
                self.settle();
            }
        }
    }

    pub fn start_rollout(&mut self) {
        self.groups.fill(Group::Open);
        self.slowest = [self.slowest[1], Duration::ZERO];
    }

    /// Whether this is the group's first result in the rollout.
    pub fn deliver(&mut self, group: usize, now: Instant) -> bool {
        let Some(state) = self.groups.get_mut(group) else { return false };
        if let Group::Leased(Outstanding { since, .. }) = *state {
            self.slowest[1] = self.slowest[1].max(now - since);
        }
        std::mem::replace(state, Group::Delivered) != Group::Delivered
    }

    /// Gives an open group to the actor with the smallest share of its threads at work, among those that may have it.
    pub fn assign(&mut self, now: Instant) -> Option<(ActorId, usize)> {
        let free = self.actors.iter_mut().filter(|(_, seat)| seat.working < seat.threads && !seat.late);
        let mut free: Vec<_> = free.collect();
        free.sort_by(|(_, a), (_, b)| (a.working * b.threads).cmp(&(b.working * a.threads)));
        let open = || (0..self.groups.len()).filter(|&group| self.groups[group] == Group::Open);
        open().next()?;
        let (actor, seat, group) = free.into_iter().find_map(|(&actor, seat)| {
            let group = open().find(|&group| self.homes.as_ref().is_none_or(|homes| homes[group] == Some(actor)))?;
            Some((actor, seat, group))
        })?;
        seat.working += 1;
        self.groups[group] = Group::Leased(Outstanding { actor, group, since: now, played: false });
        Some((actor, group))
    }

    pub fn seats(&self) -> impl Iterator<Item = (ActorId, &Seat)> {
        self.actors.iter().map(|(&actor, seat)| (actor, seat))
    }

    /// The lease that has been out longest.
    pub fn oldest(&self) -> Option<Outstanding> {
        let out =
            self.groups.iter().filter_map(|group| if let Group::Leased(lease) = group { Some(*lease) } else { None });
        out.min_by_key(|lease| lease.since)
    }

    fn patience(&self) -> Duration {
        self.least_patience.max(5 * self.slowest[0])
    }

    /// Opens the groups that are past their deadline, and returns who had them.
    pub fn expire(&mut self, now: Instant) -> Vec<(ActorId, usize)> {
        let patience = self.patience();
        let mut expired = Vec::new();
        for (index, group) in self.groups.iter_mut().enumerate() {
            if let Group::Leased(Outstanding { actor, since, played, .. }) = *group
                && now - since > patience
            {
                *group = Group::Open;
                self.actors.entry(actor).and_modify(|seat| seat.late |= !played && seat.working > 0);
                expired.push((actor, index));
            }
        }
        if !expired.is_empty() {
            self.settle();
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn started(groups: usize, threads: &[usize]) -> (Leases, Instant) {
        let mut leases = Leases::new(groups, SECOND, false);
        (0..).zip(threads).for_each(|(actor, &threads)| leases.join(actor, threads));
        leases.start_rollout();
        (leases, Instant::now())
    }

    fn assign_all(leases: &mut Leases, now: Instant) -> Vec<(ActorId, usize)> {
        std::iter::from_fn(|| leases.assign(now)).collect()
    }

    #[test]
    fn groups_spread_over_actors_and_the_rest_go_to_whoever_finishes() {
        let (mut leases, now) = started(5, &[2, 2]);
        assert_eq!(assign_all(&mut leases, now), [(0, 0), (1, 1), (0, 2), (1, 3)]);
        leases.finished(1, None, now);
        assert_eq!(assign_all(&mut leases, now), [(1, 4)]);
    }

    #[test]
    fn the_undelivered_groups_of_an_actor_that_leaves_are_leased_again() {
        let (mut leases, now) = started(2, &[2]);
        assign_all(&mut leases, now);
        assert!(leases.deliver(0, now));
        leases.leave(0);
        leases.join(1, 2);
        assert_eq!(assign_all(&mut leases, now), [(1, 1)]);
    }

    #[test]
    fn a_stalled_actor_costs_one_deadline_and_the_first_result_counts() {
        let (mut leases, now) = started(1, &[8, 1]);
        assert_eq!(assign_all(&mut leases, now), [(0, 0)]);
        assert_eq!(leases.expire(now + SECOND), []);
        let later = now + 2 * SECOND;
        assert_eq!(leases.expire(later), [(0, 0)]);
        assert_eq!(assign_all(&mut leases, later), [(1, 0)]);
        assert!(leases.deliver(0, later) && !leases.deliver(0, later) && !leases.deliver(9, later));
        leases.finished(1, None, now);
        leases.start_rollout();
        assert_eq!(assign_all(&mut leases, later), [(1, 0)]);
    }

    #[test]
    fn an_actor_that_is_only_slow_gets_more_time_in_the_next_rollout() {
        let (mut leases, now) = started(1, &[1]);
        assign_all(&mut leases, now);
        assert_eq!(leases.expire(now + 2 * SECOND), [(0, 0)]);
        leases.finished(0, Some(0), now + 2 * SECOND);
        assert_eq!(assign_all(&mut leases, now), [], "its unroll is not played again");
        leases.start_rollout();
        assign_all(&mut leases, now);
        assert_eq!(leases.expire(now + 4 * SECOND), []);
    }

    #[test]
    fn groups_that_cannot_travel_move_only_when_that_saves_time() {
        let (mut leases, now) = (Leases::new(4, SECOND, true), Instant::now());
        let play = |leases: &mut Leases| {
            let mut players = [0; 4];
            leases.start_rollout();
            while let Some((actor, group)) = leases.assign(now) {
                players[group] = actor;
                leases.finished(actor, None, now);
            }
            players
        };
        leases.join(1, 1);
        assert_eq!(play(&mut leases), [1, 1, 1, 1]);
        leases.join(2, 1);
        assert_eq!([play(&mut leases), play(&mut leases)], [[1, 1, 2, 2]; 2]);
        leases.join(3, 1);
        assert_eq!(play(&mut leases), [1, 1, 2, 2]);
        leases.leave(1);
        assert_eq!(play(&mut leases), [3, 3, 2, 2]);
        leases.start_rollout();
        assert_eq!(leases.assign(now), Some((2, 2)));
        leases.expire(now + 2 * SECOND);
        assert_eq!(play(&mut leases), [3, 3, 3, 3]);
    }

    #[test]
    fn a_lost_unroll_goes_back_to_the_only_actor() {
        let (mut leases, now) = started(1, &[1]);
        assign_all(&mut leases, now);
        leases.finished(0, None, now);
        leases.expire(now + 2 * SECOND);
        assert_eq!(assign_all(&mut leases, now), [(0, 0)]);
    }
}
