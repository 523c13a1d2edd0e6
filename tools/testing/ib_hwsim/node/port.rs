// SPDX-License-Identifier: GPL-2.0

//! The state of one port, of an adapter or of the switch, as subnet management sees it.

use crate::{
    provider::{
        Event,
        Gid,
        PortAttr,
        GIDS,
        OMNI_PATH_MTU,
        PKEYS, //
    },
    wire::{
        packet::{
            pkeys_match,
            Header, //
        },
        smp::{
            Data,
            SmpError, //
        }, //
    }, //
};
use kernel::prelude::*;
use zerocopy::{
    big_endian::{
        U16,
        U32,
        U64, //
    },
    transmute,
    FromZeros, //
};

const DOWN: u8 = 1;
const INIT: u8 = 2;
const ARMED: u8 = 3;
const ACTIVE: u8 = 4;

const POLLING: u8 = 2;
const DISABLED: u8 = 3;
const LINK_UP: u8 = 5;

const MTU_4096: u8 = 5;
const DEFAULT_PREFIX: u64 = 0xfe80 << 48;
const CLIENT_REREGISTER: u8 = 0x80;
/// Traps, SL mapping, system image GUID and client reregistration.
const CAPABILITIES: u32 = 1 << 3 | 1 << 6 | 1 << 11 | 1 << 25;

/// The PortInfo attribute. A field with two names has the first in its high four bits.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct PortInfo {
    m_key: U64,
    prefix: U64,
    lid: U16,
    sm_lid: U16,
    capabilities: U32,
    diagnostic_code: U16,
    m_key_lease: U16,
    local_port: u8,
    width_enabled: u8,
    width_supported: u8,
    width_active: u8,
    speed_supported_and_state: u8,
    physical_and_default_state: u8,
    lmc: u8,
    speed_active_and_enabled: u8,
    neighbour_mtu_and_sm_sl: u8,
    vl_capacity_and_init_type: u8,
    vl_arbitration: [u8; 3],
    init_reply_and_mtu_capacity: u8,
    stall_and_lifetime: u8,
    vls_and_enforcement: u8,
    violations: [U16; 3],
    guid_capacity: u8,
    subnet_timeout: u8,
    response_time: u8,
    error_thresholds: u8,
    unused: [u8; 10],
}

pub(crate) type PkeyOverrides = [Option<u16>; PKEYS];

/// What the host and its traffic see in place of the subnet manager's settings.
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    pub(crate) pkeys: PkeyOverrides,
    pub(crate) lid: Option<u16>,
    pub(crate) held_in_init: bool,
    /// The MTU in bytes, for unicast packets and path records to and from the port.
    pub(crate) path_mtu: Option<u16>,
    /// The SL of the path records to and from the port.
    pub(crate) path_sl: Option<u8>,
}

#[derive(Clone)]
pub(crate) struct Port {
    /// PortInfo without PortState and PortPhysicalState, which come from the next two fields.
    info: PortInfo,
    state: u8,
    disabled: bool,
    /// The host sees an Omni-Path port. The subnet manager sees no difference.
    pub(crate) omni_path: bool,
    pub(crate) guids: [u64; GIDS],
    /// The P_Key table as the subnet manager reads and writes it, without overrides.
    pub(crate) sm_pkeys: [u16; PKEYS],
    pub(crate) overrides: Overrides,
    /// The subnet manager has asked for the link to be taken down and trained again.
    pub(crate) wants_training: bool,
    /// How often the subnet manager has asked clients to register again.
    reregistrations: u32,
}

impl Port {
    pub(crate) fn new(guid: u64) -> Self {
        Self {
            info: PortInfo {
                prefix: DEFAULT_PREFIX.into(),
                capabilities: CAPABILITIES.into(),
                width_enabled: 3,
                width_supported: 3,
                width_active: 2,
                speed_supported_and_state: 0x70,
                physical_and_default_state: POLLING,
                speed_active_and_enabled: 0x47,
                neighbour_mtu_and_sm_sl: MTU_4096 << 4,
                vl_capacity_and_init_type: 0x10,
                init_reply_and_mtu_capacity: MTU_4096,
                vls_and_enforcement: 0x10,
                guid_capacity: GIDS as u8,
                subnet_timeout: 18,
                response_time: 16,
                ..PortInfo::new_zeroed()
            },
            state: DOWN,
            disabled: false,
            omni_path: false,
            guids: core::array::from_fn(|index| if index == 0 { guid } else { 0 }),
            sm_pkeys: core::array::from_fn(|index| if index == 0 { 0xffff } else { 0 }),
            overrides: Overrides::default(),
            wants_training: false,
            reregistrations: 0,
        }
    }

