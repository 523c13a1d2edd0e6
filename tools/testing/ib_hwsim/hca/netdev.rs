// SPDX-License-Identifier: GPL-2.0

//! What an adapter knows of its net devices, and the order that their lives must keep.

mod groups;
mod queues;
mod receive;
mod send;

pub(crate) use self::queues::{
    Harvest,
    Queues, //
};

use super::{
    completion::Signal,
    Hca, //
};
use crate::{
    collections::filled,
    faults::Verb,
    packet::FULL_MEMBER,
    provider::{
        Linked,
        Netdev,
        QpId,
        QpKind,
        QpState,
        Role,
        Settings,
        Traffic,
        MAX_QPS,
        MAX_QUEUES, //
    },
    qp::Qp,
    stats::{
        Counter,
        Stats,
        Violation, //
    }, //
};
use kernel::{
    fmt,
    prelude::*, //
};

/// What mlx5's QP has until a client gives another.
const DEFAULT_QKEY: u32 = 0xb1b;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct NetdevId(pub(super) u16);

pub(crate) struct NetdevState {
    device: Netdev,
    port: u8,
    pub(crate) role: Role,
    pub(crate) settings: Settings,
    /// By channel. It lasts when the queues go.
    pub(crate) traffic: KVVec<Traffic>,
    /// Between `ndo_init` and `ndo_uninit`.
    initialised: bool,
    /// While it is open.
    queues: Option<Queues>,

    /// mlx5's own, or the client's that the address named at `ndo_init`.
    qp: Option<QpId>,
    qpn: u32,
    /// Of an initialised child of mlx5.
    parent: Option<NetdevId>,

    pkey_index: Option<u16>,
    /// `set_id` has been called since the last open.
    pkey_is_fresh: bool,
    /// What hfi1 found at the index, and sends with.
    pkey: u16,
    pub(super) qkey: Option<u32>,
    /// The attachments that the client has not yet tried to undo.
    groups: u32,

    /// It is on the adapter's list of net devices with work.
    busy: bool,
    signalled: bool,
}

