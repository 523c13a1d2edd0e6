// SPDX-License-Identifier: GPL-2.0

//! Adapters (HCAs) and their ports.

use crate::Gid;
use core::ptr::{
    self,
    NonNull, //
};
use ffi_bindings as bindings;
use kernel::{
    device::Device as BusDevice,
    error::to_result,
    prelude::*, //
};
use net::device::Namespace;
use support::loan::Loan;

/// The `struct ib_device` that each [`Device`] is a loan of.
///
/// # Invariants
///
/// The adapter has been added to our client, whose `remove` callback has not returned for it.
pub(crate) struct RawDevice(pub(crate) NonNull<bindings::ib_device>);

// SAFETY: An `ib_device` belongs to no thread: verbs can be called from any.
unsafe impl Send for RawDevice {}
// SAFETY: The core and the providers do their own locking, so several threads can call verbs on one
// `ib_device` at once.
unsafe impl Sync for RawDevice {}

/// A counted reference to an adapter. The adapter's removal waits until it is dropped.
///
/// Wraps [`struct ib_device`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone)]
pub struct Device(pub(crate) Loan<RawDevice>);

/// The version of an adapter's firmware, as `ib_get_device_fw_str` gives it.
pub struct Firmware([u8; bindings::IB_FW_VERSION_NAME_MAX as usize]);

impl Firmware {
    /// The version string, without its terminating NUL.
    pub fn as_bytes(&self) -> &[u8] {
        CStr::from_bytes_until_nul(&self.0).map_or(&self.0, CStr::to_bytes)
    }
}

impl Device {
    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0 .0.as_ptr()
    }

    pub(crate) fn limits(&self) -> &bindings::ib_device_attr {
        // SAFETY: The loan keeps the adapter live, and `attrs` does not change after registration.
        unsafe { &(*self.as_raw()).attrs }
    }

    pub(crate) fn has(&self, capability: bindings::ib_kernel_cap_flags) -> bool {
        self.limits().kernel_cap_flags & u64::from(capability) != 0
    }

    /// Whether the adapter is itself a virtual function of another.
    pub fn is_virtual_function(&self) -> bool {
        self.has(bindings::ib_kernel_cap_flags_IBK_VIRTUAL_FUNCTION)
    }

    /// Whether the adapter verifies the IP checksums of the UD messages that it receives.
    pub fn verifies_checksums(&self) -> bool {
        self.limits().device_cap_flags & bindings::ib_device_cap_flags_IB_DEVICE_UD_IP_CSUM as u64
            != 0
    }

    /// Whether the adapter steers traffic by flow rules, which kernel-bypass libraries add.
    pub(crate) fn steers_flows(&self) -> bool {
        let flag = bindings::ib_device_cap_flags_IB_DEVICE_MANAGED_FLOW_STEERING as u64;
        self.limits().device_cap_flags & flag != 0
    }

    /// Whether the adapter does TCP segmentation (TSO) and IPv4 checksum offload for UD sends.
    ///
    /// An mlx5 adapter can announce checksum offload without TSO, and then ignores requests for
    /// checksums. So the two capabilities count only together.
    pub fn offloads_sends(&self) -> bool {
        self.verifies_checksums() && self.has(bindings::ib_kernel_cap_flags_IBK_UD_TSO)
    }

    /// The greatest depth that both a QP's work queues and a CQ can have.
    pub fn max_depth(&self) -> u32 {
        self.limits().max_qp_wr.min(self.limits().max_cqe)
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        // SAFETY: The loan keeps the adapter live, and `num_comp_vectors` does not change after
        // registration.
        unsafe { (*self.as_raw()).num_comp_vectors }.max(1) as u32
    }

    pub(crate) fn numa_node(&self) -> c_int {
        // SAFETY: The loan keeps the adapter live.
        unsafe { bindings::ibdev_to_node(self.as_raw()) }
    }

    /// The device to map memory for, or `None` if the adapter takes CPU addresses (virtual DMA).
    pub(crate) fn dma_device(&self) -> Option<&BusDevice> {
        // SAFETY: The loan keeps the adapter live. `dma_device` does not change after registration,
        // and the provider keeps that device for as long as the adapter is registered.
        unsafe {
            NonNull::new((*self.as_raw()).dma_device).map(|it| BusDevice::from_raw(it.as_ptr()))
        }
    }

    /// Whether the verbs are implemented by rdmavt, as on hfi1. Among the providers of InfiniBand
    /// and Omni-Path ports, only rdmavt uses virtual DMA, so that identifies it.
    pub(crate) fn has_software_verbs(&self) -> bool {
        self.dma_device().is_none()
    }

    /// The bus device, such as a PCI function, that the adapter belongs to.
    pub fn parent(&self) -> Option<&BusDevice> {
        // SAFETY: Both members of the union start with the adapter's `struct
        // device`, which holds a reference to its parent while it is registered.
        unsafe {
            let own = (&raw const (*self.as_raw()).__bindgen_anon_1).cast::<bindings::device>();
            NonNull::new((*own).parent).map(|parent| BusDevice::from_raw(parent.as_ptr()))
        }
    }

    /// The name of the adapter's bus device, such as its PCI address.
    pub fn bus_name(&self) -> Option<&CStr> {
        // SAFETY: A bus device keeps its name while it has children.
        self.parent().map(|parent| unsafe {
            CStr::from_char_ptr(bindings::dev_name(ptr::from_ref(parent).cast()))
        })
    }

    /// The network namespace that the adapter is in.
    pub fn namespace(&self) -> &Namespace {
        // SAFETY: The core removes an adapter from its clients before it changes
        // its namespace, and does so before that namespace is freed.
        unsafe { Namespace::from_raw(bindings::rdma_dev_net(self.as_raw())) }
    }

    /// Asks which firmware the adapter runs.
    pub fn firmware(&self) -> Firmware {
        let mut name = Firmware([0; _]);
        // SAFETY: The loan keeps the adapter live, and the buffer has the `IB_FW_VERSION_NAME_MAX`
        // bytes that the core may write.
        unsafe { bindings::ib_get_device_fw_str(self.as_raw(), name.0.as_mut_ptr()) };
        name
    }

    /// The ports that speak InfiniBand or Omni-Path, rather than Ethernet.
    pub fn infiniband_ports(&self) -> impl Iterator<Item = Port> + '_ {
        let raw = self.as_raw();
        // SAFETY: The loan keeps the adapter live, and its ports do not change after registration.
        let numbers = match unsafe { (bindings::rdma_cap_ib_switch(raw), (*raw).phys_port_cnt) } {
            (true, _) => 0..=0,
            (false, count) => 1..=count,
        };
        numbers
            // SAFETY: The iterator borrows `self`, which keeps the adapter live, and `number` is in
            // the range of its ports.
            .filter(move |&number| unsafe { bindings::rdma_protocol_ib(raw, number) })
            .map(|number| Port {
                device: self.clone(),
                number,
            })
    }
}

