// SPDX-License-Identifier: GPL-2.0

//! A hash table whose readers take no lock and no reference.
//!
//! C header: [`include/linux/rhashtable.h`](srctree/include/linux/rhashtable.h)

use crate::{
    bindings,
    lock::BhLock,
    new_bh_lock, //
};
use core::{
    marker::PhantomData,
    mem::offset_of,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    alloc::Flags,
    container_of,
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        rcu, //
    },
    types::Opaque, //
};
use zerocopy::Immutable;

/// Proof of an RCU read-side critical section.
///
/// # Safety
///
/// No grace period that begins while a reference to a value exists may end before that does.
pub unsafe trait ReadSection {}

// SAFETY: The guard holds the RCU read lock, and cannot leave its thread.
unsafe impl ReadSection for rcu::Guard {}

/// The table hashes and compares keys by whole words.
#[repr(C, align(8))]
struct Aligned<K>(K);

/// `head` comes first, so that its address is the node's.
#[repr(C)]
struct Node<K, V> {
    head: Opaque<bindings::rhash_head>,
    key: Aligned<K>,
    value: V,
    rcu: Opaque<bindings::callback_head>,
    /// Points to the `retiring` count of the map that the node belongs to.
    retiring: *const Atomic<usize>,
}

/// A map that grows and shrinks by itself, and is read under RCU.
///
/// Keys are compared by their bytes, and hashed with a random seed. A value that is replaced or
/// removed is dropped after a grace period **in softirq context**, so its drop must not sleep.
/// Dropping the map **sleeps**, and no value outlives it.
///
/// Wraps [`struct rhashtable`](srctree/include/linux/rhashtable-types.h).
///
/// # Invariants
///
/// - `table` is initialised. Its entries are `KBox<Node<K, V>>`s that it owns, with distinct keys.
/// - Entries are added and taken out only under `writer`.
/// - A node that was taken out is freed only after a grace period, and until then `retiring`
///   counts it.
#[pin_data(PinnedDrop)]
pub struct RcuMap<K, V> {
    #[pin]
    table: Opaque<bindings::rhashtable>,
    #[pin]
    writer: BhLock<()>,
    retiring: Atomic<usize>,
    _nodes: PhantomData<*mut Node<K, V>>,
}

// SAFETY: The table belongs to no thread, values are `Send`, and keys are used only as bytes.
unsafe impl<K, V: Send + Sync> Send for RcuMap<K, V> {}

// SAFETY: Writers are serialised, readers get only `&V`, any thread may drop a value, and keys are
// used only as bytes.
unsafe impl<K, V: Send + Sync> Sync for RcuMap<K, V> {}

