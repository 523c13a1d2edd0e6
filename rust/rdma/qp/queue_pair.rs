// SPDX-License-Identifier: GPL-2.0

//! The states of a queue pair, and the ways between them.

use super::{
    buffers::CheckedLayout,
    frame::GRH_LEN,
    inner::QpInner,
    objects::VerbsObjects,
    receive::{
        ReceiveRing,
        RecvQueue, //
    },
    send::SendRing,
    Attacher,
    Events,
    Reaped,
    Reaper,
    Receiver,
    RecvLayout,
    Sender,
    Srq, //
};
use crate::{
    cm,
    ipoib::trace,
    pd::Domain,
    Device,
    Port, //
};
use core::{
    cell::UnsafeCell,
    marker::PhantomData, //
};
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        UniqueArc, //
    },
    time::{
        Instant,
        Monotonic, //
    },
};
use support::{
    shutter::Shutter,
    Padded, //
};

/// The state that a queue pair was last commanded to be in. An adapter can also
/// enter SQE or ERR by itself, where posting is legal and is flushed.
pub mod state {
    /// RESET. Both shutters are shut, and the rings are empty.
    pub enum Reset {}
    /// INIT. Receives can be posted.
    pub enum Init {}
    /// RTR. Datagrams arrive.
    pub enum ReadyToReceive {}
    /// RTS. Sends can be posted too.
    pub enum ReadyToSend {}
    /// RTS still, but with both shutters shut.
    pub enum Shut {}
    /// ERR. The adapter is giving back what was posted.
    pub enum Flushing {}
    /// ERR, and every completion is in: the proof that RESET requires.
    pub enum Drained {}
    /// ERR, and the adapter has kept buffers beyond the deadline.
    pub enum Overdue {}
}

/// The shape of a queue pair.
pub struct Config<'a> {
    /// The port that it is on.
    pub port: &'a Port,
    /// The most sends that can ever be under way.
    pub send_depth: u32,
    /// Which of the adapter's interrupt vectors it uses, counted round.
    pub vector: u32,
    /// How it sends, and where it receives.
    pub transport: Transport<'a>,
}

/// The kinds of queue pair. The adapter refuses a transition of the other kind.
pub enum Transport<'a> {
    /// Unreliable datagrams.
    Ud(RecvLayout),
    /// The same, for a [provider](crate::ipoib::netdev::Provider::needs_qp) to build on.
    UdForProvider(RecvLayout),
    /// A reliable connection, with buffers of its own.
    Rc(RecvLayout),
    /// A reliable connection that takes its buffers from a shared queue.
    RcWithSrq(&'a Srq),
}

impl Transport<'_> {
    /// The largest message that a connection on `device` can receive, in a
    /// shared queue if the device has them.
    pub fn largest_message(device: &Device, header_len: usize) -> usize {
        let sges = match Srq::is_supported(device) {
            true => device.limits().max_srq_sge,
            false => device.limits().max_recv_sge,
        };
        RecvLayout::largest_message(header_len, sges as usize)
    }

    /// What a datagram queue pair is made with. Adapters refuse a flag whose capability
    /// they lack.
    fn ud_create_flags(&self, device: &Device) -> Option<u32> {
        let mut flags = match self {
            Self::Ud(_) => 0,
            Self::UdForProvider(_) => bindings::ib_qp_create_flags_IB_QP_CREATE_NETDEV_USE,
            Self::Rc(_) | Self::RcWithSrq(_) => return None,
        };
        if device.has(bindings::ib_kernel_cap_flags_IBK_BLOCK_MULTICAST_LOOPBACK) {
            flags |= bindings::ib_qp_create_flags_IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK;
        }
        // A QP with a single receive only sends, and no flow rule needs to find it.
        if matches!(self, Self::Ud(layout) if layout.depth > 1) && device.steers_flows() {
            flags |= bindings::ib_qp_create_flags_IB_QP_CREATE_NETIF_QP;
        }
        if device.offloads_sends() {
            flags |= bindings::ib_qp_create_flags_IB_QP_CREATE_IPOIB_UD_LSO;
        }
        Some(flags as u32)
    }

    fn recv_queue(&self, domain: &Domain) -> Result<RecvQueue> {
        Ok(match *self {
            Self::Ud(layout) | Self::UdForProvider(layout) => {
                RecvQueue::Own(CheckedLayout::new(&layout, GRH_LEN)?, None)
            }
            Self::Rc(layout) => RecvQueue::Own(CheckedLayout::new(&layout, 0)?, None),
            Self::RcWithSrq(srq) if srq.is_in(domain) => RecvQueue::Srq(srq.clone()),
            Self::RcWithSrq(_) => return Err(EINVAL),
        })
    }
}

