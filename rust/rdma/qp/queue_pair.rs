// SPDX-License-Identifier: GPL-2.0

//! The states of a QP, and the transitions between them.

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

/// The states that a QP can be commanded to be in: a refinement of
/// [`enum ib_qp_state`](srctree/include/rdma/ib_verbs.h).
///
/// The adapter can also move a QP to SQE or ERR by itself. Posting is legal there, and the work
/// requests are flushed.
pub mod state {
    /// RESET. Both shutters are shut, and the rings are empty.
    pub enum Reset {}
    /// INIT. Receives can be posted.
    pub enum Init {}
    /// RTR. Messages are received.
    pub enum ReadyToReceive {}
    /// RTS. Sends can be posted too.
    pub enum ReadyToSend {}
    /// RTS still, but with both shutters shut.
    pub enum Shut {}
    /// ERR. The adapter is flushing the posted work requests.
    pub enum Flushing {}
    /// ERR, and every completion has been polled: the proof that the transition to RESET requires.
    pub enum Drained {}
    /// ERR, and some work requests had not completed by the deadline of the drain.
    pub enum Overdue {}
}

/// What a QP and its CQs are created with. It becomes a
/// [`struct ib_qp_init_attr`](srctree/include/rdma/ib_verbs.h).
pub struct Config<'a> {
    /// The port that the QP is on.
    pub port: &'a Port,
    /// The depth of the send queue: the most sends that can ever be outstanding.
    pub send_depth: u32,
    /// The completion vector of its own CQs, modulo the number that the adapter has.
    pub vector: u32,
    /// The QP's transport, and where its receive buffers come from.
    pub transport: Transport<'a>,
}

/// The type of a QP ([`enum ib_qp_type`](srctree/include/rdma/ib_verbs.h)), with its receive queue.
///
/// Some transitions of [`QueuePair`] are for UD only or for RC only. The adapter refuses them on a
/// QP of the other type.
pub enum Transport<'a> {
    /// A UD QP.
    Ud(RecvLayout),
    /// A UD QP for a [provider](crate::ipoib::netdev::Provider::needs_qp) to build its data path on
    /// (`IB_QP_CREATE_NETDEV_USE`).
    UdForProvider(RecvLayout),
    /// An RC QP with a receive queue of its own.
    Rc(RecvLayout),
    /// An RC QP that receives through an SRQ.
    RcWithSrq(&'a Srq),
}

