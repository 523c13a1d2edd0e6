// SPDX-License-Identifier: GPL-2.0

//! A gate that counts the operations in progress, and can be shut and opened again.
//!
//! An operation holds a [`Permit`] while it runs. [`Shutter::shut`] refuses new permits, sleeps
//! until the last one is gone, and returns a [`Shut`]: proof that no operation runs, for as long
//! as the proof lives.
//!
//! It is for a resource that a fast path uses and a slow path now and then takes away, such as a
//! queue pair that must not be posted to while it is reset.
//!
//! # Examples
//!
//! ```ignore
//! let shutter = Shutter::<W>::new();
//! shutter.shut().open()?;
//!
//! // The fast path, in any context.
//! if let Ok(_permit) = shutter.enter() {
//!     post_buffers();
//! }
//!
//! // The slow path, which may sleep.
//! let proof = shutter.shut();
//! reset_queue(&proof);
//! proof.open()?;
//! ```
//!
//! # Implementation
//!
//! The whole state is one atomic word, so every change is one indivisible step:
//!
//! | Bits    | Meaning                                        |
//! |---------|------------------------------------------------|
//! | 31      | Set while the shutter is shut.                 |
//! | 30 – 20 | Proofs that are alive or are being waited for. |
//! | 19 – 0  | Permits that are alive.                        |
//!
//! Leaking a permit makes [`Shutter::shut`] wait for ever, and leaking a proof keeps the shutter
//! shut for ever. Neither count wraps, so neither leak can make a proof untrue.
//!
//! The word comes from the environment, through [`Word`]. That lets a model checker run the very
//! source that the kernel does.

#![forbid(unsafe_code)]

use core::{
    marker::PhantomData,
    mem::ManuallyDrop, //
};

const OPEN_AND_IDLE: u32 = 0;
const ONE_PERMIT: u32 = 1;
const ONE_PROOF: u32 = 1 << 20;
const SHUT: u32 = 1 << 31;
const PERMITS: u32 = ONE_PROOF - ONE_PERMIT;
const PROOFS: u32 = SHUT - ONE_PROOF;

/// An atomic word that a thread can sleep on.
pub trait Word {
    /// Wakes the sleepers of a word, even if that word no longer exists.
    type Waker;

    /// Creates a word that holds `value`.
    fn new(value: u32) -> Self;

    /// Reads the word, with acquire ordering.
    fn load(&self) -> u32;

    /// Replaces `old` by `new`, with acquire and release ordering, or returns the value found.
    fn compare_exchange(&self, old: u32, new: u32) -> Result<(), u32>;

    /// Subtracts `value` and returns the previous value.
    ///
    /// Has release ordering, and is ordered before a later [`Word::wake_all`].
    fn fetch_sub(&self, value: u32) -> u32;

    /// Sleeps until `done` returns `true`, asking at the start and after each [`Word::wake_all`].
    fn sleep_until(&self, done: impl Fn() -> bool);

    /// Returns the waker of this word. Should cost nothing.
    fn waker(&self) -> Self::Waker;

    /// Wakes every thread that is in [`Word::sleep_until`], without touching the word.
    fn wake_all(waker: Self::Waker);
}

/// The shutter is shut, or has given out all of its 2²⁰ − 1 permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused;

/// The shutter stays shut, because another proof is alive or is being waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StillHeld;

/// The gate. See the [crate documentation](crate).
pub struct Shutter<W: Word> {
    word: W,
}

impl<W: Word> Shutter<W> {
    /// Creates a shutter that is shut. `shut().open()` opens it.
    pub fn new() -> Self {
        Self { word: W::new(SHUT) }
    }

