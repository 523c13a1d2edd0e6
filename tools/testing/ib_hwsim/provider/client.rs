// SPDX-License-Identifier: GPL-2.0

//! The test client: uses and misuses the verbs on command, so that tests can provoke the checker.
//!
//! It has one QP, which sends to itself. Its misuses are harmless only because the adapter
//! is ours, which validates every request and keeps its own copy of an address handle.

mod buffers;
mod netdev;
mod offloads;

pub(crate) use self::netdev::{
    NetCall,
    NetFlaw,
    TestNetdev, //
};

use self::buffers::{
    spans,
    Buffers,
    Slot,
    Span,
    SLOTS, //
};
use super::{
    bindings as c,
    QpState,
    Received, //
};
use core::{
    array,
    cell::Cell,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

pub(crate) const MAX_CHAIN: usize = 8;
const QUEUE_DEPTH: u32 = 4;
/// Enough receives for rdmavt to trust its count of them.
const DEEP_QUEUE_DEPTH: u32 = 32;
const GROUP: [u8; 16] = [0xff; 16];
const GROUP_LID: u16 = 0xdfff;
const PORT: u32 = 1;
const QKEY: u32 = 0x1234;
/// A work request's ID is its buffer's slot. All sends share this slot; receives use the others.
const SEND_SLOT: usize = 0;
/// The two SGEs of a send. They are out of order, to show that a send is gathered.
const SEND_SPANS: [Span; 2] = [(8, 8), (0, 8)];
/// Two SGEs of this length make a send of just over 8192 bytes.
const LONG_SGE: u32 = 4097;

/// An RC client gives up after half a second without a response, or two seconds of RNR NAKs.
const TIMEOUT: u8 = 16;
const RETRIES: u8 = 1;
const RNR_RETRIES: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Ud,
    /// UD, with `IB_QP_CREATE_IPOIB_UD_LSO`.
    UdOffloads,
    /// UD, with no receive queue.
    SendOnly,
    /// UD, with a longer receive queue and a CQ to match.
    Deep,
    /// UD, with `IB_QP_CREATE_NETDEV_USE`.
    NetdevUse,
    Rc,
    /// RC, with an SRQ.
    RcSrq,
}

impl Service {
    fn is_ud(self) -> bool {
        !matches!(self, Self::Rc | Self::RcSrq)
    }
}

/// How the requests of a post, or the attributes of a connection, differ from the usual.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flaw {
    Unsignalled,
    Key,
    Address,
    Opcode,
    Sges,
    Short,
    Long,
    Psn,
    Qpn,
    Lid,
    EmptySge,
    Checksum,
    Lso,
    Lso6,
    LsoNoChecksum,
    LsoNoMss,
    LsoWide,
    LsoLong,
    LsoCut,
}

pub(crate) struct Polled {
    pub(crate) queue: &'static str,
    pub(crate) status: &'static CStr,
    pub(crate) received: Option<(Received, Slot)>,
    pub(crate) is_ud: bool,
    pub(crate) checksum_ok: bool,
}

/// Counts of: completion handler calls in hard interrupt context, `CQ_ERR`, `QP_FATAL` and
/// `QP_LAST_WQE_REACHED`.
type Events = [Atomic<u32>; 4];

/// # Safety
///
/// `context` must point to a live [`Events`].
unsafe extern "C" fn on_completion(_: *mut c::ib_cq, context: *mut c_void) {
    // SAFETY: The caller passes a live `Events`, and `in_hardirq` may be called in any context.
    unsafe { (*context.cast::<Events>())[0].add(u32::from(c::in_hardirq()), Relaxed) };
}

/// # Safety
///
/// `event` must be valid, and `context` must point to a live [`Events`].
unsafe extern "C" fn on_event(event: *mut c::ib_event, context: *mut c_void) {
    // SAFETY: The caller passes a valid `event`, and a live `Events` at `context`.
    let (kind, events) = unsafe { ((*event).event, &*context.cast::<Events>()) };
    match kind {
        c::ib_event_type_IB_EVENT_CQ_ERR => events[1].add(1, Relaxed),
        c::ib_event_type_IB_EVENT_QP_FATAL => events[2].add(1, Relaxed),
        c::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED => events[3].add(1, Relaxed),
        _ => (),
    }
}

