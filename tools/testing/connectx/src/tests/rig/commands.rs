// SPDX-License-Identifier: GPL-2.0

//! Runs firmware commands through the command queue.

use super::{
    Qp,
    Rig, //
};
use crate::{
    bar,
    bytes::{
        array,
        put, //
    },
    cmdq,
    ifc::*, //
};

/// A command that names an object.
pub(crate) fn command(opcode: u16, number: u32) -> Vec<u8> {
    let mut input = vec![0; 1024];
    put(&mut input, 0, &opcode.to_be_bytes());
    NUMBER.set(&mut input, number);
    input
}

impl Rig {
    /// Passes a command of up to 1 KiB through the queue and two mailboxes each way.
    pub(crate) fn try_run(&mut self, slot: usize, input: &[u8]) -> Result<Vec<u8>, u8> {
        let at = self.hosts[slot].cmdq;
        let mailboxes = [4096, 5120, 6144, 7168].map(|offset| at + offset);
        for (index, &mailbox) in mailboxes.iter().enumerate() {
            self.write(
                mailbox,
                &array::<{ cmdq::BLOCK }>(input, cmdq::INLINE + index * cmdq::BLOCK),
            );
            self.write(mailbox + cmdq::BLOCK_NEXT, &(mailbox + 1024).to_be_bytes());
        }
        let mut entry = [0; 64];
        put(
            &mut entry,
            cmdq::IN_LEN,
            &(input.len() as u32).to_be_bytes(),
        );
        put(&mut entry, cmdq::IN_MAILBOX, &mailboxes[0].to_be_bytes());
        put(&mut entry, cmdq::IN_DATA, &input[..cmdq::INLINE]);
        put(&mut entry, cmdq::OUT_MAILBOX, &mailboxes[2].to_be_bytes());
        put(&mut entry, cmdq::OUT_LEN, &1040u32.to_be_bytes());
        entry[cmdq::STATUS_OWN] = 1;
        self.write(at, &entry);
        self.doorbell(slot, bar::CMDQ_DOORBELL as u32, &1u32.to_be_bytes());

        let inline = self.read(at + cmdq::OUT_DATA as u64, cmdq::INLINE);
        match inline[0] {
            0 => Ok([
                inline,
                self.read(mailboxes[2], cmdq::BLOCK),
                self.read(mailboxes[3], cmdq::BLOCK),
            ]
            .concat()),
            status => Err(status),
        }
    }

    #[track_caller]
    pub(crate) fn run(&mut self, slot: usize, input: &[u8]) -> Vec<u8> {
        self.try_run(slot, input).unwrap()
    }

    #[track_caller]
    pub(crate) fn create(&mut self, slot: usize, input: &[u8]) -> u32 {
        NUMBER.get(&self.run(slot, input))
    }

    /// Runs a command that needs nothing but the number of a QP.
    #[track_caller]
    pub(crate) fn on(&mut self, qp: Qp, opcode: u16) -> Vec<u8> {
        self.run(qp.slot, &command(opcode, qp.number))
    }
}
