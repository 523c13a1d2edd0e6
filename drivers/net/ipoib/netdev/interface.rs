// SPDX-License-Identifier: GPL-2.0

//! An interface, parent or child, as the stack sees it.

use super::{
    children::ChildRequests,
    port::PortInterfaces,
    sysfs, //
};
use crate::{
    base::{
        clock,
        schedule::ScheduleEntry,
        stats, //
    },
    control::{
        resources::Guid,
        Control,
        StackUpdates, //
    },
    datapath::{
        channel::Channels,
        enhanced,
        tx, //
    },
    dev_state::DevState,
    qp::offload, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Mutex, //
    },
};
use net::{
    dim::Direction,
    lower::UpperDriver,
    operations::Statistics,
    queue::Transmitting,
    queue_stats::Traffic,
    registration::{
        Flags,
        LinkLayer,
        Settings,
        Setup,
        ARPHRD_INFINIBAND, //
    },
    skb::Segmentation,
    sriov,
    Features,
    Operations,
    Rtnl,
    SkBuff,
    Unregistered, //
};
use proto::{
    address::{
        LinkAddress,
        Pkey, //
    },
    frame::{
        self,
        EtherType, //
    },
    limits,
    mtu::MAX_MTU,
    port::EventSet,
    time::Backoff,
    timeouts::SEND_WAIT,
    tso::MAX_SEGMENTS, //
};
use rdma::{
    ipoib::netdev::Provider,
    Port, //
};
use support::{
    loan::{
        Lender,
        Loan, //
    },
    new_waker,
    once::Once, //
};

/// What can be chosen when an interface is made, and changed later.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub(crate) connected: bool,
    pub(crate) user_multicast: bool,
    pub(crate) guid: Option<Guid>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// The interface that comes with the port. Its P_Key is the port's first.
    Parent,
    /// One that an admin has made, with the P_Key as it was given.
    Child { pkey: Pkey, through_sysfs: bool },
}

#[pin_data]
pub(crate) struct Interface {
    /// The state machine and its resources, until the interface is unregistered. This field,
    /// `channels` and `dev` are dropped in that order, as each holds loans of the next.
    #[pin]
    control: Mutex<Option<KBox<Control>>>,
    pub(crate) channels: Lender<Channels>,
    pub(crate) dev: Lender<DevState>,
    pub(crate) interfaces: Loan<PortInterfaces>,
    pub(crate) role: Role,
    pub(crate) requests: ChildRequests,
    /// A copy of the P_Key for netlink dumps, which cannot sleep.
    pkey: Atomic<u32>,
    /// Whether the driver itself, rather than the admin, is changing the MTU. It is used under
    /// RTNL.
    applying_mtu: AtomicFlag,
}

