// SPDX-License-Identifier: GPL-2.0

//! Sending on a provider's queues, and waiting until they are empty.
//!
//! A provider that has been promised another packet (`xmit_more`) does not ring its doorbell. The
//! stack's next packet may have no path yet, and would then leave the earlier ones in the
//! provider's ring. So on mlx5 a packet that comes with the promise is deferred for one call, and is
//! passed on once it is known whether another really follows. It keeps no reference to its AH, whose
//! count all CPUs would write: the next packet either has the same AH, or [`Routes`] finds it again.
//!
//! That would not do for hfi1, which can stop its queue with promised packets unsubmitted. It gets
//! the promises for short batches only, and a marker ends a batch that the stack has not ended.

mod parts;

use super::Provider;
use crate::AddressHandle;
use core::mem;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::rcu,
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic, //
    },
};
use net::{
    queue::{
        Transmitting,
        TxQueue, //
    },
    skb::Marker,
    Device, SkBuff,
};
use support::Padded;

/// A packet from the stack starts with its destination's link address, which does not travel.
const ADDRESS_LEN: usize = 20;

/// The IPoIB header, which follows the link address (RFC 4391, section 6).
const HEADER_LEN: usize = 4;

/// The destination QP of markers, the packets whose completion shows that a queue is empty. It is
/// the highest unicast QP number, which no interface is likely to have.
const MARKER_QPN: u32 = 0xff_fffe;

/// The most packets in a row that hfi1 gets with the promise of another: enough for the segments of
/// one TCP packet. hfi1 wakes a stopped queue once that is half empty, which never happens if half
/// of its packets are unsubmitted. So a batch is also limited to a quarter of the queue.
const MOST_PROMISED: u32 = 63;

type SendFunction = unsafe extern "C" fn(
    *mut bindings::net_device,
    *mut bindings::sk_buff,
    *mut bindings::ib_ah,
    u32,
) -> c_int;

/// A packet that was not passed to the provider, and why.
pub enum Unsent {
    /// The queue is stopped, and the provider wakes it when there is room.
    Busy(SkBuff),
    /// The provider is closed, the queue is not in use, the packet's linear part lacks the link
    /// header, or the AH is of another adapter.
    Refused(SkBuff),
    /// The packet is a BIG TCP packet that could not be split, as memory is short.
    Unsplit(SkBuff),
}

/// The destination of a datagram.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    /// The GID of its port or multicast group.
    pub gid: &'a [u8; 16],
    /// The AH that leads there.
    pub handle: &'a AddressHandle,
    /// The number of its QP.
    pub qpn: u32,
}

/// The caller's table of AHs, for a packet that has been deferred.
pub trait Routes {
    /// Returns the AH that leads to `gid`.
    fn handle<'a>(&'a self, gid: &[u8; 16], readers: &'a rcu::Guard) -> Option<&'a AddressHandle>;

    /// Takes back a packet whose AH has gone since it was deferred.
    fn give_back(&self, skb: SkBuff);
}

/// A packet that came with the promise of another.
///
/// # Invariants
///
/// Its linear part has the link address and the IPoIB header.
struct Deferred {
    skb: SkBuff,
    gid: [u8; 16],
    qpn: u32,
}

/// What a transmit queue's lock protects.
#[derive(Default)]
struct State {
    deferred: Option<Deferred>,
    /// The AH of some earlier packet, kept to send a marker with for as long as the queue may have
    /// packets.
    handle: Option<AddressHandle>,
    /// The marker that was sent behind the queue's last packet, while the queue is being emptied.
    marker: Option<Marker>,
    /// How many packets hfi1 has not submitted, because each came with the promise of another.
    promised: u32,
    /// Whether [`Provider::flush_stale`] has seen those packets before.
    is_stale: bool,
    /// If the queue has stopped amid the parts of a BIG TCP packet: a sum of that packet's headers,
    /// by which it is known when the stack offers it again, and how many parts have gone.
    interrupted: Option<(u64, usize)>,
}

