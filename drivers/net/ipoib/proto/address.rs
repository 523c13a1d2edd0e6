// SPDX-License-Identifier: GPL-2.0

//! Link addresses and their parts (RFC 4391, sections 4 and 9.1.1).

use core::fmt;

/// A port's or a multicast group's global identifier, in wire order.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Gid(pub [u8; Gid::LEN]);

impl Gid {
    /// The length in bytes.
    pub const LEN: usize = 16;

    const BROADCAST: Self = Self([
        0xff, 0x12, 0x40, 0x1b, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff,
    ]);

    /// The GID of a port in the subnet `prefix`.
    #[inline]
    pub fn new(prefix: u64, guid: u64) -> Self {
        Self(((u128::from(prefix) << 64) | u128::from(guid)).to_be_bytes())
    }

    /// The broadcast group of a partition.
    #[inline]
    pub fn broadcast(pkey: Pkey, scope: Scope) -> Self {
        Self::BROADCAST.in_partition(pkey).in_scope(scope)
    }

    #[inline]
    fn in_scope(mut self, scope: Scope) -> Self {
        self.0[1] = (self.0[1] & 0xf0) | scope.0;
        self
    }

    /// The partition that an IPoIB multicast group is in (RFC 4391, section 4).
    pub fn partition(&self) -> Option<Pkey> {
        Pkey::new(u16::from_be_bytes([self.0[4], self.0[5]])).filter(|_| self.is_multicast())
    }

    /// Whether this names a group rather than a port.
    #[inline]
    pub fn is_multicast(&self) -> bool {
        self.prefix() >> 56 == 0xff
    }

    /// Whether this is the broadcast group of any partition and scope.
    #[inline]
    pub fn is_broadcast(&self) -> bool {
        self.in_scope(Scope::LINK_LOCAL).in_partition(Pkey::DEFAULT)
            == Self::broadcast(Pkey::DEFAULT, Scope::LINK_LOCAL)
    }

    /// The same group in another partition.
    ///
    /// The stack's addresses keep the key that the interface had when they
    /// were made, and a bond hands down those of its first port.
    #[inline]
    pub fn in_partition(self, pkey: Pkey) -> Self {
        // Whole words, as changing single bytes would cost each packet dozens of instructions.
        let key = u64::from(pkey.full_member().get());
        Self::new((self.prefix() & !0xffff_0000) | (key << 16), self.guid())
    }

    /// The upper half: a port's subnet prefix.
    #[inline]
    pub fn prefix(&self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half: a port's GUID.
    #[inline]
    pub fn guid(&self) -> u64 {
        u128::from_be_bytes(self.0) as u64
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = u128::from_be_bytes(self.0);
        write!(f, "{:x}", value >> 112)?;
        (0..7)
            .rev()
            .try_for_each(|group| write!(f, ":{:x}", (value >> (16 * group)) as u16))
    }
}

/// How far the multicast groups of an IPoIB link reach. They all have the scope of its
/// broadcast group (RFC 4391, section 4.1).
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Scope(u8);

impl Scope {
    /// One InfiniBand subnet, which is the default.
    pub const LINK_LOCAL: Self = Self(2);

    /// The scope of a broadcast address, unless it is another kind of address, or the scope
    /// is reserved or narrower than a subnet.
    pub fn of_broadcast(address: &LinkAddress) -> Option<Self> {
        let scope = address.gid.0[1] & 0x0f;
        let is_broadcast = address.qpn == Qpn::MULTICAST && address.gid.is_broadcast();
        (is_broadcast && (2..=14).contains(&scope)).then_some(Self(scope))
    }
}

/// A valid partition key: 15 bits, not all zero, and a membership bit.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Pkey(u16);

impl Pkey {
    /// The key of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    const FULL_MEMBER: u16 = 0x8000;

    /// Refuses 0x0000 and 0x8000, which mark an unused table entry.
    pub fn new(value: u16) -> Option<Self> {
        (value & !Self::FULL_MEMBER != 0).then_some(Self(value))
    }

    /// The key as addresses and SA requests carry it.
    #[inline]
    pub fn full_member(self) -> Self {
        Self(self.0 | Self::FULL_MEMBER)
    }

    /// The key of the same partition without the membership bit.
    pub fn limited_member(self) -> Self {
        Self(self.0 & !Self::FULL_MEMBER)
    }

    /// All 16 bits.
    #[inline]
    pub fn get(self) -> u16 {
        self.0
    }
}

/// A 24-bit QP number.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Qpn(u32);

impl Qpn {
    /// The destination of every multicast datagram.
    pub const MULTICAST: Self = Self(0xff_ffff);

    /// Takes the low 24 bits.
    #[inline]
    pub fn new(value: u32) -> Self {
        Self(value & Self::MULTICAST.0)
    }

    /// The number.
    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }

    /// Whether a peer's interface can have it: 0 and 1 are for management.
    #[inline]
    pub fn is_unicast(self) -> bool {
        self.0 > 1 && self != Self::MULTICAST
    }
}

/// The flag, in an address's first byte, of an interface that accepts reliable
/// connections.
pub const ACCEPTS_CONNECTIONS: u8 = 0x80;

/// The 20-byte link address, without its flags, which are no part of a peer's
/// identity (RFC 4755, section 3.1).
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct LinkAddress {
    /// The QP that takes the interface's datagrams.
    pub qpn: Qpn,
    /// Its port, or a group.
    pub gid: Gid,
}

impl LinkAddress {
    /// The length in bytes.
    pub const LEN: usize = 20;

    /// The broadcast address of a partition.
    pub fn broadcast(pkey: Pkey, scope: Scope) -> Self {
        Self {
            qpn: Qpn::MULTICAST,
            gid: Gid::broadcast(pkey, scope),
        }
    }

    /// Reads an address.
    #[inline]
    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        let [flags, high, middle, low, gid @ ..] = *bytes;
        Self {
            qpn: Qpn::new(u32::from_be_bytes([flags, high, middle, low])),
            gid: Gid(gid),
        }
    }

    /// Writes an address.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..4].copy_from_slice(&self.qpn.0.to_be_bytes());
        bytes[4..].copy_from_slice(&self.gid.0);
        bytes
    }

    /// The group that an entry of the stack's multicast list asks for.
    ///
    /// Gives nothing for the broadcast group, which is joined in any case, and for an entry
    /// that is no group of the interface's `scope`. A link-local entry counts as one, since
    /// IPv6 lists its first groups before an admin can change the scope.
    pub fn subscription(&self, pkey: Pkey, scope: Scope) -> Option<Gid> {
        let is_in = |scope| self.gid.0[..2] == Gid::BROADCAST.in_scope(scope).0[..2];
        let is_group = self.qpn == Qpn::MULTICAST && (is_in(scope) || is_in(Scope::LINK_LOCAL));
        (is_group && !self.gid.is_broadcast()).then(|| self.gid.in_partition(pkey).in_scope(scope))
    }
}
