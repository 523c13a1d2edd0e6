// SPDX-License-Identifier: GPL-2.0

//! The service IDs and the private data of connection set-up (RFC 4755, section 3).

use crate::{
    address::Qpn,
    frame::{
        HEADER_LEN,
        MIN_MTU, //
    },
    mtu::MAX_MTU,
};

/// The largest message that we offer to receive.
pub const MAX_MESSAGE: u32 = MAX_MTU + HEADER_LEN as u32;

/// The two service IDs on which an interface listens.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Service {
    /// The service ID of Linux, the only one on which the C driver listens.
    Linux,
    /// The service ID of RFC 4755, section 3.5.
    Rfc,
}

impl Service {
    /// The service ID of the interface whose datagrams go to `qpn`.
    pub fn id(self, qpn: Qpn) -> u64 {
        let prefix = match self {
            Self::Linux => 0x10,
            Self::Rfc => 0x01,
        };
        (prefix << 56) | u64::from(qpn.get())
    }
}

/// The private data of a REQ, REP, RTU or REJ (section 6).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct PrivateData {
    /// The QP that takes the sender's datagrams.
    pub qpn: Qpn,
    /// The largest message that the sender can receive, its header included.
    pub max_message: u32,
}

impl PrivateData {
    /// Parses private data. Returns `None` if it is short, or is such that no interface could send
    /// it. InfiniBand's messages end at 2 GiB.
    pub fn parse(private: &[u8]) -> Option<Self> {
        let (qpn, rest) = private.split_first_chunk()?;
        let this = Self {
            qpn: Qpn::new(u32::from_be_bytes(*qpn)),
            max_message: u32::from_be_bytes(*rest.first_chunk()?),
        };
        (this.qpn.is_unicast() && (MIN_MTU..=1 << 31).contains(&this.max_message)).then_some(this)
    }

    /// The private data in wire format.
    pub fn to_bytes(self) -> [u8; 8] {
        ((u64::from(self.qpn.get()) << 32) | u64::from(self.max_message)).to_be_bytes()
    }
}
