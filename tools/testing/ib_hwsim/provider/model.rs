// SPDX-License-Identifier: GPL-2.0

//! The kinds of adapter that `add` can make, and what each offers.

use super::{
    bindings as c,
    named_enum,
    COMP_VECTORS, //
};

named_enum! {
    /// How the addresses in work requests reach memory.
    pub(crate) enum DmaMode {
        Virtual = "virtual",
        Real = "real",
    }
}

named_enum! {
    /// What an adapter advertises for IPoIB.
    pub(crate) enum Offloads {
        None = "none",
        /// As an mlx5 that has checksums only in its own netdev: no QP of the verbs gets them.
        Checksum = "csum",
        Lso = "lso",
    }
}

named_enum! {
    /// Whose `rdma_netdev` an adapter offers, if any.
    pub(crate) enum Personality {
        Basic = "basic",
        Hfi1 = "hfi1",
    }
}

named_enum! {
    pub(crate) enum Function {
        Physical = "physical",
        Virtual = "virtual",
    }
}

named_enum! {
    pub(crate) enum LinkLayer {
        InfiniBand = "ib",
        Ethernet = "eth",
    }
}

/// What kind of adapter it is.
#[derive(Clone, Copy)]
pub(crate) struct Model {
    pub(crate) dma: DmaMode,
    pub(crate) links: [Option<LinkLayer>; 2],
    pub(crate) has_srqs: bool,
    pub(crate) offloads: Offloads,
    /// The longest CQ moderation period, in microseconds. Zero if the adapter has no moderation.
    pub(crate) max_cq_period: u16,
    pub(crate) function: Function,
    pub(crate) vfs: u8,
    pub(crate) personality: Personality,
    pub(crate) omni_path: bool,
    /// The adapter has device-managed flow steering, as an mlx4 can.
    pub(crate) flow_steering: bool,
    /// How many receive queues the adapter offers a net device.
    pub(crate) channels: u8,
}

impl Model {
    /// The defaults of a personality.
    pub(crate) fn new(personality: Personality) -> Self {
        let max_cq_period = match personality {
            Personality::Basic => u16::MAX,
            Personality::Hfi1 => 0,
        };
        // SAFETY: This function has no preconditions.
        let cpus = unsafe { c::num_online_cpus() };
        Self {
            dma: DmaMode::Virtual,
            links: [Some(LinkLayer::InfiniBand), None],
            has_srqs: true,
            offloads: Offloads::None,
            max_cq_period,
            function: Function::Physical,
            vfs: 0,
            personality,
            omni_path: false,
            flow_steering: false,
            channels: cpus.clamp(1, COMP_VECTORS) as u8,
        }
    }
}

/// What never changes about an adapter.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    /// Distinguishes the adapters that exist at one time.
    pub(crate) index: u8,
    pub(crate) node_guid: u64,
    pub(crate) model: Model,
}

impl Identity {
    pub(crate) fn port_count(&self) -> u8 {
        self.model.links.iter().flatten().count() as u8
    }

    pub(crate) fn link(&self, port: u8) -> Option<LinkLayer> {
        *self.model.links.get(usize::from(port).checked_sub(1)?)?
    }

    pub(crate) fn is_infiniband(&self, port: u32) -> bool {
        u8::try_from(port).is_ok_and(|port| self.link(port) == Some(LinkLayer::InfiniBand))
    }

    /// Whether its verbs are those of rdmavt, the software layer under hfi1.
    pub(crate) fn is_rdmavt(&self) -> bool {
        self.model.dma == DmaMode::Virtual
    }

    /// Whether a QP can block multicast loopback. As on hardware, mlx4 and mlx5 can and hfi1
    /// cannot.
    pub(crate) fn can_block_loopback(&self) -> bool {
        self.model.dma == DmaMode::Real
    }
}