/// The logical state of a port: a summary of
/// [`enum ib_port_state`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum PortState {
    /// The port has no link.
    Down,
    /// The port has a link, and is in Init or Armed: the subnet manager has yet to activate it.
    Initializing,
    /// The port can carry traffic.
    Active,
}

/// The attributes of a port: a subset of [`struct ib_port_attr`](srctree/include/rdma/ib_verbs.h).
#[derive(Clone, Copy)]
pub struct PortAttributes {
    /// The logical state.
    pub state: PortState,
    /// The port's LID.
    pub lid: u32,
    /// The subnet manager's LID.
    pub manager_lid: u32,
    /// The largest UD message that the port can take, in bytes.
    pub max_mtu: u32,
    /// The speed of all the port's lanes together, in Mb/s, if it is known.
    pub speed: Option<u32>,
    /// The number of entries in the port's GID table.
    pub gids: u16,
    /// The number of entries in the port's P_Key table.
    pub pkeys: u16,
}

/// One port of an adapter. Like a [`Device`], it delays the adapter's removal.
///
/// C has no structure for this: verbs take a [`struct ib_device`](srctree/include/rdma/ib_verbs.h)
/// and a port number.
///
/// # Invariants
///
/// `device` has an InfiniBand port `number`.
#[derive(Clone)]
pub struct Port {
    device: Device,
    number: u32,
}

impl Port {
    /// The adapter.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The port number, which starts at 1 except on a switch.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Queries the adapter for the port's attributes. Sleeps.
    pub fn attributes(&self) -> Result<PortAttributes> {
        let device = self.device.as_raw();
        let mut raw = bindings::ib_port_attr::default();
        // SAFETY: By the type invariant the adapter is live and has this port. `raw` is valid for
        // writes.
        let max_mtu = unsafe {
            to_result(bindings::ib_query_port(device, self.number, &mut raw))?;
            bindings::rdma_mtu_from_attr(device, self.number, &mut raw)
        };
        let mut speed = bindings::ib_port_speed_info::default();
        // SAFETY: Both arguments are initialized local variables.
        let has_speed = unsafe { bindings::ib_port_attr_to_speed_info(&mut raw, &mut speed) } == 0;
        Ok(PortAttributes {
            state: match raw.state {
                bindings::ib_port_state_IB_PORT_ACTIVE
                | bindings::ib_port_state_IB_PORT_ACTIVE_DEFER => PortState::Active,
                bindings::ib_port_state_IB_PORT_INIT | bindings::ib_port_state_IB_PORT_ARMED => {
                    PortState::Initializing
                }
                _ => PortState::Down,
            },
            speed: has_speed.then(|| speed.rate.unsigned_abs().saturating_mul(100)),
            gids: raw.gid_tbl_len.try_into().unwrap_or(u16::MAX),
            pkeys: raw.pkey_tbl_len,
            lid: raw.lid,
            manager_lid: raw.sm_lid,
            max_mtu: max_mtu.try_into()?,
        })
    }

    /// Reads an entry of the core's cache of the GID table. The cache can be stale, but the core
    /// creates no AH for a source GID that is not in it.
    pub fn gid(&self, index: u16) -> Result<Gid> {
        let mut gid = bindings::ib_gid::default();
        // SAFETY: By the type invariant the adapter is live and has this port. The core checks the
        // index.
        to_result(unsafe {
            bindings::rdma_query_gid(self.device.as_raw(), self.number, index.into(), &mut gid)
        })?;
        // SAFETY: Every member of the union covers all its bytes.
        Ok(unsafe { gid.raw })
    }

    /// Queries the adapter for an entry of the P_Key table. Sleeps.
    pub fn pkey(&self, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: By the type invariant the adapter is live and has this port. The provider checks
        // the index.
        to_result(unsafe {
            bindings::ib_query_pkey(self.device.as_raw(), self.number, index, &mut pkey)
        })?;
        Ok(pkey)
    }

    pub(crate) fn is_omni_path(&self) -> bool {
        // SAFETY: By the type invariant the adapter is live and has this port.
        unsafe { bindings::rdma_cap_opa_ah(self.device.as_raw(), self.number) }
    }

    /// The bytes that an MTU code stands for on this port.
    pub(crate) fn decode_mtu(&self, code: u8) -> Option<u32> {
        // SAFETY: By the type invariant the adapter is live and has this port. An unknown code
        // gives -1.
        unsafe { bindings::rdma_mtu_enum_to_int(self.device.as_raw(), self.number, code.into()) }
            .try_into()
            .ok()
    }
}
