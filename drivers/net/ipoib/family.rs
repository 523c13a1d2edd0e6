// SPDX-License-Identifier: GPL-2.0

//! The interfaces of one port, and the worker that steps their state machines.
//!
//! The worker takes RTNL, so it belongs to no interface: those are stopped and
//! removed under that lock, and could not wait for it.

use crate::{
    debugfs::Files,
    hca::Hca,
    interface::{
        Interface,
        Options,
        Role, //
    },
    wire::PendingFacts,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Mutex,
    },
};
use net::{
    device::Level,
    Rtnl,
    Unregistered, //
};
use proto::{
    limits,
    partition::PkeyTable,
    port::Facts, //
};
use rdma::{
    event::{
        Event,
        Subscription, //
    },
    netdev::Provider,
    Port,
};
use support::{
    loan::{
        Lender,
        Loan, //
    },
    new_waker,
    work::{
        Waker,
        Worker, //
    },
};

#[pin_data]
pub(crate) struct Family {
    pub(crate) port: Port,
    pub(crate) hca: Loan<Hca>,
    pub(crate) waker: Waker,
    /// Wakes a second worker, since freeing a child waits for all who hold it.
    pub(crate) undertaker: Waker,
    /// What events have said, for every member to hear.
    facts: PendingFacts,
    /// The parent's queues run. Kept, under RTNL, only if children receive through them.
    pub(crate) parent_receives: AtomicFlag,
    /// Where children find their P_Keys. No other lock is taken inside this one.
    #[pin]
    pub(crate) pkeys: Mutex<PkeyTable<KVVec<u16>>>,
    /// The parent, then its children. A loan from here goes back before RTNL is
    /// released, as that may be when the interface is freed.
    #[pin]
    members: Mutex<KVVec<Loan<Interface>>>,
}

impl Family {
    pub(crate) fn admit(&self, _rtnl: &Rtnl, member: Loan<Interface>) -> Result {
        let mut members = self.members.lock();
        if members.len() > limits::CHILDREN {
            return Err(ENOSPC);
        }
        Ok(members.push(member, GFP_KERNEL)?)
    }

    pub(crate) fn dismiss(&self, _rtnl: &Rtnl, member: &Interface) {
        self.members
            .lock()
            .retain(|it| !core::ptr::eq(&**it, member));
    }

    /// The members, newest first. Each may be unregistered before the next is taken.
    pub(crate) fn members<'a>(
        &'a self,
        _rtnl: &'a Rtnl,
    ) -> impl Iterator<Item = Loan<Interface>> + 'a {
        let count = self.members.lock().len();
        (0..count)
            .rev()
            .filter_map(|index| self.members.lock().get(index).cloned())
    }

    pub(crate) fn parent(&self, _rtnl: &Rtnl) -> Option<Loan<Interface>> {
        self.members.lock().first().cloned()
    }

    /// Shows `f` the members without RTNL. None is dismissed meanwhile.
    pub(crate) fn with_members<R>(&self, f: impl FnOnce(&[Loan<Interface>]) -> R) -> R {
        f(&self.members.lock())
    }

    /// A change has every member stepped.
    pub(crate) fn set_parent_receives(&self, receives: bool) {
        if self.parent_receives.xchg(receives, Relaxed) != receives {
            self.facts.add(Facts::NONE);
            self.waker.wake();
        }
    }

    fn record(&self, event: Event) {
        self.facts.add(match event {
            Event::DeviceFatal => Facts::DEVICE_FAILED,
            Event::PkeyChange | Event::GidChange => Facts::PORT_CHANGED,
            Event::PortActive
            | Event::PortError
            | Event::LidChange
            | Event::ManagerChange
            | Event::ClientReregister => Facts::PORT_CHANGED.and(Facts::SUBNET_CHANGED),
        });
        self.waker.wake();
    }

    fn work(&self) {
        let rtnl = Rtnl::lock();
        let facts = self.facts.take();
        if facts.is_some_and(|facts| facts.has(Facts::PORT_CHANGED)) {
            self.pkeys.lock().doubt();
        }
        for member in self.members(&rtnl) {
            member.attend(&rtnl, facts);
            Files::remove_if_misnamed(&member, &rtnl);
        }
        self.size_buffers(&rtnl);
        // Only now, as two may have swapped their names.
        for member in self.members(&rtnl) {
            Files::add_if_missing(&member, &rtnl);
        }
    }

    fn unregister(&self, is_to_go: impl Fn(&Interface) -> bool) {
        let rtnl = Rtnl::lock();
        for member in self.members(&rtnl).filter(|member| is_to_go(member)) {
            member.wire.device.clone().unregister(&rtnl);
        }
    }
}