impl<K, V> RcuMap<K, V>
where
    K: IntoBytes + Immutable + Copy,
    V: Send + Sync + 'static,
{
    /// Creates an empty map. May sleep. Fails with [`EINVAL`] for keys of no bytes.
    pub fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            writer <- new_bh_lock!((), "RcuMap::writer"),
            retiring: Atomic::new(0),
            _nodes: PhantomData,
            // Last, because an `Opaque` would not be destroyed if a later field failed.
            table <- Opaque::try_ffi_init(|slot| {
                let params = bindings::rhashtable_params {
                    key_len: size_of::<K>().try_into()?,
                    key_offset: offset_of!(Node<K, V>, key).try_into()?,
                    // `rhashtable_lookup_16` has this function built in.
                    hashfn: (size_of::<K>() == 16).then_some(bindings::hash_16),
                    automatic_shrinking: true,
                    ..Default::default()
                };
                // SAFETY: `slot` is valid for writes and pinned, and `params` is copied.
                to_result(unsafe { bindings::rhashtable_init(slot, &params) })
            }),
        })
    }

    /// Returns the value of `key`. May be called in any context.
    #[inline]
    pub fn get<'a>(&'a self, key: &K, guard: &'a impl ReadSection) -> Option<&'a V> {
        let node = self.find(key, guard)?;
        // SAFETY: By the type invariants, a node that is found lives until the end of the read
        // section or the drop of the map, and both are borrowed for `'a`.
        Some(unsafe { &(*node.as_ptr()).value })
    }

    /// Sets the value of `key`. A reader finds either the old value or the new one, never none.
    ///
    /// Sleeps only if `flags` allow it. Not for hard interrupt handlers. On failure the map is
    /// unchanged, and `value` is dropped by the caller's thread.
    pub fn insert(&self, key: K, value: V, flags: Flags) -> Result {
        let node = Node {
            head: Opaque::zeroed(),
            key: Aligned(key),
            value,
            rcu: Opaque::zeroed(),
            retiring: &self.retiring,
        };
        let node = KBox::into_raw(KBox::new(node, flags)?);
        // SAFETY: `node` is a new box with this key.
        unsafe { self.link(&key, node) }.inspect_err(|_| {
            // SAFETY: `link` failed, so the box is still ours and no reader has seen it.
            drop(unsafe { KBox::from_raw(node) })
        })
    }

    /// Removes `key`, if it is there. Never sleeps. Not for hard interrupt handlers.
    pub fn remove(&self, key: &K) {
        let _writer = self.writer.lock();
        let Some(node) = self.find(key, &rcu::read_lock()) else {
            return;
        };
        // SAFETY: `node` is in the table, and stays there while `writer` is held.
        if unsafe { bindings::rhashtable_remove_fast(self.table.get(), node.as_ptr().cast()) } == 0
        {
            // SAFETY: This thread just took `node` out.
            unsafe { self.retire(node) };
        }
    }

    #[inline]
    fn find(&self, key: &K, _guard: &impl ReadSection) -> Option<NonNull<Node<K, V>>> {
        let key = Aligned(*key);
        let key = ptr::from_ref(&key).cast();
        // SAFETY: The table is initialised, RCU is read-locked, and `key` is aligned and has as
        // many initialised bytes as the table's keys.
        let node = unsafe {
            if size_of::<K>() == 16 {
                bindings::rhashtable_lookup_16(self.table.get(), key)
            } else {
                bindings::rhashtable_lookup(self.table.get(), key)
            }
        };
        NonNull::new(node.cast())
    }

    /// # Safety
    ///
    /// `node` must be a box that the caller owns, with the key `key`. On success the map owns it.
    unsafe fn link(&self, key: &K, node: *mut Node<K, V>) -> Result {
        let table = self.table.get();
        let _writer = self.writer.lock();
        let Some(old) = self.find(key, &rcu::read_lock()) else {
            // SAFETY: `node` is valid, and no entry has its key while `writer` is held.
            return to_result(unsafe { bindings::rhashtable_insert_fast(table, node.cast()) });
        };
        // SAFETY: `node` is valid. `old` has the same key, and stays in the table while `writer`
        // is held.
        to_result(unsafe {
            bindings::rhashtable_replace_fast(table, old.as_ptr().cast(), node.cast())
        })?;
        // SAFETY: This thread just took `old` out.
        unsafe { self.retire(old) };
        Ok(())
    }

    /// # Safety
    ///
    /// The caller must have taken `node` out of the table, and must not use it again.
    unsafe fn retire(&self, node: NonNull<Node<K, V>>) {
        self.retiring.add(1, Relaxed);
        // SAFETY: `node` is live and its `rcu` is unused. Only readers can still reach it.
        unsafe {
            let head = Opaque::cast_into(&raw const (*node.as_ptr()).rcu);
            bindings::call_rcu(head, Some(Self::free_retired));
        }
    }

    /// # Safety
    ///
    /// `head` must be the `rcu` of a node that was retired a grace period ago.
    unsafe extern "C" fn free_retired(head: *mut bindings::callback_head) {
        // SAFETY: `head` is in a boxed node, which no reader can reach any more.
        let node = unsafe {
            KBox::from_raw(container_of!(Opaque::cast_from(head), Node<K, V>, rcu).cast_mut())
        };
        let retiring = node.retiring;
        drop(node);
        // SAFETY: The map is pinned, and its drop does not return while this node is counted.
        unsafe { &*retiring }.fetch_sub(1, Release);
    }
}

#[pinned_drop]
impl<K, V> PinnedDrop for RcuMap<K, V> {
    fn drop(self: Pin<&mut Self>) {
        /// # Safety
        ///
        /// `node` must be a boxed `Node<K, V>` that nobody else can reach.
        unsafe extern "C" fn free<K, V>(node: *mut c_void, _: *mut c_void) {
            // SAFETY: `node` is a boxed `Node<K, V>`, and nobody else can reach it.
            drop(unsafe { KBox::from_raw(node.cast::<Node<K, V>>()) });
        }

        // SAFETY: The table is initialised and owns its nodes. Readers borrow the map, so none is
        // left.
        unsafe {
            bindings::rhashtable_free_and_destroy(
                self.table.get(),
                Some(free::<K, V>),
                ptr::null_mut(),
            )
        };
        // Pairs with the release in `free_retired`. A callback that has counted itself out may
        // still be returning, but with bottom halves off, and unloading a module waits for a grace
        // period before it frees the code.
        if self.retiring.load(Acquire) != 0 {
            rcu::rcu_barrier();
        }
    }
}
