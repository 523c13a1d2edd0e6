// SPDX-License-Identifier: GPL-2.0

//! Leaked permits and proofs. These take too many steps for loom, and need only one thread.

use shutter::{
    Refused,
    StillHeld,
    Word, //
};
use std::{
    cell::Cell,
    iter,
    mem::forget, //
};

struct PlainWord(Cell<u32>);

type Shutter = shutter::Shutter<PlainWord>;

impl Word for PlainWord {
    type Waker = ();

    fn new(value: u32) -> Self {
        Self(Cell::new(value))
    }

    fn load(&self) -> u32 {
        self.0.get()
    }

    fn compare_exchange(&self, old: u32, new: u32) -> Result<(), u32> {
        if self.0.get() != old {
            return Err(self.0.get());
        }
        self.0.set(new);
        Ok(())
    }

    fn fetch_sub(&self, value: u32) -> u32 {
        self.0.replace(self.0.get() - value)
    }

    fn sleep_until(&self, done: impl Fn() -> bool) {
        assert!(done(), "would sleep for ever");
    }

    fn waker(&self) {}

    fn wake_all((): ()) {}
}

#[test]
#[should_panic(expected = "would sleep for ever")]
fn leaked_permits_never_add_up_to_a_proof() {
    let shutter = Shutter::new();
    shutter.shut().open().unwrap();
    for _ in 0..1 << 20 {
        forget(shutter.enter());
    }
    shutter.shut();
}

#[test]
fn a_full_shutter_refuses_until_a_permit_is_back() {
    let shutter = Shutter::new();
    shutter.shut().open().unwrap();
    let mut permits: Vec<_> = iter::from_fn(|| shutter.enter().ok()).collect();
    assert_eq!(permits.len(), (1 << 20) - 1);
    permits.pop();
    assert!(shutter.enter().is_ok());
}

#[test]
fn no_number_of_proofs_lets_it_open_under_one() {
    for count in [1, 2045, 2046, 2047, 2048, 4096] {
        let shutter = Shutter::new();
        let _kept = shutter.shut();
        let others: Vec<_> = (0..count).map(|_| shutter.shut()).collect();
        for proof in others {
            assert_eq!(proof.open(), Err(StillHeld));
            assert_eq!(shutter.enter().err(), Some(Refused));
        }
    }
}