/// The parts of a queue pair that move packets.
pub struct QpParts {
    /// Posts sends.
    pub sender: Sender,
    /// Takes their completions.
    pub reaper: Reaper,
    /// Posts receives and takes their completions.
    pub receiver: Receiver,
}

impl QpParts {
    /// Lets `depth` sends be under way: a power of two, within the queue pair's
    /// own. Until then, and after each reset, there is room for none. Sleeps.
    pub fn alloc_send_ring(&mut self, depth: u32) -> Result {
        if !Arc::ptr_eq(&self.sender.0, &self.reaper.0) {
            return Err(EINVAL);
        }
        // SAFETY: We have both ends of the ring.
        unsafe { self.sender.0.send_ring.alloc_slots(depth) }
    }
}

/// How a drain ended.
pub enum Drain {
    /// No completion is owed.
    Done(QueuePair<state::Drained>),
    /// The deadline came first.
    Overdue(QueuePair<state::Overdue>),
}

/// The part of a queue pair that changes its state. All its methods sleep.
///
/// A failed transition consumes it, as the state is then unknown. Dropping the
/// other parts too leads to the usual teardown.
///
/// # Invariants
///
/// There is one of these for each `QpInner`, and `S` describes it.
pub struct QueuePair<S> {
    inner: Arc<QpInner>,
    port: u32,
    _state: PhantomData<S>,
}

impl<S> QueuePair<S> {
    /// The number that datagrams are addressed to.
    pub fn number(&self) -> u32 {
        // SAFETY: The queue pair is valid, and its number fixed.
        unsafe { (*self.inner.objects.qp()).qp_num }
    }

    pub(crate) fn has_srq(&self) -> bool {
        self.inner.has_srq
    }

    /// The means to receive a multicast group's datagrams.
    pub fn attacher(&self) -> Attacher {
        Attacher::new(self.inner.clone())
    }

    fn into_state<T>(self) -> QueuePair<T> {
        QueuePair {
            inner: self.inner,
            port: self.port,
            _state: PhantomData,
        }
    }

    /// Moves to a state that forbids no post that the present one allows.
    fn advance(
        &mut self,
        state: bindings::ib_qp_state,
        mask: bindings::ib_qp_attr_mask,
        attributes: bindings::ib_qp_attr,
    ) -> Result {
        // SAFETY: Only this changes the state, and its callers only move forward.
        unsafe { self.inner.objects.modify(state, mask, attributes) }
    }

    /// For a queue pair that has just reached RTS.
    fn open_sends(self) -> Result<QueuePair<state::ReadyToSend>> {
        self.inner.send_shutter.shut().open().map_err(|_| EBUSY)?;
        trace::shutter(self.number(), c"send", true);
        Ok(self.into_state())
    }

    fn modify_while_shut(&mut self, state: bindings::ib_qp_state) -> Result {
        // SAFETY: Only this changes the state.
        unsafe { self.inner.modify_while_shut(&self.inner.shut(), state) }
    }

    /// Borrowing `parts` is proof that nothing else uses the rings, if they are ours.
    fn check_own(&self, parts: &mut QpParts) -> Result {
        [&parts.sender.0, &parts.reaper.0, &parts.receiver.0]
            .into_iter()
            .all(|inner| Arc::ptr_eq(inner, &self.inner))
            .then_some(())
            .ok_or(EINVAL)
    }

    /// Refuses a move to RTR with fewer receives than the adapter believes that it has.
    fn check_ready(&self, receiver: &mut Receiver) -> Result {
        let is_ready = Arc::ptr_eq(&receiver.0, &self.inner) && receiver.is_ready();
        is_ready.then_some(()).ok_or(EINVAL)
    }

