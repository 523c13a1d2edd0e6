// SPDX-License-Identifier: GPL-2.0

//! Recognises the MADs of the subnet administrator (SA), which tests count, alter or lose.

use crate::{
    provider::Mad,
    wire::packet::Packet, //
};

const SA_CLASS: u8 = 0x03;
const FIRST_RESPONSE: u8 = 0x80;
const PATH_RECORD: u16 = 0x35;
const MEMBER_RECORD: u16 = 0x38;

/// The kinds of SA MAD that tests count or lose.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SaMessage {
    PathQuery,
    Join,
    Leave,
    OtherRequest,
    Reply,
}

/// Whether a MAD is a reply of the SA that begins with a path record.
pub(crate) fn is_path_record_reply(mad: &Mad) -> bool {
    const GET_RESPONSE: u8 = 0x81;
    const GET_TABLE_RESPONSE: u8 = 0x92;

    let is_first_segment = mad[28..32] == [0, 0, 0, 1];
    (mad[1], attribute(mad)) == (SA_CLASS, PATH_RECORD)
        && (mad[3] == GET_RESPONSE || mad[3] == GET_TABLE_RESPONSE && is_first_segment)
}

/// Whether a MAD is an SA request or reply that holds an MCMemberRecord.
pub(crate) fn is_member_record(mad: &Mad) -> bool {
    (mad[1], attribute(mad)) == (SA_CLASS, MEMBER_RECORD)
}

pub(crate) fn is_reply(mad: &Mad) -> bool {
    mad[3] >= FIRST_RESPONSE
}

pub(crate) fn attribute(mad: &Mad) -> u16 {
    u16::from_be_bytes([mad[16], mad[17]])
}

impl Packet<'_> {
    #[inline]
    pub(crate) fn sa_message(&self) -> Option<SaMessage> {
        const SET: u8 = 0x02;
        const DELETE: u8 = 0x15;

        if self.header.destination_qpn != 1 {
            return None;
        }
        let mad = self.to_mad();
        (mad[1] == SA_CLASS).then_some(match (mad[3], attribute(&mad)) {
            (FIRST_RESPONSE.., _) => SaMessage::Reply,
            (_, PATH_RECORD) => SaMessage::PathQuery,
            (SET, MEMBER_RECORD) => SaMessage::Join,
            (DELETE, MEMBER_RECORD) => SaMessage::Leave,
            _ => SaMessage::OtherRequest,
        })
    }
}
