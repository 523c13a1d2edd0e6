// SPDX-License-Identifier: GPL-2.0

//! What an interface's state machine commands: the port, the queues and the subnet.

use super::subnet::Subnet;
use crate::{
    base::{
        clock,
        port::HcaPort,
        stats::Counter, //
    },
    cm::context,
    datapath::{
        channel::Channels,
        ud::Sizes,
        DataPath, //
    },
    dev_state::DevState,
    route::SubnetParams,
    sa::{
        broadcast::BroadcastJoin,
        request::Progress, //
    },
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use net::{
    device::Level,
    Rtnl, //
};
use proto::{
    address::{
        Gid,
        LinkAddress,
        Pkey,
        Scope,
        ACCEPTS_CONNECTIONS, //
    },
    mtu::{
        self,
        Mtu, //
    },
    port::{
        Binding,
        Failed,
        JoinStatus,
        LinkState,
        PortOps,
        PortView, //
    },
    resolution::Failure,
    sa::SaState, //
};
use support::loan::Loan;

/// The GUID of a further GID of the port, for the link address.
#[derive(Clone, Copy)]
pub(crate) struct Guid {
    pub(crate) value: u64,
    /// Whether the interface stays without carrier while the port lacks the GUID. Otherwise the
    /// port's own GUID serves meanwhile, since networkd makes one up for each child that it
    /// creates.
    pub(crate) is_required: bool,
}

/// What an interface owns under its mutex. The fields are dropped from the top down.
pub(crate) struct Resources {
    pub(crate) subnet: Option<Subnet>,
    broadcast: Option<BroadcastJoin>,
    pub(crate) queues: DataPath,
    pub(crate) mtu: Mtu,
    /// The link address, and the P_Key of the broadcast address.
    pub(crate) addresses: Option<(LinkAddress, Pkey)>,
    /// Our LID, when the port was last read.
    pub(crate) lid: u32,
    /// The GUID that the admin chose, in place of that of the port's first GID.
    pub(crate) guid: Option<Guid>,
    /// The scope of the broadcast address.
    scope: Scope,
    /// Why the latest command failed.
    pub(crate) error: Error,
    /// Whether the interface has ever been in connected mode.
    has_been_connected: bool,
    /// The partition of a child. A parent follows the port's first.
    fixed_pkey: Option<Pkey>,
    /// The largest datagram that can be sent.
    max_datagram: u32,
    hca_port: Loan<HcaPort>,
    pub(crate) channels: Loan<Channels>,
    dev: Loan<DevState>,
}

impl Resources {
    #[inline(never)]
    pub(crate) fn new(
        hca_port: &Loan<HcaPort>,
        channels: &Loan<Channels>,
        fixed_pkey: Option<Pkey>,
        guid: Option<Guid>,
    ) -> Result<KBox<Self>> {
        let receivable = hca_port.read_port(fixed_pkey)?.max_datagram;
        let max_datagram = match channels.provider {
            Some(_) => receivable,
            None => mtu::largest_through_verbs(receivable),
        };
        let this = Self {
            subnet: None,
            broadcast: None,
            queues: DataPath::new(hca_port, channels, receivable)?,
            mtu: Mtu::new(max_datagram),
            addresses: None,
            lid: 0,
            guid,
            scope: Scope::LINK_LOCAL,
            error: EIO,
            has_been_connected: false,
            fixed_pkey,
            max_datagram,
            hca_port: hca_port.clone(),
            channels: channels.clone(),
            dev: channels.dev.clone(),
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// Pairs the resources with RTNL, for the state machine's commands. A reset is counted as
    /// `cause`.
    pub(crate) fn under<'a>(&'a mut self, rtnl: &'a Rtnl, cause: Counter) -> PortCommands<'a> {
        self.follow_scope(rtnl);
        PortCommands {
            owned: self,
            rtnl,
            cause,
        }
    }

    /// Changes the mode, and with it the MTU that the stack is to be given.
    pub(crate) fn set_mode(&mut self, rtnl: &Rtnl, connected: bool) -> Result {
        if self.dev.is_connected_mode() == connected {
            return Ok(());
        }
        if connected {
            self.accept_connections(rtnl)?;
            self.has_been_connected = true;
            (self.mtu).connect(context::max_message(self.hca_port.port.device()));
        } else {
            self.mtu.disconnect();
        }
        self.dev.connected_mode.store(connected.into(), Relaxed);
        self.review_connections();
        // mlx5 writes its QPN to the address, so only the flags may be touched here.
        let shown = self.dev.netdev.address(rtnl);
        let mut address = *shown.first_chunk::<{ LinkAddress::LEN }>().ok_or(EINVAL)?;
        address[0] = self.address_flags();
        self.dev.netdev.set_address(rtnl, &address)
    }

    /// The first byte of the link address. As with the C driver, it invites connections in either
    /// mode, except on mlx5's own queues, whose offloads serve a node in datagram mode better.
    fn address_flags(&self) -> u8 {
        match self.queues.has_own_qp() || self.dev.is_connected_mode() {
            true => ACCEPTS_CONNECTIONS,
            false => 0,
        }
    }

    /// The link address, and its flags.
    pub(crate) fn link_address(&self) -> Option<(LinkAddress, u8)> {
        (self.addresses).map(|(own, _)| (own, self.address_flags()))
    }

    fn accept_connections(&mut self, rtnl: &Rtnl) -> Result {
        let pollers = || self.queues.connection_pollers(rtnl);
        (self.subnet.as_mut()).map_or(Ok(()), |it| it.accept_connections(&self.hca_port, pollers))
    }

    /// Has the connections follow the mode, the channels and the interrupt moderation.
    pub(crate) fn review_connections(&self) {
        if let Some(subnet) = &self.subnet {
            subnet.review_connections();
        }
    }

    /// Sets what the queues next start with.
    pub(crate) fn resize(&mut self, sizes: Sizes) -> Result {
        self.queues.basic()?.resize(sizes)?;
        self.review_connections();
        Ok(())
    }

    pub(crate) fn pkey(&self) -> Pkey {
        self.addresses.map_or(Pkey::DEFAULT, |(_, pkey)| pkey)
    }

    /// The broadcast address that the interface is to have.
    pub(crate) fn broadcast_address(&self) -> LinkAddress {
        LinkAddress::broadcast(self.pkey(), self.scope)
    }

    /// Takes over the scope of a broadcast address that an admin has set.
    fn follow_scope(&mut self, rtnl: &Rtnl) {
        let shown = self.dev.netdev.broadcast(rtnl);
        let shown = shown.first_chunk().map(LinkAddress::from_bytes);
        self.scope = (shown.as_ref().and_then(Scope::of_broadcast)).unwrap_or(self.scope);
    }

    /// Records the progress of the join of the broadcast group.
    fn record(&self, progress: Progress) {
        self.dev.record(&self.broadcast_address().gid, progress);
    }

    fn check<T>(&mut self, action: &str, result: Result<T>) -> Result<T, Failed> {
        result.map_err(|error| {
            self.dev.warn(format_args!("cannot {action}: {error:?}"));
            self.error = error;
            Failed
        })
    }

    /// Prepares for the interface being set up. The port is not polled while all its
    /// interfaces are down, so it is read now.
    pub(crate) fn prepare_to_open(&self) {
        let _logged_by_the_step = self.hca_port.read_port(self.fixed_pkey);
        let in_use = self.addresses.map(|(own, _)| own.gid.guid());
        if (self.guid).is_some_and(|it| !it.is_required && Some(it.value) != in_use) {
            let text = "the port lacks the GUID in the address given; using the port's own";
            self.dev.netdev.log(Level::Info, format_args!("{text}"));
        }
    }

    fn shares_queues(&self) -> bool {
        (self.channels.provider.as_ref()).is_some_and(|it| it.shares_queues())
    }

    /// If this is a parent that receives for its children, tells them whether it does now.
    pub(crate) fn report_to_children(&self, is_receiving: bool) {
        if self.shares_queues() && self.fixed_pkey.is_none() {
            self.hca_port.set_parent_receives(is_receiving);
        }
    }

    /// The port's latest reading, as it concerns this interface.
    fn view(&mut self) -> Result<PortView> {
        let (reading, partition) = {
            let mut state = self.hca_port.port_state.lock();
            (state.reading?, state.partition(self.fixed_pkey)?)
        };
        let (setup, first, port) = (reading.setup, reading.first_gid, &self.hca_port.port);
        self.lid = setup.lid;
        // Once the choice is the port's own GUID, the address follows the port again.
        self.guid.take_if(|guid| guid.value == first.guid());
        let (gid, has_guid) = self.guid.map_or((first, true), |guid| {
            let chosen = Gid::new(first.prefix(), guid.value);
            let is_present = (1..reading.gids).any(|index| port.gid(index) == Ok(chosen.0));
            match is_present || guid.is_required {
                true => (chosen, is_present),
                false => (first, true),
            }
        });
        Ok(PortView {
            phase: setup.phase,
            lid: setup.lid,
            sm_lid: setup.sm_lid,
            gid,
            has_guid,
            partition,
            scope: self.scope,
            lacks_parent: self.shares_queues()
                && self.fixed_pkey.is_some()
                && !self.hca_port.parent_receives.load(Relaxed),
        })
    }

    /// Puts a membership of the broadcast group to use.
    fn adopt(&mut self, rtnl: &Rtnl, binding: Binding) -> Result {
        let group = self
            .broadcast
            .as_ref()
            .and_then(BroadcastJoin::group)
            .ok_or(EAGAIN)?;
        let max_datagram = group.mtu().ok_or(EPROTO)?.min(self.max_datagram);
        let attacher = self
            .queues
            .follow_broadcast_group(group.qkey(), max_datagram)?;
        self.subnet.take_if(|subnet| !subnet.suits(&group));
        let is_again = self.subnet.is_some();
        if !is_again {
            let params = SubnetParams {
                own: LinkAddress {
                    qpn: self.queues.qpn(rtnl),
                    gid: binding.gid,
                },
                pkey_index: binding.partition.index,
                pkey: binding.partition.pkey.full_member(),
                scope: binding.scope,
                lid: self.lid,
                broadcast: group.clone(),
                max_datagram,
                domain: self.hca_port.hca.domain.handle(),
            };
            let subnet = Subnet::start(&self.hca_port, &self.channels, params, attacher)?;
            self.subnet = Some(subnet);
        }
        // A peer may still know an address that invited it. If it has the C driver, it never falls
        // back to datagrams.
        if self.queues.has_own_qp() || self.has_been_connected {
            self.accept_connections(rtnl)?;
        }
        self.subnet.as_mut().ok_or(EINVAL)?.adopt(&group)?;
        (self.dev).update_sa(|sa| sa.joined(is_again, clock::time()));
        self.mtu.follow_group(max_datagram);
        self.retry_requests();
        Ok(())
    }

    /// Retries failed path record queries and joins soon, since the SA is likely to answer now.
    fn retry_requests(&self) {
        self.dev.paths.end_waits();
        self.dev.groups.end_waits();
    }
}

/// Carries out the commands of the state machine.
pub(crate) struct PortCommands<'a> {
    owned: &'a mut Resources,
    rtnl: &'a Rtnl,
    cause: Counter,
}

impl PortOps for PortCommands<'_> {
    fn read_port(&mut self) -> Result<PortView, Failed> {
        let view = self.owned.view();
        self.owned.check("read the port", view)
    }

    fn create_queues(&mut self) -> Result<(), Failed> {
        let owned = &mut *self.owned;
        let created = owned.queues.create();
        owned.check("create a queue pair", created)
    }

    fn destroy_queues(&mut self) {
        self.owned.dev.warn(format_args!(
            "a completion queue has failed; making new queues"
        ));
        self.owned.queues.destroy();
    }

    fn start_queues(&mut self, binding: Binding) -> Result<(), Failed> {
        let started = self.owned.queues.start(self.rtnl, binding);
        self.owned.check("start the queue pair", started)
    }

    fn stop_queues(&mut self) -> Result<(), Failed> {
        let stopped = self.owned.queues.stop(self.rtnl, self.cause);
        self.owned.check("reset the queue pair", stopped)
    }

    /// Sets the link address. The broadcast address is set after the step, as that runs notifiers.
    fn publish_addresses(&mut self, gid: Gid, pkey: Option<Pkey>) {
        let owned = &mut *self.owned;
        let pkey = (pkey
            .or(owned.fixed_pkey)
            .or(owned.addresses.map(|(_, pkey)| pkey)))
        .map_or(Pkey::DEFAULT, Pkey::full_member);
        let address = LinkAddress {
            qpn: owned.queues.qpn(self.rtnl),
            gid,
        };
        let before = owned.addresses.replace((address, pkey));
        if before.is_none_or(|(before, _)| before != address) {
            owned.dev.set_gid(gid);
            let mut bytes = address.to_bytes();
            bytes[0] = owned.address_flags();
            let set = owned.dev.netdev.set_address(self.rtnl, &bytes);
            let _logged = owned.check("set the link address", set);
        }
    }

    fn join_broadcast(&mut self, binding: Binding) -> Result<(), Failure> {
        let owned = &mut *self.owned;
        owned.broadcast = None;
        owned.dev.update_sa(SaState::joining);
        owned.record(Progress::Asked);
        owned.broadcast = Some(
            BroadcastJoin::new(&owned.hca_port, &owned.dev, binding, owned.lid).map_err(|_| {
                owned.record(Progress::Failed(Failure::Local));
                Failure::Local
            })?,
        );
        Ok(())
    }

    fn join_status(&mut self) -> JoinStatus {
        let join = self.owned.broadcast.as_mut();
        let status = join.map_or(JoinStatus::Lost, BroadcastJoin::status);
        if let JoinStatus::Failed(failure) = status {
            self.owned.record(Progress::Failed(failure));
            // Outside the subnet, the log already gives this as the reason for having no carrier.
            if self.owned.subnet.is_some() {
                let probe = match failure {
                    Failure::Refused => Ok(()),
                    failure => Err(failure),
                };
                (self.owned.dev).update_sa(|sa| sa.probed(probe, clock::time()));
            }
        }
        status
    }

    fn adopt_broadcast(&mut self, binding: Binding) -> Result<(), Failed> {
        self.owned.record(Progress::Granted);
        let adopted = self.owned.adopt(self.rtnl, binding);
        self.owned.check("use the broadcast group", adopted)
    }

    fn leave_subnet(&mut self) {
        self.owned.subnet = None;
        *self.owned.dev.sa.lock() = SaState::default();
        if self.owned.broadcast.take().is_some() {
            self.owned.record(Progress::Ended);
        }
    }

    fn mark_paths_stale(&mut self) {
        self.owned.dev.paths.mark_all_stale();
        self.owned.retry_requests();
    }

    /// Takes the carrier away. It comes on only after the step, once the stack has the MTU and the
    /// address.
    fn link_changed(&mut self, state: LinkState) {
        if state != LinkState::Connected {
            self.owned.dev.netdev.set_carrier(self.rtnl, false);
        }
    }
}
