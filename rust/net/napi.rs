// SPDX-License-Identifier: GPL-2.0

//! NAPI: polling for completions in batches, in place of an interrupt for each.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::{
    Device,
    Rtnl, //
};
use core::{
    cell::UnsafeCell,
    mem,
    ptr, //
};
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    types::Opaque, //
};
use support::loan::{
    Lender,
    Loan, //
};

/// Proof that a `struct napi_struct` is being polled, and the budget of that poll.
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

    #[inline]
    pub(crate) fn features(&self) -> bindings::netdev_features_t {
        // SAFETY: An instance that is being polled has a device. Its features change
        // without a lock that we could take, and the core reads them in this way too.
        unsafe { ptr::read_volatile(&raw const (*(*self.napi).dev).features) }
    }

    /// Whether the admin has left GRO on.
    #[inline]
    pub fn has_gro(&self) -> bool {
        self.features() & bindings::NETIF_F_GRO != 0
    }
}

/// The source of a poller's interrupts.
pub trait Interrupt: Send + Sync + 'static {
    /// Arms the interrupt for the next event. Returns whether an event may have been missed. The
    /// next poll may already be running on another CPU.
    fn enable(&self) -> bool;
}

/// For a poller that arms its interrupts within the poll.
impl Interrupt for () {
    #[inline]
    fn enable(&self) -> bool {
        false
    }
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
/// While `napi` is enabled, both cells are filled, only the poll uses `poller`, and
/// nothing writes `interrupt`. Otherwise it is marked as scheduled, and only the
/// owning [`Napi`] uses them.
#[repr(C)]
struct Instance<P: Poller> {
    /// The first field, so that the poll can cast its pointer to the instance.
    napi: Opaque<bindings::napi_struct>,
    poller: UnsafeCell<Option<P>>,
    interrupt: UnsafeCell<Option<P::Interrupt>>,
    device: Device,
}

// SAFETY: The contents of the cells are `Send`, and the C structure is for any thread.
unsafe impl<P: Poller> Send for Instance<P> {}
// SAFETY: By the type invariants, the poller has one user at a time, and the interrupt is `Sync`.
unsafe impl<P: Poller> Sync for Instance<P> {}

impl<P: Poller> Instance<P> {
    /// # Safety
    ///
    /// Only the core may call this, as the poll of an `Instance<P>`.
    unsafe extern "C" fn poll(napi: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // SAFETY: Only `Napi::start` installs this function, on the first field of a `Self`.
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
        // SAFETY: Unless the instance is enabled, the core finds it scheduled already.
        unsafe { bindings::napi_schedule(self.napi.get()) };
    }

    /// Schedules a poll from process context, where nothing else would run the softirq soon.
    fn schedule_from_task(&self) {
        // SAFETY: Bottom halves are enabled again before this function returns.
        unsafe { bindings::local_bh_disable() };
        self.schedule();
        // SAFETY: This function has disabled bottom halves.
        unsafe { bindings::local_bh_enable() };
    }
}

/// A `struct napi_struct`, which owns its poller while it runs.
///
/// If it serves a pair of queues, the NAPI configuration that the admin sets outlasts
/// [`stop`](Self::stop). Starting and stopping sleep, and take the device's instance lock unless the
/// caller has it. So does dropping it, which waits for its [`Handle`]s, and takes RTNL if it is still
/// running.
///
/// # Invariants
///
/// If there is an `index`, the device has that queue in each direction. Exactly while `running`, the
/// instance is on the device's list, enabled, and tied to those queues. If an instance were listed
/// but disabled, the core would wait for ever when it ends the instance's thread.
pub struct Napi<P: Poller> {
    /// Declared first, so that every [`Handle`] is gone before `instance` is freed.
    handles: Lender<()>,
    instance: Lender<Instance<P>>,
    index: Option<u32>,
    running: bool,
}

impl<P: Poller> Napi<P> {
    /// Makes a stopped instance, of the default weight, for the queues `index` of `device`.
    pub fn new(device: &Device, index: usize) -> Result<Self> {
        if index >= device.max_queues().min(device.max_receive_queues()) {
            return Err(EINVAL);
        }
        let mut this = Self::without_queues(device)?;
        this.index = Some(index as u32);
        Ok(this)
    }

    /// Makes a stopped instance, of the default weight, that serves none of the queues of `device`.
    /// It can thus run beside the instances of a [lower](crate::lower) driver.
    #[inline(never)]
    pub fn without_queues(device: &Device) -> Result<Self> {
        let napi = bindings::napi_struct {
            // As when it is disabled, so that scheduling it does nothing.
            state: bindings::NAPIF_STATE_SCHED as c_ulong,
            ..Default::default()
        };
        let instance = Lender::new(Instance {
            napi: Opaque::new(napi),
            poller: UnsafeCell::new(None),
            interrupt: UnsafeCell::new(None),
            device: device.clone(),
        })?;
        Ok(Self {
            handles: Lender::new(())?,
            instance,
            index: None,
            running: false,
        })
    }

