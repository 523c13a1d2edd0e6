// SPDX-License-Identifier: GPL-2.0

//! Adapters, as they come and go.

use crate::{
    clock,
    family::RunningFamily,
    Globals, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};
use net::DeviceRef;
use proto::{
    address::{
        Gid,
        Pkey, //
    },
    patience::Patience,
};
use rdma::{
    client::Callee,
    pd::ProtectionDomain, //
};
use support::loan::{
    Lender,
    Loan, //
};

/// What the ports of an adapter share.
#[pin_data]
pub(crate) struct Hca {
    pub(crate) domain: ProtectionDomain,
    pub(crate) globals: Loan<Globals>,
    #[pin]
    patience: Mutex<Patience>,
}

impl Hca {
    /// When to give up on a drain that starts now.
    pub(crate) fn drain_deadline(&self) -> Instant<Monotonic> {
        let wait = self.patience.lock().allowance(clock::time());
        Instant::now() + Delta::from_millis(wait.into())
    }

    /// A drain has missed its deadline.
    pub(crate) fn drain_overdue(&self) {
        self.patience.lock().exhausted(clock::time());
    }
}

/// An adapter in use. Dropping it removes its interfaces, and then the rest.
pub(crate) struct Adapter {
    families: KVec<RunningFamily>,
    hca: Lender<Hca>,
}

impl Adapter {
    fn new(device: &rdma::Device, globals: &Loan<Globals>) -> Result<Self> {
        let hca = try_pin_init!(Hca {
            domain: ProtectionDomain::new(device, globals.module, crate::NAME)?,
            globals: globals.clone(),
            patience <- new_mutex!(Patience::default()),
        });
        Ok(Self {
            families: KVec::with_capacity(device.infiniband_ports().count(), GFP_KERNEL)?,
            hca: Lender::pin_init(hca)?,
        })
    }
}

pub(crate) struct Client(pub(crate) Loan<Globals>);

impl rdma::client::Client for Client {
    const NAME: &'static CStr = crate::NAME;

    type Adapter = Adapter;

    fn add(&self, device: rdma::Device) -> Result<Adapter> {
        if device.infiniband_ports().next().is_none() {
            return Err(EOPNOTSUPP);
        }
        let name = device.bus_name().unwrap_or(c"adapter");
        let mut adapter = Adapter::new(&device, &self.0)
            .inspect_err(|error| pr_err!("{}: cannot use the adapter: {:?}\n", name, error))?;
        for port in device.infiniband_ports() {
            let number = port.number();
            // One bad port must not take the others with it.
            match RunningFamily::start(port, Lender::lend(&adapter.hca)) {
                Ok(family) => adapter.families.push(family, GFP_KERNEL)?,
                Err(error) => pr_err!("{}: no interface for port {}: {:?}\n", name, number, error),
            }
        }
        Ok(adapter)
    }

    fn find_device(adapter: &Adapter, callee: &Callee) -> Option<DeviceRef> {
        let mut families = adapter.families.iter().map(|running| &running.family);
        let family = families.find(|family| family.port.number() == callee.port)?;
        family.find_device(Pkey::new(callee.pkey)?, callee.gid.map(Gid), callee.address)
    }
}