    /// Starts an operation, which lasts until the permit is dropped.
    ///
    /// A refusal does not write to the word. Never sleeps, so any context may call it.
    #[inline]
    pub fn enter(&self) -> Result<Permit<'_, W>, Refused> {
        // Guessing the usual value saves a load. The acquire pairs with the release in
        // `Shut::open`: an operation sees all that was done while the shutter was shut.
        if let Err(found) = self.word.compare_exchange(OPEN_AND_IDLE, ONE_PERMIT) {
            self.enter_beside_others(found)?;
        }
        Ok(Permit {
            shutter: self,
            _not_send: PhantomData,
        })
    }

    #[cold]
    fn enter_beside_others(&self, mut seen: u32) -> Result<(), Refused> {
        // Proofs exist only while `SHUT` is set, so this tests for both shut and full.
        while seen < PERMITS {
            match self.word.compare_exchange(seen, seen + ONE_PERMIT) {
                Ok(()) => return Ok(()),
                Err(found) => seen = found,
            }
        }
        Err(Refused)
    }

    /// Refuses new permits, and sleeps until those that were given out are gone.
    ///
    /// The shutter may be shut already, and several threads may do this at once. A thread that
    /// itself holds a permit sleeps for ever.
    pub fn shut(&self) -> Shut<'_, W> {
        // The proof is counted before the wait, so that nobody can open the shutter meanwhile.
        self.update(|word| match word & PROOFS {
            PROOFS => word,
            _ => (word | SHUT) + ONE_PROOF,
        });
        // The acquire pairs with the release in `Permit::drop`: the holder of a proof sees all
        // that the operations did.
        self.word.sleep_until(|| self.word.load() & PERMITS == 0);
        Shut { shutter: self }
    }

    /// Applies `change` to the word in one step, and returns the new value.
    fn update(&self, change: impl Fn(u32) -> u32) -> u32 {
        let mut seen = self.word.load();
        loop {
            let new = change(seen);
            match self.word.compare_exchange(seen, new) {
                Ok(()) => return new,
                Err(found) => seen = found,
            }
        }
    }
}

impl<W: Word> Default for Shutter<W> {
    fn default() -> Self {
        Self::new()
    }
}

/// Permission to run one operation: while it lives, no [`Shut`] of the same shutter does.
///
/// It cannot be sent to another thread, which keeps it in the callback that took it.
#[must_use = "the operation ends when the permit is dropped"]
pub struct Permit<'a, W: Word> {
    shutter: &'a Shutter<W>,
    _not_send: PhantomData<*mut ()>,
}

impl<W: Word> Permit<'_, W> {
    /// Drops the permit, without the call that shared drop code can cost.
    #[inline(always)]
    pub fn leave(self) {
        ManuallyDrop::new(self).give_back();
    }

    #[inline(always)]
    fn give_back(&self) {
        // The subtraction lets `shut` return, and its caller may then free the shutter. So the
        // waker is fetched first, and nothing touches the shutter afterwards.
        let waker = self.shutter.word.waker();
        let before = self.shutter.word.fetch_sub(ONE_PERMIT);
        if before & (SHUT | PERMITS) == SHUT | ONE_PERMIT {
            W::wake_all(waker);
        }
    }
}

impl<W: Word> Drop for Permit<'_, W> {
    #[inline]
    fn drop(&mut self) {
        self.give_back();
    }
}

/// Proof that a shutter is shut and that none of its permits is alive.
///
/// It stays true for as long as it lives. Dropping it leaves the shutter shut.
pub struct Shut<'a, W: Word> {
    shutter: &'a Shutter<W>,
}

impl<W: Word> Shut<'_, W> {
    /// Gives up the proof, and opens the shutter if it was the only one.
    pub fn open(self) -> Result<(), StillHeld> {
        let this = ManuallyDrop::new(self);
        // One step for both outcomes, so that of two threads that open at once, one succeeds.
        let now = this.shutter.update(|word| match without_a_proof(word) {
            SHUT => OPEN_AND_IDLE,
            held => held,
        });
        match now {
            OPEN_AND_IDLE => Ok(()),
            _ => Err(StillHeld),
        }
    }
}

impl<W: Word> Drop for Shut<'_, W> {
    fn drop(&mut self) {
        self.shutter.update(without_a_proof);
    }
}

/// A count that has reached its limit may have missed some proofs, so it never comes down.
fn without_a_proof(word: u32) -> u32 {
    match word & PROOFS {
        PROOFS => word,
        _ => word - ONE_PROOF,
    }
}
