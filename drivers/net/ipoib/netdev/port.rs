// SPDX-License-Identifier: GPL-2.0

//! The interfaces of one port, and the worker that steps their state machines.
//!
//! The worker takes RTNL, so it belongs to no interface: those are stopped and removed under that
//! lock, and could not wait for it. It reads the port without RTNL, visits only the interfaces that
//! have events, and releases RTNL after each.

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
    port::EventSet,
    time::{
        Backoff,
        Millis,
        Time, //
    },
};
use rdma::{
    event::Subscription,
    ipoib::netdev::Provider,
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
type AllInterfaces<'a> = Flatten<slice::Iter<'a, Option<Loan<Interface>>>>;

/// The parent and the children of one port.
#[pin_data]
pub(crate) struct PortInterfaces {
    /// Wakes the worker that deletes children. That is a second worker, since freeing a child waits
    /// for all who hold it.
    pub(crate) delete_waker: Waker,
    /// How many interfaces are up. The port is polled only while some are.
    up: Atomic<i32>,
    /// The interfaces that have no debugfs files, because one in another namespace has their name.
    unnamed: SlotSet,
    is_name_freed: AtomicFlag,
    /// The debugfs files of each interface, by slot. They hold loans of their interface.
    #[pin]
    files: Mutex<KVVec<Option<Files>>>,
    /// The interfaces, by slot. A loan from here must be dropped before RTNL is released, as that
    /// may be when the interface is freed.
    #[pin]
    by_slot: Mutex<KVVec<Option<Loan<Interface>>>>,
    pub(crate) hca_port: Lender<HcaPort>,
    pub(crate) globals: Loan<Globals>,
}

/// What the worker keeps from one run to the next.
#[derive(Default)]
struct WorkerState {
    /// Where the search for the next child with events starts.
    cursor: Slot,
    next_watch: Time,
    next_naming: Time,
    has_device_failed: bool,
}

impl PortInterfaces {
    pub(crate) fn add(&self, _rtnl: &Rtnl, interface: Loan<Interface>) -> Result {
        let slot = interface.dev.schedule.slot;
        let (mut files, mut by_slot) = (self.files.lock(), self.by_slot.lock());
        while by_slot.len() <= slot {
            files.push(None, GFP_KERNEL)?;
            by_slot.push(None, GFP_KERNEL)?;
        }
        by_slot[slot] = Some(interface);
        Ok(())
    }

    pub(crate) fn remove(&self, _rtnl: &Rtnl, interface: &Interface) {
        if let Some(place) = self.by_slot.lock().get_mut(interface.dev.schedule.slot) {
            *place = None;
        }
        self.remove_files(interface.dev.schedule.slot, |_| true);
        // The parent's receive buffers may be able to shrink.
        self.hca_port.schedule.request_visit(PARENT);
    }

    fn get(&self, _rtnl: &Rtnl, slot: Slot) -> Option<Loan<Interface>> {
        self.by_slot.lock().get(slot)?.clone()
    }

    /// The interfaces, the parent first. Each may be unregistered before the next is taken.
    pub(crate) fn all<'a>(
        &'a self,
        rtnl: &'a Rtnl,
    ) -> impl DoubleEndedIterator<Item = Loan<Interface>> + 'a {
        let count = self.by_slot.lock().len();
        (0..count).filter_map(|slot| self.get(rtnl, slot))
    }

    pub(crate) fn parent(&self, rtnl: &Rtnl) -> Option<Loan<Interface>> {
        self.get(rtnl, PARENT)
    }

    /// Shows `f` the interfaces without RTNL. None is removed meanwhile.
    pub(crate) fn with_all<R>(&self, f: impl FnOnce(AllInterfaces<'_>) -> R) -> R {
        f(self.by_slot.lock().iter().flatten())
    }

    /// The device through which rdma_cm accepts a connection to `gid` and
    /// `address` in the partition `pkey`.
    pub(crate) fn find_device(
        &self,
        pkey: Pkey,
        gid: Option<Gid>,
        address: Option<IpAddr>,
    ) -> Option<DeviceRef> {
        self.with_all(|by_slot| {
            let candidates = by_slot.filter(|interface| {
                interface.pkey() == pkey.full_member().get()
                    && gid.is_none_or(|gid| gid == interface.dev.gid())
            });
            let mut devices = candidates.map(|interface| &interface.dev.netdev);
            match devices.clone().count() {
                1 => devices.next()?.hold_master(),
                _ => devices.find_map(|device| device.hold_owner_of(address?)),
            }
        })
    }

    /// Counts an interface that has been set up, or down.
    pub(crate) fn count_up(&self, up: bool) {
        self.up.add(if up { 1 } else { -1 }, Relaxed);
    }

    /// Removes an interface's debugfs files if they `are_stale`, so that another interface can have
    /// their name. Waits for their readers, who take the interface's mutex.
    fn remove_files(&self, slot: Slot, are_stale: impl FnOnce(&mut Files) -> bool) {
        let stale = (self.files.lock().get_mut(slot)).and_then(|files| files.take_if(are_stale));
        if let Some(files) = stale {
            drop(files);
            self.is_name_freed.store(true, Relaxed);
            self.hca_port.schedule.worker.wake();
        }
    }

    /// Steps the parent, which thus recovers first, and one child. Further children are left to
    /// further runs, each of which starts with the port's events.
    fn work(&self, worker: &mut WorkerState) {
        self.follow_port(worker);
        self.watch_interfaces(worker);
        let due = &self.hca_port.schedule.due;
        if due.remove(PARENT) {
            self.visit(PARENT);
        }
        if let Some(slot) = due.take(&mut worker.cursor) {
            self.visit(slot);
        }
        if !due.is_empty() {
            self.hca_port.schedule.worker.wake();
        }
    }

    /// Reads the port after an event, or when its timer has run out, and passes events and changes
    /// on to every interface.
    fn follow_port(&self, worker: &mut WorkerState) {
        let mut events = self.hca_port.events.take();
        let has = |wanted| events.is_some_and(|events| events.has(wanted));
        worker.has_device_failed |= has(EventSet::DEVICE_FAILED);
        if !worker.has_device_failed {
            let (has_event, is_polled) = (has(EventSet::PORT_CHANGED), self.up.load(Relaxed) > 0);
            let mut state = self.hca_port.port_state.lock();
            if has_event {
                state.mark_pkeys_stale();
            }
            let is_due = has_event || (is_polled && clock::time() >= state.next_reading);
            if is_due && support::without_io(|| state.read()) {
                // An empty set has every interface stepped, though no event told of the change.
                events = events.or(Some(EventSet::NONE));
            }
            if is_polled {
                clock::wake_at(&self.hca_port.schedule.worker, state.next_reading);
            }
        }
        if let Some(events) = events {
            self.with_all(|all| all.for_each(|interface| interface.dev.raise(events)));
        }
    }

    /// Does the periodic work: checks the queues for stalls, and retries the debugfs names that
    /// were taken. That also finds a name that another port has freed.
    fn watch_interfaces(&self, worker: &mut WorkerState) {
        let now = clock::now();
        if now.time >= worker.next_watch {
            worker.next_watch = now.jittered(Backoff::LONGEST);
            self.with_all(|all| all.for_each(|interface| interface.channels.watch_queues()));
            self.is_name_freed.store(true, Relaxed);
        }
        clock::wake_at(&self.hca_port.schedule.worker, worker.next_watch);
        if self.unnamed.is_empty() || !self.is_name_freed.load(Relaxed) {
            return;
        }
        if now.time < worker.next_naming {
            return clock::wake_at(&self.hca_port.schedule.worker, worker.next_naming);
        }
        worker.next_naming = now.time.after(NAMING_SPACING);
        self.is_name_freed.store(false, Relaxed);
        let mut from = 0;
        while let Some(slot) = self.unnamed.first_from(from) {
            self.name_files(&Rtnl::lock(), slot);
            from = slot + 1;
        }
    }

    /// Gives an interface debugfs files under its current name.
    fn name_files(&self, rtnl: &Rtnl, slot: Slot) {
        self.unnamed.remove(slot);
        let Some(interface) = self.get(rtnl, slot) else {
            return;
        };
        self.remove_files(slot, |files| !files.are_named_after(&interface));
        if self.files.lock()[slot].is_none() {
            let files = Files::new(&interface).ok();
            if files.is_none() {
                self.unnamed.insert(slot);
            }
            self.files.lock()[slot] = files;
        }
    }

    fn visit(&self, slot: Slot) {
        let rtnl = Rtnl::lock();
        if let Some(interface) = self.get(&rtnl, slot) {
            interface.handle_events(&rtnl);
        }
        self.name_files(&rtnl, slot);
        if self.hca_port.schedule.due.is_empty() {
            self.shrink_buffers(&rtnl);
        }
    }

    /// Unregisters the interfaces that are to go, children first.
    fn unregister(&self, is_to_go: impl Fn(&Interface) -> bool) {
        // Closing takes the most time, so that is done with RTNL released after each.
        let count = self.by_slot.lock().len();
        let is_chosen = |&slot: &Slot| self.by_slot.lock()[slot].as_deref().is_some_and(&is_to_go);
        for slot in (0..count).rev().filter(is_chosen) {
            let rtnl = Rtnl::lock();
            if let Some(interface) = self.get(&rtnl, slot).filter(|it| is_to_go(it)) {
                // If this fails, `unregister_many` closes the interface.
                let _ = interface.dev.netdev.request_up(&rtnl, false);
            };
        }
        let rtnl = Rtnl::lock();
        let leaving = self
            .all(&rtnl)
            .rev()
            .filter(|interface| is_to_go(interface));
        Device::unregister_many(&rtnl, leaving.map(|interface| interface.dev.netdev.clone()));
    }
}

