// SPDX-License-Identifier: GPL-2.0

//! The text of an adapter's `client` file: what the test client's last command saw.

use crate::{
    provider::{
        Client,
        Polled, //
    },
    wire::packet::GRH_SIZE, //
};
use kernel::{
    fmt,
    prelude::*,
    str::CString, //
};

/// What the last `client` command saw.
#[derive(Default)]
pub(crate) struct Transcript(KVec<CString>);

impl Transcript {
    pub(super) fn add(&mut self, line: fmt::Arguments<'_>) -> Result {
        Ok(self.0.push(CString::try_from_fmt(line)?, GFP_KERNEL)?)
    }

    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|line| f.write_fmt(fmt!("{}\n", &**line)))
    }

    pub(super) fn add_post(&mut self, (accepted, outcome): (usize, Result)) -> Result {
        outcome.or_else(|error| self.add(fmt!("accepted {}", accepted)).and(Err(error)))
    }

    pub(super) fn add_completion(&mut self, polled: &Polled, shown: usize) -> Result {
        let Some((received, bytes)) = &polled.received else {
            return self.add(fmt!("{} {}", polled.queue, polled.status));
        };
        let start = if polled.is_ud { GRH_SIZE } else { 0 };
        let part = |range| Hex(bytes.get(range).unwrap_or_default());
        self.add(fmt!(
            "recv len {} slid {:#x} qpn {:#x} data {}{}",
            received.len,
            received.slid,
            received.source_qpn,
            part(start..(received.len as usize).min(start + shown)),
            if polled.checksum_ok { " csum_ok" } else { "" },
        ))?;
        if received.has_grh {
            self.add(fmt!("sgid {} dgid {}", part(8..24), part(24..GRH_SIZE)))?;
        }
        Ok(())
    }

    pub(super) fn add_events(&mut self, client: &Client) -> Result {
        let [interrupts, cq_errors, qp_errors, _] = client.events();
        self.add(fmt!(
            "interrupts {} cq_err {} qp_fatal {}",
            interrupts,
            cq_errors,
            qp_errors
        ))
    }
}

struct Hex<'a>(&'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
