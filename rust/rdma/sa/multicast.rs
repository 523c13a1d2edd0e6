// SPDX-License-Identifier: GPL-2.0

//! Membership of multicast groups.

use super::{
    components,
    Sa, //
};
use crate::{
    pd::Domain,
    AddressHandle,
    Gid,
    Port, //
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        Arc,
        SetOnce, //
    },
};

// Components of an MCMemberRecord (InfiniBand, volume 1, 15.2.5.17).
const MGID: u32 = 0;
const PORT_GID: u32 = 1;
const QKEY: u32 = 2;
const MTU_SELECTOR: u32 = 4;
const MTU: u32 = 5;
const TRAFFIC_CLASS: u32 = 6;
const PKEY: u32 = 7;
const RATE_SELECTOR: u32 = 8;
const RATE: u32 = 9;
const SERVICE_LEVEL: u32 = 12;
const FLOW_LABEL: u32 = 13;
const HOP_LIMIT: u32 = 14;
const JOIN_STATE: u32 = 16;

const TO_JOIN: u64 = components(&[MGID, PORT_GID, PKEY, JOIN_STATE]);
const TO_CREATE: u64 = components(&[
    QKEY,
    MTU_SELECTOR,
    MTU,
    TRAFFIC_CLASS,
    RATE_SELECTOR,
    RATE,
    SERVICE_LEVEL,
    FLOW_LABEL,
    HOP_LIMIT,
]);

/// The kind of a port's membership: the JoinState of an MCMemberRecord.
#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(u8)]
pub enum JoinState {
    /// The port sends and receives, and its membership keeps the group in existence.
    Full = 1,
    /// The port only sends, to a group that other members keep in existence.
    SendOnlyNonMember = 4,
    /// The port only sends, but its membership keeps the group in existence. Older SAs refuse this.
    SendOnlyFull = 8,
}

/// Which multicast group to join, and how. It becomes a
/// [`struct ib_sa_mcmember_rec`](srctree/include/rdma/ib_sa.h).
pub struct JoinRequest<'a> {
    /// The MGID of the group.
    pub group: Gid,
    /// A GID of our port.
    pub port: Gid,
    /// The P_Key of the group.
    pub pkey: u16,
    /// The kind of membership.
    pub state: JoinState,
    /// Another group whose parameters (Q_Key, MTU, rate, SL and so on) this one must have. With
    /// them, the SA creates the group if it does not exist.
    pub like: Option<&'a Group>,
}

/// A multicast group that we have joined, as the SA describes it.
///
/// Wraps [`struct ib_sa_mcmember_rec`](srctree/include/rdma/ib_sa.h).
#[derive(Clone)]
pub struct Group {
    record: bindings::ib_sa_mcmember_rec,
    port: Port,
}

impl Group {
    /// The group's MGID.
    pub fn gid(&self) -> Gid {
        // SAFETY: Every member of the union covers all its bytes.
        unsafe { self.record.mgid.raw }
    }

    /// The group's MLID.
    pub fn lid(&self) -> u16 {
        u16::from_be(self.record.mlid)
    }

    /// The Q_Key that the group's datagrams carry.
    pub fn qkey(&self) -> u32 {
        u32::from_be(self.record.qkey)
    }

    /// The group's traffic class.
    pub fn traffic_class(&self) -> u8 {
        self.record.traffic_class
    }

    /// The group's MTU in bytes, or `None` if the SA gave an unknown code.
    pub fn mtu(&self) -> Option<u32> {
        self.port.decode_mtu(self.record.mtu)
    }

    /// Whether both groups have the same values for the parameters that [`JoinRequest::like`]
    /// copies.
    pub fn is_like(&self, other: &Self) -> bool {
        let parameters = |it: &bindings::ib_sa_mcmember_rec| {
            (
                it.qkey,
                it.mtu,
                it.traffic_class,
                it.rate,
                it.sl,
                it.flow_label,
                it.hop_limit,
            )
        };
        parameters(&self.record) == parameters(&other.record)
    }

    /// Creates an AH for sending to the group. Sleeps.
    pub fn address_handle(&self, domain: &Domain) -> Result<AddressHandle> {
        let device = self.port.device().as_raw();
        let mut record = self.record;
        // SAFETY: The adapter is live and has this port. `ib_init_ah_from_mcmember` initializes the
        // attributes for the port if it returns zero, and only then takes a reference to the source
        // GID.
        unsafe {
            AddressHandle::new(domain, &self.port, |attributes| {
                bindings::ib_init_ah_from_mcmember(
                    device,
                    self.port.number(),
                    &mut record,
                    ptr::null_mut(),
                    bindings::ib_gid_type_IB_GID_TYPE_IB,
                    attributes,
                )
            })
        }
    }
}