impl Interface {
    /// Registers `device` as one of a port's `interfaces`. An MTU that it has is kept, as far as
    /// the port and the mode allow.
    pub(crate) fn register(
        rtnl: &Rtnl,
        mut device: Unregistered<'_, Self>,
        provider: Option<Provider>,
        interfaces: &Loan<PortInterfaces>,
        role: Role,
        options: Options,
    ) -> Result {
        let hca_port = Lender::lend(&interfaces.hca_port);
        let dev = DevState::new(
            &device.device(),
            ScheduleEntry::new(&hca_port.schedule)?,
            (device.device().max_queues()).min(Self::max_queues() as usize),
            new_waker!(&hca_port.hca.services.resolver_queue)?,
        )?;
        if provider.is_some() {
            dev.use_channels(dev.max_channels());
        }
        let channels = Channels::new(Lender::lend(&dev), provider)?;
        dev.user_multicast.store(options.user_multicast, Relaxed);
        let this = Lender::pin_init(pin_init!(Self {
            control <- new_mutex!(None, "Interface::control"),
            channels,
            dev,
            interfaces: interfaces.clone(),
            role,
            requests: ChildRequests::new(),
            pkey: Atomic::new(0),
            applying_mtu: AtomicFlag::new(false),
        }))?;

        let fixed_pkey = match role {
            Role::Parent => None,
            Role::Child { pkey, .. } => Some(pkey),
        };
        let mut control = Control::new(
            rtnl,
            &hca_port,
            &Lender::lend(&this.channels),
            fixed_pkey,
            options.guid,
        )?;
        control.resources.set_mode(rtnl, options.connected)?;
        if let chosen @ 1.. = this.dev.netdev.mtu() {
            control.resources.mtu.choose_nearest(chosen);
        }
        let port = hca_port.port.number().saturating_sub(1).try_into()?;
        device.configure(&Settings {
            mtu: control.resources.mtu.get(),
            max_mtu: MAX_MTU,
            watchdog: SEND_WAIT,
            dev_port: port,
            // Old tools read the port number here.
            dev_id: port,
            has_functions: !hca_port.port.device().is_virtual_function(),
        });
        let verifies_checksums = hca_port.port.device().verifies_checksums();
        let mut offloads = Features::TCP_UDP_CSUM;
        if control.resources.queues.can_gather() {
            device.enable_features(Features::SG.without(device.hw_features()));
            offloads = offloads.with(Features::TSO);
        }
        if verifies_checksums {
            offloads = offloads.with(Features::RXCSUM);
        }
        device.set_hw_features(offloads, MAX_SEGMENTS as u16);
        device.allow_big_tcp();
        // A provider chooses its own offloads. mlx5 offers them whatever its adapter can do, so
        // they start on only if the adapter handles checksums.
        if this.provider().is_none() || verifies_checksums {
            device.enable_features(device.hw_features());
        }
        let broadcast = control.resources.broadcast_address();
        this.set_broadcast(rtnl, &broadcast, &broadcast)?;
        *this.control.lock() = Some(control);

        device.set_attributes(sysfs::files(role))?;
        if let Some(kind) = &interfaces.globals.kind {
            device.set_kind(kind);
        }
        interfaces.add(rtnl, Lender::lend(&this))?;
        device.register(rtnl, this)
    }

    #[inline]
    pub(crate) fn port(&self) -> &Port {
        &self.interfaces.hca_port.port
    }

    /// The adapter's driver, if the interface is in enhanced mode.
    #[inline]
    pub(crate) fn provider(&self) -> Option<&Provider> {
        self.channels.provider.as_ref()
    }

    /// The P_Key, with its membership bit set.
    pub(crate) fn pkey(&self) -> u16 {
        self.pkey.read_once() as u16
    }

    #[inline]
    pub(crate) fn partition(&self) -> Pkey {
        Pkey::new(self.pkey()).unwrap_or(Pkey::DEFAULT)
    }

    fn set_broadcast(&self, rtnl: &Rtnl, old: &LinkAddress, new: &LinkAddress) -> Result {
        let pkey = new.gid.partition().ok_or(EINVAL)?;
        self.pkey.store(pkey.get().into(), Relaxed);
        (self.dev.netdev).set_broadcast(rtnl, &old.to_bytes(), &new.to_bytes())
    }

    /// Runs `f` under the interface's mutex, unless the interface has been unregistered.
    pub(crate) fn with_control<R>(
        &self,
        rtnl: &Rtnl,
        f: impl FnOnce(&mut Control, &Rtnl) -> R,
    ) -> Option<R> {
        self.dev.netdev.with_ops_lock(rtnl, |rtnl| {
            (*self.control.lock())
                .as_deref_mut()
                .map(|control| f(control, rtnl))
        })
    }

    /// Shows `f` the state under the interface's mutex. A reader needs no other lock.
    pub(crate) fn inspect<R>(&self, f: impl FnOnce(&Control) -> R) -> Option<R> {
        (*self.control.lock()).as_deref().map(f)
    }

    /// Handles the interface's events and requests, on the port's worker.
    pub(crate) fn handle_events(&self, rtnl: &Rtnl) {
        self.follow_parent(rtnl);
        let updates = self.with_control(rtnl, Control::handle_events);
        if let Some(updates) = updates.flatten() {
            self.tell_stack(rtnl, &updates);
        }
    }