    /// Port 0 of a switch has no link to train.
    pub(crate) fn always_active(self) -> Self {
        Self {
            state: ACTIVE,
            ..self
        }
    }

    pub(crate) fn with_omni_path(self, omni_path: bool) -> Self {
        Self { omni_path, ..self }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.state != DOWN
    }

    pub(crate) fn is_disabled(&self) -> bool {
        self.disabled
    }

    pub(crate) fn set_link(&mut self, up: bool) {
        self.state = if up { INIT } else { DOWN };
        self.wants_training = false;
    }

    /// Whether the port passes a packet. One end of a link becomes Active before the other, so
    /// Armed has to be enough for data.
    pub(crate) fn carries(&self, is_smp: bool) -> bool {
        self.host_state() >= if is_smp { INIT } else { ARMED }
    }

    fn host_state(&self) -> u8 {
        if self.overrides.held_in_init {
            self.state.min(INIT)
        } else {
            self.state
        }
    }

    /// The LID by which the subnet manager knows the port.
    pub(crate) fn assigned_lid(&self) -> u16 {
        self.info.lid.get()
    }

    pub(crate) fn lid(&self) -> u16 {
        self.overrides.lid.unwrap_or(self.assigned_lid())
    }

    pub(crate) fn sm_lid(&self) -> u16 {
        self.info.sm_lid.get()
    }

    fn lmc(&self) -> u8 {
        self.info.lmc & 7
    }

    /// The path bits of a LID, as the port's LMC defines them.
    pub(crate) fn path_mask(&self) -> u16 {
        (1 << self.lmc()) - 1
    }

    pub(crate) fn has_lid(&self, lid: u16) -> bool {
        self.covers(self.lid(), lid)
    }

    pub(crate) fn was_assigned(&self, lid: u16) -> bool {
        self.covers(self.assigned_lid(), lid)
    }

    fn covers(&self, base: u16, lid: u16) -> bool {
        lid != 0 && (lid ^ base) & !self.path_mask() == 0
    }

    /// Whether a unicast packet is for this port. MADs still reach a moved port at its assigned
    /// LID.
    pub(crate) fn is_addressed_by(&self, header: &Header) -> bool {
        self.has_lid(header.dlid) || !header.is_from_client() && self.was_assigned(header.dlid)
    }

    /// Whether a unicast payload fits the paths to and from the port.
    pub(crate) fn path_fits(&self, len: usize) -> bool {
        self.overrides.path_mtu.is_none_or(|mtu| len <= mtu.into())
    }

    fn mtu(&self) -> u8 {
        (self.info.neighbour_mtu_and_sm_sl >> 4).clamp(1, MTU_4096)
    }

    pub(crate) fn max_payload(&self) -> usize {
        if self.omni_path {
            OMNI_PATH_MTU
        } else {
            128 << self.mtu()
        }
    }

    pub(crate) fn pkey(&self, index: u16) -> Option<u16> {
        let index = usize::from(index);
        self.overrides
            .pkeys
            .get(index)?
            .or(self.sm_pkeys.get(index).copied())
    }