/// A port's interfaces, with the event handler and the two workers that serve them.
pub(crate) struct PortRegistration {
    workers: Option<(Subscription, Worker, Worker)>,
    pub(crate) interfaces: Lender<PortInterfaces>,
}

impl PortRegistration {
    /// Registers the parent interface of `port`.
    pub(crate) fn start(port: Port, hca: Loan<Hca>, globals: Loan<Globals>) -> Result<Self> {
        let delete_waker = new_waker!(&hca.services.control_queue)?;
        let (hca_port, unnamed) = (HcaPort::new(port, hca)?, SlotSet::new(SLOTS)?);
        let interfaces = Lender::pin_init(pin_init!(PortInterfaces {
            delete_waker,
            up: Atomic::new(0),
            unnamed,
            is_name_freed: AtomicFlag::new(false),
            files <- new_mutex!(KVVec::new()),
            by_slot <- new_mutex!(KVVec::new()),
            hca_port,
            globals,
        }))?;
        let [listening, working, deleting] = [(); 3].map(|()| Lender::lend(&interfaces));
        let mut worker = WorkerState::default();
        // The handler is registered before the port is first read, so that no change is missed.
        let workers = Some((
            Subscription::new(&interfaces.hca_port.port, move |event| {
                listening.hca_port.record(event)
            })?,
            Worker::start(&interfaces.hca_port.schedule.worker, move || {
                working.work(&mut worker)
            })?,
            Worker::start(&interfaces.delete_waker, move || {
                deleting.unregister(Interface::is_deleting)
            })?,
        ));
        let this = Self {
            workers,
            interfaces,
        };
        this.register_parent()?;
        Ok(this)
    }

