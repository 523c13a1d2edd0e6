// SPDX-License-Identifier: GPL-2.0

//! Implements hfi1's `rdma_netdev` (enhanced mode), by locking the subnet and calling the [`Hca`].
//!
//! The net device's instance lock orders the calls that make and free its queues. If a client holds
//! that lock where hfi1 would take it, the checker counts a violation and the call goes on.

mod poll;

use crate::{
    adapter::Adapter,
    hca::{
        Hca,
        NetdevQueues,
        NetdevState, //
    },
    provider::{
        ClientOps,
        Gid,
        Netdev,
        Outgoing,
        Poll,
        RdmaNetdev,
        SendAh,
        MAX_QUEUES, //
    },
    queue::qp::NetdevId,
    stats::{
        Counter,
        Violation, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNodeReservation,
    sync::Arc, //
};

/// The most sends that a transmit queue's ring holds.
const MAX_SEND_DEPTH: usize = 8192;

/// A reference to one net device of an adapter.
#[derive(Clone)]
struct NetdevRef {
    adapter: Adapter,
    id: NetdevId,
    device: Netdev,
}

impl NetdevRef {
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

/// The provider's part of one `rdma_netdev`, kept in the device's private area.
pub(crate) struct Interface {
    netdev: NetdevRef,
    /// The client's own net device ops, which hfi1 calls from within its ops.
    client: ClientOps,
    /// How many queues receive.
    receivers: usize,
    /// hfi1 sizes its send rings once, by the `txqueuelen` at set-up.
    send_depth: usize,
}

impl Interface {
    pub(crate) fn new(
        adapter: &Adapter,
        device: Netdev,
        port: u8,
        client: ClientOps,
    ) -> Result<Self> {
        let receivers = adapter.with(|hca| Ok(hca.identity.model.channels))?;
        let mut state = Some(NetdevState::new(device, port)?);
        if device.tx_queues() > MAX_QUEUES {
            device.set_real_queues(MAX_QUEUES, device.rx_queues())?;
        }
        let netdev = NetdevRef {
            adapter: adapter.clone(),
            id: adapter.with(|hca| hca.add_netdev(&mut state))?,
            device,
        };
        let this = Self {
            netdev,
            client,
            receivers: receivers.into(),
            send_depth: device.tx_queue_len().saturating_add(1).min(MAX_SEND_DEPTH),
        };
        this.check_lock_is_free("set-up");
        Ok(this)
    }

    /// Counts a violation if the caller holds the instance lock: hfi1 uses the NAPI functions that
    /// take that lock, and would deadlock.
    fn check_lock_is_free(&self, call: &str) {
        if self.netdev.device.holds_instance_lock() {
            self.netdev.violation(Violation::NetdevBadLock, call);
        }
    }

    fn is_open(&self) -> bool {
        self.netdev.read(NetdevState::is_open) == Ok(true)
    }

    fn is_initialised(&self) -> bool {
        self.netdev.read(NetdevState::is_initialised) == Ok(true)
    }

    /// Makes the rings and starts NAPI. Like hfi1, it neither starts nor stops the transmit queues.
    fn open_queues(&self) -> Result {
        let netdev = &self.netdev;
        self.check_lock_is_free("open");
        let lock = netdev.device.instance_lock();
        let senders = netdev.device.tx_queues().min(MAX_QUEUES);
        let poll: Arc<dyn Poll> = Arc::new(netdev.clone(), GFP_KERNEL)?;
        let mut queues = NetdevQueues::new(
            netdev.device,
            &poll,
            senders,
            self.send_depth,
            self.receivers,
        )?;
        netdev.with(Hca::prepare_open)?;
        queues.start(&lock);
        let mut queues = Some(queues);
        let given = netdev.with(|hca, id| hca.give_queues(id, &mut queues));
        if let Some(unused) = queues {
            unused.stop(&lock);
        }
        given
    }

    /// Stops NAPI and frees the rings. Like hfi1, it neither waits for transmissions in progress
    /// nor prevents new ones.
    fn close_queues(&self) {
        let lock = self.netdev.device.instance_lock();
        if let Ok(Some(queues)) = self.netdev.with(|hca, id| Ok(hca.take_queues(id))) {
            queues.stop(&lock);
        }
    }

    /// Closes the queues of a device that is torn down without `ndo_stop`. Returns whether it was
    /// open.
    fn close_if_forgotten(&self) -> bool {
        let is_open = self.is_open();
        if is_open {
            self.netdev
                .violation(Violation::NetdevBadOrder, "not stopped");
            self.close_queues();
        }
        is_open
    }
}

impl RdmaNetdev for Interface {
    fn init(&self) -> Result {
        self.netdev.with(Hca::admit_init)?;
        self.client.init()?;
        let initialised = self.netdev.with(Hca::init_netdev);
        initialised.inspect_err(|_| self.client.uninit())
    }

    fn uninit(&self) {
        if !self.is_initialised() {
            self.netdev
                .violation(Violation::NetdevBadOrder, "uninit without init");
            return;
        }
        if self.close_if_forgotten() {
            let _ = self.client.stop();
        }
        let _ = self.netdev.with(Hca::uninit_netdev);
        self.client.uninit();
    }

    fn open(&self) -> Result {
        self.netdev.with(Hca::admit_open)?;
        self.client.open()?;
        self.open_queues().inspect_err(|_| {
            let _ = self.client.stop();
        })
    }

    /// hfi1 ignores a stop of a closed device.
    fn stop(&self) -> Result {
        if !self.is_open() {
            return Ok(());
        }
        self.check_lock_is_free("stop");
        self.close_queues();
        self.client.stop()
    }

    /// The client's own state may be gone by now, so none of its ops is called.
    fn destroy(self) {
        self.check_lock_is_free("the destructor");
        self.close_if_forgotten();
        if self.is_initialised() {
            self.netdev
                .violation(Violation::NetdevBadOrder, "no uninit");
            let _ = self.netdev.with(Hca::uninit_netdev);
        }
        drop(self.netdev.with(|hca, id| Ok(hca.remove_netdev(id))));
    }

    fn set_pkey_index(&self, index: u16) {
        let _ = self.netdev.with(|hca, id| hca.set_netdev_pkey(id, index));
    }

    fn attach(&self, gid: Gid, lid: u16, qkey: Option<u32>) -> Result {
        let room = RBTreeNodeReservation::new(GFP_KERNEL)?;
        self.netdev
            .with(|hca, id| hca.attach_netdev(id, (gid, lid), qkey, room))
    }

    fn detach(&self, gid: Gid, lid: u16) -> Result {
        // hfi1's detach sleeps.
        kernel::task::might_sleep();
        self.netdev.with(|hca, id| hca.detach_netdev(id, gid, lid))
    }

    fn send(&self, skb: Outgoing, handle: SendAh<'_>, qpn: u32) {
        let mut skb = Some(skb);
        let _ = self
            .netdev
            .with(|hca, id| Ok(hca.post_to_netdev(id, &mut skb, &handle, qpn)));
    }

    /// Only logs the queue's state: hfi1 attempts no recovery either.
    fn tx_timeout(&self, queue: u32) {
        let stats = &self.netdev.adapter.stats;
        stats.count(Counter::NetdevTimeouts);
        let _ = self
            .netdev
            .read(|state| pr_info!("{}: timeout of queue {}: {}\n", stats.name(), queue, state));
    }
}
