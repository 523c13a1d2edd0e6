// SPDX-License-Identifier: GPL-2.0

//! The verbs as a safe trait, and the plain values that they exchange.

use super::{
    bindings as c,
    ClientOps,
    Completions,
    CqNotifier,
    Netdev,
    NetdevMisuse,
    QpNotifier,
    RdmaNetdev,
    RecvChain,
    SendChain, //
};
use crate::provider::{
    named_enum,
    Named, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(crate) const MAX_QPS: usize = 1024;
pub(crate) const MAX_CQS: usize = 2048;
pub(crate) const MAX_SRQS: usize = 1024;
pub(crate) const MAX_QUEUE_DEPTH: u32 = 16384;
pub(crate) const MAX_CQ_DEPTH: u32 = (1 << 22) - 1;
pub(crate) const MAX_SEND_SGE: usize = 30;
pub(crate) const MAX_RECV_SGE: usize = 32;
pub(crate) const MAX_ATTACHMENTS: u32 = 1 << 16;
pub(crate) const MULTICAST_LIDS: usize = 8192;
pub(crate) const COMP_VECTORS: u32 = 4;
pub(crate) const MAX_VFS: u8 = 64;
pub(crate) const PKEYS: usize = 32;
pub(crate) const GIDS: usize = 8;
pub(crate) const MAD_SIZE: usize = 256;
pub(crate) const OMNI_PATH_MTU: usize = 10240;

/// A management datagram.
pub(crate) type Mad = [u8; MAD_SIZE];
/// A global identifier, in wire order.
pub(crate) type Gid = [u8; 16];

named_enum! {
    /// An asynchronous event of a port or of the whole adapter.
    pub(crate) enum Event {
        PortActive = "port_active",
        PortErr = "port_err",
        LidChange = "lid_change",
        PkeyChange = "pkey_change",
        GidChange = "gid_change",
        SmChange = "sm_change",
        ClientReregister = "client_reregister",
        DeviceFatal = "device_fatal",
    }
}

named_enum! {
    /// In the order of `enum ib_qp_state`.
    pub(crate) enum QpState {
        Reset = "RESET",
        Init = "INIT",
        Rtr = "RTR",
        Rts = "RTS",
        Sqd = "SQD",
        Sqe = "SQE",
        Err = "ERR",
    }
}

static_assert!(QpState::Err as u32 == c::ib_qp_state_IB_QPS_ERR);

impl QpState {
    pub(super) fn from_raw(raw: c::ib_qp_state) -> Result<Self> {
        Self::ALL.get(raw as usize).copied().ok_or(EINVAL)
    }
}

/// The transport service of a QP.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(crate) enum QpKind {
    Smi = c::ib_qp_type_IB_QPT_SMI,
    Gsi = c::ib_qp_type_IB_QPT_GSI,
    Ud = c::ib_qp_type_IB_QPT_UD,
    Rc = c::ib_qp_type_IB_QPT_RC,
}

impl QpKind {
    /// Whether this is a client's QP: any but QP0 and QP1.
    pub(crate) fn is_client(self) -> bool {
        matches!(self, Self::Ud | Self::Rc)
    }
}

/// An asynchronous event of a QP.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub(crate) enum QpEvent {
    Fatal = c::ib_event_type_IB_EVENT_QP_FATAL,
    Established = c::ib_event_type_IB_EVENT_COMM_EST,
    LastWqe = c::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED,
}

/// The outcome of a work request.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(u32)]
pub(crate) enum Status {
    #[default]
    Success = c::ib_wc_status_IB_WC_SUCCESS,
    LengthError = c::ib_wc_status_IB_WC_LOC_LEN_ERR,
    OperationError = c::ib_wc_status_IB_WC_LOC_QP_OP_ERR,
    ProtectionError = c::ib_wc_status_IB_WC_LOC_PROT_ERR,
    Flushed = c::ib_wc_status_IB_WC_WR_FLUSH_ERR,
    RemoteInvalidRequest = c::ib_wc_status_IB_WC_REM_INV_REQ_ERR,
    RemoteOperationError = c::ib_wc_status_IB_WC_REM_OP_ERR,
    RetriesExceeded = c::ib_wc_status_IB_WC_RETRY_EXC_ERR,
    RnrRetriesExceeded = c::ib_wc_status_IB_WC_RNR_RETRY_EXC_ERR,
}

