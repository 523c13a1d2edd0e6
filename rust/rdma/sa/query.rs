// SPDX-License-Identifier: GPL-2.0

//! What all queries to the SA share: getting the core's answer back to whoever asked.
//!
//! The core can call back twice for one query: with an answer that arrives while it resends the
//! query, and then with the failure of that send. Cancelling a query races with its answer too. So
//! the callback's context is a number, not a pointer. A table maps each number to a reference to
//! the query's state, which goes to whoever first takes the number out.

use super::{
    Notify, //
    Sa,
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SetOnce, //
    },
};

/// A path record, or for another kind of query a record of zeros.
pub(super) type Answer = Result<bindings::sa_path_rec>;

struct Pending {
    answer: SetOnce<Answer>,
    notify: Arc<dyn Notify>,
}

/// Takes a query out of the table, if it is still there.
fn take(number: usize) -> Option<Arc<Pending>> {
    // SAFETY: The table is static and has its own lock. Each entry is a reference from
    // `Arc::into_raw`, and erasing gives it to one caller alone.
    unsafe {
        let entry = bindings::xa_erase(bindings::sa_queries(), number);
        (!entry.is_null()).then(|| Arc::from_raw(entry.cast_const().cast()))
    }
}

/// Records what the core's callback was told of the query with this `context`.
pub(super) fn complete(context: *mut c_void, answer: Answer) {
    if let Some(pending) = take(context.addr()) {
        pending.answer.populate(answer);
        pending.notify.notify(answer.map(drop));
    }
}

/// An SA query that is under way or answered. Dropping it does not sleep, and does not cancel the
/// core's query, which ends by itself and delays only the drop of the [`Client`](super::Client).
pub(super) struct Query {
    number: usize,
    pending: Arc<Pending>,
}

impl Query {
    /// Enters a new query in the table, and calls `send` with the context to give the core. Sleeps.
    pub(super) fn new(sa: &Sa, send: impl FnOnce(*mut c_void) -> c_int) -> Result<Self> {
        static NEXT_NUMBER: Atomic<usize> = Atomic::new(0);

        let pending = Pending {
            answer: SetOnce::new(),
            notify: sa.notify.clone(),
        };
        let this = Self {
            pending: Arc::new(pending, GFP_KERNEL)?,
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
        };
        let entry = this.pending.clone().into_raw();
        // SAFETY: The table is static and has its own lock, the pointer is aligned, and the
        // number is new. After a failure the reference is still ours.
        unsafe {
            let table = bindings::sa_queries();
            let old = bindings::xa_store(
                table,
                this.number,
                entry.cast_mut().cast(),
                bindings::GFP_NOIO,
            );
            to_result(bindings::xa_err(old)).inspect_err(|_| drop(Arc::from_raw(entry)))?;
        }
        to_result(send(ptr::without_provenance_mut(this.number)))?;
        Ok(this)
    }

    pub(super) fn answer(&self) -> Option<&Answer> {
        self.pending.answer.as_ref()
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        take(self.number);
    }
}