    /// Goes to RESET, and only then frees the buffers. Adds the sends to `reaped`.
    fn reset_and_release(
        mut self,
        parts: &mut QpParts,
        reaped: &mut Reaped,
    ) -> Result<QueuePair<state::Reset>> {
        self.check_own(parts)?;
        self.modify_while_shut(bindings::ib_qp_state_IB_QPS_RESET)?;
        // SAFETY: We have the ends, and the queue pair is in RESET.
        unsafe {
            if self.inner.overdue.xchg(false, Relaxed) {
                self.inner.empty_cqs(reaped);
            }
            reaped.flushed += self.inner.release_buffers();
        }
        Ok(self.into_state())
    }
}

impl QueuePair<state::Reset> {
    /// Makes a queue pair and a completion queue for each direction.
    pub fn new(
        domain: &Domain,
        config: &Config<'_>,
        events: impl Events,
    ) -> Result<(Self, QpParts)> {
        if config.port.device().as_raw() != domain.device().as_raw() {
            return Err(EINVAL);
        }
        let ud_create_flags = config.transport.ud_create_flags(domain.device());
        let send_ring = SendRing::new(domain, config.send_depth, ud_create_flags.is_some())?;
        let receive_ring = ReceiveRing::new(config.transport.recv_queue(domain)?)?;
        let sends = (config.send_depth, send_ring.max_sges());
        let events = KBox::new(events, GFP_KERNEL)?;
        // The memory comes first, so that no failure can drop a shared receive
        // queue before its queue pair.
        let memory = UniqueArc::new_uninit(GFP_KERNEL)?;
        let objects = VerbsObjects::new(
            domain,
            ud_create_flags,
            sends,
            &receive_ring.recv_queue,
            config.vector,
            events,
        )?;
        let Ok(inner) = memory.pin_init_with(pin_init!(QpInner {
            objects,
            send_shutter <- Shutter::new(),
            send_ring,
            receive_ring: Padded(UnsafeCell::new(receive_ring)),
            receive_shutter <- Shutter::new(),
            overdue: AtomicFlag::new(false),
            has_srq: matches!(config.transport, Transport::RcWithSrq(_)),
        }));
        let inner = Arc::<QpInner>::from(inner);
        let parts = QpParts {
            sender: Sender(inner.clone()),
            reaper: Reaper(inner.clone()),
            receiver: Receiver(inner.clone()),
        };
        let this = Self {
            inner,
            port: config.port.number(),
            _state: PhantomData,
        };
        Ok((this, parts))
    }

    /// Takes a datagram queue pair to INIT, in the partition at `pkey_index`, and
    /// opens the receive shutter.
    pub fn init(self, pkey_index: u16, qkey: u32) -> Result<QueuePair<state::Init>> {
        self.init_with(pkey_index, bindings::ib_qp_attr_mask_IB_QP_QKEY, qkey)
    }

    /// The same for a connection, whose peer gets no access to our memory.
    pub fn init_connected(self, pkey_index: u16) -> Result<QueuePair<state::Init>> {
        self.init_with(pkey_index, bindings::ib_qp_attr_mask_IB_QP_ACCESS_FLAGS, 0)
    }

    fn init_with(
        mut self,
        pkey_index: u16,
        mask: bindings::ib_qp_attr_mask,
        qkey: u32,
    ) -> Result<QueuePair<state::Init>> {
        let mask = mask
            | bindings::ib_qp_attr_mask_IB_QP_PKEY_INDEX
            | bindings::ib_qp_attr_mask_IB_QP_PORT;
        let attributes = bindings::ib_qp_attr {
            pkey_index,
            port_num: self.port,
            qkey,
            ..Default::default()
        };
        self.advance(bindings::ib_qp_state_IB_QPS_INIT, mask, attributes)?;
        self.inner.shut().receive.open().map_err(|_| EBUSY)?;
        trace::shutter(self.number(), c"receive", true);
        Ok(self.into_state())
    }
}

