// SPDX-License-Identifier: GPL-2.0

//! A queue pair: its states, and what may be posted in each.

use crate::{
    collections::filled,
    faults::{
        Faults,
        Hold, //
    },
    node::port::{
        port_index,
        Port, //
    },
    provider::{
        Destination,
        Named,
        QpAttr,
        QpChange,
        QpConfig,
        QpKind,
        QpNotifier,
        QpState,
        SendRequest,
        SgList, //
    },
    queue::{
        rc::Connection,
        receive_count::ReceiveCount,
        wq::{
            PostError,
            Request,
            Watch,
            WorkQueue, //
        }, //
    },
    stats::{
        Counter,
        Stats,
        Violation, //
    },
    wire::{
        offload::{
            LsoHeaders,
            Offload, //
        },
        packet::AddressHandle, //
    }, //
};
use kernel::{
    fmt,
    prelude::*,
    sync::Arc, //
};

/// The index of a net device in its adapter's table.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct NetdevId(pub(crate) u16);

/// The parts of a send WQE other than its buffers.
#[derive(Default)]
pub(crate) struct Send {
    /// Held until the request is retired, which is how a handle destroyed early is noticed.
    pub(crate) address: Option<Arc<AddressHandle>>,
    pub(crate) remote_qpn: u32,
    pub(crate) remote_qkey: u32,
    pub(crate) pkey_index: u16,
    pub(crate) signalled: bool,
    pub(crate) offload: Offload,
}

// Documentation/hwsim.rst gives these sizes.
static_assert!(size_of::<Request<Send>>() == 80);
static_assert!(size_of::<Request<()>>() == 56);
static_assert!(size_of::<LsoHeaders>() == 130);

/// What the adapter has to do next for a QP.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    Send,
    /// Let later sends overtake the next one, which has this congested SL.
    Defer(u8),
    SendDeferred,
    SendRc,
    FlushSend,
    FlushReceive,
    RaiseLastWqe,
}

pub(crate) struct Qp {
    pub(crate) number: u32,
    pub(crate) config: QpConfig,
    pub(crate) attr: QpAttr,
    /// The state that the client last set or queried. An error may since have changed the real one.
    pub(crate) known_state: QpState,
    pub(crate) sends: WorkQueue<Send>,
    /// The SL of the sends that are deferred, if any are.
    pub(crate) deferred_sl: u8,
    /// One for each slot of `sends`, if the QP has offloads.
    pub(crate) lso_headers: KVVec<LsoHeaders>,
    pub(crate) receives: WorkQueue<()>,
    receive_count: ReceiveCount,
    pub(crate) notifier: Arc<QpNotifier>,
    /// The QP is on its adapter's list of QPs with work to do.
    pub(crate) busy: bool,
    /// Used only by an RC QP.
    pub(crate) connection: Connection,
    pub(crate) fail_next_send: bool,
    /// The net device whose address holds this QP's number.
    pub(crate) netdev: Option<NetdevId>,
}

impl Qp {
    pub(crate) fn new(config: QpConfig, notifier: Arc<QpNotifier>) -> Result<KBox<Self>> {
        let watch = |watch| {
            if config.kind.is_client() {
                watch
            } else {
                Watch::Nothing
            }
        };
        let sends = WorkQueue::new(config.send_depth, config.send_sges, watch(Watch::Sends))?;
        let qp = Self {
            number: 0,
            config,
            attr: QpAttr {
                state: QpState::Reset,
                port: config.port,
                pkey_index: 0,
                qkey: 0,
            },
            known_state: QpState::Reset,
            lso_headers: filled(if config.offloads { sends.slots() } else { 0 })?,
            sends,
            deferred_sl: 0,
            receives: WorkQueue::new(config.recv_depth, config.recv_sges, watch(Watch::Receives))?,
            receive_count: ReceiveCount::default(),
            notifier,
            busy: false,
            connection: Connection::default(),
            fail_next_send: false,
            netdev: None,
        };
        Ok(KBox::new(qp, GFP_KERNEL)?)
    }

    pub(crate) fn is_client(&self) -> bool {
        self.config.kind.is_client()
    }

    pub(crate) fn is_rc(&self) -> bool {
        self.config.kind == QpKind::Rc
    }