/// The transmit queues of a provider's net device.
///
/// # Invariants
///
/// `send` is the function of the provider whose queues these are, and `adapter` is the address of
/// its `ib_device`. Each AH in a `State` is of that adapter.
pub(super) struct Queues {
    queues: KVVec<Padded<TxQueue<State>>>,
    send: SendFunction,
    adapter: usize,
    /// Whether the queues must be empty before the provider is closed. This is so on hfi1, whose
    /// `ndo_stop` frees packets that the hardware still has, and whose ring their late completions
    /// then corrupt.
    ///
    /// Two more traits of hfi1 hang on this flag: its batches must be [short](MOST_PROMISED), and
    /// it takes no transmit time stamps, so `send` does.
    must_empty: bool,
    /// The `txqueuelen` by which hfi1 has sized its rings.
    ring_len: u32,
}

impl Queues {
    /// # Safety
    ///
    /// `send` must be the function of the provider that has set `device` up for `adapter`.
    pub(super) unsafe fn new(
        device: &Device,
        send: SendFunction,
        adapter: *mut bindings::ib_device,
        must_empty: bool,
    ) -> Result<Self> {
        let mut queues = KVVec::with_capacity(device.max_queues(), GFP_KERNEL)?;
        for index in 0..device.max_queues() as u32 {
            queues.push_within_capacity(Padded(TxQueue::new(device, index, State::default())?))?;
        }
        Ok(Self {
            queues,
            send,
            adapter: adapter.addr(),
            must_empty,
            ring_len: device.tx_queue_len(),
        })
    }

    /// Passes one packet to the provider.
    ///
    /// # Safety
    ///
    /// `context` must be of one of these queues, which is in use and not stopped. The provider
    /// must be open, and `handle` be of its adapter. The packet's linear part must have the
    /// link address and the IPoIB header.
    #[inline(always)]
    unsafe fn pass(&self, context: &Transmitting, skb: SkBuff, handle: &AddressHandle, qpn: u32) {
        let skb = skb.into_raw_for(context.queue(), ADDRESS_LEN);
        // SAFETY: The transmit queue is locked as for `ndo_start_xmit`, and is in use and not
        // stopped. The provider is open, and the AH is of its adapter. It takes ownership of the
        // packet, and reads the AH only during the call.
        unsafe { (self.send)(context.device(), skb, handle.as_raw(), qpn) };
    }

    /// Passes a deferred packet to the provider. Returns `false` if its AH has gone.
    ///
    /// # Safety
    ///
    /// `context` must be of one of these queues, which is in use and not stopped. The provider
    /// must be open.
    #[inline(never)]
    unsafe fn pass_deferred(
        &self,
        context: &Transmitting,
        deferred: Deferred,
        routes: &impl Routes,
    ) -> bool {
        let readers = rcu::read_lock();
        let found = routes.handle(&deferred.gid, &readers);
        let Some(handle) = found.filter(|it| it.adapter().addr() == self.adapter) else {
            routes.give_back(deferred.skb);
            return false;
        };
        // SAFETY: The safety requirements cover the queue and the provider, and the invariant of
        // `Deferred` covers the packet. The AH's adapter was just checked.
        unsafe { self.pass(context, deferred.skb, handle, deferred.qpn) };
        true
    }

    /// Passes a marker to the provider, with no promise of another packet. Returns it unless the
    /// provider has freed it at once, as hfi1 does if its ring is full.
    ///
    /// # Safety
    ///
    /// `context` must be of one of these queues, which on mlx5 is in use and not stopped. The
    /// provider must be open, and `handle` be of its adapter.
    unsafe fn pass_marker(&self, context: &Transmitting, handle: &AddressHandle) -> Option<Marker> {
        let (marker, skb) = Marker::new(HEADER_LEN as u16, context.queue())?;
        context.promise_more(false);
        // SAFETY: The transmit queue is locked, the provider is open, and the AH is of its adapter.
        // hfi1 checks for room in its ring, and a queue of mlx5 has room unless it is stopped. The
        // provider takes ownership of the reference `skb`.
        unsafe { (self.send)(context.device(), skb, handle.as_raw(), MARKER_QPN) };
        (!marker.is_back()).then_some(marker)
    }