    fn register_parent(&self) -> Result {
        let port = &self.interfaces.hca_port.port;
        // mlx5 gives its queues to only one driver, so beside the C driver ours takes the basic
        // path.
        let size = match params::ipoib_enhanced.get() != 0 && !params::may_coexist() {
            true => port.provider_alloc_size()?,
            false => None,
        };
        let mut device = Unregistered::with_size(c"ib%d", size)?;
        device.set_namespace(port.device().namespace());
        if let Some(bus_device) = port.device().parent() {
            device.set_parent(bus_device);
        }
        let provider = size.map(|_| Provider::new(&mut device, port)).transpose()?;
        let (interfaces, rtnl) = (Lender::lend(&self.interfaces), Rtnl::lock());
        Interface::register(
            &rtnl,
            device,
            provider,
            &interfaces,
            Role::Parent,
            Options::default(),
        )?;
        let path = match size {
            Some(_) => "enhanced mode, on the adapter driver's queues",
            None => "basic mode, on this driver's queues",
        };
        if let Some(parent) = interfaces.parent(&rtnl) {
            let device = &parent.dev.netdev;
            device.log(Level::Info, format_args!("{path}"));
            // While the provider is closed this costs nothing, and a broadcast group with
            // the port's MTU then needs no change.
            if let Some(provider) = parent.provider() {
                let _left_to_the_join = provider.lower().set_mtu(&rtnl, device.mtu());
            }
        }
        Ok(())
    }
}

impl Drop for PortRegistration {
    fn drop(&mut self) {
        // 1. No event is recorded after this, and no machine stepped by the worker.
        self.workers = None;
        // 2. Children go before their parent. Each gives up its queues and groups.
        self.interfaces.unregister(|_| true);
        // 3. They have been freed. The lender now waits for any child that another
        //    thread has unregistered and is still freeing.
    }
}
