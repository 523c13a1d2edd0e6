// SPDX-License-Identifier: GPL-2.0

//! Work requests on their way in, and completions on their way out.

use super::{
    bindings as c,
    device::{
        Object,
        LOCAL_DMA_LKEY, //
    },
    Buffer,
    QpNotifier,
    Status, //
};
use core::{
    marker::PhantomData,
    mem::MaybeUninit,
    ptr,
    slice, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The scatter/gather list of a request that is being posted.
///
/// # Invariants
///
/// `dma_device` is null or valid for `'a`.
pub(crate) struct SgList<'a> {
    entries: Option<&'a [c::ib_sge]>,
    dma_device: *mut c::device,
}

impl SgList<'_> {
    /// # Safety
    ///
    /// `list` must have been posted with `count` entries, to the adapter that has `dma_device`.
    unsafe fn new(list: *const c::ib_sge, count: c_int, dma_device: *mut c::device) -> Self {
        let entries = match usize::try_from(count) {
            Ok(0) => Some(&[][..]),
            // SAFETY: `list` is not null, and the caller guarantees that it has `count` entries.
            Ok(count) if !list.is_null() => Some(unsafe { slice::from_raw_parts(list, count) }),
            _ => None,
        };
        Self {
            entries,
            dma_device,
        }
    }

    /// The total of the entries' lengths.
    pub(crate) fn bytes(&self) -> usize {
        let entries = self.entries.unwrap_or_default();
        entries.iter().map(|sge| sge.length as usize).sum()
    }

    /// Fills the front of `out` and returns it. `None` for a bad key, address or count.
    pub(crate) fn resolve<'b>(&self, out: &'b mut [Buffer]) -> Option<&'b [Buffer]> {
        let entries = self.entries?;
        let out = out.get_mut(..entries.len())?;
        for (sge, buffer) in entries.iter().zip(out.iter_mut()) {
            if sge.lkey != LOCAL_DMA_LKEY {
                return None;
            }
            // SAFETY: The entry was posted, and the device is null or valid by the invariant.
            *buffer = unsafe { Buffer::resolve(self.dma_device, sge) }?;
        }
        Some(out)
    }
}

/// Where a datagram goes.
pub(crate) struct Destination<'a, A> {
    /// `None` if the handle has been destroyed.
    pub(crate) ah: Option<&'a Arc<A>>,
    pub(crate) remote_qpn: u32,
    pub(crate) remote_qkey: u32,
    pub(crate) pkey_index: u16,
}

/// What an LSO request has besides its payload. A negative number reads as zero.
#[derive(Default)]
pub(crate) struct LsoRequest<'a> {
    pub(crate) headers: &'a [u8],
    pub(crate) mss: usize,
}

pub(crate) struct SendRequest<'a, A> {
    pub(crate) id: u64,
    pub(crate) buffers: SgList<'a>,
    /// `None` on an RC QP.
    pub(crate) destination: Option<Destination<'a, A>>,
    pub(crate) signalled: bool,
    pub(crate) wants_checksum: bool,
    /// The work request itself, if it is an LSO on a UD QP.
    lso: Option<&'a c::ib_ud_wr>,
    pub(crate) is_lso: bool,
}

impl<A> SendRequest<'_, A> {
    /// The headers and MSS of the request. Empty unless it is an LSO on a UD QP.
    pub(crate) fn lso(&self) -> LsoRequest<'_> {
        let Some(ud) = self.lso.filter(|ud| !ud.header.is_null()) else {
            return LsoRequest::default();
        };
        let len = ud.hlen.try_into().unwrap_or(0);
        LsoRequest {
            // SAFETY: The verbs contract keeps an LSO's `hlen` bytes of headers valid and unchanged
            // during the post, which `self` does not outlive.
            headers: unsafe { slice::from_raw_parts(ud.header.cast(), len) },
            mss: ud.mss.try_into().unwrap_or(0),
        }
    }
}

/// The requests of one `post_send`.
///
/// # Invariants
///
/// `next` is null or heads a chain posted, for `'a`, to a QP of the valid `device`, whose
/// address handles hold an `Arc<A>`. It is a datagram QP if `datagrams`.
pub(crate) struct SendChain<'a, A> {
    pub(super) next: *const c::ib_send_wr,
    device: *mut c::ib_device,
    datagrams: bool,
    _posted: PhantomData<&'a A>,
}

