// SPDX-License-Identifier: GPL-2.0

//! The latest reading of a port, which all its interfaces share.
//!
//! On mlx5 a reading takes five firmware commands, and the P_Key table one for each entry.
//! So the state machines look at this copy, which the port's worker renews without RTNL.

use super::clock;
use kernel::prelude::*;
use proto::{
    address::{
        Gid,
        Pkey, //
    },
    partition::{
        PkeyTable,
        PortSetup, //
    },
    port::{
        Partition,
        Phase,
        READ_FAILURES_BELIEVED, //
    },
    time::{
        Backoff,
        Time, //
    },
};
use rdma::{
    device,
    Port, //
};

/// What the adapter has reported of a port.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Reading {
    pub(crate) setup: PortSetup,
    /// The largest datagram that the port can take, in bytes.
    pub(crate) max_datagram: u32,
    pub(crate) first_gid: Gid,
    /// The number of entries in the GID table.
    pub(crate) gids: u16,
    /// The P_Key at index 0, unless that entry is unused.
    first_pkey: Option<Pkey>,
}

impl Reading {
    fn new(port: &Port) -> Result<Self> {
        let attributes = port.attributes()?;
        Ok(Self {
            setup: PortSetup {
                phase: match attributes.state {
                    device::PortState::Down => Phase::Down,
                    device::PortState::Initializing => Phase::Unmanaged,
                    device::PortState::Active => Phase::Active,
                },
                lid: attributes.lid,
                sm_lid: attributes.manager_lid,
            },
            max_datagram: attributes.max_mtu,
            first_gid: Gid(port.gid(0)?),
            gids: attributes.gids,
            first_pkey: Pkey::new(port.pkey(0)?),
        })
    }
}

pub(crate) struct PortState {
    /// The latest reading. A good one stays in place while up to three later ones fail.
    pub(crate) reading: Result<Reading>,
    /// When to read the port again, in case an event is lost or the reading has failed.
    pub(crate) next_reading: Time,
    retry: Backoff,
    pkeys: PkeyTable<KVVec<u16>>,
    /// Whether an interface has had to search the P_Key table. From then on each reading keeps
    /// `pkeys` up to date.
    needs_pkeys: bool,
    port: Port,
}

impl PortState {
    /// Makes the state of a port that has yet to be [read](Self::read).
    pub(crate) fn new(port: &Port) -> Result<Self> {
        let entries = KVVec::from_elem(0, port.attributes()?.pkeys.into(), GFP_KERNEL)?;
        Ok(Self {
            reading: Err(EAGAIN),
            next_reading: Time::default(),
            retry: Backoff::default(),
            pkeys: PkeyTable::new(entries),
            needs_pkeys: false,
            port: port.clone(),
        })
    }

    /// Has the next reading include the P_Key table.
    pub(crate) fn mark_pkeys_stale(&mut self) {
        self.pkeys.mark_stale();
    }

    /// Marks the P_Key table stale, unless one query finds `pkey` at its old index.
    pub(crate) fn confirm_pkey(&mut self, pkey: Pkey) {
        self.pkeys.confirm(pkey, |index| self.port.pkey(index));
    }

    /// Reads the port from the adapter. Returns whether anything differs from the last reading.
    pub(crate) fn read(&mut self) -> bool {
        let mut has_new_pkeys = false;
        let reading = Reading::new(&self.port).and_then(|reading| {
            if self
                .reading
                .is_ok_and(|last| last.first_pkey != reading.first_pkey)
            {
                self.pkeys.mark_stale();
            }
            if self.needs_pkeys {
                has_new_pkeys =
                    (self.pkeys).update(reading.setup, |index| self.port.pkey(index))?;
            }
            Ok(reading)
        });
        let now = clock::now();
        match reading {
            Ok(_) => self.retry.restart(now.jittered(Backoff::LONGEST)),
            Err(_) => self.retry.fail(now),
        }
        self.next_reading = self.retry.not_before();
        let is_glitch = self.reading.is_ok() && self.retry.failures() < READ_FAILURES_BELIEVED;
        if reading.is_err() && is_glitch {
            return false;
        }
        core::mem::replace(&mut self.reading, reading) != reading || has_new_pkeys
    }

    /// The P_Key table entry of a child's partition, or without `pkey`, of the parent's. The
    /// parent's partition is the one that index 0 names. A full member's entry is preferred,
    /// wherever the table has it.
    pub(crate) fn partition(&mut self, pkey: Option<Pkey>) -> Result<Option<Partition>> {
        let reading = self.reading?;
        let pkey = match (pkey, reading.first_pkey) {
            (None, None) => return Ok(None),
            (None, Some(pkey)) if pkey == pkey.full_member() => {
                return Ok(Some(Partition { pkey, index: 0 }));
            }
            (Some(pkey), _) | (None, Some(pkey)) => pkey,
        };
        self.needs_pkeys = true;
        let index = (self.pkeys).find(pkey, reading.setup, |index| self.port.pkey(index))?;
        Ok(index.map(|index| Partition { pkey, index }))
    }
}
