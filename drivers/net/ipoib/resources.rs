// SPDX-License-Identifier: GPL-2.0

//! What the state machine commands: the port, the queues and the subnet.

use crate::{
    broadcast::BroadcastJoin,
    clock, connected,
    counters::Counter,
    data_path::DataPath,
    family::Family,
    queues::Sizes,
    requests::Progress,
    session::{
        Session,
        Terms, //
    },
    wire::Wire,
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use net::Rtnl;
use proto::{
    address::{
        Gid,
        LinkAddress,
        Pkey,
        ACCEPTS_CONNECTIONS, //
    },
    mtu::Mtu,
    partition::PortSetup,
    patience,
    port::{
        Adapter,
        Binding,
        Failed,
        JoinStatus,
        LinkState,
        Partition,
        Phase,
        PortView, //
    },
    resolution::Failure,
};
use rdma::device::PortState;
use support::loan::Loan;

/// The fields are dropped from the top down.
pub(crate) struct Resources {
    pub(crate) session: Option<Session>,
    broadcast: Option<BroadcastJoin>,
    pub(crate) queues: DataPath,
    pub(crate) mtu: Mtu,
    /// The link address, and the P_Key of the broadcast address.
    pub(crate) addresses: Option<(LinkAddress, Pkey)>,
    /// Our LID, when the port was last read.
    pub(crate) lid: u32,
    /// The GUID that the admin chose, in place of that of the port's first GID.
    pub(crate) guid: Option<u64>,
    /// Why the latest command failed.
    pub(crate) error: Error,
    /// The partition of a child. A parent follows the port's first.
    fixed_pkey: Option<Pkey>,
    max_datagram: u32,
    family: Loan<Family>,
    wire: Loan<Wire>,
}

impl Resources {
    #[inline(never)]
    pub(crate) fn new(
        family: &Loan<Family>,
        wire: &Loan<Wire>,
        fixed_pkey: Option<Pkey>,
        guid: Option<u64>,
    ) -> Result<KBox<Self>> {
        let max_datagram = family.port.attributes()?.max_mtu;
        let this = Self {
            session: None,
            broadcast: None,
            queues: DataPath::new(family, wire, max_datagram)?,
            mtu: Mtu::new(max_datagram),
            addresses: None,
            lid: 0,
            guid,
            error: EIO,
            fixed_pkey,
            max_datagram,
            family: family.clone(),
            wire: wire.clone(),
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    /// The means to command them, for as long as RTNL is held. A reset counts as `cause`.
    pub(crate) fn under<'a>(&'a mut self, rtnl: &'a Rtnl, cause: Counter) -> Commands<'a> {
        Commands {
            owned: self,
            rtnl,
            cause,
        }
    }

    /// Changes the mode, and with it the MTU that the stack is to be given.
    pub(crate) fn set_mode(&mut self, connected: bool) {
        if self.wire.connected_mode.xchg(connected, Relaxed) == connected {
            return;
        }
        match connected {
            true => self
                .mtu
                .connect(connected::max_message(self.family.port.device())),
            false => self.mtu.disconnect(),
        }
        self.review_connections();
    }

    /// Has the connections follow the mode, the channels and the pacing.
    pub(crate) fn review_connections(&self) {
        if let Some(session) = &self.session {
            session.review_connections();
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

    /// Of the join of the broadcast group.
    fn record(&self, progress: Progress) {
        self.wire.record(&Gid::broadcast(self.pkey()), progress);
    }

    fn check<T>(&mut self, action: &str, result: Result<T>) -> Result<T, Failed> {
        result.map_err(|error| {
            self.wire.warn(format_args!("cannot {action}: {error:?}"));
            self.error = error;
            Failed
        })
    }

    /// Has a child's next reading of the port find its P_Key where the adapter has it now.
    pub(crate) fn confirm_pkey(&self) {
        if let Some(pkey) = self.fixed_pkey {
            let query = |index| support::without_io(|| self.family.port.pkey(index));
            self.family.pkeys.lock().confirm(pkey, query);
        }
    }

    fn shares_queues(&self) -> bool {
        self.wire.provider().is_some_and(|it| it.shares_queues())
    }

    /// If this is a parent that receives for its children, tells them whether it does now.
    pub(crate) fn report_to_children(&self, is_receiving: bool) {
        if self.shares_queues() && self.fixed_pkey.is_none() {
            self.family.set_parent_receives(is_receiving);
        }
    }

    fn view(&mut self) -> Result<PortView> {
        let port = &self.family.port;
        let attributes = port.attributes()?;
        self.lid = attributes.lid;
        let first = Gid(port.gid(0)?);
        // Once the choice is the port's own GUID, the address follows the port again.
        self.guid.take_if(|guid| *guid == first.guid());
        let gid = Gid::new(first.prefix(), self.guid.unwrap_or(first.guid()));
        let setup = PortSetup {
            phase: match attributes.state {
                PortState::Down => Phase::Down,
                PortState::Initializing => Phase::Unmanaged,
                PortState::Active => Phase::Active,
            },
            lid: attributes.lid,
            manager_lid: attributes.manager_lid,
        };
        Ok(PortView {
            phase: setup.phase,
            lid: setup.lid,
            manager_lid: setup.manager_lid,
            gid,
            has_guid: gid == first || (1..attributes.gids).any(|it| port.gid(it) == Ok(gid.0)),
            partition: match self.fixed_pkey {
                Some(pkey) => (self.family.pkeys.lock())
                    .find(pkey, setup, |index| port.pkey(index))?
                    .map(|index| Partition { pkey, index }),
                None => Pkey::new(port.pkey(0)?).map(|pkey| Partition { pkey, index: 0 }),
            },
            lacks_parent: self.shares_queues()
                && self.fixed_pkey.is_some()
                && !self.family.parent_receives.load(Relaxed),
        })
    }

    fn adopt(&mut self, rtnl: &Rtnl, binding: Binding) -> Result {
        let group = self
            .broadcast
            .as_ref()
            .and_then(BroadcastJoin::group)
            .ok_or(EAGAIN)?;
        let max_datagram = group.mtu().ok_or(EPROTO)?.min(self.max_datagram);
        let attacher = self.queues.accept(group.qkey(), max_datagram)?;
        self.session.take_if(|session| !session.suits(&group));
        let session = match &mut self.session {
            Some(session) => {
                let settled = clock::time().after(patience::LEARNING_TIME);
                self.wire.learning_until.store(settled.0, Relaxed);
                session
            }
            none => {
                let terms = Terms {
                    own: LinkAddress {
                        qpn: self.queues.qpn(rtnl),
                        gid: binding.gid,
                    },
                    pkey_index: binding.partition.index,
                    pkey: binding.partition.pkey.full_member(),
                    broadcast: group.clone(),
                    max_datagram,
                    domain: self.family.hca.domain.handle(),
                };
                let pollers = self.queues.basic().ok().map(|it| it.schedulers());
                let (family, pollers) = (&self.family, pollers.transpose()?);
                none.insert(Session::start(
                    family, &self.wire, terms, attacher, pollers,
                )?)
            }
        };
        session.adopt(&group)?;
        self.wire.is_member.store(true, Relaxed);
        self.mtu.follow_group(max_datagram);
        self.retry_requests();
        Ok(())
    }

    /// There is reason to think that the SA will answer now.
    fn retry_requests(&self) {
        self.wire.paths.end_waits();
        self.wire.groups.end_waits();
    }
}

pub(crate) struct Commands<'a> {
    owned: &'a mut Resources,
    rtnl: &'a Rtnl,
    cause: Counter,
}

impl Adapter for Commands<'_> {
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
        self.owned.wire.warn(format_args!(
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

    /// The broadcast address is set after the step, as that runs notifiers.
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
            owned.wire.set_gid(gid);
            let mut bytes = address.to_bytes();
            if owned.wire.enhanced.is_none() {
                bytes[0] = ACCEPTS_CONNECTIONS;
            }
            let set = owned.wire.device.set_address(self.rtnl, &bytes);
            let _logged = owned.check("set the link address", set);
        }
    }

    fn join_broadcast(&mut self, binding: Binding) -> Result<(), Failure> {
        let owned = &mut *self.owned;
        owned.broadcast = None;
        owned.wire.is_member.store(false, Relaxed);
        owned.record(Progress::Asked);
        owned.broadcast = Some(
            BroadcastJoin::new(&owned.family, &owned.wire, binding).map_err(|_| {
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
        }
        status
    }

    fn adopt_broadcast(&mut self, binding: Binding) -> Result<(), Failed> {
        self.owned.record(Progress::Granted);
        let adopted = self.owned.adopt(self.rtnl, binding);
        self.owned.check("use the broadcast group", adopted)
    }

    fn leave_subnet(&mut self) {
        self.owned.session = None;
        if let Some(enhanced) = &self.owned.wire.enhanced {
            enhanced.forget_ways();
        }
        if self.owned.broadcast.take().is_some() {
            self.owned.record(Progress::Ended);
        }
    }

    fn doubt_paths(&mut self) {
        self.owned.wire.paths.doubt_all();
        self.owned.retry_requests();
    }

    /// Carrier comes on after the step, once the stack has the MTU and the address.
    fn link_changed(&mut self, state: LinkState) {
        if state != LinkState::Connected {
            self.owned.wire.device.set_carrier(self.rtnl, false);
        }
    }
}
