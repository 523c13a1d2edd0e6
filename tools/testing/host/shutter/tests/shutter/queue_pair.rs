// SPDX-License-Identifier: GPL-2.0

//! The reset sequence, on a model of a QP and its rings around real shutters.

use crate::word::{
    open_shutter,
    Shutter, //
};
use loom::{
    cell::Cell,
    sync::Mutex, //
};
use std::mem::take;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Reset,
    Ready,
    Error,
}

/// The adapter's side of one work queue.
struct Adapter {
    state: State,
    posted: u32,
    completed: u32,
}

pub(crate) struct WorkQueue {
    shutter: Shutter,
    adapter: Mutex<Adapter>,
    /// The ring's count of buffers that the adapter has. Only the shutter orders its uses.
    in_ring: Cell<u32>,
}

impl WorkQueue {
    pub(crate) fn ready() -> Self {
        Self {
            shutter: open_shutter(),
            adapter: Mutex::new(Adapter {
                state: State::Ready,
                posted: 0,
                completed: 0,
            }),
            in_ring: Cell::new(0),
        }
    }

    /// The verb, and the ring's bookkeeping after it.
    fn hand_over(&self, buffers: u32) {
        {
            let mut adapter = self.adapter.lock().unwrap();
            assert_eq!(adapter.state, State::Ready, "posted during a reset");
            adapter.posted += buffers;
        }
        self.in_ring.set(self.in_ring.get() + buffers);
    }

    pub(crate) fn post(&self, buffers: u32) {
        if let Ok(_permit) = self.shutter.enter() {
            self.hand_over(buffers);
        }
    }

    pub(crate) fn complete_one(&self) {
        let mut adapter = self.adapter.lock().unwrap();
        adapter.posted -= 1;
        adapter.completed += 1;
    }

    fn reap(&self) -> u32 {
        let completed = take(&mut self.adapter.lock().unwrap().completed);
        self.in_ring.set(self.in_ring.get() - completed);
        completed
    }

    pub(crate) fn completion_handler(&self) {
        if let Ok(_permit) = self.shutter.enter() {
            self.hand_over(self.reap());
        }
    }

    fn modify(&self, state: State) {
        let mut adapter = self.adapter.lock().unwrap();
        match state {
            State::Error => adapter.completed += take(&mut adapter.posted),
            State::Reset => assert_eq!(adapter.posted, 0, "reset with work outstanding"),
            State::Ready => assert_eq!(adapter.state, State::Reset),
        }
        adapter.state = state;
    }

    /// Returns how many buffers the drain got back.
    pub(crate) fn reset(&self) -> u32 {
        let proof = self.shutter.shut();
        self.modify(State::Error);
        let drained = self.reap();
        assert_eq!(self.in_ring.get(), 0, "a buffer never came back");
        self.modify(State::Reset);
        self.modify(State::Ready);
        proof.open().unwrap();
        drained
    }

    pub(crate) fn assert_ring_matches_adapter(&self) {
        let adapter = self.adapter.lock().unwrap();
        assert_eq!(self.in_ring.get(), adapter.posted + adapter.completed);
    }
}