/// The fields of `struct ib_port_attr` that vary, in PortInfo's encoding.
pub(crate) struct PortAttr {
    pub(crate) state: u8,
    pub(crate) physical_state: u8,
    pub(crate) capabilities: u32,
    pub(crate) subnet_prefix: u64,
    pub(crate) lid: u16,
    pub(crate) lmc: u8,
    pub(crate) sm_lid: u16,
    pub(crate) sm_sl: u8,
    pub(crate) mtu: u8,
    /// In bytes. Zero unless the port is Omni-Path.
    pub(crate) physical_mtu: u32,
    pub(crate) subnet_timeout: u8,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct GlobalRoute {
    pub(crate) source: Gid,
    pub(crate) destination: Gid,
    pub(crate) source_index: u8,
    pub(crate) flow_label: u32,
    pub(crate) traffic_class: u8,
    pub(crate) hop_limit: u8,
}

#[derive(Clone, Copy)]
pub(crate) struct AhAttr {
    pub(crate) port: u8,
    pub(crate) dlid: u16,
    pub(crate) sl: u8,
    pub(crate) path_bits: u8,
    pub(crate) grh: Option<GlobalRoute>,
}

/// What a QP is created with.
#[derive(Clone, Copy)]
pub(crate) struct QpConfig {
    pub(crate) kind: QpKind,
    /// Meaningful for QP0 and QP1 only.
    pub(crate) port: u8,
    pub(crate) send_cq: CqId,
    pub(crate) recv_cq: CqId,
    pub(crate) srq: Option<SrqId>,
    pub(crate) send_depth: u32,
    pub(crate) recv_depth: u32,
    pub(crate) send_sges: u32,
    pub(crate) recv_sges: u32,
    pub(crate) signal_all: bool,
    pub(crate) block_loopback: bool,
    /// The QP has checksum offload, in both directions, and LSO.
    pub(crate) offloads: bool,
    /// `IB_QP_CREATE_NETDEV_USE`: the QP's unicast packets are for a net device of hfi1.
    pub(crate) netdev_use: bool,
    /// `IB_QP_CREATE_NETIF_QP`: flow rules may take the QP's unicast packets.
    pub(crate) netif: bool,
    /// This is a client's QP, on an adapter that behaves as rdmavt.
    pub(crate) rdmavt: bool,
}

/// How long an armed CQ may wait with its interrupt.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moderation {
    /// How many CQEs end the wait. Zero for no limit.
    pub(crate) count: u16,
    /// The longest wait. Zero turns moderation off.
    pub(crate) period_us: u16,
}

/// What `modify_qp` sets and `query_qp` reports.
#[derive(Clone, Copy)]
pub(crate) struct QpAttr {
    pub(crate) state: QpState,
    pub(crate) port: u8,
    pub(crate) pkey_index: u16,
    pub(crate) qkey: u32,
}

/// The attributes that an RC QP is given on the transition to RTR.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) address: AhAttr,
    pub(crate) qpn: u32,
    /// The path MTU, in bytes.
    pub(crate) mtu: u32,
    pub(crate) first_psn: u32,
}

/// The ACK timeout and retry counts of an RC QP, in the specification's encoding.
#[derive(Clone, Copy, Default)]
pub(crate) struct RetryAttr {
    pub(crate) timeout: u8,
    pub(crate) retries: u8,
    pub(crate) rnr_retries: u8,
}

/// The arguments of one `modify_qp`.
pub(crate) struct QpChange {
    pub(crate) state: Option<QpState>,
    pub(crate) port: Option<u8>,
    pub(crate) pkey_index: Option<u16>,
    pub(crate) qkey: Option<u32>,
    pub(crate) peer: Option<Peer>,
    pub(crate) send_psn: Option<u32>,
    pub(crate) rnr_timer: Option<u8>,
    pub(crate) retry_attr: Option<RetryAttr>,
    pub(super) assumed_state: Option<QpState>,
    pub(super) mask: c::ib_qp_attr_mask,
}

impl QpChange {
    /// Whether the specification allows this change, with these attributes, in state `from`.
    pub(crate) fn is_legal(&self, kind: QpKind, from: QpState) -> bool {
        let to = self.state.unwrap_or(from);
        // SAFETY: The function only indexes a table, by states and a type that are in range.
        let legal =
            unsafe { c::ib_modify_qp_is_ok(from as u32, to as u32, kind as u32, self.mask) };
        legal && self.assumed_state.is_none_or(|assumed| assumed == from)
    }
}

