// SPDX-License-Identifier: GPL-2.0

//! The state of an adapter's `rdma_netdev`s, and the checks on the order of their ops.

mod groups;
mod queues;
mod receive;
mod send;

pub(crate) use self::queues::{
    NetdevQueues,
    PollBatch, //
};

use super::{
    completion::Signal,
    Hca, //
};
use crate::{
    faults::Verb,
    provider::{
        Netdev,
        QpId,
        QpKind,
        QpState,
        MAX_QPS, //
    },
    queue::qp::NetdevId,
    stats::{
        Counter,
        Stats,
        Violation, //
    },
    wire::packet::FULL_MEMBER, //
};
use kernel::{
    fmt,
    prelude::*, //
};

pub(crate) struct NetdevState {
    device: Netdev,
    port: u8,
    /// True between `ndo_init` and `ndo_uninit`.
    initialised: bool,
    /// `Some` while the device is open.
    queues: Option<NetdevQueues>,
    /// The last stop freed sends that had not completed. On hfi1 their completions then mark
    /// entries of the emptied ring, which the poll trusts after the next open.
    stopped_in_flight: bool,

    /// The client's QP: the one whose QPN was in the device's address at `ndo_init`.
    qp: Option<QpId>,
    qpn: u32,

    pkey_index: Option<u16>,
    /// `set_id` has been called since the last open.
    pkey_is_fresh: bool,
    /// The P_Key that was at `pkey_index` when `set_id` was called. hfi1 sends with this value.
    pkey: u16,
    pub(super) qkey: Option<u32>,
    /// How many multicast attachments the client has not yet tried to undo.
    groups: u32,

    /// The device is on the adapter's list of net devices with sends to do.
    busy: bool,
    signalled: bool,
}

impl NetdevState {
    pub(crate) fn new(device: Netdev, port: u8) -> Result<KBox<Self>> {
        let state = Self {
            device,
            port,
            initialised: false,
            queues: None,
            stopped_in_flight: false,
            qp: None,
            qpn: 0,
            pkey_index: None,
            pkey_is_fresh: false,
            pkey: 0,
            qkey: None,
            groups: 0,
            busy: false,
            signalled: false,
        };
        Ok(KBox::new(state, GFP_KERNEL)?)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.queues.is_some()
    }

    pub(crate) fn is_initialised(&self) -> bool {
        self.initialised
    }

    #[cold]
    pub(crate) fn violation(&self, stats: &Stats, kind: Violation, what: &str) -> Error {
        stats.violation(kind, fmt!("{}: {}", what, self));
        EINVAL
    }

    fn check_address(&self, stats: &Stats) -> Result {
        if self.device.qpn() == self.qpn && self.qp.is_some() {
            return Ok(());
        }
        Err(self.violation(stats, Violation::NetdevBadQp, "not the QP of ndo_init"))
    }
}

impl fmt::Display for NetdevState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "qpn {:#08x} port {} state {} pkey_index {} qkey {:#x} groups {} sends {}",
            self.qpn,
            self.port,
            match (self.initialised, self.is_open()) {
                (_, true) => "open",
                (true, false) => "closed",
                (false, false) => "new",
            },
            self.pkey_index.unwrap_or(0),
            self.qkey.unwrap_or(0),
            self.groups,
            self.queues.as_ref().map_or(0, NetdevQueues::outstanding),
        )
    }
}

impl Hca {
    pub(crate) fn netdevs(&self) -> impl Iterator<Item = &NetdevState> {
        self.netdevs.iter()
    }

    /// Whether `id` still stands for `device`. A leaked device may have outlived its adapter.
    pub(crate) fn has_netdev(&self, id: NetdevId, device: Netdev) -> bool {
        self.netdevs
            .get(id.0)
            .is_some_and(|state| state.device == device)
    }

    pub(crate) fn netdev(&mut self, id: NetdevId) -> Result<&mut NetdevState> {
        self.netdevs.get_mut(id.0).ok_or(ENODEV)
    }

    /// Adds a net device, moving it out of `new`. On failure the caller frees it, outside the lock.
    pub(crate) fn add_netdev(&mut self, new: &mut Option<KBox<NetdevState>>) -> Result<NetdevId> {
        self.admit(Verb::NetdevSetup)?;
        let state = new.as_mut().ok_or(EINVAL)?;
        let id = NetdevId(self.netdevs.vacancy().ok_or(ENOMEM)?);
        state.pkey = self.port(state.port).ok_or(EINVAL)?.pkey(0).unwrap_or(0);
        self.netdevs.insert(id.0, new);
        self.stats.count(Counter::LiveNetdev);
        Ok(id)
    }

    /// Removes a net device, for the caller to free. It is closed and uninitialised, so has no QP.
    pub(crate) fn remove_netdev(&mut self, id: NetdevId) -> Option<KBox<NetdevState>> {
        let state = self.netdevs.remove(id.0)?;
        self.busy_netdevs.retain(|busy| *busy != id);
        self.signals.retain(|due| *due != Signal::Netdev(id));
        self.stats.uncount(Counter::LiveNetdev);
        Some(state)
    }