impl<A> SendChain<'_, A> {
    /// # Safety
    ///
    /// The arguments must satisfy the type's invariants.
    pub(super) unsafe fn new(
        next: *const c::ib_send_wr,
        device: *mut c::ib_device,
        datagrams: bool,
    ) -> Self {
        Self {
            next,
            device,
            datagrams,
            _posted: PhantomData,
        }
    }

    /// Offers each request, or `None` for a bad opcode, flag or handle, until `post` refuses one.
    pub(crate) fn try_for_each(
        &mut self,
        mut post: impl FnMut(Option<SendRequest<'_, A>>) -> Result,
    ) -> Result {
        while !self.next.is_null() {
            post(self.current())?;
            // SAFETY: By the invariant, a request that is not null is valid.
            self.next = unsafe { (*self.next).next };
        }
        Ok(())
    }

    fn current(&self) -> Option<SendRequest<'_, A>> {
        const SIGNALED: c_int = c::ib_send_flags_IB_SEND_SIGNALED as c_int;
        const CHECKSUM: c_int = c::ib_send_flags_IB_SEND_IP_CSUM as c_int;
        const KNOWN_FLAGS: c_int =
            SIGNALED | CHECKSUM | c::ib_send_flags_IB_SEND_SOLICITED as c_int;

        // SAFETY: By the invariant, a request that is not null is valid.
        let wr = unsafe { self.next.as_ref() }?;
        let is_lso = wr.opcode == c::ib_wr_opcode_IB_WR_LSO;
        if wr.opcode != c::ib_wr_opcode_IB_WR_SEND && !is_lso || wr.send_flags & !KNOWN_FLAGS != 0 {
            return None;
        }
        let (mut destination, mut lso) = (None, None);
        if self.datagrams {
            // SAFETY: A send on a datagram QP is the first field of an `ib_ud_wr`.
            let ud = unsafe { &*self.next.cast::<c::ib_ud_wr>() };
            // SAFETY: The verbs contract keeps a posted handle valid during the call.
            if ud.ah.is_null() || unsafe { (*ud.ah).device } != self.device {
                return None;
            }
            lso = is_lso.then_some(ud);
            destination = Some(Destination {
                // SAFETY: The handle is of our device, and so holds an `Arc<A>`.
                ah: unsafe { Object::<_, Arc<A>>::get(ud.ah) }.ok(),
                remote_qpn: ud.remote_qpn,
                remote_qkey: ud.remote_qkey,
                pkey_index: ud.pkey_index,
            });
        }
        Some(SendRequest {
            // SAFETY: Both members of the union are 64 plain bits to us.
            id: unsafe { wr.__bindgen_anon_1.wr_id },
            // SAFETY: The list belongs to a request posted to `device`, which is valid.
            buffers: unsafe { SgList::new(wr.sg_list, wr.num_sge, (*self.device).dma_device) },
            destination,
            signalled: wr.send_flags & SIGNALED != 0,
            wants_checksum: wr.send_flags & CHECKSUM != 0,
            lso,
            is_lso,
        })
    }
}

/// The requests of one `post_recv`.
///
/// # Invariants
///
/// `next` is null or heads a chain posted, for `'a`, to the valid `device`.
pub(crate) struct RecvChain<'a> {
    pub(super) next: *const c::ib_recv_wr,
    device: *mut c::ib_device,
    _posted: PhantomData<&'a ()>,
}

impl RecvChain<'_> {
    /// # Safety
    ///
    /// The arguments must satisfy the type's invariants.
    pub(super) unsafe fn new(next: *const c::ib_recv_wr, device: *mut c::ib_device) -> Self {
        Self {
            next,
            device,
            _posted: PhantomData,
        }
    }

    /// Offers the ID and buffers of each request, until `post` refuses one.
    pub(crate) fn try_for_each(
        &mut self,
        mut post: impl FnMut(u64, SgList<'_>) -> Result,
    ) -> Result {
        // SAFETY: By the invariant, a request that is not null is valid.
        while let Some(wr) = unsafe { self.next.as_ref() } {
            // SAFETY: The list belongs to a request posted to `device`, which is valid.
            let list = unsafe { SgList::new(wr.sg_list, wr.num_sge, (*self.device).dma_device) };
            // SAFETY: Both members of the union are 64 plain bits to us.
            post(unsafe { wr.__bindgen_anon_1.wr_id }, list)?;
            self.next = wr.next;
        }
        Ok(())
    }
}

/// What a successful receive reports.
#[derive(Clone, Copy, Default)]
pub(crate) struct Received {
    /// The length in bytes. For a UD receive, it includes the 40 bytes set aside for the GRH.
    pub(crate) len: u32,
    pub(crate) source_qpn: u32,
    pub(crate) slid: u16,
    pub(crate) pkey_index: u16,
    pub(crate) sl: u8,
    pub(crate) path_bits: u8,
    pub(crate) port: u8,
    pub(crate) has_grh: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Completion {
    pub(crate) id: u64,
    pub(crate) status: Status,
    pub(crate) is_receive: bool,
    /// A receive whose checksums are right, or a send that was an LSO.
    pub(crate) offloaded: bool,
    pub(crate) received: Received,
}

/// The array that a client passed to `poll_cq`.
pub(crate) struct Completions<'a> {
    pub(super) free: slice::IterMut<'a, MaybeUninit<c::ib_wc>>,
}

impl Completions<'_> {
    pub(crate) fn is_full(&self) -> bool {
        self.free.len() == 0
    }

    pub(crate) fn push(&mut self, qp: &QpNotifier, completion: &Completion) {
        let Some(slot) = self.free.next() else {
            return;
        };
        let received = &completion.received;
        let wc = slot.write(c::ib_wc {
            status: completion.status as u32,
            qp: ptr::with_exposed_provenance_mut(qp.address),
            byte_len: received.len,
            src_qp: received.source_qpn,
            slid: received.slid.into(),
            pkey_index: received.pkey_index,
            sl: received.sl,
            dlid_path_bits: received.path_bits,
            port_num: received.port.into(),
            ..Default::default()
        });
        wc.__bindgen_anon_1.wr_id = completion.id;
        // The opcode of a failed request is undefined, and hardware does leave it unset.
        if completion.is_receive && completion.status == Status::Success {
            wc.opcode = c::ib_wc_opcode_IB_WC_RECV;
        }
        if received.has_grh {
            wc.wc_flags = c::ib_wc_flags_IB_WC_GRH as c_int;
        }
        if completion.offloaded {
            if completion.is_receive {
                wc.wc_flags |= c::ib_wc_flags_IB_WC_IP_CSUM_OK as c_int;
            } else {
                wc.opcode = c::ib_wc_opcode_IB_WC_LSO;
            }
        }
    }
}
