// SPDX-License-Identifier: GPL-2.0

//! Deferred work that can be stopped.
//!
//! A [`Waker`] asks for a handler to run, and a [`Worker`] owns that handler. They are separate so
//! that the waker can be stored in the very object that the handler works on. A pending run holds
//! no reference, so nothing is left behind once the worker is dropped.
//!
//! Drop the worker first, then the wakers, then the [`Queue`].
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

use crate::{
    bindings,
    loan::{
        Lender,
        Loan, //
    }, //
};
use core::{
    cell::UnsafeCell,
    ptr::NonNull, //
};
use kernel::{
    container_of,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Full,
            Relaxed, //
        },
        Arc,
        LockClassKey, //
    },
    time::{
        msecs_to_jiffies,
        Delta, //
    },
    types::Opaque, //
};

/// # Invariants
///
/// The pointer is a live workqueue, which this value owns.
struct RawQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may destroy a workqueue.
unsafe impl Send for RawQueue {}

// SAFETY: A workqueue does its own locking.
unsafe impl Sync for RawQueue {}

impl Drop for RawQueue {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, the workqueue is live and nobody else destroys it.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

/// An unbound workqueue. Dropping it **sleeps** until its [`Waker`]s and [`Worker`]s are gone.
///
/// Wraps [`struct workqueue_struct`](srctree/include/linux/workqueue.h).
pub struct Queue(Lender<RawQueue>);

impl Queue {
    /// Creates a queue. May sleep.
    ///
    /// With `reclaim`, it makes progress even when no memory is free (`WQ_MEM_RECLAIM`). Its
    /// handlers must then not wait for anything that lacks this guarantee.
    pub fn new(name: &'static CStr, reclaim: bool) -> Result<Self> {
        let mut flags = bindings::wq_flags_WQ_UNBOUND;
        if reclaim {
            flags |= bindings::wq_flags_WQ_MEM_RECLAIM;
        }
        // SAFETY: `name` is a C string.
        let queue = unsafe { bindings::alloc_named_workqueue(name.as_char_ptr(), flags) };
        // INVARIANT: The workqueue was just created.
        Lender::new(RawQueue(NonNull::new(queue).ok_or(ENOMEM)?)).map(Self)
    }
}

/// No worker has started, and no wake has come.
const UNSTARTED: u32 = 0;
/// No worker has started, and the one that does owes a run.
const WOKEN_EARLY: u32 = 1;
/// A worker has started. It may have stopped since.
const STARTED: u32 = 2;

type Handler = KBox<dyn FnMut() + Send>;

/// A work item, with the timer that delays it and the handler that it runs.
///
/// It is not a `delayed_work`, whose timer can be set or left alone, but has no operation that only
/// ever brings it forward.
///
/// # Invariants
///
/// - `work` and `timer` are initialised. They are pending or running only while a [`Worker`] holds
///   the item: neither is armed before `phase` is [`STARTED`], and the worker's drop disables both
///   for good. So the last reference has nothing to cancel, and may go in any context.
/// - `handler` belongs to the thread that set `claimed` until `phase` is [`STARTED`], then to the
///   work function until `work` is disabled, and then to the worker's drop.
#[pin_data]
struct Item {
    #[pin]
    work: Opaque<bindings::work_struct>,
    #[pin]
    timer: Opaque<bindings::timer_list>,
    phase: Atomic<u32>,
    claimed: AtomicFlag,
    handler: UnsafeCell<Option<Handler>>,
    queue: Loan<RawQueue>,
}

// SAFETY: The handler is `Send`, and work items and timers belong to no thread.
unsafe impl Send for Item {}

// SAFETY: The C side locks `work` and `timer`. By the type invariants, `handler` has one user at a
// time.
unsafe impl Sync for Item {}

impl Item {
    /// Returns `true` if no worker has started yet, having made sure that one will run at once.
    #[inline]
    fn defer_to_start(&self) -> bool {
        let mut seen = self.phase.load(Acquire);
        while seen != STARTED {
            // Writes even over `WOKEN_EARLY`, to pair with the exchange in `Worker::start`: the
            // first run then sees what this thread did before the wake.
            match self.phase.cmpxchg(seen, WOKEN_EARLY, Full) {
                Ok(_) => return true,
                Err(_) => seen = self.phase.load(Acquire),
            }
        }
        false
    }

    #[inline]
    fn wake(&self) {
        if self.defer_to_start() {
            return;
        }
        // SAFETY: The loan keeps the queue alive. `work` is initialised, and a worker has started,
        // so by the type invariants it is either disabled or will be before it is freed.
        unsafe {
            bindings::queue_work_on(
                bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int,
                self.queue.0.as_ptr(),
                self.work.get(),
            )
        };
    }

    /// # Safety
    ///
    /// Only the workqueue may call this, with the `work` of an [`Item`].
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: `work` is in an item, which by the type invariants a worker keeps alive.
        let item = unsafe { &*container_of!(Opaque::cast_from(work), Self, work) };
        // SAFETY: By the type invariants the handler belongs to this function, and a workqueue
        // never runs an item concurrently with itself.
        if let Some(handler) = unsafe { &mut *item.handler.get() } {
            handler();
        }
    }

