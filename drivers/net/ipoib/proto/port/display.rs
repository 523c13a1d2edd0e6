// SPDX-License-Identifier: GPL-2.0

//! The port machine's state in words, for debugfs.

use super::{
    Machine,
    Queues, //
};
use core::fmt;

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "link: {:?}", self.link)?;
        if let Some(view) = self.view {
            writeln!(f, "port: {:?}\ngid: {}", view.phase, view.gid)?;
            writeln!(f, "lid: {:#06x}\nsm lid: {:#06x}", view.lid, view.sm_lid)?;
            match view.partition {
                Some(it) => writeln!(f, "pkey: {:#06x} at index {}", it.pkey.get(), it.index)?,
                None => writeln!(f, "pkey: absent")?,
            }
        }
        let queues = match self.queues {
            Queues::Absent => "Absent",
            Queues::Stopped => "Stopped",
            Queues::Running(_) => "Running",
        };
        writeln!(
            f,
            "queues: {queues}, {} failures",
            self.queue_retry.failures()
        )?;
        match self.subnet {
            Some(it) => writeln!(
                f,
                "broadcast: {:?}, {} failures",
                it.join,
                self.join_retry.failures()
            ),
            None => writeln!(f, "broadcast: Left"),
        }
    }
}
