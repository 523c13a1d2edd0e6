// SPDX-License-Identifier: GPL-2.0

//! A breadth-first search of every order of events, to a given depth.

use std::{
    collections::HashSet,
    fmt::Debug,
    hash::Hash,
    panic::{
        catch_unwind,
        AssertUnwindSafe, //
    },
    rc::Rc,
};

/// A state machine with its surroundings. It panics when an invariant is broken.
pub(crate) trait System: Clone + Debug + Eq + Hash {
    type Event: Copy + Debug;

    /// What can happen next.
    fn events(&self) -> Vec<Self::Event>;

    fn apply(&mut self, event: Self::Event);

    /// Checks what must follow from this state once faults stop.
    fn check_future(&self);

    /// Follows one order of events, which `choices` pick among those `allowed`.
    fn walk(mut self, choices: &[usize], allowed: fn(&Self::Event) -> bool) {
        for choice in choices {
            let mut events = self.events();
            events.retain(allowed);
            if events.is_empty() {
                return;
            }
            self.apply(events[choice % events.len()]);
            self.check_future();
        }
    }
}

/// Returns every state within `depth` events of `start`. A failure names a shortest way to it.
pub(crate) fn explore<S: System>(start: S, depth: usize) -> HashSet<Rc<S>> {
    let start = Rc::new(start);
    let mut seen = HashSet::from([start.clone()]);
    let mut frontier = vec![(start, Vec::new())];
    for _ in 0..depth {
        for (state, history) in std::mem::take(&mut frontier) {
            for event in state.events() {
                let visit = AssertUnwindSafe(|| {
                    let mut next = S::clone(&state);
                    next.apply(event);
                    if !seen.contains(&next) {
                        next.check_future();
                        let next = Rc::new(next);
                        seen.insert(next.clone());
                        frontier.push((next, [&history[..], &[event]].concat()));
                    }
                });
                assert!(catch_unwind(visit).is_ok(), "{history:?}, then {event:?}");
            }
        }
    }
    println!("{} states within {depth} events", seen.len());
    seen
}
