// SPDX-License-Identifier: GPL-2.0

//! Where a client's calls on an `rdma_netdev` enter the subnet.
//!
//! The net device's instance lock orders the calls that make and free its queues. A client that
//! holds it when the real driver would take it, or the reverse, is counted and then put up with.

mod poll;
mod settings;

use crate::{
    adapter::Adapter,
    hca::{
        Hca,
        NetdevId,
        NetdevState,
        Queues, //
    },
    provider::{
        Change,
        ClientOps,
        Gid,
        Handle,
        InstanceLock,
        Netdev,
        Outgoing,
        QpConfig,
        QpKind,
        QpNotifier,
        RdmaNetdev,
        Role,
        Settings,
        Traffic,
        MAX_QUEUES, //
    },
    qp::{
        Qp,
        NO_CQ, //
    },
    stats::{
        Counter,
        Violation, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNodeReservation, //
};

/// A reference to one net device of an adapter.
#[derive(Clone)]
pub(crate) struct Link {
    adapter: Adapter,
    id: NetdevId,
    role: Role,
    pub(crate) device: Netdev,
}

impl Link {
    fn with<R>(&self, action: impl FnOnce(&mut Hca, NetdevId) -> Result<R>) -> Result<R> {
        self.adapter.with(|hca| {
            if !hca.has_netdev(self.id, self.device) {
                return Err(ENODEV);
            }
            action(hca, self.id)
        })
    }

    fn read<R>(&self, action: impl FnOnce(&NetdevState) -> R) -> Result<R> {
        self.with(|hca, id| Ok(action(hca.netdev(id)?)))
    }

    fn violation(&self, kind: Violation, what: &str) -> Error {
        let counted = self.read(|state| state.violation(&self.adapter.stats, kind, what));
        counted.unwrap_or(ENODEV)
    }
}

pub(crate) struct Interface {
    link: Link,
    /// hfi1 calls these from within its own.
    wrapped: Option<ClientOps>,
}

/// The QP that gives an mlx5 device its address. It has no queues of its own.
fn underlay(port: u8) -> Result<KBox<Qp>> {
    let config = QpConfig {
        kind: QpKind::Ud,
        port,
        send_cq: NO_CQ,
        recv_cq: NO_CQ,
        srq: None,
        send_depth: 0,
        recv_depth: 0,
        send_sges: 0,
        recv_sges: 0,
        signal_all: false,
        block_loopback: true,
        offloads: true,
        netdev_use: false,
    };
    Qp::new(config, QpNotifier::nobody()?)
}

impl Interface {
    pub(crate) fn new(
        adapter: &Adapter,
        device: Netdev,
        port: u8,
        wrapped: Option<ClientOps>,
    ) -> Result<Self> {
        let is_hfi1 = wrapped.is_some();
        let offered = adapter.with(|hca| Ok(hca.identity.model.channels))?;
        let mut state = NetdevState::new(device, port)?;
        state.settings = settings::defaults(device, offered.into(), is_hfi1);
        let channels = state.settings.channels;
        if !is_hfi1 {
            device.set_real_queues(channels, channels)?;
        } else if device.tx_queues() > MAX_QUEUES {
            device.set_real_queues(MAX_QUEUES, device.rx_queues())?;
        }
        let (mut state, mut qp) = (Some(state), (!is_hfi1).then(|| underlay(port)).transpose()?);
        let (id, role) = adapter.with(|hca| hca.add_netdev(&mut state, &mut qp))?;
        let link = Link {
            adapter: adapter.clone(),
            id,
            role,
            device,
        };
        let this = Self { link, wrapped };
        this.check_lock_is_free("set-up");
        Ok(this)
    }

    /// hfi1 uses the forms of NAPI's calls that take the instance lock, and would deadlock.
    fn check_lock_is_free(&self, call: &str) {
        if self.link.role == Role::Hfi1 && self.link.device.holds_instance_lock() {
            self.link.violation(Violation::NetdevBadLock, call);
        }
    }

    /// For a call that adds or deletes NAPI instances. mlx5 leaves the lock to its caller.
    fn lock_for(&self, call: &str) -> InstanceLock {
        self.check_lock_is_free(call);
        if self.link.role != Role::Hfi1 && !self.link.device.holds_instance_lock() {
            self.link.violation(Violation::NetdevBadLock, call);
        }
        self.link.device.instance_lock()
    }

    fn check_rtnl(&self) -> Result {
        if Netdev::rtnl_is_locked() {
            return Ok(());
        }
        Err(self.link.violation(Violation::NetdevBadLock, "no RTNL"))
    }

    fn is_open(&self) -> bool {
        self.link.read(NetdevState::is_open) == Ok(true)
    }

    fn is_initialised(&self) -> bool {
        self.link.read(NetdevState::is_initialised) == Ok(true)
    }

    fn new_queues(&self, settings: &Settings) -> Result<Queues> {
        let senders = match self.link.role {
            Role::Hfi1 => self.link.device.tx_queues().min(MAX_QUEUES),
            _ => settings.channels,
        };
        Queues::new(&self.link, senders, settings)
    }

    /// mlx5 starts every transmit queue, and hfi1 none.
    fn activate(&self, mut queues: Queues, lock: &InstanceLock) -> Result {
        queues.start(lock, self.link.role);
        let mut queues = Some(queues);
        let given = self.link.with(|hca, id| hca.give_queues(id, &mut queues));
        if let Some(unused) = queues {
            unused.stop(lock);
        }
        if given.is_ok() && self.link.role != Role::Hfi1 {
            self.link.device.start_queues();
        }
        given
    }

    /// Only mlx5 waits for the transmissions in progress, and keeps new ones away.
    fn deactivate(&self, lock: &InstanceLock) {
        let is_mlx5 = self.link.role != Role::Hfi1;
        if is_mlx5 {
            // No completion may wake a queue that is being disabled.
            let _ = self.link.with(|hca, id| hca.retire_queues(id));
            self.link.device.disable_queues();
        }
        if let Ok(Some(queues)) = self.link.with(|hca, id| Ok(hca.take_queues(id))) {
            queues.stop(lock);
        }
    }

    fn open_queues(&self) -> Result {
        let lock = self.lock_for("open");
        let queues = self.new_queues(&self.settings()?)?;
        self.link.with(Hca::prepare_open)?;
        self.activate(queues, &lock)
    }

    fn close(&self, lock: InstanceLock) -> Result {
        if self.link.role != Role::Hfi1 {
            self.link.device.carrier_off();
        }
        self.deactivate(&lock);
        drop(lock);
        let _ = self.link.with(Hca::finish_stop);
        self.wrapped.as_ref().map_or(Ok(()), ClientOps::stop)
    }

    /// Does what a client has left out before it takes the device apart.
    fn close_if_forgotten(&self) {
        if self.is_open() {
            self.link
                .violation(Violation::NetdevBadOrder, "not stopped");
            let _ = self.close(self.link.device.instance_lock());
        }
    }
}

impl RdmaNetdev for Interface {
    fn role(&self) -> Role {
        self.link.role
    }

    fn init(&self) -> Result {
        let (link, device) = (&self.link, self.link.device);
        link.with(Hca::admit_init)?;
        if let Some(client) = &self.wrapped {
            client.init()?;
            return link.with(Hca::init_hfi1).inspect_err(|_| client.uninit());
        }
        if link.role == Role::Mlx5Child {
            self.check_rtnl()?;
        }
        let index = device.iflink();
        let linked = index.and_then(|index| device.find(index));
        device.set_qpn(link.with(|hca, id| hca.init_mlx5(id, index, linked.as_ref()))?);
        Ok(())
    }

    fn uninit(&self) {
        if !self.is_initialised() {
            self.link
                .violation(Violation::NetdevBadOrder, "uninit without init");
            return;
        }
        if self.link.role == Role::Mlx5Child {
            let _ = self.check_rtnl();
        }
        self.close_if_forgotten();
        let _ = self.link.with(Hca::uninit_netdev);
        if let Some(client) = &self.wrapped {
            client.uninit();
        }
    }

    fn open(&self) -> Result {
        self.link.with(Hca::admit_open)?;
        let Some(client) = &self.wrapped else {
            return self.open_queues();
        };
        client.open()?;
        self.open_queues().inspect_err(|_| {
            let _ = client.stop();
        })
    }

    /// Both real drivers take a stop of a closed device for nothing.
    fn stop(&self) -> Result {
        if !self.is_open() {
            return Ok(());
        }
        self.close(self.lock_for("stop"))
    }

    fn destroy(mut self) {
        // The client's own state may be gone by now.
        self.wrapped = None;
        self.check_lock_is_free("the destructor");
        self.close_if_forgotten();
        if self.is_initialised() {
            self.link.violation(Violation::NetdevBadOrder, "no uninit");
            let _ = self.link.with(Hca::uninit_netdev);
        }
        drop(self.link.with(|hca, id| Ok(hca.remove_netdev(id))));
    }

    fn set_pkey_index(&self, index: u16) {
        let _ = self.link.with(|hca, id| hca.set_netdev_pkey(id, index));
    }

    fn attach(&self, gid: Gid, lid: u16, qkey: Option<u32>) -> Result {
        let room = RBTreeNodeReservation::new(GFP_KERNEL)?;
        self.link
            .with(|hca, id| hca.attach_netdev(id, (gid, lid), qkey, room))
    }

    fn detach(&self, gid: Gid, lid: u16) -> Result {
        // Both real drivers sleep here.
        kernel::task::might_sleep();
        self.link.with(|hca, id| hca.detach_netdev(id, gid, lid))
    }

    fn send(&self, skb: Outgoing, handle: Handle<'_>, qpn: u32) {
        if self.link.role != Role::Hfi1 {
            skb.start_stamps();
        }
        let mut skb = Some(skb);
        let _ = self
            .link
            .with(|hca, id| Ok(hca.post_to_netdev(id, &mut skb, &handle, qpn)));
    }

    /// hfi1 describes the queue, and mends nothing.
    fn tx_timeout(&self, queue: u32) {
        let stats = &self.link.adapter.stats;
        stats.count(Counter::NetdevTimeouts);
        let _ = self
            .link
            .read(|state| pr_info!("{}: timeout of queue {}: {}\n", stats.name(), queue, state));
    }

    fn settings(&self) -> Result<Settings> {
        self.link.read(|state| state.settings)
    }

    fn change(&self, change: Change) -> Result {
        self.apply(change)
    }

    fn traffic(&self, channel: usize) -> Option<Traffic> {
        let traffic = self.link.read(|state| {
            let used = state.traffic.get(..state.settings.max_channels)?;
            used.get(channel).copied()
        });
        traffic.ok()?
    }

    fn speed(&self) -> Result<u32> {
        /// Four lanes of QDR, as `query_port` says.
        const SPEED: u32 = 40_000;

        self.link.with(|hca, _| {
            if hca.faults.fatal {
                Err(EIO)
            } else {
                Ok(SPEED)
            }
        })
    }
}
