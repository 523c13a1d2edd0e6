// SPDX-License-Identifier: GPL-2.0

//! The interfaces of one port, and the worker that steps their state machines.
//!
//! The worker takes RTNL, so it belongs to no interface: those are stopped and
//! removed under that lock, and could not wait for it. It reads the port without RTNL,
//! visits only the interfaces that have news, and releases RTNL after each.

use super::{
    debugfs::Files,
    interface::{
        Interface,
        Options,
        Role, //
    },
    Globals, //
};
use crate::base::{
        clock,
        hca::Hca,
        params,
        port::HcaPort,
        schedule::{
            PARENT,
            SLOTS, //
        },
        slots::{
            Slot,
            SlotSet, //
        },
    };
use core::{
    iter::Flatten,
    net::IpAddr,
    slice, //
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
    device::Level,
    Device,
    DeviceRef,
    Rtnl,
    Unregistered, //
};
use proto::{
    address::{
        Gid,
        Pkey, //
    },
    port::Facts,
    time::{
        Backoff,
        Millis,
        Time, //
    },
};
use rdma::{
    event::Subscription,
    netdev::Provider,
    Port, //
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

/// The least time between two offers of freed debugfs names, each of which may visit every
/// interface.
const NAMING_SPACING: Millis = 1_000;

/// A port's interfaces, the parent first.
type Members<'a> = Flatten<slice::Iter<'a, Option<Loan<Interface>>>>;

#[pin_data]
pub(crate) struct Family {
    /// Wakes a second worker, since freeing a child waits for all who hold it.
    pub(crate) undertaker: Waker,
    /// How many members are up. The port is polled only while some are.
    up: Atomic<i32>,
    /// The members that have no debugfs files, because an interface elsewhere has their name.
    unnamed: SlotSet,
    is_name_freed: AtomicFlag,
    /// By slot: the debugfs files of each member that has some. They hold loans of it.
    #[pin]
    files: Mutex<KVVec<Option<Files>>>,
    /// By slot. A loan from here goes back before RTNL is released, as that may be when
    /// the interface is freed.
    #[pin]
    members: Mutex<KVVec<Option<Loan<Interface>>>>,
    pub(crate) hca_port: Lender<HcaPort>,
    pub(crate) globals: Loan<Globals>,
}

/// What the worker keeps from one run to the next.
#[derive(Default)]
struct Round {
    /// Where the search for the next child with news starts.
    turn: Slot,
    next_watch: Time,
    next_naming: Time,
    has_device_failed: bool,
}

impl Family {
    pub(crate) fn admit(&self, _rtnl: &Rtnl, member: Loan<Interface>) -> Result {
        let slot = member.wire.place.slot;
        let (mut files, mut members) = (self.files.lock(), self.members.lock());
        while members.len() <= slot {
            files.push(None, GFP_KERNEL)?;
            members.push(None, GFP_KERNEL)?;
        }
        members[slot] = Some(member);
        Ok(())
    }

    pub(crate) fn dismiss(&self, _rtnl: &Rtnl, member: &Interface) {
        if let Some(place) = self.members.lock().get_mut(member.wire.place.slot) {
            *place = None;
        }
        self.remove_files(member.wire.place.slot, |_| true);
        // The parent's receive buffers may be able to shrink.
        self.hca_port.schedule.call(PARENT);
    }

    fn member(&self, _rtnl: &Rtnl, slot: Slot) -> Option<Loan<Interface>> {
        self.members.lock().get(slot)?.clone()
    }

    /// The members, the parent first. Each may be unregistered before the next is taken.
    pub(crate) fn members<'a>(
        &'a self,
        rtnl: &'a Rtnl,
    ) -> impl DoubleEndedIterator<Item = Loan<Interface>> + 'a {
        let count = self.members.lock().len();
        (0..count).filter_map(|slot| self.member(rtnl, slot))
    }

    pub(crate) fn parent(&self, rtnl: &Rtnl) -> Option<Loan<Interface>> {
        self.member(rtnl, PARENT)
    }

    /// Shows `f` the members without RTNL. None is dismissed meanwhile.
    pub(crate) fn with_members<R>(&self, f: impl FnOnce(Members<'_>) -> R) -> R {
        f(self.members.lock().iter().flatten())
    }

    /// The device through which rdma_cm accepts a connection to `gid` and
    /// `address` in the partition `pkey`.
    pub(crate) fn find_device(
        &self,
        pkey: Pkey,
        gid: Option<Gid>,
        address: Option<IpAddr>,
    ) -> Option<DeviceRef> {
        self.with_members(|members| {
            let candidates = members.filter(|member| {
                member.pkey() == pkey.full_member().get()
                    && gid.is_none_or(|gid| gid == member.wire.gid())
            });
            let mut devices = candidates.map(|member| &member.wire.device);
            match devices.clone().count() {
                1 => devices.next()?.hold_master(),
                _ => devices.find_map(|device| device.hold_owner_of(address?)),
            }
        })
    }

    /// A member has been set up, or down.
    pub(crate) fn count_up(&self, up: bool) {
        self.up.add(if up { 1 } else { -1 }, Relaxed);
    }

    /// Removes a member's debugfs files if they `are_stale`, so that another interface can have
    /// their name. Waits for their readers, who take the member's mutex.
    fn remove_files(&self, slot: Slot, are_stale: impl FnOnce(&mut Files) -> bool) {
        let stale = (self.files.lock().get_mut(slot)).and_then(|files| files.take_if(are_stale));
        if let Some(files) = stale {
            drop(files);
            self.is_name_freed.store(true, Relaxed);
            self.hca_port.schedule.worker.wake();
        }
    }

    /// Steps the parent, which thus recovers first, and one child. Further children are left
    /// to further runs, each of which starts with the port's news.
    fn work(&self, round: &mut Round) {
        self.follow_port(round);
        self.watch_members(round);
        let due = &self.hca_port.schedule.due;
        if due.remove(PARENT) {
            self.attend(PARENT);
        }
        if let Some(slot) = due.take(&mut round.turn) {
            self.attend(slot);
        }
        if !due.is_empty() {
            self.hca_port.schedule.worker.wake();
        }
    }

    /// Reads the port after an event, or when its time has come, and passes the news on.
    fn follow_port(&self, round: &mut Round) {
        let mut facts = self.hca_port.facts.take();
        let has = |wanted| facts.is_some_and(|facts| facts.has(wanted));
        round.has_device_failed |= has(Facts::DEVICE_FAILED);
        if !round.has_device_failed {
            let (has_event, is_polled) = (has(Facts::PORT_CHANGED), self.up.load(Relaxed) > 0);
            let mut state = self.hca_port.port_state.lock();
            if has_event {
                state.doubt_pkeys();
            }
            let is_due = has_event || (is_polled && clock::time() >= state.next_reading);
            if is_due && support::without_io(|| state.read()) {
                facts = facts.or(Some(Facts::NONE));
            }
            if is_polled {
                clock::wake_at(&self.hca_port.schedule.worker, state.next_reading);
            }
        }
        if let Some(facts) = facts {
            self.with_members(|all| all.for_each(|member| member.wire.raise(facts)));
        }
    }

    /// Does what no event asks for: watches the queues, and offers debugfs names again. A
    /// name that another port has freed is found with the watch.
    fn watch_members(&self, round: &mut Round) {
        let now = clock::now();
        if now.time >= round.next_watch {
            round.next_watch = now.jittered(Backoff::LONGEST);
            self.with_members(|all| all.for_each(|member| member.channels.watch_queues()));
            self.is_name_freed.store(true, Relaxed);
        }
        clock::wake_at(&self.hca_port.schedule.worker, round.next_watch);
        if self.unnamed.is_empty() || !self.is_name_freed.load(Relaxed) {
            return;
        }
        if now.time < round.next_naming {
            return clock::wake_at(&self.hca_port.schedule.worker, round.next_naming);
        }
        round.next_naming = now.time.after(NAMING_SPACING);
        self.is_name_freed.store(false, Relaxed);
        let mut from = 0;
        while let Some(slot) = self.unnamed.first_from(from) {
            self.name_files(&Rtnl::lock(), slot);
            from = slot + 1;
        }
    }

    /// Gives a member debugfs files under its present name.
    fn name_files(&self, rtnl: &Rtnl, slot: Slot) {
        self.unnamed.remove(slot);
        let Some(member) = self.member(rtnl, slot) else {
            return;
        };
        self.remove_files(slot, |files| !files.are_named_after(&member));
        if self.files.lock()[slot].is_none() {
            let files = Files::new(&member).ok();
            if files.is_none() {
                self.unnamed.insert(slot);
            }
            self.files.lock()[slot] = files;
        }
    }

    fn attend(&self, slot: Slot) {
        let rtnl = Rtnl::lock();
        if let Some(member) = self.member(&rtnl, slot) {
            member.attend(&rtnl);
        }
        self.name_files(&rtnl, slot);
        if self.hca_port.schedule.due.is_empty() {
            self.shrink_buffers(&rtnl);
        }
    }

    /// Unregisters the members that are to go, children first.
    fn unregister(&self, is_to_go: impl Fn(&Interface) -> bool) {
        // Closing takes the most time, so that is done with RTNL released after each.
        let count = self.members.lock().len();
        let is_chosen = |&slot: &Slot| self.members.lock()[slot].as_deref().is_some_and(&is_to_go);
        for slot in (0..count).rev().filter(is_chosen) {
            let rtnl = Rtnl::lock();
            if let Some(member) = self.member(&rtnl, slot).filter(|it| is_to_go(it)) {
                let _closed_below_otherwise = member.wire.device.request_up(&rtnl, false);
            };
        }
        let rtnl = Rtnl::lock();
        let leaving = self.members(&rtnl).rev().filter(|member| is_to_go(member));
        Device::unregister_many(&rtnl, leaving.map(|member| member.wire.device.clone()));
    }
}