/// A family, and what drives it.
pub(crate) struct RunningFamily {
    drivers: Option<(Subscription, Worker, Worker)>,
    pub(crate) family: Lender<Family>,
}

impl RunningFamily {
    /// Registers the parent interface of `port`.
    pub(crate) fn start(port: Port, hca: Loan<Hca>) -> Result<Self> {
        let waker = new_waker!(&hca.globals.control_queue)?;
        let undertaker = new_waker!(&hca.globals.control_queue)?;
        let entries = port.attributes()?.pkeys.into();
        let pkeys = PkeyTable::new(KVVec::from_elem(0, entries, GFP_KERNEL)?);
        let family = Lender::pin_init(pin_init!(Family {
            port,
            hca,
            waker,
            undertaker,
            facts: PendingFacts::new(),
            parent_receives: AtomicFlag::new(false),
            pkeys <- new_mutex!(pkeys, "Family::pkeys"),
            members <- new_mutex!(KVVec::new()),
        }))?;
        let [listening, working, deleting] = [(); 3].map(|()| Lender::lend(&family));
        // Before the port is first read, so that no change falls in between.
        let drivers = Some((
            Subscription::new(&family.port, move |event| listening.record(event))?,
            Worker::start(&family.waker, move || working.work())?,
            Worker::start(&family.undertaker, move || {
                deleting.unregister(Interface::is_doomed)
            })?,
        ));
        let this = Self { drivers, family };
        this.register_parent()?;
        Ok(this)
    }

    fn register_parent(&self) -> Result {
        let port = &self.family.port;
        // An mlx5 adapter can serve only one driver that way.
        let room = match crate::ipoib_enhanced.get() != 0 && !crate::coexist.get() {
            true => port.provider_room()?,
            false => None,
        };
        let mut device = Unregistered::with_room(c"ib%d", room)?;
        device.set_namespace(port.device().namespace());
        if let Some(bus_device) = port.device().parent() {
            device.set_parent(bus_device);
        }
        let provider = room.map(|_| Provider::new(&mut device, port)).transpose()?;
        let (family, rtnl) = (Lender::lend(&self.family), Rtnl::lock());
        Interface::register(
            &rtnl,
            device,
            provider,
            &family,
            Role::Parent,
            Options::default(),
        )?;
        let path = match room {
            Some(_) => "enhanced mode, on the adapter driver's queues",
            None => "basic mode, on this driver's queues",
        };
        if let Some(parent) = family.parent(&rtnl) {
            let device = &parent.wire.device;
            device.log(Level::Info, format_args!("{path}"));
            // While the provider is closed this costs nothing, and a broadcast group with
            // the port's MTU then needs no change.
            if let Some(provider) = parent.wire.provider() {
                let _left_to_the_join = provider.lower().set_mtu(&rtnl, device.mtu());
            }
        }
        Ok(())
    }
}

impl Drop for RunningFamily {
    fn drop(&mut self) {
        // 1. No event is recorded after this, and no machine stepped by the worker.
        self.drivers = None;
        // 2. Children go before their parent. Each gives up its queues and groups.
        self.family.unregister(|_| true);
        // 3. They have been freed. The lender now waits for any child that another
        //    thread has unregistered and is still freeing.
    }
}
