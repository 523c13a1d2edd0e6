// SPDX-License-Identifier: GPL-2.0

//! The SR-IOV virtual functions (VFs) of a port. An adapter without them answers `EOPNOTSUPP`.

use crate::Port;
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};
use net::sriov::{
    Config,
    Counters,
    Function,
    Functions,
    Guid,
    GuidKind, //
};

impl Functions for Port {
    fn set_link_state(&self, vf: &Function, state: c_int) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: The adapter is live and has this port. A `Function` is a VF number that the
        // network core passed to `ndo_set_vf_link_state`, as providers expect.
        to_result(unsafe { bindings::ib_set_vf_link_state(device, vf, port, state) })
    }

    fn config(&self, vf: &Function, config: &mut Config) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: The adapter is live and has this port, `config` is valid for writes, and a
        // `Function` is a VF number from the network core, which reads only VFs that exist.
        to_result(unsafe { bindings::ib_get_vf_config(device, vf, port, config) })
    }

    fn counters(&self, vf: &Function, counters: &mut Counters) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: The adapter is live and has this port, `counters` is valid for writes, and a
        // `Function` is a VF number from the network core, which reads only VFs that exist.
        to_result(unsafe { bindings::ib_get_vf_stats(device, vf, port, counters) })
    }

    fn guids(&self, vf: &Function, node_guid: &mut Guid, port_guid: &mut Guid) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: The adapter is live and has this port, both GUIDs are valid for writes, and a
        // `Function` is a VF number from the network core, which reads only VFs that exist.
        to_result(unsafe { bindings::ib_get_vf_guid(device, vf, port, node_guid, port_guid) })
    }

    fn set_guid(&self, vf: &Function, kind: GuidKind, guid: u64) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: The adapter is live and has this port. A `Function` is a VF number that the
        // network core passed to `ndo_set_vf_guid`, as providers expect.
        to_result(unsafe { bindings::ib_set_vf_guid(device, vf, port, guid, kind as c_int) })
    }
}