    /// Has hfi1 submit the packets that it got with the promise of another.
    ///
    /// # Safety
    ///
    /// `state` and `context` must be of one of these queues, and the provider must be open.
    unsafe fn end_batch(&self, state: &mut State, context: &Transmitting) {
        if let Some(handle) = state.handle.as_ref().filter(|_| state.promised != 0) {
            // SAFETY: Only hfi1's promises are counted, and the provider is open. By the type
            // invariants the AH is of its adapter.
            if unsafe { self.pass_marker(context, handle) }.is_some() {
                state.promised = 0;
            }
        }
    }

    /// Sends a marker behind a queue's packets, if there is room. Returns whether the queue
    /// is empty. hfi1 frees a queue's packets in order, so the marker is the last.
    ///
    /// The marker goes to `own_port`. Without that it follows an earlier packet, which may have
    /// gone to a group, whose members then each drop it.
    ///
    /// # Safety
    ///
    /// The provider must be hfi1, be open, and take no other packet meanwhile. `own_port` must be a
    /// handle of its adapter.
    unsafe fn check_empty(
        &self,
        state: &mut State,
        context: &Transmitting,
        own_port: Option<&AddressHandle>,
    ) -> bool {
        let Some(handle) = state.handle.as_ref().map(|it| own_port.unwrap_or(it)) else {
            return true;
        };
        if state.marker.as_ref().is_some_and(Marker::is_back) {
            *state = State::default();
            return true;
        }
        if state.marker.is_none() && !context.is_stopped() {
            // SAFETY: Only hfi1 must be emptied, and it is open. `own_port` is of its adapter, and
            // by the type invariants so is the other AH.
            state.marker = unsafe { self.pass_marker(context, handle) };
        }
        false
    }
}

impl Provider {
    /// Sends a packet from the stack, which starts with its link header, to `peer`.
    ///
    /// If the stack has promised another packet, the caller must follow up with this function or
    /// with [`flush`](Self::flush).
    #[inline(always)]
    pub fn send(
        &self,
        context: &mut Transmitting,
        skb: SkBuff,
        peer: Peer<'_>,
        routes: &impl Routes,
    ) -> Result<(), Unsent> {
        match skb.is_big() {
            true => self.send_in_parts(context, skb, peer, routes),
            false => self.send_whole(context, skb, peer, routes),
        }
    }

    #[inline(always)]
    fn send_whole(
        &self,
        context: &mut Transmitting,
        skb: SkBuff,
        peer: Peer<'_>,
        routes: &impl Routes,
    ) -> Result<(), Unsent> {
        let (queues, Peer { gid, handle, qpn }) = (&*self.queues, peer);
        let is_fit = handle.adapter().addr() == queues.adapter
            && skb.linear().len() >= ADDRESS_LEN + HEADER_LEN;
        if !is_fit || !self.lower.takes_packets() || !context.is_in_use() {
            self.flush(context, routes);
            return Err(Unsent::Refused(skb));
        }
        let queue = queues.queues.get(context.queue());
        let Some((state, context)) = queue.and_then(|it| it.state_and_context(context)) else {
            return Err(Unsent::Refused(skb));
        };
        if context.is_stopped() {
            return Err(Unsent::Busy(skb));
        }
        if queues.must_empty {
            state.handle.get_or_insert_with(|| handle.clone());
            (state.marker, state.is_stale) = (None, false);
            let quarter = || self.lower.device().tx_queue_len().min(queues.ring_len) / 4;
            if !context.more_to_come() {
                state.promised = 0;
            } else if state.promised < MOST_PROMISED.min(quarter()) {
                state.promised += 1;
            } else {
                state.promised = 0;
                context.promise_more(false);
            }
            skb.stamp();
        } else {
            let more = context.more_to_come();
            if let Some(deferred) = state.deferred.take() {
                context.promise_more(true);
                // SAFETY: The provider takes packets, this queue is in use and not stopped, and the AH
                // is of its adapter, as checked above. The invariant of `Deferred` covers the packet.
                unsafe {
                    if deferred.gid == *gid {
                        queues.pass(context, deferred.skb, handle, deferred.qpn);
                    } else {
                        queues.pass_deferred(context, deferred, routes);
                    }
                }
                // A provider that stops the queue rings its doorbell, whatever it was promised.
                if context.is_stopped() {
                    return Err(Unsent::Busy(skb));
                }
                context.promise_more(more);
            }
            if more {
                state.handle.get_or_insert_with(|| handle.clone());
                let gid = *gid;
                // INVARIANT: The length of the linear part was checked above.
                state.deferred = Some(Deferred { skb, gid, qpn });
                return Ok(());
            }
        }
        // SAFETY: The checks above found that the provider takes packets, that this queue is in use
        // and not stopped, that the AH is of its adapter, and that the linear part has the link
        // header.
        unsafe { queues.pass(context, skb, handle, qpn) };
        Ok(())
    }

