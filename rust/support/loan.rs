// SPDX-License-Identifier: GPL-2.0

//! Shared ownership in which one owner decides where and when the value is dropped.
//!
//! The last [`Arc`](kernel::sync::Arc) runs the destructor wherever it happens to be, which will
//! not do for a value whose destructor sleeps, or that must be gone when a device is removed.
//! A [`Lender`] instead waits until its [`Loan`]s are back, and then drops the value itself.

use crate::wait::Address;
use core::{
    any::type_name,
    marker::PhantomData,
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Full,
            Relaxed, //
        },
        barrier::smp_mb,
        Refcount, //
    }, //
};

#[pin_data]
struct Shared<T> {
    /// One for each loan, and one for the lender until it is dropped.
    users: Refcount,
    #[pin]
    value: T,
}

/// The owner of a pinned value on the heap.
///
/// Dropping it **sleeps** until every [`Loan`] is back. So whatever holds a loan has to be dropped
/// first: declare it before the lender in a structure, and after it in a function.
///
/// # Invariants
///
/// `shared` comes from a pinned [`KBox`] that the lender owns, and `users` counts the lender.
pub struct Lender<T> {
    shared: NonNull<Shared<T>>,
    _owns: PhantomData<T>,
}

// SAFETY: The receiving thread drops the `T`, and shares it with loans that stay behind.
unsafe impl<T: Send + Sync> Send for Lender<T> {}

// SAFETY: A `&Lender<T>` gives out only `&T` and loans, and neither can drop the `T`.
unsafe impl<T: Sync> Sync for Lender<T> {}

// The value does not move with its lender.
impl<T> Unpin for Lender<T> {}

impl<T> Lender<T> {
    /// Moves `value` to the heap. May sleep.
    pub fn new(value: T) -> Result<Self> {
        Self::pin_init::<core::convert::Infallible>(value)
    }

    /// Initialises a value in place on the heap. May sleep.
    pub fn pin_init<E>(init: impl PinInit<T, E>) -> Result<Self>
    where
        Error: From<E>,
    {
        let shared = KBox::pin_init::<E>(
            try_pin_init!(Shared {
                users: Refcount::new(1),
                value <- init,
            }? E),
            GFP_KERNEL,
        )?;
        // SAFETY: The value is never moved: `drop` drops it in place.
        let shared = KBox::leak(unsafe { Pin::into_inner_unchecked(shared) });
        // INVARIANT: The box was just leaked, and `users` is one.
        Ok(Self {
            shared: shared.into(),
            _owns: PhantomData,
        })
    }

    /// Lends the value. May be called in any context.
    #[inline]
    pub fn lend(this: &Self) -> Loan<T> {
        this.shared().users.inc();
        // INVARIANT: The loan was just counted.
        Loan {
            shared: this.shared,
        }
    }

    #[inline]
    fn shared(&self) -> &Shared<T> {
        // SAFETY: By the type invariants, the lender owns the allocation.
        unsafe { self.shared.as_ref() }
    }
}

impl<T> Deref for Lender<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.shared().value
    }
}

impl<T> Drop for Lender<T> {
    fn drop(&mut self) {
        // Outside the wait as well, so that a drop in the wrong context shows without a race.
        kernel::task::might_sleep();

        let users = &self.shared().users;
        if !users.dec_and_test() {
            let count = users.as_atomic();
            // The acquire pairs with the release in `Loan::drop`.
            Address::of(users).sleep_until(
                || count.load(Acquire) == 0,
                || {
                    pr_warn!(
                        "waiting for {} loans of {}\n",
                        count.load(Relaxed),
                        type_name::<T>()
                    )
                },
            );
        }
        // SAFETY: By the type invariants, this is the lender's box. No loan is left, and a new one
        // could only come from the lender or from another loan.
        drop(unsafe { KBox::from_raw(self.shared.as_ptr()) });
    }
}

/// A counted reference to the value of a [`Lender`].
///
/// It may be cloned and dropped in any context, and never runs the value's destructor.
///
/// # Invariants
///
/// `shared` points to a live allocation whose `users` counts this loan.
#[repr(transparent)]
pub struct Loan<T> {
    shared: NonNull<Shared<T>>,
}

// SAFETY: A loan gives the same access as a `&T`.
unsafe impl<T: Sync> Send for Loan<T> {}

// SAFETY: A loan gives the same access as a `&T`.
unsafe impl<T: Sync> Sync for Loan<T> {}

impl<T> Loan<T> {
    #[inline]
    fn shared(&self) -> &Shared<T> {
        // SAFETY: By the type invariants, the allocation is live.
        unsafe { self.shared.as_ref() }
    }
}

impl<T> Deref for Loan<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.shared().value
    }
}

impl<T> Clone for Loan<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.shared().users.inc();
        // INVARIANT: The loan was just counted.
        Self {
            shared: self.shared,
        }
    }
}

impl<T> Drop for Loan<T> {
    #[inline]
    fn drop(&mut self) {
        let users = &self.shared().users;
        // The lender may free the allocation as soon as the count is zero.
        let address = Address::of(users);
        if users.dec_and_test() {
            // Pairs with the barrier between the lender's joining the wait queue and its load.
            smp_mb(Full);
            address.wake_all();
        }
    }
}
