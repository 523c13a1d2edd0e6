// SPDX-License-Identifier: GPL-2.0

//! A port's virtual functions. An adapter without them answers `EOPNOTSUPP`.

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
        // SAFETY: The device and port are valid, and the number is the core's own.
        to_result(unsafe { bindings::ib_set_vf_link_state(device, vf, port, state) })
    }

    fn config(&self, vf: &Function, config: &mut Config) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: As above.
        to_result(unsafe { bindings::ib_get_vf_config(device, vf, port, config) })
    }

    fn counters(&self, vf: &Function, counters: &mut Counters) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: As above.
        to_result(unsafe { bindings::ib_get_vf_stats(device, vf, port, counters) })
    }

    fn guids(&self, vf: &Function, node_guid: &mut Guid, port_guid: &mut Guid) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: As above.
        to_result(unsafe { bindings::ib_get_vf_guid(device, vf, port, node_guid, port_guid) })
    }

    fn set_guid(&self, vf: &Function, kind: GuidKind, guid: u64) -> Result {
        let (device, vf, port) = (self.device().as_raw(), vf.number(), self.number());
        // SAFETY: As above.
        to_result(unsafe { bindings::ib_set_vf_guid(device, vf, port, guid, kind as c_int) })
    }
}