/// # Invariants
///
/// Each pointer is null or owns a live object of one registered adapter of ours. Once `open` has
/// returned, only `srq` and `ah` can be null.
pub(crate) struct Client {
    pd: *mut c::ib_pd,
    cq: *mut c::ib_cq,
    srq: *mut c::ib_srq,
    qp: *mut c::ib_qp,
    service: Service,
    lid: u16,
    ah: Cell<*mut c::ib_ah>,
    buffers: Cell<Option<Buffers>>,
    /// The state last set. RTS is entered from SQE with other attributes than from RTR.
    last_set: Cell<QpState>,
    /// How many receives have been offered.
    receives: Cell<usize>,
    events: KBox<Events>,
}

impl Client {
    /// # Safety
    ///
    /// `device` must be an adapter of ours, and stay registered until the result is dropped.
    pub(super) unsafe fn open(
        device: *mut c::ib_device,
        service: Service,
        cq_depth: u32,
        lid: u16,
    ) -> Result<Self> {
        let mut this = Self {
            pd: ptr::null_mut(),
            cq: ptr::null_mut(),
            srq: ptr::null_mut(),
            qp: ptr::null_mut(),
            service,
            lid,
            ah: Cell::new(ptr::null_mut()),
            // SAFETY: The device outlives the client.
            buffers: Cell::new(Some(unsafe { Buffers::new(device) }?)),
            last_set: Cell::new(QpState::Reset),
            receives: Cell::new(0),
            events: KBox::new(array::from_fn(|_| Atomic::new(0)), GFP_KERNEL)?,
        };
        this.with_buffers(|buffers| buffers.fill(0))?;
        let context = ptr::from_ref(&*this.events).cast_mut().cast();
        let caller = c"ib_hwsim".as_char_ptr();

        // SAFETY: The device is registered.
        this.pd = from_err_ptr(unsafe { c::ib_alloc_pd(device) })?;

        let (receive_depth, cq_depth) = match service {
            Service::SendOnly => (0, cq_depth),
            Service::Deep => (DEEP_QUEUE_DEPTH, DEEP_QUEUE_DEPTH + cq_depth),
            _ => (QUEUE_DEPTH, cq_depth),
        };
        let attr = c::ib_cq_init_attr {
            cqe: cq_depth,
            ..Default::default()
        };
        // SAFETY: The device is registered, and `drop` destroys the CQ before it frees `events`.
        this.cq = from_err_ptr(unsafe {
            c::__ib_create_cq(
                device,
                Some(on_completion),
                Some(on_event),
                context,
                &attr,
                caller,
            )
        })?;

        if service == Service::RcSrq {
            let mut attr = c::ib_srq_init_attr::default();
            (attr.attr.max_wr, attr.attr.max_sge) = (QUEUE_DEPTH, 2);
            // SAFETY: The PD is live, and `drop` destroys the SRQ before it.
            this.srq = from_err_ptr(unsafe { c::ib_create_srq(this.pd, &mut attr) })?;
        }

        let mut attr = c::ib_qp_init_attr {
            srq: this.srq,
            event_handler: Some(on_event),
            qp_context: context,
            send_cq: this.cq,
            recv_cq: this.cq,
            cap: c::ib_qp_cap {
                max_send_wr: QUEUE_DEPTH,
                max_recv_wr: receive_depth,
                max_send_sge: 2,
                max_recv_sge: receive_depth.min(2),
                ..Default::default()
            },
            sq_sig_type: c::ib_sig_type_IB_SIGNAL_REQ_WR,
            qp_type: if service.is_ud() {
                c::ib_qp_type_IB_QPT_UD
            } else {
                c::ib_qp_type_IB_QPT_RC
            },
            create_flags: match service {
                Service::UdOffloads => c::ib_qp_create_flags_IB_QP_CREATE_IPOIB_UD_LSO as u32,
                Service::NetdevUse => c::ib_qp_create_flags_IB_QP_CREATE_NETDEV_USE as u32,
                _ => 0,
            },
            ..Default::default()
        };
        // SAFETY: The PD, CQ and SRQ are live, and `drop` destroys the QP before them and `events`.
        this.qp = from_err_ptr(unsafe { c::ib_create_qp_kernel(this.pd, &mut attr, caller) })?;

        // SAFETY: The PD is live.
        this.ah.set(from_err_ptr(unsafe {
            c::rdma_create_ah(this.pd, &mut address(lid), 0)
        })?);
        Ok(this)
    }