/// The context of a join: what `join_callback` has recorded.
struct JoinContext {
    record: SetOnce<bindings::ib_sa_mcmember_rec>,
    /// Why the join failed, or why the membership ended.
    end: SetOnce<Error>,
    sa: Sa,
}

/// A join of a multicast group, under way or answered. Dropping it leaves the group, and sleeps
/// until its [`Notify`](super::Notify) has returned.
///
/// Wraps [`struct ib_sa_multicast`](srctree/include/rdma/ib_sa.h).
///
/// # Invariants
///
/// `raw` is a live `ib_sa_multicast` that this value owns, and its context is the field `context`.
pub struct Membership {
    raw: *mut bindings::ib_sa_multicast,
    context: Arc<JoinContext>,
}

// SAFETY: The core lets any thread free an `ib_sa_multicast`, and the context is written only
// through `SetOnce`.
unsafe impl Send for Membership {}

impl Sa {
    /// Whether any user in this kernel has joined `group` on the port.
    pub fn is_joined(&self, group: Gid) -> bool {
        let (device, port) = (self.port.device().as_raw(), self.port.number());
        let (mut gid, mut record) = (bindings::ib_gid { raw: group }, Default::default());
        // SAFETY: The adapter is live and has this port, and both pointers are to local variables.
        unsafe { bindings::ib_sa_get_mcmember_rec(device, port, &mut gid, &mut record) == 0 }
    }

    /// Asks to join a group. Sleeps.
    pub fn join(&self, request: &JoinRequest<'_>) -> Result<Membership> {
        let exactly = bindings::ib_sa_selector_IB_SA_EQ as u8;
        let (mask, mut record) = match request.like {
            None => (TO_JOIN, Default::default()),
            Some(Group { record: like, .. }) => (
                TO_JOIN | TO_CREATE,
                bindings::ib_sa_mcmember_rec {
                    qkey: like.qkey,
                    mtu_selector: exactly,
                    mtu: like.mtu,
                    traffic_class: like.traffic_class,
                    rate_selector: exactly,
                    rate: like.rate,
                    sl: like.sl,
                    flow_label: like.flow_label,
                    hop_limit: like.hop_limit,
                    ..Default::default()
                },
            ),
        };
        record.mgid.raw = request.group;
        record.port_gid.raw = request.port;
        record.pkey = request.pkey.to_be();
        record.join_state = request.state as u8;

        let context = JoinContext {
            record: SetOnce::new(),
            end: SetOnce::new(),
            sa: self.clone(),
        };
        let context = Arc::new(context, GFP_KERNEL)?;
        // SAFETY: The SA client and the adapter are live, the adapter has this port, and the core
        // copies the record. The context keeps the client and the adapter, and the `Membership`
        // keeps the context until it has freed `raw`.
        let raw = from_err_ptr(unsafe {
            bindings::ib_sa_join_multicast(
                self.client.raw.get(),
                self.port.device().as_raw(),
                self.port.number(),
                &mut record,
                mask,
                bindings::GFP_KERNEL,
                Some(join_callback),
                Arc::as_ptr(&context).cast_mut().cast(),
            )
        })?;
        Ok(Membership { raw, context })
    }
}

/// # Safety
///
/// Only the core may call this, as the callback of a [`Membership`].
unsafe extern "C" fn join_callback(
    status: c_int,
    multicast: *mut bindings::ib_sa_multicast,
) -> c_int {
    // SAFETY: Freeing the `ib_sa_multicast` waits for this callback, and its context is a
    // `JoinContext` that outlives it. The core writes the record before it calls.
    let (context, record) = unsafe {
        (
            &*(*multicast).context.cast::<JoinContext>(),
            (*multicast).rec,
        )
    };
    let status = to_result(status);
    match status {
        Ok(()) => context.record.populate(record),
        Err(error) => context.end.populate(error),
    };
    context.sa.notify.notify(status);
    // A nonzero result would make the core free the `ib_sa_multicast`, which `Membership` owns.
    0
}

impl Membership {
    /// The answer, once there is one: `EINVAL` if the SA refused, `ETIMEDOUT` if
    /// it is silent, and `ENETRESET` once a membership has been lost.
    pub fn answer(&self) -> Option<Result<Group>> {
        if let Some(&error) = self.context.end.as_ref() {
            return Some(Err(error));
        }
        Some(Ok(Group {
            record: *self.context.record.as_ref()?,
            port: self.context.sa.port.clone(),
        }))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // SAFETY: `raw` is live and ours: the core frees it only if the callback returns nonzero,
        // which `join_callback` never does.
        unsafe { bindings::ib_sa_free_multicast(self.raw) };
    }
}