    fn tell_stack(&self, rtnl: &Rtnl, updates: &StackUpdates) {
        let device = &self.dev.netdev;
        if let Some(Err(error)) =
            (updates.broadcast).map(|(old, new)| self.set_broadcast(rtnl, &old, &new))
        {
            self.dev
                .warn(format_args!("cannot set the broadcast address: {error:?}"));
        }
        if updates.address_changed {
            device.announce_address(rtnl);
        }
        if let Some(mtu) = updates.carrier_mtu {
            self.interfaces.prepare_buffers(rtnl, self);
            self.apply_mtu(rtnl, mtu);
            device.set_carrier(rtnl, !self.dev.events.has(EventSet::QUEUES_BROKEN));
        }
        if updates.must_notify_peers {
            device.notify_peers(rtnl);
        }
    }

    /// Gives the stack an MTU that follows from the group or the mode.
    fn apply_mtu(&self, rtnl: &Rtnl, mtu: u32) {
        self.applying_mtu.store(true, Relaxed);
        if let Err(error) = self.dev.netdev.request_mtu(rtnl, mtu) {
            self.dev
                .warn(format_args!("cannot change the MTU to {mtu}: {error:?}"));
            let retry = clock::time().after(Backoff::LONGEST);
            self.with_control(rtnl, |control, _| control.step_at(retry));
        }
        self.applying_mtu.store(false, Relaxed);
    }

    pub(crate) fn set_mode(&self, rtnl: &Rtnl, connected: bool) -> Result {
        let change = |control: &mut Control, rtnl: &Rtnl| {
            control.resources.set_mode(rtnl, connected)?;
            Ok::<_, Error>((control.resources.mtu.get(), control.take_address_change()))
        };
        let (mtu, has_new_flags) = self.with_control(rtnl, change).ok_or(ENODEV)??;
        self.dev.netdev.update_features(rtnl);
        self.apply_mtu(rtnl, mtu);
        // This flushes the neighbours, so it must not wait until the admin has added some.
        if has_new_flags {
            self.dev.netdev.announce_address(rtnl);
        }
        // The step tells the peers.
        self.dev.request_step();
        Ok(())
    }

    pub(crate) fn chosen_guid(&self, _rtnl: &Rtnl) -> Option<Guid> {
        self.inspect(|control| control.resources.guid)?
    }

    fn choose_guid(&self, rtnl: &Rtnl, guid: u64) {
        self.with_control(rtnl, |control, rtnl| control.choose_guid(rtnl, guid));
    }

    fn set_up(&self, rtnl: &Rtnl, up: bool) -> Result {
        let set_up = |control: &mut Control, rtnl: &Rtnl| {
            if control.is_up() != up {
                self.interfaces.count_up(up);
            }
            control.set_up(rtnl, up);
        };
        self.with_control(rtnl, set_up).ok_or(ENODEV)?;
        self.lead_children(rtnl, up);
        Ok(())
    }
}

#[vtable]
impl Operations for Interface {
    const SETUP: Setup = Setup {
        link_layer: LinkLayer::Other {
            hardware_type: ARPHRD_INFINIBAND,
            address_len: LinkAddress::LEN as u8,
            header_len: frame::STACK_HEADER_LEN as u16,
        },
        flags: Flags::BROADCAST.with(Flags::MULTICAST),
        features: Features::VLAN_CHALLENGED.with(Features::HIGHDMA),
        tx_queue_len: 1000,
    };

    fn max_queues() -> u32 {
        kernel::cpu::nr_cpu_ids().min(limits::CHANNELS as u32)
    }

    #[inline]
    fn header(protocol: u16, destination: Option<&[u8]>) -> impl AsRef<[u8]> {
        frame::stack_header(
            destination.and_then(<[u8]>::first_chunk),
            EtherType(protocol),
        )
    }

    /// The interface comes up even without a link or a subnet manager. Carrier follows when it can.
    fn open(&self, rtnl: &Rtnl) -> Result {
        self.set_up(rtnl, true)
    }

    fn stop(&self, rtnl: &Rtnl) {
        let _unregistered = self.set_up(rtnl, false);
    }

