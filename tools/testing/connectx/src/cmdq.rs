// SPDX-License-Identifier: GPL-2.0

//! The command queue: `struct mlx5_cmd_layout` and its chains of mailboxes.

use crate::{
    bytes::{
        be16,
        be32,
        be64,
        put, //
    },
    eq,
    hca::Hca,
    ifc::op, //
};

// An entry.
pub(crate) const IN_LEN: usize = 4;
pub(crate) const IN_MAILBOX: usize = 8;
pub(crate) const IN_DATA: usize = 16;
pub(crate) const OUT_DATA: usize = 32;
pub(crate) const OUT_MAILBOX: usize = 48;
pub(crate) const OUT_LEN: usize = 56;
pub(crate) const STATUS_OWN: usize = 63;

/// How much of a command and of its answer the entry itself holds.
pub(crate) const INLINE: usize = 16;
/// How much a mailbox holds, and where it has the address of the next.
pub(crate) const BLOCK: usize = 512;
pub(crate) const BLOCK_NEXT: u64 = 560;

/// Room for the page list of the largest CQ.
const MAX_LEN: usize = 1 << 20;
/// `MLX5_CMD_DELIVERY_STAT_IN_LENGTH_ERR`, beside the owner bit.
const BAD_LENGTH: u8 = 7 << 1;

impl Hca {
    /// The addresses and lengths of the mailboxes of a message of `len` bytes.
    fn mailboxes(&self, mut at: u64, len: usize) -> impl Iterator<Item = (u64, usize)> + '_ {
        (INLINE..len).step_by(BLOCK).map(move |done| {
            let block = at;
            at = u64::from_be_bytes(self.memory.read(block.wrapping_add(BLOCK_NEXT)));
            (block, BLOCK.min(len - done))
        })
    }

    /// Runs the commands whose bits are set in a write to the command doorbell.
    pub(crate) fn run_commands(&mut self, slots: u32) {
        for slot in (0..32).filter(|slot| (slots >> slot) & 1 != 0) {
            let at = self.fw.cmdq + slot * 64;
            let mut entry = self.memory.read(at);
            let wants_event = self.run_entry(&mut entry);
            self.memory.publish(at, &entry);
            if wants_event {
                self.command_event(1 << slot);
            }
        }
    }

    /// Runs one command. Returns whether the driver waits for its event, as opposed to polling.
    fn run_entry(&mut self, entry: &mut [u8; 64]) -> bool {
        let (in_len, out_len) = (be32(entry, IN_LEN) as usize, be32(entry, OUT_LEN) as usize);
        if in_len.max(out_len) > MAX_LEN {
            entry[STATUS_OWN] = BAD_LENGTH;
            return true;
        }
        let mut input = entry[IN_DATA..][..INLINE].to_vec();
        for (block, len) in self.mailboxes(be64(entry, IN_MAILBOX), in_len) {
            self.memory.append(block, len, &mut input);
        }
        let mut output = vec![0; out_len.max(INLINE)];
        self.run_command(&input, &mut output);

        let chain = self.mailboxes(be64(entry, OUT_MAILBOX), out_len);
        for ((block, _), data) in chain.zip(output[INLINE..].chunks(BLOCK)) {
            self.memory.write(block, data);
        }
        put(entry, OUT_DATA, &output[..INLINE]);
        entry[STATUS_OWN] = 0;
        // mlx5 still polls for the command that creates the EQ for these events.
        be16(&input, 0) != op::CREATE_EQ || !eq::wants_commands(&input)
    }
}
