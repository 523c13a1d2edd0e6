// SPDX-License-Identifier: GPL-2.0

//! Counts the MADs of the SA and the CM, and makes the faults that change or lose one.

use crate::{
    bytes::{
        array,
        be16,
        put, //
    },
    hca::Hca,
    port::{
        mtu_code,
        Port, //
    },
    smp::{
        Mad,
        ATTRIBUTE,
        CLASS,
        GET_RESPONSE,
        METHOD,
        SET, //
    },
    stats::Counter,
    wire::Packet, //
};

pub(crate) const SA: u8 = 0x03;
pub(crate) const CM: u8 = 0x07;

pub(crate) const DELETE: u8 = 0x15;
/// The bit of a method that marks a response.
const RESPONSE: u8 = 0x80;

// Attributes of the SA, and offsets in the MADs that hold them.
pub(crate) const PATH_RECORD: u16 = 0x35;
pub(crate) const PATH_DLID: usize = 96;
const PATH_SLID: usize = 98;
pub(crate) const PATH_MTU: usize = 110;
/// The rest of the MTU's byte is a selector.
const MTU_MASK: u8 = 0x3f;
pub(crate) const MEMBER_RECORD: u16 = 0x38;
pub(crate) const JOIN_STATE: usize = 104;
const SEND_ONLY_FULL_MEMBER: u8 = 8;

// Attributes of the CM, and offsets in the MADs that hold them.
pub(crate) const REQ: u16 = 0x10;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;
pub(crate) const REQ_SERVICE_ID: usize = 32;
pub(crate) const REQ_PRIVATE_DATA: usize = 164;
const REP_PRIVATE_DATA: usize = 60;
/// The length of a REQ's private data. A REP has room for more.
pub(crate) const PRIVATE_DATA_LEN: usize = 92;

/// Which REQs an adapter refuses.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Refuse {
    #[default]
    None,
    All,
    /// The REQs whose service ID begins with this byte.
    Service(u8),
}

#[derive(Default)]
pub(crate) struct MadFaults {
    pub(crate) sa_replies_to_lose: u64,
    /// The SA does not know the join state of a send-only full member.
    pub(crate) old_sa: bool,
    pub(crate) refuse: Refuse,
    /// Replaces the first byte of the service ID in each REQ that the adapter sends.
    pub(crate) cm_service: Option<u8>,
    pub(crate) cm_private: Option<Vec<u8>>,
}

/// Makes the path record in a reply agree with what has been overridden on its two ports.
pub(crate) fn amend_path_record<'a>(mad: &mut Mad, ports: impl Iterator<Item = &'a Port> + Clone) {
    if (mad[CLASS], mad[METHOD], be16(mad, ATTRIBUTE)) != (SA, GET_RESPONSE, PATH_RECORD) {
        return;
    }
    for end in [PATH_DLID, PATH_SLID] {
        let lid = be16(mad, end);
        let Some(port) = ports.clone().find(|port| port.was_assigned(lid)) else {
            continue;
        };
        put(
            mad,
            end,
            &(port.lid() | lid & port.path_mask()).to_be_bytes(),
        );
        if let Some(bytes) = port.overrides().path_mtu {
            mad[PATH_MTU] =
                mad[PATH_MTU] & !MTU_MASK | mtu_code(bytes).min(mad[PATH_MTU] & MTU_MASK);
        }
    }
}

impl Hca {
    /// Counts and changes a MAD that QP1 sends.
    pub(crate) fn on_gmp_send(&mut self, mad: &mut Mad) {
        let faults = &self.faults.mad;
        let replace_private_data = |room: &mut [u8]| {
            if let Some(bytes) = &faults.cm_private {
                room.fill(0);
                put(room, 0, bytes);
            }
        };
        if mad[CLASS] == SA && mad[METHOD] & RESPONSE == 0 {
            self.stats.count(Counter::SaRequests);
        }
        match (mad[CLASS], mad[METHOD], be16(mad, ATTRIBUTE)) {
            (SA, ..RESPONSE, PATH_RECORD) => self.stats.count(Counter::SaPathRequests),
            (SA, DELETE, MEMBER_RECORD) => self.stats.count(Counter::SaLeaves),
            (SA, SET, MEMBER_RECORD) => {
                self.stats.count(Counter::SaJoins);
                // This leaves no join state at all, which the SA refuses, as an old one would.
                if faults.old_sa {
                    mad[JOIN_STATE] &= !SEND_ONLY_FULL_MEMBER;
                }
            }
            (CM, _, REQ) => {
                self.stats.count(Counter::CmRequests);
                mad[REQ_SERVICE_ID] = faults.cm_service.unwrap_or(mad[REQ_SERVICE_ID]);
                replace_private_data(&mut mad[REQ_PRIVATE_DATA..]);
            }
            (CM, _, REP) => replace_private_data(&mut mad[REP_PRIVATE_DATA..]),
            (CM, _, REJ) => self.stats.count(Counter::CmRejects),
            _ => {}
        }
    }

    /// Delivers a MAD to QP1, unless it is to be lost or is for the firmware.
    pub(crate) fn receive_gmp(&mut self, packet: Packet<'_>) {
        let mut mad: Mad = array(packet.payload, 0);
        if mad[CLASS] == SA && mad[METHOD] & RESPONSE != 0 {
            if let Some(left) = self.faults.mad.sa_replies_to_lose.checked_sub(1) {
                self.faults.mad.sa_replies_to_lose = left;
                return self.stats.count(Counter::SaRepliesLost);
            }
            if self.take_alias_reply(&mad) {
                return;
            }
        }
        let refused =
            [Refuse::All, Refuse::Service(mad[REQ_SERVICE_ID])].contains(&self.faults.mad.refuse);
        if refused && (mad[CLASS], be16(&mad, ATTRIBUTE)) == (CM, REQ) {
            // ib_cm rejects a REQ for a service that nobody offers.
            mad[REQ_SERVICE_ID] = 0xff;
        }
        if let Some(gsi) = self.fw.gsi {
            self.receive_datagram(
                gsi,
                Packet {
                    payload: &mad,
                    ..packet
                },
            );
        }
    }
}