/// A family, and what drives it.
pub(crate) struct RunningFamily {
    drivers: Option<(Subscription, Worker, Worker)>,
    pub(crate) family: Lender<Family>,
}

impl RunningFamily {
    /// Registers the parent interface of `port`.
    pub(crate) fn start(port: Port, hca: Loan<Hca>, globals: Loan<Globals>) -> Result<Self> {
        let undertaker = new_waker!(&hca.services.control_queue)?;
        let (hca_port, unnamed) = (HcaPort::new(port, hca)?, SlotSet::new(SLOTS)?);
        let family = Lender::pin_init(pin_init!(Family {
            undertaker,
            up: Atomic::new(0),
            unnamed,
            is_name_freed: AtomicFlag::new(false),
            files <- new_mutex!(KVVec::new()),
            members <- new_mutex!(KVVec::new()),
            hca_port,
            globals,
        }))?;
        let [listening, working, deleting] = [(); 3].map(|()| Lender::lend(&family));
        let mut round = Round::default();
        // Before the port is first read, so that no change falls in between.
        let drivers = Some((
            Subscription::new(&family.hca_port.port, move |event| listening.hca_port.record(event))?,
            Worker::start(&family.hca_port.schedule.worker, move || working.work(&mut round))?,
            Worker::start(&family.undertaker, move || {
                deleting.unregister(Interface::is_doomed)
            })?,
        ));
        let this = Self { drivers, family };
        this.register_parent()?;
        Ok(this)
    }

    fn register_parent(&self) -> Result {
        let port = &self.family.hca_port.port;
        // An mlx5 adapter can serve only one driver that way.
        let room = match params::ipoib_enhanced.get() != 0 && !params::may_coexist() {
            true => port.provider_room()?,
            false => None,
        };
        let mut device = Unregistered::with_size(c"ib%d", room)?;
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
            if let Some(provider) = &parent.channels.provider {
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