/// Packets received and sent, bytes received and sent, and multicast packets received.
pub(crate) type VfStats = [u64; 5];

/// What an adapter keeps for a virtual function.
#[derive(Default)]
pub(crate) struct Vf {
    pub(super) link_state: u32,
    pub(super) node_guid: u64,
    pub(super) port_guid: u64,
    pub(crate) stats: VfStats,
}

#[derive(Clone, Copy)]
pub(crate) enum VfVerb {
    GetConfig,
    GetStats,
    GetGuid,
    SetGuid,
    SetLinkState,
}

/// The index of a CQ in its adapter's table.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct CqId(pub(crate) u16);

/// The index of a QP in its adapter's table. It is not the QPN.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QpId(pub(crate) u16);

/// The index of an SRQ in its adapter's table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SrqId(pub(crate) u16);

/// An adapter's behaviour.
///
/// Only the methods that create or destroy a CQ, QP, SRQ or net device, and `attach_mcast`, may
/// sleep.
pub(crate) trait Verbs: Send + Sync + 'static {
    type Pd: Send + Sync;
    type Ah: Send + Sync + AsRef<AhAttr>;
    type Interface: RdmaNetdev;

    fn query_port(&self, port: u8) -> Result<PortAttr>;
    fn query_gid(&self, port: u8, index: usize) -> Result<Gid>;
    fn query_pkey(&self, port: u8, index: u16) -> Result<u16>;
    fn modify_port(&self, port: u8, set: u32, clear: u32) -> Result;
    /// Turns `mad` into its reply and returns true, or returns false to leave it to `ib_mad`.
    fn process_mad(&self, port: u8, mad: &mut Mad) -> bool;

    /// Carries out `verb` by calling `action` on the virtual function. `action` must not sleep.
    fn with_vf(&self, vf: usize, verb: VfVerb, action: impl FnOnce(&mut Vf) -> Result) -> Result;

    fn alloc_pd(&self) -> Result<Self::Pd>;
    fn dealloc_pd(&self, pd: Self::Pd);

    fn create_ah(&self, pd: &Self::Pd, attr: AhAttr) -> Result<Arc<Self::Ah>>;
    fn destroy_ah(&self, ah: Arc<Self::Ah>);

    fn create_cq(&self, depth: u32, vector: u32, notifier: Arc<CqNotifier>) -> Result<CqId>;
    fn modify_cq(&self, cq: CqId, moderation: Moderation) -> Result;
    fn destroy_cq(&self, cq: CqId);
    fn poll_cq(&self, cq: CqId, out: &mut Completions<'_>) -> Result;
    /// Asks for one interrupt. Returns whether entries are already waiting.
    fn arm_cq(&self, cq: CqId) -> Result<bool>;

    /// Returns the QP and its number.
    fn create_qp(
        &self,
        pd: &Self::Pd,
        config: QpConfig,
        notifier: Arc<QpNotifier>,
    ) -> Result<(QpId, u32)>;
    fn modify_qp(&self, qp: QpId, change: &QpChange) -> Result;
    fn query_qp(&self, qp: QpId) -> Result<(QpConfig, QpAttr)>;
    fn destroy_qp(&self, qp: QpId);
    fn post_send(&self, qp: QpId, chain: &mut SendChain<'_, Self::Ah>) -> Result;
    fn post_recv(&self, qp: QpId, chain: &mut RecvChain<'_>) -> Result;

    fn create_srq(&self, depth: u32, sges: u32) -> Result<SrqId>;
    fn destroy_srq(&self, srq: SrqId);
    fn post_srq_recv(&self, srq: SrqId, chain: &mut RecvChain<'_>) -> Result;

    fn attach_mcast(&self, qp: QpId, gid: Gid, lid: u16) -> Result;
    /// Returns whether a net device had made the attachment.
    fn detach_mcast(&self, qp: QpId, gid: Gid, lid: u16) -> Result<bool>;

    /// Takes over a client's net device. `client` has the ops that the device had until now.
    fn set_up_netdev(&self, device: Netdev, port: u8, client: ClientOps)
        -> Result<Self::Interface>;
    fn netdev_misused(&self, misuse: NetdevMisuse);
}