    fn with_buffers<R>(&self, action: impl FnOnce(&Buffers) -> R) -> Result<R> {
        let buffers = self.buffers.take();
        let outcome = buffers.as_ref().map(action).ok_or(EFAULT);
        self.buffers.set(buffers);
        outcome
    }

    /// Moves the QP to `state`, with the attributes that the usual transition into it needs.
    pub(crate) fn modify(&self, state: QpState, flaw: Option<Flaw>) -> Result {
        let mut attr = c::ib_qp_attr {
            qp_state: state as u32,
            port_num: PORT,
            qkey: QKEY,
            ah_attr: address(self.lid + u16::from(flaw == Some(Flaw::Lid))),
            path_mtu: c::ib_mtu_IB_MTU_256,
            // SAFETY: The QP is live.
            dest_qp_num: unsafe { (*self.qp).qp_num } + u32::from(flaw == Some(Flaw::Qpn)),
            rq_psn: (flaw == Some(Flaw::Psn)).into(),
            timeout: TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RNR_RETRIES,
            ..Default::default()
        };
        let mask = c::ib_qp_attr_mask_IB_QP_STATE
            | match state {
                _ if !self.service.is_ud() => connection_mask(state),
                QpState::Init => {
                    c::ib_qp_attr_mask_IB_QP_PORT
                        | c::ib_qp_attr_mask_IB_QP_PKEY_INDEX
                        | c::ib_qp_attr_mask_IB_QP_QKEY
                }
                QpState::Rts if self.last_set.get() != state => c::ib_qp_attr_mask_IB_QP_SQ_PSN,
                _ => 0,
            };
        // SAFETY: The QP is live.
        to_result(unsafe { c::ib_modify_qp(self.qp, &mut attr, mask as c_int) })?;
        self.last_set.set(state);
        Ok(())
    }

    /// Attaches the QP to a group, and detaches it again.
    pub(crate) fn try_attach(&self) -> Result {
        let mut group = c::ib_gid { raw: GROUP };
        // SAFETY: The QP is live.
        to_result(unsafe { c::ib_attach_mcast(self.qp, &mut group, GROUP_LID) })?;
        // SAFETY: The QP is live.
        to_result(unsafe { c::ib_detach_mcast(self.qp, &mut group, GROUP_LID) })
    }

    pub(crate) fn state(&self) -> Result<QpState> {
        let (mut attr, mut init) = Default::default();
        let mask = c::ib_qp_attr_mask_IB_QP_STATE as c_int;
        // SAFETY: The QP is live.
        to_result(unsafe { c::ib_query_qp(self.qp, &raw mut attr, mask, &raw mut init) })?;
        QpState::from_raw(attr.qp_state)
    }

    /// Builds a list of three SGEs, one more than the QP allows. Returns how many to post, too.
    fn list(&self, spans: [Span; 2], flaw: Option<Flaw>) -> Result<([c::ib_sge; 3], c_int)> {
        let base = match flaw {
            Some(Flaw::Address) => 1 << 62,
            _ => self.with_buffers(|buffers| buffers.address)?,
        };
        // SAFETY: The PD is live.
        let key = unsafe { (*self.pd).local_dma_lkey };
        let [first, second] = spans.map(|(offset, len)| c::ib_sge {
            addr: base + offset as u64,
            length: match flaw {
                Some(Flaw::Short) => 4,
                Some(Flaw::Long) => LONG_SGE,
                Some(Flaw::EmptySge) => 0,
                _ => len as u32,
            },
            lkey: key + u32::from(flaw == Some(Flaw::Key)),
        });
        Ok((
            [first, second, second],
            2 + c_int::from(flaw == Some(Flaw::Sges)),
        ))
    }