    fn uninit(&self, rtnl: &Rtnl) {
        self.interfaces.remove(rtnl, self);
        let control = self.control.lock().take();
        drop(control);
    }

    #[inline]
    fn transmit(&self, skb: SkBuff, context: &mut Transmitting) {
        tx::transmit(
            &self.dev,
            &self.channels.get(context.queue()).queue,
            skb,
            context,
        );
    }

    /// Each channel has its own connection to a peer, which may receive them on different CPUs. So a
    /// flow that changed its queue would overtake itself.
    #[inline]
    fn hashed_queues(&self) -> Option<usize> {
        (self.dev.is_connected_mode()).then_some(limits::SENDING_CHANNELS)
    }

    /// Connected mode has no TSO and no checksum offload, since no adapter offers them on an RC QP.
    /// A provider keeps both for its datagrams, so this is not called in enhanced mode.
    fn fix_features(&self, wanted: Features) -> Features {
        match self.dev.is_connected_mode() {
            true => wanted.without(Features::TCP_UDP_CSUM.with(Features::TSO)),
            false => wanted,
        }
    }

    #[inline]
    fn can_segment(&self, how: &Segmentation, linear: &[u8], len: usize) -> bool {
        // A checksum that the driver computes holds only if the packet's pages do not change.
        offload::parse_tso(how, linear, len).is_some_and(|tso| {
            !how.is_volatile || offload::is_for_adapter(&tso, self.port().device().offloads_sends())
        })
    }

    fn transmit_timed_out(&self) {
        self.dev.raise(EventSet::QUEUE_FAULT.and(EventSet::STALLED));
    }

    fn change_mtu(&self, rtnl: &Rtnl, asked: u32) -> Result<u32> {
        let change = |control: &mut Control, _: &Rtnl| {
            let mtu = &mut control.resources.mtu;
            if !self.applying_mtu.load(Relaxed) {
                mtu.choose(asked).map_err(|_| EINVAL)?;
            }
            Ok(mtu.get())
        };
        self.with_control(rtnl, change).ok_or(ENODEV)?
    }

    /// Takes an address that differs from the present one only in its GUID, which
    /// is then to be that of another of the port's GIDs. Children follow a parent.
    fn set_address(&self, rtnl: &Rtnl, address: &[u8]) -> Result {
        const GUID: usize = LinkAddress::LEN - size_of::<u64>();

        let present = self.dev.netdev.address(rtnl);
        let guid = u64::from_be_bytes(*address.last_chunk().ok_or(EINVAL)?);
        if guid == 0 || address.get(..GUID) != present.get(..GUID) {
            return Err(EINVAL);
        }
        self.choose_guid(rtnl, guid);
        if matches!(self.role, Role::Parent) {
            self.interfaces
                .all(rtnl)
                .for_each(|interface| interface.choose_guid(rtnl, guid));
        }
        Ok(())
    }

    fn changed(&self) {
        self.dev.request_step();
    }

    fn multicast_changed(&self) {
        self.dev.report_list_change();
    }

    fn statistics(&self, statistics: &mut Statistics) {
        self.dev.fill(statistics);
    }

    fn traffic(&self, direction: Direction, queue: usize) -> Traffic {
        self.dev.channel(queue).traffic(direction)
    }

    fn functions(&self) -> &dyn sriov::Functions {
        self.port()
    }
}

impl UpperDriver for Interface {
    const TOTALS: usize = stats::TOTALS;

    #[inline]
    fn transmit_to_lower(&self, skb: SkBuff, context: &mut Transmitting) -> Option<SkBuff> {
        let provider = self.provider()?;
        enhanced::transmit(&self.channels, provider, self.partition(), skb, context)
    }

    fn counters_after(&self, skipped: usize, totals: &Statistics, values: &mut [u64]) {
        let totals = stats::standard_fields(&mut { *totals }).map(|total| *total);
        let all = Iterator::chain(totals.into_iter(), self.dev.counts().skip(totals.len()));
        for (slot, value) in values.iter_mut().zip(all.skip(skipped)) {
            *slot = value;
        }
    }
}