    fn pkeys(&self) -> impl Iterator<Item = u16> + '_ {
        (0..PKEYS as u16).filter_map(|index| self.pkey(index))
    }

    /// The first entry of the table that accepts `pkey`.
    pub(crate) fn find_pkey(&self, pkey: u16) -> Option<u16> {
        self.pkeys()
            .position(|own| pkeys_match(own, pkey))
            .map(|index| index as u16)
    }

    /// The GID at `index`, which is all zeros if the entry is empty.
    pub(crate) fn gid(&self, index: usize) -> Option<Gid> {
        let guid = *self.guids.get(index)?;
        let prefix = if guid == 0 { 0 } else { self.info.prefix.get() };
        Some((u128::from(prefix) << 64 | u128::from(guid)).to_be_bytes())
    }

    pub(crate) fn change_capabilities(&mut self, set: u32, clear: u32) {
        self.info
            .capabilities
            .set((self.info.capabilities.get() | set) & !clear);
    }

    fn physical_state(&self) -> u8 {
        match (self.disabled, self.is_up()) {
            (true, _) => DISABLED,
            (false, true) => LINK_UP,
            (false, false) => POLLING,
        }
    }

    pub(crate) fn attr(&self) -> PortAttr {
        PortAttr {
            state: self.host_state(),
            physical_state: self.physical_state(),
            capabilities: self.info.capabilities.get(),
            subnet_prefix: self.info.prefix.get(),
            lid: self.lid(),
            lmc: self.lmc(),
            sm_lid: self.sm_lid(),
            sm_sl: self.info.neighbour_mtu_and_sm_sl & 0xf,
            mtu: self.mtu(),
            physical_mtu: if self.omni_path {
                OMNI_PATH_MTU as u32
            } else {
                0
            },
            subnet_timeout: self.info.subnet_timeout,
        }
    }

    pub(crate) fn get_info(&self, ingress: u8) -> Data {
        let mut info = self.info;
        info.local_port = ingress;
        info.speed_supported_and_state |= self.state;
        info.physical_and_default_state |= self.physical_state() << 4;
        transmute!(info)
    }

    pub(crate) fn set_info(&mut self, data: Data) -> Result<(), SmpError> {
        let new: PortInfo = transmute!(data);
        let state = new.speed_supported_and_state & 0xf;
        let physical = new.physical_and_default_state >> 4;
        // Zero means "no change" for both the state and the physical state.
        let state_is_valid = match state {
            0 | DOWN => true,
            ARMED | ACTIVE => state == self.state || state == self.state + 1,
            _ => false,
        };
        if !state_is_valid || !matches!(physical, 0 | POLLING | DISABLED) {
            return Err(SmpError::BadValue);
        }
        if state >= ARMED {
            self.state = state;
        }
        if physical != 0 {
            self.disabled = physical == DISABLED;
        }
        self.wants_training |= state == DOWN || physical != 0;
        if new.subnet_timeout & CLIENT_REREGISTER != 0 {
            self.reregistrations = self.reregistrations.wrapping_add(1);
        }
        self.info = PortInfo {
            m_key: new.m_key,
            prefix: new.prefix,
            lid: new.lid,
            sm_lid: new.sm_lid,
            m_key_lease: new.m_key_lease,
            lmc: new.lmc,
            neighbour_mtu_and_sm_sl: new.neighbour_mtu_and_sm_sl,
            stall_and_lifetime: new.stall_and_lifetime,
            subnet_timeout: new.subnet_timeout & 0x1f,
            error_thresholds: new.error_thresholds,
            ..self.info
        };
        Ok(())
    }

    /// The events that tell a host how the port differs from `old`.
    pub(crate) fn events_since(&self, old: &Self) -> impl Iterator<Item = Event> {
        let (now, then) = (self.attr(), old.attr());
        let gids_differ = now.subnet_prefix != then.subnet_prefix || self.guids != old.guids;
        [
            (Event::PortErr, then.state == ACTIVE && now.state != ACTIVE),
            (Event::GidChange, gids_differ),
            (Event::LidChange, (now.lid, now.lmc) != (then.lid, then.lmc)),
            (
                Event::SmChange,
                (now.sm_lid, now.sm_sl) != (then.sm_lid, then.sm_sl),
            ),
            (Event::PkeyChange, self.pkeys().ne(old.pkeys())),
            (
                Event::ClientReregister,
                self.reregistrations != old.reregistrations,
            ),
            (
                Event::PortActive,
                then.state != ACTIVE && now.state == ACTIVE,
            ),
        ]
        .into_iter()
        .filter_map(|(event, happened)| happened.then_some(event))
    }
}

/// The array index of an adapter's port, which is numbered from 1. Out of range for port 0.
pub(crate) fn port_index(number: u8) -> usize {
    usize::from(number).wrapping_sub(1)
}