    /// Posts a chain of `count` sends. Returns how many were accepted, and the result of the post.
    pub(crate) fn send(&self, count: usize, flaw: Option<Flaw>) -> (usize, Result) {
        let (mut list, num_sge) = match self.list(SEND_SPANS, flaw) {
            Ok(list) => list,
            Err(error) => return (0, Err(error)),
        };
        let mut chain: [c::ib_ud_wr; MAX_CHAIN] = Default::default();
        let mut first: *mut c::ib_send_wr = ptr::null_mut();
        let (sg_list, start) = (list.as_mut_ptr(), chain.as_ptr().addr());
        for request in chain.iter_mut().take(count).rev() {
            request.wr = c::ib_send_wr {
                next: first,
                sg_list,
                num_sge,
                opcode: match flaw {
                    Some(Flaw::Opcode) => c::ib_wr_opcode_IB_WR_RDMA_WRITE,
                    _ => c::ib_wr_opcode_IB_WR_SEND,
                },
                send_flags: match flaw {
                    Some(Flaw::Unsignalled) => 0,
                    _ => c::ib_send_flags_IB_SEND_SIGNALED as c_int,
                },
                ..Default::default()
            };
            if let Some(flaw) = flaw {
                offloads::apply(request, flaw);
            }
            request.ah = self.ah.get();
            // SAFETY: The QP is live.
            request.remote_qpn = unsafe { (*self.qp).qp_num };
            request.remote_qkey = QKEY;
            first = ptr::from_mut(request).cast();
        }
        let mut bad = ptr::null();
        // SAFETY: The QP is live and the chain is valid. Our adapter checks what it names.
        let outcome = to_result(unsafe { c::ib_post_send(self.qp, first, &mut bad) });
        (accepted::<c::ib_ud_wr>(start, bad.addr(), count), outcome)
    }

    /// Posts a chain of `count` receives. Returns how many were accepted, and the post's result.
    pub(crate) fn receive(&self, count: usize, flaw: Option<Flaw>) -> (usize, Result) {
        let mut lists = [[c::ib_sge::default(); 3]; MAX_CHAIN];
        let mut chain: [c::ib_recv_wr; MAX_CHAIN] = Default::default();
        let mut first: *mut c::ib_recv_wr = ptr::null_mut();
        let start = chain.as_ptr().addr();
        for (request, list) in chain.iter_mut().zip(&mut lists).take(count).rev() {
            let slot = 1 + self.receives.replace(self.receives.get() + 1) % (SLOTS - 1);
            (*list, request.num_sge) = match self.list(spans(slot), flaw) {
                Ok(list) => list,
                Err(error) => return (0, Err(error)),
            };
            request.sg_list = list.as_mut_ptr();
            request.__bindgen_anon_1.wr_id = slot as u64;
            request.next = first;
            first = request;
        }
        let mut bad = ptr::null();
        // SAFETY: The queue is live and the chain is valid. From now on the buffers outlive it.
        let outcome = to_result(unsafe {
            if self.srq.is_null() {
                c::ib_post_recv(self.qp, first, &mut bad)
            } else {
                c::ib_post_srq_recv(self.srq, first, &mut bad)
            }
        });
        (accepted::<c::ib_recv_wr>(start, bad.addr(), count), outcome)
    }

    pub(crate) fn arm(&self) -> Result {
        // SAFETY: The CQ is live.
        to_result(unsafe { c::ib_req_notify_cq(self.cq) })
    }

    /// Sets the CQ's moderation to `count` CQEs, and the longest period that any adapter takes.
    pub(crate) fn moderate(&self, count: u16) -> Result {
        // SAFETY: The CQ is live.
        to_result(unsafe { c::rdma_set_cq_moderation(self.cq, count, u16::MAX) })
    }

    pub(crate) fn poll(&self) -> Result<Option<Polled>> {
        let mut wc = c::ib_wc::default();
        // SAFETY: The CQ is live, and there is room for the one entry that is asked for.
        let found = unsafe { c::ib_poll_cq(self.cq, &mut wc) };
        to_result(found)?;
        if found == 0 {
            return Ok(None);
        }
        // SAFETY: Both members of the union are 64 plain bits.
        let slot = unsafe { wc.__bindgen_anon_1.wr_id } as usize;
        let mut polled = Polled {
            queue: match slot {
                SEND_SLOT if wc.opcode == c::ib_wc_opcode_IB_WC_LSO => "lso",
                SEND_SLOT => "send",
                _ => "recv",
            },
            // SAFETY: The core returns a static string for any status.
            status: unsafe { CStr::from_char_ptr(c::ib_wc_status_msg(wc.status)) },
            received: None,
            is_ud: self.service.is_ud(),
            checksum_ok: wc.wc_flags & c::ib_wc_flags_IB_WC_IP_CSUM_OK as c_int != 0,
        };
        if wc.opcode == c::ib_wc_opcode_IB_WC_RECV {
            let received = Received {
                len: wc.byte_len,
                source_qpn: wc.src_qp,
                slid: wc.slid as u16,
                has_grh: wc.wc_flags & c::ib_wc_flags_IB_WC_GRH as c_int != 0,
                ..Default::default()
            };
            polled.received = Some((received, self.with_buffers(|buffers| buffers.read(slot))?));
        }
        Ok(Some(polled))
    }

