// SPDX-License-Identifier: GPL-2.0

//! A port of an adapter, as far as its interfaces share it.

use super::{
    events::PendingEvents,
    hca::Hca,
    port_state::{
        PortState,
        Reading, //
    },
    schedule::Schedule, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
};
use proto::{
    address::Pkey,
    port::EventSet, //
};
use rdma::{
    event::Event,
    Port, //
};
use support::{
    loan::{
        Lender,
        Loan, //
    },
    new_waker, //
};

/// What the interfaces of one port share.
#[pin_data]
pub(crate) struct HcaPort {
    pub(crate) port: Port,
    pub(crate) hca: Loan<Hca>,
    pub(crate) schedule: Arc<Schedule>,
    /// The events that the port's worker has yet to pass on to every interface.
    pub(crate) events: PendingEvents,
    /// Whether the parent's queues run. It is kept, under RTNL, only if children receive through
    /// those queues.
    pub(crate) parent_receives: AtomicFlag,
    /// The latest reading of the port.
    #[pin]
    pub(crate) port_state: Mutex<PortState>,
}

impl HcaPort {
    pub(crate) fn new(port: Port, hca: Loan<Hca>) -> Result<Lender<Self>> {
        let schedule = Schedule::new(new_waker!(&hca.services.control_queue)?)?;
        let port_state = PortState::new(&port)?;
        Lender::pin_init(pin_init!(Self {
            port,
            hca,
            schedule,
            events: PendingEvents::new(),
            parent_receives: AtomicFlag::new(false),
            port_state <- new_mutex!(port_state, "HcaPort::port_state"),
        }))
    }

    /// Notes an event of the RDMA core. For any context.
    pub(crate) fn record(&self, event: Event) {
        self.raise_all(match event {
            Event::DeviceFatal => EventSet::DEVICE_FAILED,
            Event::PkeyChange | Event::GidChange => EventSet::PORT_CHANGED,
            Event::PortActive
            | Event::PortError
            | Event::LidChange
            | Event::ManagerChange
            | Event::ClientReregister => EventSet::PORT_CHANGED.and(EventSet::SUBNET_CHANGED),
        });
    }

    fn raise_all(&self, events: EventSet) {
        self.events.add(events);
        self.schedule.worker.wake();
    }

    /// Records whether the parent's queues run. A change has every interface stepped.
    pub(crate) fn set_parent_receives(&self, receives: bool) {
        if self.parent_receives.xchg(receives, Relaxed) != receives {
            self.raise_all(EventSet::NONE);
        }
    }

    /// Reads the port now, and checks that a child's `pkey` is still at its index. A change has
    /// every interface stepped.
    pub(crate) fn read_port(&self, pkey: Option<Pkey>) -> Result<Reading> {
        let mut state = self.port_state.lock();
        let has_changed = support::without_io(|| {
            pkey.inspect(|&pkey| state.confirm_pkey(pkey));
            state.read()
        });
        if has_changed {
            self.raise_all(EventSet::NONE);
        }
        // The worker sets its timer for the next reading.
        self.schedule.worker.wake();
        state.reading
    }
}
