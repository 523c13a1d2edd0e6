// SPDX-License-Identifier: GPL-2.0

//! An adapter's interrupt line.
//!
//! An `irq_work` queued by a post would interrupt that very post, so an immediate interrupt is
//! queued from a tasklet. That also lets NAPI run between two interrupts, and moves a flood to
//! `ksoftirqd`. (A BH work item would not: its worker runs requeued items back to back.)

use super::bindings as c;
use kernel::{
    container_of,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

pub(crate) trait InterruptHandler: Send + Sync + 'static {
    /// Runs in hard interrupt context, possibly on two CPUs at once.
    fn handle(&self);
}

/// An [`Interrupt`] without its handler's type, so that its owner need not know the handler.
pub(crate) trait IrqLine: Send + Sync {
    /// Has the handler run after `delay_us`. Any context.
    fn raise(&self, delay_us: u32);
}

/// Runs `H` in hard interrupt context on request. Dropping it sleeps, until `H` has stopped
/// running.
///
/// # Invariants
///
/// The three C objects are initialised with the callbacks below.
#[pin_data(PinnedDrop)]
pub(crate) struct Interrupt<H: InterruptHandler> {
    #[pin]
    tasklet: Opaque<c::tasklet_struct>,
    #[pin]
    work: Opaque<c::irq_work>,
    #[pin]
    timer: Opaque<c::hrtimer>,
    handler: H,
}

// SAFETY: The C objects synchronise their own use and belong to no thread; `H` is `Send`.
unsafe impl<H: InterruptHandler> Send for Interrupt<H> {}
// SAFETY: The C objects synchronise their own use; `H` is `Sync`.
unsafe impl<H: InterruptHandler> Sync for Interrupt<H> {}

impl<H: InterruptHandler> Interrupt<H> {
    /// An `Arc` pins the value and, unlike a pinned `KBox`, coerces to a trait object.
    pub(crate) fn new(handler: H) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            tasklet <- Opaque::ffi_init(|slot| unsafe {
                c::tasklet_setup(slot, Some(Self::on_tasklet))
            }),
            // SAFETY: `slot` is valid for writes, and pinned.
            work <- Opaque::ffi_init(|slot| unsafe {
                c::init_irq_work(slot, Some(Self::on_work))
            }),
            // SAFETY: `slot` is valid for writes, and pinned.
            timer <- Opaque::ffi_init(|slot| unsafe {
                c::hrtimer_prepare(slot, Some(Self::on_timer))
            }),
            handler,
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// `tasklet` must be that field of a live `Self`.
    unsafe extern "C" fn on_tasklet(tasklet: *mut c::tasklet_struct) {
        // SAFETY: The caller passes the `tasklet` of a live `Self`. `drop` waits for the work after
        // the tasklet, so the work cannot outlive `Self`.
        unsafe {
            let this = container_of!(Opaque::cast_from(tasklet), Self, tasklet);
            c::irq_work_queue((*this).work.get());
        }
    }

    /// # Safety
    ///
    /// `work` must be that field of a live `Self`.
    unsafe extern "C" fn on_work(work: *mut c::irq_work) {
        // SAFETY: The caller passes the `work` field of a live `Self`.
        unsafe { &(*container_of!(Opaque::cast_from(work), Self, work)).handler }.handle();
    }

    /// # Safety
    ///
    /// `timer` must be that field of a live `Self`.
    unsafe extern "C" fn on_timer(timer: *mut c::hrtimer) -> c::hrtimer_restart {
        // SAFETY: The caller passes the `timer` field of a live `Self`.
        unsafe { &(*container_of!(Opaque::cast_from(timer), Self, timer)).handler }.handle();
        c::hrtimer_restart::HRTIMER_NORESTART
    }
}

impl<H: InterruptHandler> IrqLine for Interrupt<H> {
    fn raise(&self, delay_us: u32) {
        if delay_us == 0 {
            // SAFETY: The tasklet is initialised, and `drop` waits for it.
            unsafe { c::tasklet_schedule(self.tasklet.get()) };
        } else {
            // SAFETY: The timer is initialised, and `drop` cancels it.
            unsafe { c::hrtimer_start(self.timer.get(), delay_us) };
        }
    }
}

#[pinned_drop]
impl<H: InterruptHandler> PinnedDrop for Interrupt<H> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: All three are initialised. Nobody can call `raise` any more, so once the
        // tasklet has ended nothing queues the work either.
        unsafe {
            c::tasklet_kill(self.tasklet.get());
            c::irq_work_sync(self.work.get());
            c::hrtimer_cancel(self.timer.get());
        }
    }
}