    /// The counts so far of interrupts, `CQ_ERR`, `QP_FATAL` and `QP_LAST_WQE_REACHED`.
    pub(crate) fn events(&self) -> [u32; 4] {
        self.events.each_ref().map(|count| count.load(Relaxed))
    }

    pub(crate) fn destroy_ah(&self) {
        let ah = self.ah.replace(ptr::null_mut());
        if !ah.is_null() {
            // SAFETY: The handle was live, and queued sends do not point to it.
            unsafe { c::rdma_destroy_ah_user(ah, 0, ptr::null_mut()) };
        }
    }

    /// Overwrites every buffer, posted or not.
    pub(crate) fn scribble(&self) -> Result {
        self.with_buffers(|buffers| buffers.fill(0x80))
    }

    /// Frees the buffers, posted or not, unless the adapter might write to them.
    pub(crate) fn free_buffers(&self) -> Result {
        if self.receives.get() > 0 {
            return Err(EBUSY);
        }
        self.buffers.set(None);
        Ok(())
    }
}

fn address(lid: u16) -> c::rdma_ah_attr {
    let mut attr = c::rdma_ah_attr {
        type_: c::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_IB,
        port_num: PORT,
        ..Default::default()
    };
    attr.__bindgen_anon_1.ib.dlid = lid;
    attr
}

/// The attributes with which an RC QP enters `state`.
fn connection_mask(state: QpState) -> c::ib_qp_attr_mask {
    match state {
        QpState::Init => {
            c::ib_qp_attr_mask_IB_QP_PORT
                | c::ib_qp_attr_mask_IB_QP_PKEY_INDEX
                | c::ib_qp_attr_mask_IB_QP_ACCESS_FLAGS
        }
        QpState::Rtr => {
            c::ib_qp_attr_mask_IB_QP_AV
                | c::ib_qp_attr_mask_IB_QP_PATH_MTU
                | c::ib_qp_attr_mask_IB_QP_DEST_QPN
                | c::ib_qp_attr_mask_IB_QP_RQ_PSN
                | c::ib_qp_attr_mask_IB_QP_MAX_DEST_RD_ATOMIC
                | c::ib_qp_attr_mask_IB_QP_MIN_RNR_TIMER
        }
        QpState::Rts => {
            c::ib_qp_attr_mask_IB_QP_SQ_PSN
                | c::ib_qp_attr_mask_IB_QP_TIMEOUT
                | c::ib_qp_attr_mask_IB_QP_RETRY_CNT
                | c::ib_qp_attr_mask_IB_QP_RNR_RETRY
                | c::ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC
        }
        _ => 0,
    }
}

/// How many of `count` requests from address `start` come before the one at `bad`, if any.
fn accepted<T>(start: usize, bad: usize, count: usize) -> usize {
    bad.checked_sub(start)
        .map_or(count, |offset| offset / size_of::<T>())
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: Each object is live, and goes before those that it uses. Our adapter never
        // refuses, and the core counts no attachment of the QP.
        unsafe {
            if !self.qp.is_null() {
                c::ib_destroy_qp_user(self.qp, ptr::null_mut());
            }
            if !self.srq.is_null() {
                c::ib_destroy_srq_user(self.srq, ptr::null_mut());
            }
            self.destroy_ah();
            if !self.cq.is_null() {
                c::ib_destroy_cq_user(self.cq, ptr::null_mut());
            }
            if !self.pd.is_null() {
                c::ib_dealloc_pd_user(self.pd, ptr::null_mut());
            }
        }
    }
}