impl QueuePair<state::Init> {
    /// Goes through RTR to RTS, connected to the peer of `id`, whose request or
    /// reply has come. Opens the send shutter.
    pub fn connect(
        mut self,
        id: &cm::Id,
        receiver: &mut Receiver,
    ) -> Result<QueuePair<state::ReadyToSend>> {
        /// 5.12 ms. The core's choice, zero, means 655 ms.
        const MIN_RNR_TIMER: u8 = 18;

        if !id.is_of(self.inner.objects.domain.device()) {
            return Err(EINVAL);
        }
        self.check_ready(receiver)?;
        for state in [
            bindings::ib_qp_state_IB_QPS_RTR,
            bindings::ib_qp_state_IB_QPS_RTS,
        ] {
            let (mask, mut attributes) = id.init_qp_attr(state)?;
            attributes.min_rnr_timer = MIN_RNR_TIMER;
            self.advance(state, mask, attributes)?;
        }
        self.open_sends()
    }

    /// Takes a datagram queue pair to RTR, once the buffers of `receiver` are posted.
    pub fn ready_to_receive(
        mut self,
        receiver: &mut Receiver,
    ) -> Result<QueuePair<state::ReadyToReceive>> {
        self.check_ready(receiver)?;
        self.advance(bindings::ib_qp_state_IB_QPS_RTR, 0, Default::default())?;
        Ok(self.into_state())
    }
}

impl QueuePair<state::ReadyToReceive> {
    /// Goes to RTS, and opens the send shutter.
    pub fn ready_to_send(mut self) -> Result<QueuePair<state::ReadyToSend>> {
        let mask = bindings::ib_qp_attr_mask_IB_QP_SQ_PSN;
        self.advance(bindings::ib_qp_state_IB_QPS_RTS, mask, Default::default())?;
        self.open_sends()
    }
}

impl QueuePair<state::ReadyToSend> {
    /// Changes the key that arriving datagrams must carry.
    pub fn set_qkey(&mut self, qkey: u32) -> Result {
        let attributes = bindings::ib_qp_attr {
            qkey,
            ..Default::default()
        };
        let mask = bindings::ib_qp_attr_mask_IB_QP_QKEY;
        self.advance(bindings::ib_qp_state_IB_QPS_RTS, mask, attributes)
    }

    /// Shuts both shutters, and waits for posts that are under way.
    pub fn shut(self) -> QueuePair<state::Shut> {
        self.inner.shut();
        trace::shutter(self.number(), c"send", false);
        trace::shutter(self.number(), c"receive", false);
        self.into_state()
    }
}

impl QueuePair<state::Shut> {
    /// Goes to ERR, which flushes both queues.
    pub fn flush(mut self) -> Result<QueuePair<state::Flushing>> {
        self.modify_while_shut(bindings::ib_qp_state_IB_QPS_ERR)?;
        Ok(self.into_state())
    }
}

impl QueuePair<state::Flushing> {
    /// Takes completions until none is owed, or until `deadline`, and
    /// adds the sends to `reaped`. Staged sends are freed.
    pub fn drain(
        self,
        parts: &mut QpParts,
        deadline: Instant<Monotonic>,
        reaped: &mut Reaped,
    ) -> Result<Drain> {
        self.check_own(parts)?;
        // SAFETY: We have the ends.
        Ok(match unsafe { self.inner.drain(deadline, reaped) } {
            true => Drain::Done(self.into_state()),
            false => Drain::Overdue(self.into_state()),
        })
    }
}

impl QueuePair<state::Drained> {
    /// Goes to RESET, and frees the receive buffers.
    pub fn reset(self, parts: &mut QpParts) -> Result<QueuePair<state::Reset>> {
        self.reset_and_release(parts, &mut Reaped::default())
    }
}

impl QueuePair<state::Overdue> {
    /// Whether the drain was cut short because a completion queue has failed.
    pub fn is_broken(&self) -> bool {
        self.inner.objects.is_broken()
    }

    /// Goes to RESET, which takes the buffers from the adapter, and frees them.
    pub fn force_reset(
        self,
        parts: &mut QpParts,
        reaped: &mut Reaped,
    ) -> Result<QueuePair<state::Reset>> {
        self.reset_and_release(parts, reaped)
    }
}