    pub(crate) fn can_receive(&self) -> bool {
        matches!(self.attr.state, QpState::Rtr | QpState::Rts | QpState::Sqe)
    }

    /// Notes that a message is about to take a receive from the QP's own queue.
    pub(crate) fn count_receive(&mut self, stats: &Stats) {
        if self.config.rdmavt && self.receive_count.overruns(self.receives.waiting()) {
            let what = "rdmavt would use a receive that is not posted";
            self.violation(stats, Violation::StaleRecvCount, what);
        }
    }

    /// What to do with the next UD send while `sl` is congested. hfi1 has a DMA engine for each
    /// virtual lane and keeps no order between them, so later sends overtake. Other adapters wait.
    #[cold]
    fn work_when_congested(&self, sl: u8) -> Option<Work> {
        let address = self.sends.peek()?.address.as_ref()?;
        if address.attr.sl != sl || !self.is_client() {
            return Some(Work::Send);
        }
        self.config.rdmavt.then_some(Work::Defer(sl))
    }

    pub(crate) fn next_work(&self, faults: &Faults) -> Option<Work> {
        let allowed = |held| faults.hold != held || !self.is_client();
        let has_deferred = self.sends.has_deferred();
        if has_deferred && faults.congested_sl != Some(self.deferred_sl) {
            return allowed(Hold::Sends).then_some(Work::SendDeferred);
        }
        match self.attr.state {
            QpState::Rts if !self.sends.has_waiting() || !allowed(Hold::Sends) => None,
            QpState::Rts if !self.is_rc() => match faults.congested_sl {
                None => Some(Work::Send),
                Some(sl) => self.work_when_congested(sl),
            },
            QpState::Rts if self.connection.retry_at.is_none() => Some(Work::SendRc),
            // hfi1 flushes no send while a DMA engine has one.
            QpState::Sqe | QpState::Err if self.sends.has_waiting() && !has_deferred => {
                allowed(Hold::Flushes).then_some(Work::FlushSend)
            }
            QpState::Err if self.receives.has_waiting() => {
                allowed(Hold::Flushes).then_some(Work::FlushReceive)
            }
            QpState::Err if self.config.srq.is_some() && !self.connection.last_wqe_settled => {
                allowed(Hold::Flushes).then_some(Work::RaiseLastWqe)
            }
            _ => None,
        }
    }

    #[cold]
    pub(crate) fn violation(&self, stats: &Stats, kind: Violation, what: &str) -> Error {
        stats.violation(kind, fmt!("{}: {}", what, self));
        match kind {
            Violation::SendQueueOverrun | Violation::RecvQueueOverrun => ENOMEM,
            _ => EINVAL,
        }
    }

    fn post_error(&self, stats: &Stats, error: PostError, overrun: Violation) -> Error {
        match error {
            PostError::Full => self.violation(stats, overrun, "no free slot"),
            PostError::BadBuffers => self.violation(
                stats,
                Violation::BadRequest,
                "bad key, address, length or number of SGEs",
            ),
        }
    }

    fn address(&self, to: &Destination<'_, AddressHandle>, stats: &Stats) -> Result<Send> {
        let Some(address) = to.ah else {
            return Err(self.violation(stats, Violation::AhReleased, "posted after its end"));
        };
        if address.attr.port != self.attr.port {
            return Err(self.violation(stats, Violation::BadRequest, "AH of another port"));
        }
        Ok(Send {
            address: Some(address.clone()),
            remote_qpn: to.remote_qpn,
            remote_qkey: to.remote_qkey,
            pkey_index: to.pkey_index,
            ..Default::default()
        })
    }

    /// Checks what a request asks the adapter to do, and keeps the headers of an LSO.
    #[inline(never)]
    fn offload(
        &mut self,
        request: &SendRequest<'_, AddressHandle>,
        ports: &[Port],
        stats: &Stats,
    ) -> Result<Offload> {
        let misuse = |what| self.violation(stats, Violation::BadOffload, what);
        match (self.config.offloads, request.is_lso) {
            (false, false) => {
                // Not an error: mlx5 sends such a packet unchanged.
                misuse("IP_CSUM on a QP without offloads");
                return Ok(Offload::None);
            }
            (false, true) => return Err(misuse("LSO on a QP without offloads")),
            (true, false) => return Ok(Offload::Checksum),
            (true, true) if !request.wants_checksum => return Err(misuse("LSO without IP_CSUM")),
            (true, true) => (),
        }
        let port = ports.get(port_index(self.attr.port));
        let lso = LsoHeaders::new(&request.lso(), port.ok_or(EINVAL)?.max_payload());
        let lso = lso.map_err(misuse)?;
        let full = || self.post_error(stats, PostError::Full, Violation::SendQueueOverrun);
        let slot = self.sends.next_slot().ok_or_else(full)?;
        *self.lso_headers.get_mut(slot).ok_or(EINVAL)? = lso;
        Ok(Offload::Segments(slot as u16))
    }

