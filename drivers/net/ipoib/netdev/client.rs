// SPDX-License-Identifier: GPL-2.0

//! The driver as a client of the RDMA core: adapters, as they come and go.

use super::{
    port::PortRegistration,
    Globals, //
};
use crate::base::{
    hca::{
        Hca,
        Services, //
    },
    params, //
};
use kernel::prelude::*;
use net::DeviceRef;
use proto::address::{
    Gid,
    Pkey, //
};
use rdma::client::Callee;
use support::loan::{
    Lender,
    Loan, //
};

/// An adapter in use. Dropping it removes its interfaces, and then the rest.
pub(crate) struct HcaRegistration {
    ports: KVec<PortRegistration>,
    hca: Lender<Hca>,
}

impl HcaRegistration {
    fn new(device: &rdma::Device, services: &Loan<Services>) -> Result<Self> {
        Ok(Self {
            ports: KVec::with_capacity(device.infiniband_ports().count(), GFP_KERNEL)?,
            hca: Hca::new(device, services)?,
        })
    }
}

/// The driver as a client of the RDMA core.
pub(crate) struct Client {
    pub(crate) globals: Loan<Globals>,
    pub(crate) services: Loan<Services>,
}

impl rdma::client::Client for Client {
    const NAME: &'static CStr = params::NAME;

    type Adapter = HcaRegistration;

    fn add(&self, device: rdma::Device) -> Result<HcaRegistration> {
        if device.infiniband_ports().next().is_none() {
            return Err(EOPNOTSUPP);
        }
        let name = device.bus_name().unwrap_or(c"adapter");
        let mut adapter = HcaRegistration::new(&device, &self.services)
            .inspect_err(|error| pr_err!("{}: cannot use the adapter: {:?}\n", name, error))?;
        for port in device.infiniband_ports() {
            let number = port.number();
            // One bad port must not take the others with it.
            match PortRegistration::start(port, Lender::lend(&adapter.hca), self.globals.clone()) {
                Ok(interfaces) => adapter.ports.push(interfaces, GFP_KERNEL)?,
                Err(error) => pr_err!("{}: no interface for port {}: {:?}\n", name, number, error),
            }
        }
        Ok(adapter)
    }

    fn find_device(adapter: &HcaRegistration, callee: &Callee) -> Option<DeviceRef> {
        let mut ports = adapter.ports.iter().map(|running| &running.interfaces);
        let interfaces =
            ports.find(|interfaces| interfaces.hca_port.port.number() == callee.port)?;
        interfaces.find_device(Pkey::new(callee.pkey)?, callee.gid.map(Gid), callee.address)
    }
}
