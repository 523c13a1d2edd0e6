// SPDX-License-Identifier: GPL-2.0

//! The faults that are made by rewriting the MADs of the connection manager (CM).

use crate::{
    provider::Mad,
    stats::{
        Counter,
        Stats, //
    },
    wire::mad::attribute, //
};

const CLASS: u8 = 0x07;
const REQ: u16 = 0x10;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;

/// Offsets in a MAD.
const REQ_SERVICE_ID: usize = 32;
const REQ_PRIVATE_DATA: usize = 164;
const REP_PRIVATE_DATA: usize = 60;

/// The private data of a REQ. A REP has more.
pub(crate) type PrivateData = [u8; 92];

/// Which REQs an adapter refuses.
#[derive(Clone, Copy, Default)]
pub(crate) enum Refuse {
    #[default]
    None,
    All,
    /// The REQs whose service ID begins with this byte.
    Service(u8),
}

#[derive(Default)]
pub(crate) struct CmFaults {
    pub(crate) private_data: Option<PrivateData>,
    /// Replaces the first byte of the service ID in each REQ that the adapter sends.
    pub(crate) service: Option<u8>,
    pub(crate) refuse: Refuse,
}

pub(crate) fn is_cm_message(mad: &Mad) -> bool {
    mad[1] == CLASS
}

impl CmFaults {
    /// Counts and alters a CM MAD that the adapter sends.
    pub(crate) fn on_send(&self, mad: &mut Mad, stats: &Stats) {
        let private_data = match attribute(mad) {
            REQ => {
                stats.count(Counter::CmRequests);
                mad[REQ_SERVICE_ID] = self.service.unwrap_or(mad[REQ_SERVICE_ID]);
                &mut mad[REQ_PRIVATE_DATA..]
            }
            REP => &mut mad[REP_PRIVATE_DATA..],
            REJ => return stats.count(Counter::CmRejects),
            _ => return,
        };
        if let Some(bytes) = &self.private_data {
            private_data.fill(0);
            private_data
                .iter_mut()
                .zip(bytes)
                .for_each(|(to, from)| *to = *from);
        }
    }

    /// Changes the service ID of a REQ that is to be refused to one that nobody listens on, so that
    /// `ib_cm` rejects it.
    pub(crate) fn on_receive(&self, mad: &mut Mad) {
        let refused = match self.refuse {
            Refuse::None => false,
            Refuse::All => true,
            Refuse::Service(first) => first == mad[REQ_SERVICE_ID],
        };
        if refused && attribute(mad) == REQ {
            mad[REQ_SERVICE_ID] = 0xff;
        }
    }
}