impl NetdevState {
    pub(crate) fn new(device: Netdev, port: u8) -> Result<KBox<Self>> {
        let state = Self {
            device,
            port,
            role: Role::Hfi1,
            settings: Settings::default(),
            traffic: filled(MAX_QUEUES)?,
            initialised: false,
            queues: None,
            qp: None,
            qpn: 0,
            parent: None,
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
            "qpn {:#08x} port {} role {} state {} pkey_index {} qkey {:#x} groups {} sends {}",
            self.qpn,
            self.port,
            match self.role {
                Role::Mlx5Parent => "parent",
                Role::Mlx5Child => "child",
                Role::Hfi1 => "any",
            },
            match (self.initialised, self.is_open()) {
                (_, true) => "open",
                (true, false) => "closed",
                (false, false) => "new",
            },
            self.pkey_index.unwrap_or(0),
            self.qkey.unwrap_or(0),
            self.groups,
            self.queues.as_ref().map_or(0, Queues::outstanding),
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

    /// Takes both out of their options, unless it fails. Only mlx5 has an `underlay`.
    pub(crate) fn add_netdev(
        &mut self,
        new: &mut Option<KBox<NetdevState>>,
        underlay: &mut Option<KBox<Qp>>,
    ) -> Result<(NetdevId, Role)> {
        self.admit(Verb::NetdevSetup)?;
        let state = new.as_mut().ok_or(EINVAL)?;
        let id = NetdevId(self.netdevs.vacancy().ok_or(ENOMEM)?);
        state.pkey = self.port(state.port).ok_or(EINVAL)?.pkey(0).unwrap_or(0);
        if let Some(qp) = underlay {
            qp.netdev = Some(id);
            qp.attr.qkey = DEFAULT_QKEY;
            let (qp, number) = self.add_qp(underlay)?;
            (state.qp, state.qpn) = (Some(qp), number);
            state.role = match self.parent_on(state.port) {
                None => Role::Mlx5Parent,
                Some(_) => Role::Mlx5Child,
            };
        }
        let role = state.role;
        self.netdevs.insert(id.0, new);
        self.stats.count(Counter::LiveNetdev);
        Ok((id, role))
    }

    fn parent_on(&self, port: u8) -> Option<NetdevId> {
        let is_parent = |state: &NetdevState| state.port == port && state.role == Role::Mlx5Parent;
        let mut indices = self.netdevs.indices();
        let found = indices.find(|index| self.netdevs.get(*index).is_some_and(is_parent));
        found.map(NetdevId)
    }

    pub(crate) fn has_children(&self, id: NetdevId) -> bool {
        self.netdevs.iter().any(|state| state.parent == Some(id))
    }

    /// Returns what is to be freed. The device is closed, and not initialised.
    pub(crate) fn remove_netdev(
        &mut self,
        id: NetdevId,
    ) -> Option<(KBox<NetdevState>, Option<KBox<Qp>>)> {
        self.leave_groups(id);
        let state = self.netdevs.remove(id.0)?;
        self.busy_netdevs.retain(|busy| *busy != id);
        self.signals.retain(|due| *due != Signal::Netdev(id));
        self.stats.uncount(Counter::LiveNetdev);
        let underlay = state.qp.and_then(|qp| self.remove_qp(qp));
        Some((state, underlay))
    }

    /// Lets `ndo_init` begin.
    pub(crate) fn admit_init(&mut self, id: NetdevId) -> Result {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        if state.initialised {
            return Err(state.violation(&self.stats, Violation::NetdevBadOrder, "a second init"));
        }
        self.admit(Verb::NetdevInit)
    }

    /// `link` is the device's `iflink`, and `linked` what has that index in its namespace.
    pub(crate) fn init_mlx5(
        &mut self,
        id: NetdevId,
        link: Option<c_int>,
        linked: Option<&Linked>,
    ) -> Result<u32> {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        let wrong = |what| state.violation(&self.stats, Violation::NetdevWrongParent, what);
        let mut parent = None;
        if state.role == Role::Mlx5Child {
            link.ok_or_else(|| wrong("a child without ndo_get_iflink"))?;
            let linked = linked.ok_or(EINVAL)?;
            parent = self.parent_on(state.port).filter(|parent| {
                let parent = self.netdevs.get(parent.0);
                parent.is_some_and(|parent| linked.is(parent.device) && parent.initialised)
            });
            parent.ok_or_else(|| wrong("the iflink names another device"))?;
            if state.device.rx_queues() < linked.rx_queues {
                pr_info!("a child needs as many receive queues as its parent uses\n");
                return Err(EINVAL);
            }
        } else if link.is_some_and(|link| link != 0 && link != state.device.index()) {
            return Err(wrong("a child was set up first"));
        }
        let state = self.netdev(id)?;
        (state.initialised, state.parent) = (true, parent);
        Ok(state.qpn)
    }

    /// The client's own `ndo_init` has put its QP into the address.
    pub(crate) fn init_hfi1(&mut self, id: NetdevId) -> Result {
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

    /// The device is initialised, and closed.
    pub(crate) fn uninit_netdev(&mut self, id: NetdevId) -> Result {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        if self.has_children(id) {
            state.violation(&self.stats, Violation::NetdevParentFirst, "a child is left");
            for index in self.netdevs.indices() {
                if let Some(child) = self.netdevs.get_mut(index) {
                    child.parent.take_if(|parent| *parent == id);
                }
            }
        } else if state.role == Role::Hfi1 {
            // hfi1 would keep the device under its old number, after it has been freed.
            // It has no use for the QP here.
            if state.device.qpn() != state.qpn {
                state.violation(
                    &self.stats,
                    Violation::NetdevBadQp,
                    "not the QP of ndo_init",
                );
            }
            self.leave_groups(id);
            let qp = self.netdev(id)?.qp.take();
            if let Some(qp) = qp.and_then(|qp| self.qps.get_mut(qp.0)) {
                qp.netdev = None;
            }
        }
        let state = self.netdev(id)?;
        (state.initialised, state.parent) = (false, None);
        Ok(())
    }

    /// Notes that a QP is being destroyed.
    pub(super) fn part_from_netdev(&mut self, qp: QpId) {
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

    /// Lets `ndo_open` begin.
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

    /// Readies the QP for an open, or on hfi1 sees that the client has.
    pub(crate) fn prepare_open(&mut self, id: NetdevId) -> Result {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        state.check_address(&self.stats)?;
        let index = state.pkey_index.unwrap_or(0);
        let pkey = match state.role {
            Role::Hfi1 => state.pkey,
            _ => self
                .port(state.port)
                .and_then(|port| port.pkey(index))
                .ok_or(EINVAL)?,
        };
        // A client that has just looked the index up may still lose a race with the table.
        let is_wrong = (pkey ^ state.device.pkey()) & !FULL_MEMBER != 0;
        if state.pkey_index.is_none() || is_wrong && !state.pkey_is_fresh {
            state.violation(
                &self.stats,
                Violation::NetdevStalePkey,
                "open without set_id",
            );
        }
        let qp = self.findable_qp(id)?;
        let qp = self.qps.get_mut(qp.0).ok_or(EINVAL)?;
        if qp.is_underlay() {
            (qp.attr.state, qp.attr.pkey_index) = (QpState::Rts, index);
        }
        self.netdev(id)?.pkey_is_fresh = false;
        self.stats.count(Counter::NetdevOpens);
        Ok(())
    }

    /// Undoes [`Self::prepare_open`].
    pub(crate) fn finish_stop(&mut self, id: NetdevId) -> Result {
        let qp = self.netdev(id)?.qp.and_then(|qp| self.qps.get_mut(qp.0));
        if let Some(qp) = qp.filter(|qp| qp.is_underlay()) {
            qp.attr.state = QpState::Reset;
        }
        Ok(())
    }

    /// hfi1 looks its client's QP up in a table, which has it only while it is out of RESET.
    fn findable_qp(&self, id: NetdevId) -> Result<QpId> {
        let state = self.netdevs.get(id.0).ok_or(ENODEV)?;
        let found = state.qp.filter(|qp| {
            let qp = self.qps.get(qp.0);
            qp.is_some_and(|qp| qp.is_underlay() || qp.attr.state != QpState::Reset)
        });
        let what = "the QP is in RESET, or gone";
        found.ok_or_else(|| state.violation(&self.stats, Violation::NetdevBadQp, what))
    }
}
