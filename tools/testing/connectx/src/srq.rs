// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues. With ISSI 1 an SRQ is an RMP, whose WQEs form a linked list.

use crate::{
    dma::Memory,
    firmware::{
        Outcome,
        Status, //
    },
    hca::{
        Hca,
        Owner, //
    },
    ifc::*,
    objects::Object,
    ring::Ring, //
};

/// The length of `struct mlx5_wqe_srq_next_seg`, which comes before a WQE's scatter list.
pub(crate) const LINK: usize = 16;

pub(crate) struct Srq {
    pub(crate) ring: Ring,
    pub(crate) pd: u32,
    pub(crate) owner: Owner,
    /// The address of the driver's count of posts.
    pub(crate) record: u64,
    /// How many posted WQEs the adapter has used, and how many `srq_wrs` has counted.
    pub(crate) taken: u16,
    pub(crate) counted: u16,
    /// The index of the next WQE.
    pub(crate) head: u16,
}

impl Srq {
    pub(crate) fn outstanding(&self, memory: &Memory) -> u16 {
        (memory.record(self.record) as u16).wrapping_sub(self.taken)
    }
}

impl Hca {
    pub(crate) fn srq_command(&mut self, opcode: u16, input: &[u8], out: &mut [u8]) -> Outcome {
        let number = NUMBER.get(input);
        match opcode {
            op::CREATE_RMP => {
                let at = create_rmp_in::ctx.dot(rmpc::wq);
                let pd = at.dot(wq::pd).get(input);
                let srq = Srq {
                    ring: Ring::of_wq(input, at)?,
                    pd,
                    owner: if self.fw.mlx5_pds.contains(&pd) {
                        Owner::Mlx5
                    } else {
                        Owner::Client
                    },
                    record: at.dot(wq::dbr_addr).get64(input),
                    taken: 0,
                    counted: 0,
                    head: 0,
                };
                self.fw
                    .srqs
                    .insert(self.fw.objects.allocate(Object::Srq, out)?, srq);
            }
            op::DESTROY_RMP => {
                if self
                    .fw
                    .queues
                    .values()
                    .any(|queue| queue.srq == Some(number))
                {
                    return Err(Status::BadResourceState);
                }
                self.fw.objects.release(Object::Srq, number)?;
                self.count_srq_posts(number);
                self.fw.srqs.remove(&number);
            }
            // mlx5_ib makes an XRC SRQ before its first QP, and never uses it. It names the PD and
            // the CQ that mlx5_ib keeps for such placeholders.
            op::CREATE_XRC_SRQ => {
                let context = create_xrc_srq_in::xrc_srq_context_entry.of(input);
                self.fw.objects.allocate(Object::XrcSrq, out)?;
                self.claim_pd(xrc_srqc::pd.get(context));
                self.claim_cq(xrc_srqc::cqn.get(context), Owner::Mlx5);
            }
            _ => self.fw.objects.release(Object::XrcSrq, number)?,
        }
        Ok(())
    }
}
