// SPDX-License-Identifier: GPL-2.0

//! Asks the SA for an alias GUID on behalf of a port.

use crate::{
    bytes::{
        array,
        be16,
        be64,
        put, //
    },
    hca::{
        Hca,
        Time, //
    },
    mad::{
        DELETE,
        SA, //
    },
    smp::{
        Mad,
        ATTRIBUTE,
        SET,
        STATUS,
        TID, //
    },
    wire::{
        Header,
        GSI_QKEY, //
    }, //
};
use std::time::Duration;

const SA_TIMEOUT: Duration = Duration::from_secs(10);

// A MAD that holds a GUIDInfoRecord.
const GUID_INFO_RECORD: u16 = 0x30;
const COMPONENT_MASK: usize = 48;
const RECORD_LID: usize = 56;
const RECORD_GUIDS: usize = 64;
const LID_AND_BLOCK: u64 = 0b11;
const FIRST_GUID: u64 = 1 << 4;

/// ib_mad puts an agent's number, which has 24 bits, in the high half of a TID.
const OWN_TIDS: u64 = 0xffff_ffff << 32;

pub(crate) struct AliasRequest {
    tid: u64,
    index: usize,
    guid: u64,
    pub(crate) deadline: Time,
    outcome: Option<Result<(), &'static str>>,
}

impl Hca {
    /// Asks for entry `index` of the port's table to be `guid`, or empty if that is zero. This
    /// takes the place of an earlier request.
    pub(crate) fn request_alias(&mut self, index: usize, guid: u64) {
        let tid = OWN_TIDS | u64::from(self.clock() as u32);
        let lid = self.port.assigned_lid();
        let mut mad: Mad = array(&[1, SA, 2, if guid == 0 { DELETE } else { SET }], 0);
        put(&mut mad, TID, &tid.to_be_bytes());
        put(&mut mad, ATTRIBUTE, &GUID_INFO_RECORD.to_be_bytes());
        put(
            &mut mad,
            COMPONENT_MASK,
            &(LID_AND_BLOCK | (FIRST_GUID << index)).to_be_bytes(),
        );
        put(&mut mad, RECORD_LID, &lid.to_be_bytes());
        put(&mut mad, RECORD_GUIDS + index * 8, &guid.to_be_bytes());
        let header = Header {
            source_qp: 1,
            dest_qp: 1,
            qkey: GSI_QKEY,
            sl: self.port.sm_sl(),
            ..Header::smp(lid, self.port.sm_lid())
        };
        self.outbox.push((header, mad));
        self.alias = Some(AliasRequest {
            tid,
            index,
            guid,
            deadline: self.now + SA_TIMEOUT,
            outcome: None,
        });
    }

    /// Takes an SA reply if it answers the alias request, and returns whether it did.
    pub(crate) fn take_alias_reply(&mut self, mad: &Mad) -> bool {
        let Some(request) = self
            .alias
            .as_mut()
            .filter(|request| request.tid == be64(mad, TID))
        else {
            return false;
        };
        request.outcome = Some(if be16(mad, STATUS) != 0 {
            Err("the SA refused it")
        } else if be64(mad, RECORD_GUIDS + request.index * 8) != request.guid {
            // OpenSM answers with success, and without the GUID.
            Err("the GUID is in use")
        } else {
            Ok(())
        });
        true
    }

    /// Ends the alias request and returns its outcome, once it has a reply or has timed out.
    pub(crate) fn alias_outcome(&mut self) -> Option<Result<(), &'static str>> {
        if self.alias.is_none() {
            return Some(Err("another request took its place"));
        }
        let request = self
            .alias
            .take_if(|request| request.outcome.is_some() || request.deadline <= self.now)?;
        Some(request.outcome.unwrap_or(Err("the SA did not answer")))
    }
}
