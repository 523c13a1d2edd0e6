// SPDX-License-Identifier: GPL-2.0

//! NAPI: polling for completions in batches, in place of an interrupt for each.

use crate::Device;
use core::cell::UnsafeCell;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    types::Opaque, //
};
use support::loan::{
    Lender,
    Loan, //
};

/// Proof that a NAPI instance is being polled.
pub struct Context {
    pub(crate) napi: *mut bindings::napi_struct,
    pub(crate) budget: c_int,
}

impl Context {
    /// How many packets this poll may receive. It is zero under netpoll, which
    /// only wants sent packets freed.
    #[inline]
    pub fn budget(&self) -> usize {
        self.budget as usize
    }
}

/// The source of a poller's interrupts.
pub trait Interrupt: Send + Sync + 'static {
    /// Asks for an interrupt at the next event. Returns whether one may have
    /// been missed. The next poll may already be running on another CPU.
    fn enable(&self) -> bool;
}

/// What a NAPI instance polls. Runs in softirq context, one poll at a time.
pub trait Poller: Send + 'static {
    /// What brings the next poll once this one has run out of work.
    type Interrupt: Interrupt;

    /// Returns how much work was done: the whole budget, to be polled again.
    fn poll(&mut self, context: &Context) -> usize;
}

/// # Invariants
///
/// `napi` has been added to `_device`. While it is enabled, both cells are
/// filled, only the poll uses `poller`, and nothing writes `interrupt`. While it
/// is disabled, only the owning [`Napi`] uses them.
#[repr(C)]
#[pin_data(PinnedDrop)]
struct Instance<P: Poller> {
    /// First, so that the poll can get from it to the rest.
    #[pin]
    napi: Opaque<bindings::napi_struct>,
    poller: UnsafeCell<Option<P>>,
    interrupt: UnsafeCell<Option<P::Interrupt>>,
    _device: Device,
}

// SAFETY: The contents of the cells are `Send`, and the C structure is for any thread.
unsafe impl<P: Poller> Send for Instance<P> {}
// SAFETY: By the invariant the poller has one user at a time, and the interrupt is `Sync`.
unsafe impl<P: Poller> Sync for Instance<P> {}

impl<P: Poller> Instance<P> {
    /// # Safety
    ///
    /// Only the core may call this, as the poll of an `Instance<P>`.
    unsafe extern "C" fn poll(napi: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // SAFETY: Only `Napi::new` installs this function, on the first field of a `Self`.
        let this = unsafe { &*napi.cast::<Self>() };
        let context = Context { napi, budget };
        // SAFETY: The core polls an enabled instance on one CPU at a time, until
        // `napi_complete_done`. The borrow ends before that.
        let poller = unsafe { &mut *this.poller.get() };
        let done = poller.as_mut().map_or(0, |poller| poller.poll(&context));
        if done >= context.budget() {
            return budget;
        }
        // SAFETY: This is the instance's poll, and it has not used up its budget.
        if unsafe { bindings::napi_complete_done(napi, done as c_int) } {
            // SAFETY: `napi_disable` may have returned by now, but `stop` then
            // waits for a grace period, and polls run with bottom halves off.
            let interrupt = unsafe { &*this.interrupt.get() };
            if interrupt.as_ref().is_some_and(Interrupt::enable) {
                this.schedule();
            }
        }
        done as c_int
    }

    #[inline]
    fn schedule(&self) {
        // SAFETY: The instance has been added. If it is disabled, nothing happens.
        unsafe { bindings::napi_schedule(self.napi.get()) };
    }

    /// For process context, where nothing else would run the softirq soon.
    fn schedule_from_task(&self) {
        // SAFETY: Paired with the call below.
        unsafe { bindings::local_bh_disable() };
        self.schedule();
        // SAFETY: Paired with the call above.
        unsafe { bindings::local_bh_enable() };
    }
}

#[pinned_drop]
impl<P: Poller> PinnedDrop for Instance<P> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The instance has been added, and its `Napi` has disabled it.
        unsafe { bindings::netif_napi_del(self.napi.get()) };
    }
}

/// A NAPI instance, which owns its poller while it runs.
///
/// All methods sleep and take the device's instance lock. So does dropping it,
/// which also waits for its [`Scheduler`]s.
pub struct Napi<P: Poller> {
    instance: Lender<Instance<P>>,
    running: bool,
}

impl<P: Poller> Napi<P> {
    /// Adds a stopped instance, of the default weight, to `device`.
    pub fn new(device: &Device) -> Result<Self> {
        let instance = Lender::pin_init(pin_init!(Instance::<P> {
            poller: UnsafeCell::new(None),
            interrupt: UnsafeCell::new(None),
            _device: device.clone(),
            napi <- Opaque::ffi_init(|napi: *mut bindings::napi_struct| {
                // SAFETY: The core wants a zeroed structure, which stays in place
                // until it is deleted. It starts out disabled.
                unsafe {
                    napi.write_bytes(0, 1);
                    bindings::netif_napi_add(device.as_raw(), napi, Some(Instance::<P>::poll));
                }
            }),
        }))?;
        Ok(Self {
            instance,
            running: false,
        })
    }

    /// A handle for an interrupt handler.
    pub fn scheduler(&self) -> Scheduler<P> {
        Scheduler(Lender::lend(&self.instance))
    }

    /// Starts polling `poller`, in place of any other. The first poll comes at
    /// once, and enables the interrupt.
    pub fn start(&mut self, poller: P, interrupt: P::Interrupt) {
        self.stop();
        // SAFETY: The instance is disabled, so the cells are ours. Enabling it
        // is ordered after filling them.
        unsafe {
            *self.instance.poller.get() = Some(poller);
            *self.instance.interrupt.get() = Some(interrupt);
            bindings::napi_enable(self.instance.napi.get());
        }
        self.running = true;
        self.instance.schedule_from_task();
    }

    /// Waits for a running poll, and takes the poller back, if there is one.
    pub fn stop(&mut self) -> Option<P> {
        if !core::mem::take(&mut self.running) {
            return None;
        }
        // SAFETY: The instance is enabled. Once it is disabled, and the tail of
        // its last poll has had a grace period to end, the cells are ours.
        unsafe {
            bindings::napi_disable(self.instance.napi.get());
            bindings::synchronize_net();
            *self.instance.interrupt.get() = None;
            (*self.instance.poller.get()).take()
        }
    }
}

impl<P: Poller> Drop for Napi<P> {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Asks for polls of a [`Napi`].
pub struct Scheduler<P: Poller>(Loan<Instance<P>>);

impl<P: Poller> Clone for Scheduler<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Poller> Scheduler<P> {
    /// Asks for a poll, unless the instance is stopped. For interrupt handlers,
    /// and code that has bottom halves off.
    #[inline]
    pub fn schedule(&self) {
        self.0.schedule();
    }
}