    /// # Safety
    ///
    /// Only the timer core may call this, with the `timer` of an [`Item`].
    unsafe extern "C" fn expire(timer: *mut bindings::timer_list) {
        // SAFETY: `timer` is in an item, which by the type invariants a worker keeps alive.
        unsafe { &*container_of!(Opaque::cast_from(timer), Self, timer) }.wake();
    }
}

/// Creates a [`Waker`] on a [`Queue`], with a lock class of its own.
///
/// Lockdep then keeps the locks that its handler takes apart from those of other handlers.
#[macro_export]
macro_rules! new_waker {
    ($queue:expr $(, $name:literal)? $(,)?) => {
        $crate::work::Waker::with_class(
            $queue,
            ::kernel::optional_name!($($name)?),
            ::kernel::static_lock_class!(),
        )
    };
}
pub use new_waker;

/// Asks for the handler of a [`Worker`] to run. May be used, cloned and dropped in any context.
///
/// Wakes merge: one run serves all that came before it began, and sees what was done before them.
///
/// Refers to a [`struct work_struct`](srctree/include/linux/workqueue_types.h) and a
/// [`struct timer_list`](srctree/include/linux/timer_types.h).
#[derive(Clone)]
pub struct Waker(Arc<Item>);

impl Waker {
    /// Creates a waker in the given lock class. May sleep.
    pub fn with_class(
        queue: &Queue,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> Result<Self> {
        // INVARIANT: `work` and `timer` are initialised and idle.
        let item = pin_init!(Item {
            // SAFETY: `slot` is valid for writes, and `name` and `key` live for ever.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::init_work_with_key(
                    slot,
                    Some(Item::run),
                    false,
                    name.as_char_ptr(),
                    key.as_ptr(),
                )
            }),
            // SAFETY: `slot` is valid for writes, and the name and the key live for ever.
            timer <- Opaque::ffi_init(|slot| unsafe {
                bindings::timer_init_key(
                    slot,
                    Some(Item::expire),
                    0,
                    c"Waker::timer".as_char_ptr(),
                    static_lock_class!().as_ptr(),
                )
            }),
            phase: Atomic::new(UNSTARTED),
            claimed: AtomicFlag::new(false),
            handler: UnsafeCell::new(None),
            queue: Lender::lend(&queue.0),
        });
        Arc::pin_init(item, GFP_KERNEL).map(Self)
    }

    /// Runs the handler as soon as possible. A run set by [`Waker::wake_after`] still follows.
    #[inline]
    pub fn wake(&self) {
        self.0.wake();
    }

    /// Runs the handler after `delay` at the latest, as closely as the timer wheel allows.
    ///
    /// Only the earliest deadline is kept, so a handler that finds it has run early must ask
    /// again. A deadline that is set before the worker starts is served at the start.
    pub fn wake_after(&self, delay: Delta) {
        if delay <= Delta::ZERO {
            return self.wake();
        }
        if self.0.defer_to_start() {
            return;
        }
        // Anything above `i32::MAX` would mean "never".
        let milliseconds = i32::try_from(delay.as_millis_ceil()).unwrap_or(i32::MAX);
        let delay = msecs_to_jiffies(milliseconds.unsigned_abs());
        // `timer_reduce` may return at once, having only read an earlier deadline. The run at that
        // deadline must still see what this thread did before.
        kernel::sync::barrier::smp_mb(Full);
        // SAFETY: `timer` is initialised, and a worker has started, so by the invariants of `Item`
        // it is either shut down or will be before it is freed.
        unsafe { bindings::timer_reduce_from_now(self.0.timer.get(), delay) };
    }
}

/// The owner of a handler.
///
/// Dropping it **sleeps** until a running handler has returned, so the dropping thread must not
/// be that handler, nor hold a lock that it takes. Later wakes do nothing.
///
/// Refers to the [`struct work_struct`](srctree/include/linux/workqueue_types.h) of its [`Waker`].
pub struct Worker(Arc<Item>);

impl Worker {
    /// Lets `waker` run `handler`: in process context, and never concurrently with itself.
    ///
    /// If `waker` was woken before, the handler runs at once. Fails with [`EBUSY`] if `waker` has
    /// ever had a worker. May sleep.
    pub fn start(waker: &Waker, handler: impl FnMut() + Send + 'static) -> Result<Self> {
        let handler: Handler = KBox::new(handler, GFP_KERNEL)?;
        let item = waker.0.clone();
        if item.claimed.xchg(true, Relaxed) {
            return Err(EBUSY);
        }
        // SAFETY: This thread set `claimed`, and `phase` is not yet `STARTED`.
        unsafe { *item.handler.get() = Some(handler) };
        // INVARIANT: The worker that is returned holds the item.
        if item.phase.xchg(STARTED, Full) == WOKEN_EARLY {
            item.wake();
        }
        Ok(Self(item))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: `timer` is initialised. After this it is not running and cannot be armed.
        unsafe { bindings::timer_shutdown_sync(self.0.timer.get()) };
        // SAFETY: `work` is initialised. After this it is not running and cannot be queued.
        unsafe { bindings::disable_work_sync(self.0.work.get()) };
        // SAFETY: `work` is disabled, so by the invariants of `Item` the handler is ours.
        drop(unsafe { (*self.0.handler.get()).take() });
    }
}