    pub(crate) fn post_send(
        &mut self,
        request: Option<SendRequest<'_, AddressHandle>>,
        ports: &[Port],
        stats: &Stats,
    ) -> Result {
        if matches!(
            self.attr.state,
            QpState::Reset | QpState::Init | QpState::Rtr
        ) {
            return Err(self.violation(stats, Violation::PostSendBadState, "not ready to send"));
        }
        let Some(request) = request else {
            return Err(self.violation(stats, Violation::BadRequest, "bad opcode, flags or AH"));
        };
        let mut send = match &request.destination {
            Some(destination) => self.address(destination, stats)?,
            None => Send::default(),
        };
        let port = ports.get(port_index(self.attr.port));
        if let Some(port) = port.filter(|port| port.omni_path && send.address.is_some()) {
            // hfi1 keeps only the logarithm of the MTU in an address handle.
            if request.buffers.bytes() > 1 << port.max_payload().ilog2() {
                stats.count(Counter::DropTooLong);
                return Err(EINVAL);
            }
        }
        send.signalled = request.signalled || self.config.signal_all;
        if request.wants_checksum || request.is_lso {
            send.offload = self.offload(&request, ports, stats)?;
        }
        let offload = send.offload;
        let posted = self.sends.post(request.id, &request.buffers, send);
        posted.map_err(|error| self.post_error(stats, error, Violation::SendQueueOverrun))?;
        if request.is_lso {
            // An LSO's headers are not in its SGEs, so even the first may be a page of user space.
            self.sends.allow_changes();
            let is_too_long = request.buffers.bytes() > 1 << 16;
            stats.add(Counter::LsoTooLong, is_too_long.into());
        }
        if offload != Offload::None {
            stats.count(Counter::CsumWrs);
            stats.add(Counter::LsoWrs, request.is_lso.into());
        }
        Ok(())
    }

    pub(crate) fn post_recv(&mut self, id: u64, list: &SgList<'_>, stats: &Stats) -> Result {
        if self.attr.state == QpState::Reset {
            return Err(self.violation(stats, Violation::PostRecvBadState, "not initialised"));
        }
        if self.config.srq.is_some() {
            return Err(self.violation(stats, Violation::BadRequest, "it has an SRQ"));
        }
        let posted = self.receives.post(id, list, ());
        posted.map_err(|error| self.post_error(stats, error, Violation::RecvQueueOverrun))
    }

    /// Refuses a change that the specification forbids.
    pub(crate) fn check_change(&self, change: &QpChange, stats: &Stats) -> Result {
        let legal_from = |state| change.is_legal(self.config.kind, state);
        if legal_from(self.attr.state) {
            return if change.state == Some(QpState::Sqd) {
                Err(EOPNOTSUPP)
            } else {
                Ok(())
            };
        }
        // A client that loses a race with an error has done nothing wrong.
        if !legal_from(self.known_state) {
            let to = change.state.unwrap_or(self.attr.state).name();
            stats.violation(
                Violation::IllegalTransition,
                fmt!("to {} as asked: {}", to, self),
            );
        }
        Err(EINVAL)
    }
}

impl fmt::Display for Qp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "qpn {:#08x} port {} state {} sends {} recvs {}",
            self.number,
            self.attr.port,
            self.attr.state.name(),
            self.sends.outstanding(),
            self.receives.outstanding(),
        )?;
        if self.config.netif {
            f.write_str(" netif")?;
        }
        match &self.connection.peer {
            Some(peer) => write!(f, " peer {:#08x} lid {:#x}", peer.qpn, peer.address.dlid),
            None => Ok(()),
        }
    }
}
