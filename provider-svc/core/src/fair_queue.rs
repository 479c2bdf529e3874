//! The order in which waiting work is served: by priority, then in turns between clients.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::caller::{Caller, Priority};

/// One turn in this many goes by arrival alone, so that no priority can starve another.
const ARRIVAL_TURN: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    priority: Priority,
    round: u64,
    arrival: u64,
}

#[derive(Default)]
struct Backlog {
    len: usize,
    /// The latest round taken at each priority.
    rounds: [u64; 3],
}

pub(crate) struct FairQueue<T> {
    items: BTreeMap<Position, (Arc<str>, T)>,
    by_arrival: BTreeMap<u64, Position>,
    backlogs: HashMap<Arc<str>, Backlog>,
    len_by_priority: [usize; 3],
    arrivals: u64,
    turns: u64,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            by_arrival: BTreeMap::new(),
            backlogs: HashMap::new(),
            len_by_priority: [0; 3],
            arrivals: 0,
            turns: 0,
        }
    }
}

impl<T> FairQueue<T> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn len_of(&self, client: &str) -> usize {
        self.backlogs.get(client).map_or(0, |backlog| backlog.len)
    }

    pub fn len_at(&self, priority: Priority) -> usize {
        self.len_by_priority[priority as usize]
    }

    /// A client's first item joins the round being served, and each further one the next round.
    pub fn push(&mut self, caller: &Caller, item: T) -> Position {
        let priority = caller.priority;
        let start = Position {
            priority,
            round: 0,
            arrival: 0,
        };
        let serving = (self.items.range(start..).next())
            .filter(|(first, _)| first.priority == priority)
            .map_or(0, |(first, _)| first.round);
        let backlog = self.backlogs.entry(caller.client.clone()).or_default();
        let round = &mut backlog.rounds[priority as usize];
        *round = serving.max(*round + 1);
        backlog.len += 1;
        self.len_by_priority[priority as usize] += 1;
        self.arrivals += 1;
        let position = Position {
            priority,
            round: *round,
            arrival: self.arrivals,
        };
        self.items.insert(position, (caller.client.clone(), item));
        self.by_arrival.insert(position.arrival, position);
        position
    }

    pub fn remove(&mut self, position: Position) {
        let Some((client, _)) = self.items.remove(&position) else {
            return;
        };
        self.by_arrival.remove(&position.arrival);
        self.len_by_priority[position.priority as usize] -= 1;
        if let Some(backlog) = self.backlogs.get_mut(&client) {
            backlog.len -= 1;
            if backlog.len == 0 {
                self.backlogs.remove(&client);
            }
        }
    }

    /// Every item, in the order of this turn.
    pub fn iter(&self) -> Box<dyn Iterator<Item = (Position, &T)> + '_> {
        if (self.turns + 1).is_multiple_of(ARRIVAL_TURN) {
            Box::new(self.by_arrival.values().map(|at| (*at, &self.items[at].1)))
        } else {
            Box::new(self.items.iter().map(|(at, (_, item))| (*at, item)))
        }
    }

    pub fn end_turn(&mut self) {
        self.turns += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queue: &mut FairQueue<char>, client: char, priority: Priority, count: usize) {
        let caller = Caller {
            client: client.to_string().into(),
            priority,
        };
        for _ in 0..count {
            queue.push(&caller, client);
        }
    }

    fn serve(queue: &mut FairQueue<char>, turns: usize) -> String {
        let mut served = String::new();
        for _ in 0..turns {
            let (position, &client) = queue.iter().next().unwrap();
            served.push(client);
            queue.remove(position);
            queue.end_turn();
        }
        served
    }

    #[test]
    fn a_late_client_does_not_wait_behind_a_backlog() {
        let mut queue = FairQueue::default();
        push(&mut queue, 'a', Priority::Normal, 100);
        assert_eq!(serve(&mut queue, 10), "aaaaaaaaaa");
        push(&mut queue, 'b', Priority::Normal, 2);
        assert_eq!(serve(&mut queue, 4), "abab");
    }

    #[test]
    fn joining_goes_first_but_starves_nothing() {
        let mut queue = FairQueue::default();
        push(&mut queue, 'r', Priority::Background, 1);
        push(&mut queue, 'j', Priority::Joining, 100);
        assert_eq!(serve(&mut queue, 6), "jjjjrj");
    }

    #[test]
    fn a_client_with_nothing_queued_leaves_no_state() {
        let mut queue = FairQueue::default();
        push(&mut queue, 'a', Priority::Normal, 3);
        assert_eq!(queue.len_of("a"), 3);
        serve(&mut queue, 3);
        assert!(queue.backlogs.is_empty() && queue.by_arrival.is_empty());
    }
}