    /// Returns a handle with which an interrupt handler can schedule this instance.
    pub fn handle(&self) -> Handle {
        // INVARIANT: The loan is of the `Napi` that owns this `napi_struct`.
        Handle {
            napi: self.instance.napi.get(),
            _loan: Lender::lend(&self.handles),
        }
    }

    /// Tells netlink's readers, who hold RTNL, which instance serves the queues.
    fn tie_queues(&self, _rtnl: &Rtnl, tied: bool) {
        let Some(index) = self.index else {
            return;
        };
        let napi = match tied {
            true => self.instance.napi.get(),
            false => ptr::null_mut(),
        };
        for kind in [
            bindings::netdev_queue_type_NETDEV_QUEUE_TYPE_RX,
            bindings::netdev_queue_type_NETDEV_QUEUE_TYPE_TX,
        ] {
            let device = self.instance.device.as_raw();
            // SAFETY: The queue exists, and is untied before the instance is freed.
            unsafe { bindings::netif_queue_set_napi(device, index, kind, napi) };
        }
    }

    /// Starts polling `poller`, in place of any other. The first poll comes at
    /// once, and enables the interrupt.
    pub fn start(&mut self, rtnl: &Rtnl, poller: P, interrupt: P::Interrupt) {
        self.stop(rtnl);
        let (instance, napi) = (&*self.instance, self.instance.napi.get());
        // SAFETY: The instance is disabled, so the cells are ours. It stays in place until it is
        // deleted, the device has a configuration for each queue, and its instance lock is held.
        // Enabling the instance is ordered after filling the cells.
        instance.device.with_instance_lock(rtnl, || unsafe {
            let device = instance.device.as_raw();
            let poll: Option<unsafe extern "C" fn(_, _) -> _> = Some(Instance::<P>::poll);
            *instance.poller.get() = Some(poller);
            *instance.interrupt.get() = Some(interrupt);
            match self.index {
                Some(index) => {
                    bindings::netif_napi_add_config_locked(device, napi, poll, index as c_int)
                }
                None => bindings::netif_napi_add_locked(device, napi, poll),
            }
            bindings::napi_enable_locked(napi);
        });
        self.running = true;
        self.tie_queues(rtnl, true);
        instance.schedule_from_task();
    }

    /// Waits for a running poll, and takes the poller back, if there is one.
    pub fn stop(&mut self, rtnl: &Rtnl) -> Option<P> {
        if !mem::take(&mut self.running) {
            return None;
        }
        self.tie_queues(rtnl, false);
        // SAFETY: The instance is enabled. Once it is deleted, and the tail of
        // its last poll has had a grace period to end, the cells are ours.
        unsafe {
            let napi = self.instance.napi.get();
            self.instance.device.with_instance_lock(rtnl, || {
                bindings::napi_disable_locked(napi);
                bindings::__netif_napi_del_locked(napi);
            });
            bindings::synchronize_net();
            // The tail of the last poll, or a busy poller, may have started the timer once more.
            bindings::hrtimer_cancel(&raw mut (*napi).timer);
            *self.instance.interrupt.get() = None;
            (*self.instance.poller.get()).take()
        }
    }
}

impl<P: Poller> Drop for Napi<P> {
    fn drop(&mut self) {
        if self.running {
            self.stop(&Rtnl::lock());
        }
    }
}

/// Schedules a [`Napi`], whatever it polls. Wraps a pointer to its `struct napi_struct`.
///
/// A handle can be cloned and dropped in any context.
///
/// # Invariants
///
/// `napi` belongs to the [`Napi`] that lent `_loan`, which frees it only once the loan is back.
#[derive(Clone)]
pub struct Handle {
    napi: *mut bindings::napi_struct,
    _loan: Loan<()>,
}

// SAFETY: A `napi_struct` can be scheduled from any thread, and a `Loan<()>` is `Send`.
unsafe impl Send for Handle {}
// SAFETY: `napi_schedule` changes the state of the instance atomically, so calls may race.
unsafe impl Sync for Handle {}

impl Handle {
    /// Schedules a poll, unless the instance is stopped. For interrupt handlers, and code that
    /// runs with bottom halves disabled.
    #[inline]
    pub fn schedule(&self) {
        // SAFETY: By the type invariants, `napi` is allocated. A stopped instance is marked as
        // scheduled already, so the core leaves it alone.
        unsafe { bindings::napi_schedule(self.napi) };
    }
}