impl Transport<'_> {
    /// The largest message that an RC QP on `device` can receive, through an SRQ if the adapter
    /// supports SRQs.
    pub fn largest_message(device: &Device, header_len: usize) -> usize {
        let sges = match Srq::is_supported(device) {
            true => device.limits().max_srq_sge,
            false => device.limits().max_recv_sge,
        };
        RecvLayout::largest_message(header_len, sges as usize)
    }

    /// The creation flags of a UD QP, or `None` for an RC QP. An adapter refuses a flag whose
    /// capability it lacks, so each is checked.
    fn ud_create_flags(&self, device: &Device) -> Option<u32> {
        let mut flags = match self {
            Self::Ud(_) => 0,
            Self::UdForProvider(_) => bindings::ib_qp_create_flags_IB_QP_CREATE_NETDEV_USE,
            Self::Rc(_) | Self::RcWithSrq(_) => return None,
        };
        if device.has(bindings::ib_kernel_cap_flags_IBK_BLOCK_MULTICAST_LOOPBACK) {
            flags |= bindings::ib_qp_create_flags_IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK;
        }
        // A QP with a receive queue of depth one only sends, so no flow rule needs to steer from
        // it.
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

/// The three parts of a QP that move packets. The fourth is its [`QueuePair`].
///
/// All four refer to one [`struct ib_qp`](srctree/include/rdma/ib_verbs.h).
pub struct QpParts {
    /// Posts sends.
    pub sender: Sender,
    /// Polls the send CQ.
    pub reaper: Reaper,
    /// Posts receives and polls the receive CQ.
    pub receiver: Receiver,
}

impl QpParts {
    /// Allocates a send ring for `depth` outstanding sends. `depth` must be a power of two, and at
    /// most [`Config::send_depth`]. Until this is called, and again after each reset, no send can
    /// be staged. Sleeps.
    pub fn alloc_send_ring(&mut self, depth: u32) -> Result {
        if !Arc::ptr_eq(&self.sender.0, &self.reaper.0) {
            return Err(EINVAL);
        }
        // SAFETY: `self` is borrowed mutably, and has the ring's only producer and its only
        // consumer, as checked above.
        unsafe { self.sender.0.send_ring.alloc_slots(depth) }
    }
}

/// How a drain ended.
pub enum Drain {
    /// Every expected completion has been polled.
    Done(QueuePair<state::Drained>),
    /// The deadline passed, or a CQ failed, with completions still outstanding.
    Overdue(QueuePair<state::Overdue>),
}

/// The part of a QP that changes its state. All its transitions sleep.
///
/// Wraps [`struct ib_qp`](srctree/include/rdma/ib_verbs.h), with a
/// [`struct ib_cq`](srctree/include/rdma/ib_verbs.h) for each direction.
///
/// A failed transition consumes the `QueuePair`, as the QP's state is then unknown. Dropping the
/// [`QpParts`] too then drains and destroys the QP.
///
/// # Invariants
///
/// There is at most one `QueuePair` for each `QpInner`, and `S` is the state last commanded.
pub struct QueuePair<S> {
    inner: Arc<QpInner>,
    port: u32,
    _state: PhantomData<S>,
}

impl<S> QueuePair<S> {
    /// The QP number (QPN).
    pub fn number(&self) -> u32 {
        // SAFETY: `inner` keeps the QP live, and its number never changes.
        unsafe { (*self.inner.objects.qp()).qp_num }
    }

    pub(crate) fn has_srq(&self) -> bool {
        self.inner.has_srq
    }

    /// Returns an [`Attacher`] that attaches this QP to multicast groups.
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

    /// Moves the QP to a state that allows every post that the present state allows.
    fn advance(
        &mut self,
        state: bindings::ib_qp_state,
        mask: bindings::ib_qp_attr_mask,
        attributes: bindings::ib_qp_attr,
    ) -> Result {
        // SAFETY: Only the one `QueuePair` changes the state, and it is borrowed mutably. This
        // private method is called only for INIT, RTR and RTS, in that order, so every post that a
        // shutter admits stays legal.
        unsafe { self.inner.objects.modify(state, mask, attributes) }
    }

    /// Opens the send shutter of a QP that has just reached RTS.
    fn open_sends(self) -> Result<QueuePair<state::ReadyToSend>> {
        self.inner.send_shutter.shut().open().map_err(|_| EBUSY)?;
        trace::shutter(self.number(), c"send", true);
        Ok(self.into_state())
    }

    fn modify_while_shut(&mut self, state: bindings::ib_qp_state) -> Result {
        // SAFETY: Only the one `QueuePair` changes the state, and it is borrowed mutably.
        unsafe { self.inner.modify_while_shut(&self.inner.shut(), state) }
    }

    /// Checks that `parts` belong to this QP. If they do, their mutable borrow proves that nothing
    /// else uses the rings.
    fn check_own(&self, parts: &mut QpParts) -> Result {
        [&parts.sender.0, &parts.reaper.0, &parts.receiver.0]
            .into_iter()
            .all(|inner| Arc::ptr_eq(inner, &self.inner))
            .then_some(())
            .ok_or(EINVAL)
    }

    /// Refuses a transition to RTR while fewer receives are posted than rdmavt may believe. See
    /// `ReceiveRing::min_posted`.
    fn check_ready(&self, receiver: &mut Receiver) -> Result {
        let is_ready = Arc::ptr_eq(&receiver.0, &self.inner) && receiver.is_ready();
        is_ready.then_some(()).ok_or(EINVAL)
    }

    /// Moves the QP to RESET, and only then frees the buffers. Counts the remaining sends in
    /// `reaped`.
    fn reset_and_release(
        mut self,
        parts: &mut QpParts,
        reaped: &mut Reaped,
    ) -> Result<QueuePair<state::Reset>> {
        self.check_own(parts)?;
        self.modify_while_shut(bindings::ib_qp_state_IB_QPS_RESET)?;
        // SAFETY: `check_own` has shown that we borrow all users of both rings, and the QP has just
        // entered RESET.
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
    /// Creates a QP in RESET, and a CQ for each direction.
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
        // Allocate before creating the QP, so that no later failure can drop the SRQ before the QP
        // that uses it.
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

    /// Moves a UD QP to INIT, with the P_Key at `pkey_index` and the Q_Key `qkey`, and opens the
    /// receive shutter.
    pub fn init(self, pkey_index: u16, qkey: u32) -> Result<QueuePair<state::Init>> {
        self.init_with(pkey_index, bindings::ib_qp_attr_mask_IB_QP_QKEY, qkey)
    }

    /// Moves an RC QP to INIT, with the P_Key at `pkey_index`, and opens the receive shutter. The
    /// peer gets no RDMA access to our memory.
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
    /// Moves an RC QP through RTR to RTS, connected to the peer of `id`, whose REQ or REP must have
    /// arrived. Opens the send shutter.
    pub fn connect(
        mut self,
        id: &cm::Id,
        receiver: &mut Receiver,
    ) -> Result<QueuePair<state::ReadyToSend>> {
        /// How long the peer waits after our RNR NAK: 5.12 ms. The core's choice, zero, means 655
        /// ms.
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

    /// Moves a UD QP to RTR. The buffers of `receiver` must have been posted.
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
    /// Moves a UD QP to RTS, and opens the send shutter.
    pub fn ready_to_send(mut self) -> Result<QueuePair<state::ReadyToSend>> {
        let mask = bindings::ib_qp_attr_mask_IB_QP_SQ_PSN;
        self.advance(bindings::ib_qp_state_IB_QPS_RTS, mask, Default::default())?;
        self.open_sends()
    }
}

impl QueuePair<state::ReadyToSend> {
    /// Changes the Q_Key that arriving datagrams must carry.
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
    /// Moves the QP to ERR, which flushes its send queue and its receive queue.
    pub fn flush(mut self) -> Result<QueuePair<state::Flushing>> {
        self.modify_while_shut(bindings::ib_qp_state_IB_QPS_ERR)?;
        Ok(self.into_state())
    }
}

impl QueuePair<state::Flushing> {
    /// Polls both CQs until every expected completion has arrived, or until `deadline`, and counts
    /// the sends in `reaped`. Sends that were staged but not posted are freed.
    pub fn drain(
        self,
        parts: &mut QpParts,
        deadline: Instant<Monotonic>,
        reaped: &mut Reaped,
    ) -> Result<Drain> {
        self.check_own(parts)?;
        // SAFETY: `check_own` has shown that we borrow all users of both rings.
        Ok(match unsafe { self.inner.drain(deadline, reaped) } {
            true => Drain::Done(self.into_state()),
            false => Drain::Overdue(self.into_state()),
        })
    }
}

impl QueuePair<state::Drained> {
    /// Moves the QP to RESET, and frees the receive buffers and the send ring.
    pub fn reset(self, parts: &mut QpParts) -> Result<QueuePair<state::Reset>> {
        self.reset_and_release(parts, &mut Reaped::default())
    }
}

impl QueuePair<state::Overdue> {
    /// Whether the drain was cut short because a CQ has failed.
    pub fn is_broken(&self) -> bool {
        self.inner.objects.is_broken()
    }

    /// Moves the QP to RESET, which makes the adapter let go of the outstanding work requests, and
    /// then frees their buffers.
    pub fn force_reset(
        self,
        parts: &mut QpParts,
        reaped: &mut Reaped,
    ) -> Result<QueuePair<state::Reset>> {
        self.reset_and_release(parts, reaped)
    }
}