    /// Checks that `ndo_init` is in order, and that no fault makes it fail.
    pub(crate) fn admit_init(&mut self, id: NetdevId) -> Result {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        if state.initialised {
            return Err(state.violation(&self.stats, Violation::NetdevBadOrder, "a second init"));
        }
        self.admit(Verb::NetdevInit)
    }

    /// Binds the device to the QP whose QPN the client's `ndo_init` has put into its address.
    pub(crate) fn init_netdev(&mut self, id: NetdevId) -> Result {
        let state = self.netdevs.get_mut(id.0).ok_or(ENODEV)?;
        state.qpn = state.device.qpn();
        let index = (state.qpn as usize % MAX_QPS) as u16;
        let qp = self.qps.get_mut(index).filter(|qp| {
            let fits = qp.config.kind == QpKind::Ud && qp.config.netdev_use;
            fits && qp.number == state.qpn && qp.netdev.is_none()
        });
        let what = "the address names no free UD QP with NETDEV_USE";
        let qp = qp.ok_or_else(|| state.violation(&self.stats, Violation::NetdevBadQp, what))?;
        qp.netdev = Some(id);
        (state.initialised, state.qp) = (true, Some(QpId(index)));
        Ok(())
    }

    /// Unbinds the device from its QP. The device must be initialised and closed.
    pub(crate) fn uninit_netdev(&mut self, id: NetdevId) -> Result {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        // If the QPN had changed, hfi1 would keep the freed device under the old one. Only the QPN
        // matters to hfi1 here: the QP itself may be gone.
        if state.device.qpn() != state.qpn {
            let what = "not the QP of ndo_init";
            state.violation(&self.stats, Violation::NetdevBadQp, what);
        }
        self.leave_groups(id);
        let state = self.netdev(id)?;
        state.initialised = false;
        if let Some(qp) = state.qp.take().and_then(|qp| self.qps.get_mut(qp.0)) {
            qp.netdev = None;
        }
        Ok(())
    }

    /// Unbinds a QP that is being destroyed from its net device, if it has one.
    pub(super) fn unbind_netdev(&mut self, qp: QpId) {
        let Some(id) = self.qps.get(qp.0).and_then(|qp| qp.netdev) else {
            return;
        };
        self.leave_groups(id);
        if let Some(state) = self.netdevs.get_mut(id.0) {
            state.qp = None;
            if state.is_open() {
                // hfi1 would wait for ever for its own reference.
                state.violation(&self.stats, Violation::NetdevBadQp, "destroyed while open");
            }
        }
    }

    pub(crate) fn set_netdev_pkey(&mut self, id: NetdevId, index: u16) -> Result {
        let port = self.netdev(id)?.port;
        let pkey = self.port(port).and_then(|port| port.pkey(index));
        let state = self.netdev(id)?;
        (state.pkey_index, state.pkey_is_fresh) = (Some(index), true);
        state.pkey = pkey.unwrap_or(state.pkey);
        Ok(())
    }

    /// Checks that `ndo_open` is in order, and that no fault makes it fail.
    pub(crate) fn admit_open(&mut self, id: NetdevId) -> Result {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        let early = |what| state.violation(&self.stats, Violation::NetdevBadOrder, what);
        if !state.initialised {
            return Err(early("open without init"));
        } else if state.is_open() {
            return Err(early("a second open"));
        }
        self.admit(Verb::NetdevOpen)
    }

    /// Checks that the client has readied its QP and P_Key for an open.
    pub(crate) fn prepare_open(&mut self, id: NetdevId) -> Result {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        state.check_address(&self.stats)?;
        // A wrong P_Key is excused after a fresh `set_id`: the table may have changed just since.
        let is_wrong = (state.pkey ^ state.device.pkey()) & !FULL_MEMBER != 0;
        if state.pkey_index.is_none() || is_wrong && !state.pkey_is_fresh {
            state.violation(
                &self.stats,
                Violation::NetdevStalePkey,
                "open without set_id",
            );
        }
        self.lookup_qp(id)?;
        let state = self.netdevs.get_mut(id.0).ok_or(ENODEV)?;
        state.pkey_is_fresh = false;
        if core::mem::take(&mut state.stopped_in_flight) {
            let what = "opened after a stop with sends in flight";
            state.violation(&self.stats, Violation::NetdevInFlight, what);
        }
        self.stats.count(Counter::NetdevOpens);
        Ok(())
    }

    /// The client's QP, if hfi1 would find it: its table has only the QPs that are out of RESET.
    fn lookup_qp(&self, id: NetdevId) -> Result<QpId> {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        let found = state.qp.filter(|qp| {
            let qp = self.qps.get(qp.0);
            qp.is_some_and(|qp| qp.attr.state != QpState::Reset)
        });
        let what = "the QP is in RESET, or gone";
        found.ok_or_else(|| state.violation(&self.stats, Violation::NetdevBadQp, what))
    }
}