    /// Ends a batch whose next packet is not to be sent.
    #[cold]
    pub fn flush(&self, context: &mut Transmitting, routes: &impl Routes) {
        let queue = self.queues.queues.get(context.queue());
        let Some((state, context)) = queue.and_then(|it| it.state_and_context(context)) else {
            return;
        };
        if !self.lower.takes_packets() || !context.is_in_use() || context.is_stopped() {
            return;
        }
        if let (Some(deferred), Some(handle)) = (state.deferred.take(), &state.handle) {
            context.promise_more(false);
            // SAFETY: The provider takes packets, and this queue is in use and not stopped, as
            // checked above. By the invariants of `Queues` the AH is of its adapter.
            unsafe {
                if !self.queues.pass_deferred(context, deferred, routes) {
                    // The packets before it still need their doorbell.
                    self.queues.pass_marker(context, handle);
                }
            }
        }
        // SAFETY: Both are of one of the provider's queues, and it takes packets, as checked above.
        unsafe { self.queues.end_batch(state, context) };
    }

    /// Ends each of hfi1's batches that has not moved since the previous call. One is left if hfi1
    /// has stopped its queue in the middle, and the qdisc has then lost the rest. For process
    /// context.
    pub fn flush_stale(&self) {
        let queues = &*self.queues;
        for queue in queues.queues.iter().filter(|_| queues.must_empty) {
            queue.as_transmitter(|context| {
                let (state, context) = queue.state_and_context(context)?;
                let is_due = mem::replace(&mut state.is_stale, true) && self.lower.takes_packets();
                // SAFETY: Both are of one of the provider's queues, and it takes packets.
                is_due.then(|| unsafe { queues.end_batch(state, context) })
            });
        }
    }

    /// Locks transmit queue `index` and runs `f`, which can [`send`](Self::send) on it ahead of the
    /// stack's next packet. `f` must not sleep. For process context.
    pub fn with_queue<R>(&self, index: usize, f: impl FnOnce(&mut Transmitting) -> R) -> Option<R> {
        Some(self.queues.queues.get(index)?.as_transmitter(f))
    }

    /// Closes the provider, and returns whether it is closed. Sleeps.
    ///
    /// A provider that must be emptied first, and still has packets at `deadline`, stays open but
    /// gets no more packets.
    pub(super) fn empty_and_close(&self, rtnl: &net::Rtnl, deadline: Instant<Monotonic>) -> bool {
        let queues = &*self.queues;
        if queues.must_empty && self.lower.is_open(rtnl) {
            self.lower.shut(rtnl);
            let used = (queues.queues.iter()).find_map(|it| it.with_state(|it| it.handle.clone()));
            let own_port = used.and_then(|handle| handle.to_own_port(&self.port).ok());
            let is_busy = |queue: &&Padded<TxQueue<State>>| {
                queue.as_transmitter(|context| {
                    // SAFETY: The provider is hfi1 and is open, and after `shut` it gets no other
                    // packet. RTNL is held, so nobody changes that. `own_port` was made for its
                    // adapter.
                    let check = |(state, context)| unsafe {
                        queues.check_empty(state, context, own_port.as_ref())
                    };
                    queue.state_and_context(context).map(check) != Some(true)
                })
            };
            let mut pause = Delta::from_micros(50);
            // Each round visits all queues, so that they empty side by side.
            while queues.queues.iter().filter(is_busy).count() != 0 {
                if (deadline - Instant::now()).is_negative() {
                    return false;
                }
                fsleep(pause);
                pause = (pause + pause).min(Delta::from_millis(5));
            }
        }
        // SAFETY: hfi1 is closed already or its queues were just seen empty, and mlx5 waits for its
        // hardware by itself.
        unsafe { self.lower.close(rtnl) };
        for queue in queues.queues.iter() {
            queue.with_state(mem::take);
        }
        true
    }
}
