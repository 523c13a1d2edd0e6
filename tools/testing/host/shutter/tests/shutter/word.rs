// SPDX-License-Identifier: GPL-2.0

//! The shutter's word under loom, with no more ordering than [`Word`] promises.

use loom::{
    cell::Cell,
    model,
    sync::{
        atomic::{
            AtomicU32,
            Ordering, //
        },
        Condvar,
        Mutex, //
    },
    thread::{
        self,
        JoinHandle, //
    }, //
};
use shutter::Word;
use std::{
    cell::RefCell,
    rc::Rc, //
};

pub(crate) type Shutter = shutter::Shutter<LoomWord>;

/// What lives outside the shutter: the kernel's wait queue, and the test's instruments.
///
/// Loom's threads take turns on one real thread, so `Rc` and `std`'s cells will do, and add no
/// ordering that could hide a fault.
#[derive(Default)]
pub(crate) struct Surroundings {
    lock: Mutex<()>,
    sleepers: Condvar,
    /// Stands for the shutter's memory: each use reads it, and freeing writes it.
    freed: Cell<bool>,
    writes: std::cell::Cell<u32>,
}

thread_local! {
    static NEWEST: RefCell<std::rc::Weak<Surroundings>> = RefCell::default();
}

impl Surroundings {
    pub(crate) fn of_newest_shutter() -> Rc<Self> {
        NEWEST.with_borrow(|newest| newest.upgrade().unwrap())
    }

    pub(crate) fn free_the_shutter(&self) {
        self.freed.set(true);
    }

    /// Returns how often the word has been written to.
    pub(crate) fn writes(&self) -> u32 {
        self.writes.get()
    }

    fn count_write(&self) {
        self.writes.set(self.writes.get() + 1);
    }
}

pub(crate) struct LoomWord {
    value: AtomicU32,
    surroundings: Rc<Surroundings>,
}

impl LoomWord {
    fn touch(&self) -> &AtomicU32 {
        assert!(!self.surroundings.freed.get(), "used after it was freed");
        &self.value
    }
}

impl Word for LoomWord {
    type Waker = Rc<Surroundings>;

    fn new(value: u32) -> Self {
        let surroundings = Rc::default();
        NEWEST.set(Rc::downgrade(&surroundings));
        Self {
            value: AtomicU32::new(value),
            surroundings,
        }
    }

    fn load(&self) -> u32 {
        self.touch().load(Ordering::Acquire)
    }

    fn compare_exchange(&self, old: u32, new: u32) -> Result<(), u32> {
        self.touch()
            .compare_exchange(old, new, Ordering::AcqRel, Ordering::Relaxed)
            .map(|_| self.surroundings.count_write())
    }

    fn fetch_sub(&self, value: u32) -> u32 {
        self.surroundings.count_write();
        self.touch().fetch_sub(value, Ordering::Release)
    }

    fn sleep_until(&self, done: impl Fn() -> bool) {
        // As `wait_var_event` does, ask once without the wait queue's lock and its ordering.
        if done() {
            return;
        }
        let mut guard = self.surroundings.lock.lock().unwrap();
        while !done() {
            guard = self.surroundings.sleepers.wait(guard).unwrap();
        }
    }

    fn waker(&self) -> Self::Waker {
        self.touch();
        self.surroundings.clone()
    }

    fn wake_all(waker: Self::Waker) {
        let _guard = waker.lock.lock().unwrap();
        waker.sleepers.notify_all();
    }
}

pub(crate) fn open_shutter() -> Shutter {
    let shutter = Shutter::new();
    shutter.shut().open().unwrap();
    shutter
}

/// Runs `body` on `shared` in a new thread.
pub(crate) fn spawn<T: 'static, R: 'static>(
    shared: &Rc<T>,
    body: impl FnOnce(&T) -> R + 'static,
) -> JoinHandle<R> {
    let shared = shared.clone();
    thread::spawn(move || body(&shared))
}

/// Three threads have too many orders, so try those with at most three preemptions.
pub(crate) fn model_of_three_threads(scenario: fn()) {
    let mut builder = model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(scenario);
}
