// SPDX-License-Identifier: GPL-2.0

//! The layout of a subnet management packet (SMP).

use crate::provider::Mad;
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

const LID_ROUTED: u8 = 0x01;
const DIRECTED: u8 = 0x81;

const GET: u8 = 0x01;
const SET: u8 = 0x02;
const TRAP: u8 = 0x05;
const GET_RESPONSE: u8 = 0x81;

/// The direction bit in the status of a directed-route SMP.
const RETURNING: u16 = 0x8000;

const NOTICE: u16 = 0x02;
const SM_INFO: u16 = 0x20;

/// The value of an attribute.
pub(crate) type Data = [u8; 64];

/// The status of a failed request.
#[derive(Clone, Copy)]
pub(crate) enum SmpError {
    Unsupported = 0x0c,
    BadValue = 0x1c,
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct Smp {
    base_version: u8,
    class: u8,
    class_version: u8,
    method: u8,
    status: U16,
    pub(crate) hop_pointer: u8,
    pub(crate) hop_count: u8,
    transaction: U64,
    pub(crate) attribute: U16,
    reserved: U16,
    pub(crate) modifier: U32,
    m_key: U64,
    directed_lids: [U16; 2],
    unused: [u8; 28],
    data: Data,
    pub(crate) initial_path: [u8; 64],
    pub(crate) return_path: [u8; 64],
}

impl Smp {
    pub(crate) fn from_mad(mad: Mad) -> Self {
        transmute!(mad)
    }

    pub(crate) fn to_mad(self) -> Mad {
        transmute!(self)
    }

    /// Trap 128: a link of the switch at `lid` has changed state.
    pub(crate) fn link_trap(lid: u16, transaction: u64) -> Self {
        let [high, low] = lid.to_be_bytes();
        // The Notice: generic and urgent; from a switch; trap 128; the issuer's LID; a count; the
        // LID of the switch whose link changed.
        let notice = [0x81, 0, 0, 2, 0, 128, high, low, 0, 0, high, low];
        Self {
            base_version: 1,
            class: LID_ROUTED,
            class_version: 1,
            method: TRAP,
            transaction: transaction.into(),
            attribute: NOTICE.into(),
            data: padded(&notice),
            ..Self::new_zeroed()
        }
    }

    pub(crate) fn is_directed(&self) -> bool {
        self.class == DIRECTED
    }

    pub(crate) fn is_returning(&self) -> bool {
        self.status.get() & RETURNING != 0
    }

    /// Whether a node's subnet management agent answers this SMP, and not a subnet manager or
    /// nobody.
    pub(crate) fn is_for_agent(&self) -> bool {
        matches!(self.class, LID_ROUTED | DIRECTED)
            && matches!(self.method, GET | SET)
            && self.attribute.get() != SM_INFO
    }

    /// The attribute's new value, if the SMP is a Set.
    pub(crate) fn value_to_set(&self) -> Option<Data> {
        (self.method == SET).then_some(self.data)
    }

    /// Turns a request into its reply.
    pub(crate) fn reply(&mut self, outcome: Result<Data, SmpError>) {
        let direction = if self.is_directed() { RETURNING } else { 0 };
        self.method = GET_RESPONSE;
        self.status
            .set(direction | outcome.err().map_or(0, |refusal| refusal as u16));
        self.data = outcome.unwrap_or(self.data);
    }
}

pub(crate) fn padded(bytes: &[u8]) -> Data {
    core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}
