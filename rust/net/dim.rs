// SPDX-License-Identifier: GPL-2.0

//! Adaptive interrupt moderation, through the kernel's DIM library.
//!
//! C header: [`include/linux/dim.h`](srctree/include/linux/dim.h)

use ffi_bindings as bindings;
use kernel::{
    container_of,
    prelude::*,
    static_lock_class,
    sync::atomic::{
        atomic_store,
        Release, //
    },
    types::Opaque,
};

/// How long an interrupt is held back: the `usec` and `pkts` of `struct dim_cq_moder`. Zeros mean
/// not at all.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub struct Moderation {
    /// The longest delay, in microseconds.
    pub micros: u16,
    /// The number of completions that ends the delay early.
    pub frames: u16,
}

/// Which way packets go.
#[derive(Clone, Copy)]
pub enum Direction {
    /// RX: from the wire to the stack.
    Receive,
    /// TX: from the stack to the wire.
    Transmit,
}

#[pin_data(PinnedDrop)]
struct State {
    #[pin]
    raw: Opaque<bindings::dim>,
    direction: Direction,
    apply: KBox<dyn Fn(Moderation) + Send + Sync>,
}

impl State {
    /// # Safety
    ///
    /// Only the workqueue may call this, with the work of a `State`.
    unsafe extern "C" fn decided(work: *mut bindings::work_struct) {
        // SAFETY: Dropping the `State` waits for this work. The library queues it with a valid
        // profile, and leaves the profile alone until it is told to measure again.
        unsafe {
            let raw = container_of!(work, bindings::dim, work);
            let this = &*container_of!(Opaque::cast_from(raw), Self, raw);
            let profile = match this.direction {
                Direction::Receive => bindings::net_dim_get_rx_moderation,
                Direction::Transmit => bindings::net_dim_get_tx_moderation,
            };
            let choice = profile((*raw).mode, (*raw).profile_ix.into());
            (this.apply)(Moderation {
                micros: choice.usec,
                frames: choice.pkts,
            });
            let measure = bindings::dim_state_DIM_START_MEASURE as i8;
            atomic_store((&raw mut (*raw).state).cast(), measure, Release);
        }
    }
}

#[pinned_drop]
impl PinnedDrop for State {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The work is initialized, and nothing can queue it any more.
        unsafe { bindings::cancel_work_sync(&raw mut (*self.raw.get()).work) };
    }
}

/// A `struct dim`, which finds the moderation that suits a queue's traffic. Dropping it sleeps.
pub struct Adaptive {
    state: Pin<KBox<State>>,
    interrupts: u16,
}

// SAFETY: The library's state belongs to no thread, and the function is `Send`.
unsafe impl Send for Adaptive {}

impl Adaptive {
    /// Starts adapting. `apply` gets each new choice, and may sleep.
    pub fn new(
        direction: Direction,
        apply: impl Fn(Moderation) + Send + Sync + 'static,
    ) -> Result<Self> {
        let apply = KBox::new(apply, GFP_KERNEL)?;
        let state = pin_init!(State {
            direction,
            apply,
            // SAFETY: Zeros are the library's first state, and the lock class is static.
            raw <- Opaque::ffi_init(|raw: *mut bindings::dim| unsafe {
                raw.write_bytes(0, 1);
                bindings::init_work_with_key(
                    &raw mut (*raw).work,
                    Some(State::decided),
                    false,
                    c"Adaptive::work".as_char_ptr(),
                    static_lock_class!().as_ptr(),
                );
            }),
        });
        Ok(Self {
            state: KBox::pin_init(state, GFP_KERNEL)?,
            interrupts: 0,
        })
    }

    /// Takes the queue's running totals, once for each interrupt.
    pub fn sample(&mut self, packets: u64, bytes: u64) {
        self.interrupts = self.interrupts.wrapping_add(1);
        let mut sample = bindings::dim_sample::default();
        // SAFETY: The state is initialized, and `&mut self` makes us its only sampler.
        unsafe {
            bindings::dim_update_sample(self.interrupts, packets, bytes, &mut sample);
            bindings::net_dim(self.state.raw.get(), &sample);
        }
    }
}
