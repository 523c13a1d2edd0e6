// SPDX-License-Identifier: GPL-2.0

//! Creates CQs, QPs, SQs, RQs and SRQs, and takes them to a working state.

use super::{
    command,
    lid_of,
    Cq,
    Qp,
    Rig,
    Service,
    A,
    B,
    DEPTH,
    MGID,
    QKEY,
    RC, //
};
use crate::{
    ifc::*,
    queue::PATH, //
};

impl Rig {
    pub(crate) fn cq(&mut self, slot: usize) -> Cq {
        let (ring, record) = (self.pages(1), self.pages(1));
        self.write(ring, &[0xff; 4096]);
        let mut input = command(op::CREATE_CQ, 0);
        fill!(
            create_cq_in::cq_context.of_mut(&mut input),
            cqc {
                log_cq_size: DEPTH.ilog2(),
                dbr_addr: record,
                c_eqn_or_apu_element: self.hosts[slot].eq
            }
        );
        create_cq_in::pas.put(&mut input, &ring.to_be_bytes());
        Cq {
            slot,
            number: self.create(slot, &input),
            ring,
            record,
        }
    }

    fn queues(&mut self, slot: usize) -> Qp {
        let (cq, receives, record) = (self.cq(slot), self.pages(1), self.pages(1));
        Qp {
            slot,
            number: 0,
            cq,
            receives,
            sends: receives,
            record,
        }
    }

    /// A QP in RESET.
    pub(crate) fn qp_on(&mut self, slot: usize, service: Service, srq: Option<Qp>) -> Qp {
        let qp = self.queues(slot);
        let mut input = command(op::CREATE_QP, 0);
        fill!(
            create_qp_in::qpc.of_mut(&mut input),
            qpc {
                st: service.0,
                ulp_stateless_offload_mode: service.1,
                pd: self.hosts[slot].pd,
                log_rq_size: DEPTH.ilog2(),
                log_rq_stride: 1,
                log_sq_size: DEPTH.ilog2(),
                cqn_snd: qp.cq.number,
                cqn_rcv: qp.cq.number,
                dbr_addr: qp.record,
                rq_type: srq.is_some(),
                srqn_rmpn_xrqn: srq.map_or(0, |srq| srq.number),
                block_lb_mc: 1,
            }
        );
        create_qp_in::pas.put(&mut input, &qp.receives.to_be_bytes());
        let sends = qp.receives
            + if srq.is_some() {
                0
            } else {
                u64::from(DEPTH) * 32
            };
        Qp {
            number: self.create(slot, &input),
            sends,
            ..qp
        }
    }

    pub(crate) fn qp(&mut self, slot: usize, service: Service) -> Qp {
        self.qp_on(slot, service, None)
    }

    /// Creates an SQ, RQ or SRQ, whose command has a `wq` at `at`, and the CQ's number at `cqn`.
    fn work_queue(
        &mut self,
        slot: usize,
        mut input: Vec<u8>,
        at: Field,
        cqn: Option<Field>,
        log_stride: u32,
    ) -> Qp {
        let queue = self.queues(slot);
        fill!(
            at.of_mut(&mut input),
            wq {
                pd: self.hosts[slot].pd,
                dbr_addr: queue.record,
                log_wq_sz: DEPTH.ilog2(),
                log_wq_stride: log_stride
            }
        );
        at.dot(wq::pas)
            .put(&mut input, &queue.receives.to_be_bytes());
        if let Some(cqn) = cqn {
            cqn.set(&mut input, queue.cq.number);
        }
        Qp {
            number: self.create(slot, &input),
            ..queue
        }
    }

    fn make_ready(&mut self, queue: Qp, opcode: u16) -> Qp {
        let mut input = command(opcode, queue.number);
        modify_sq_in::ctx.dot(sqc::state).set(&mut input, 1u8);
        self.run(queue.slot, &input);
        queue
    }

    pub(crate) fn sq(&mut self, underlay: Qp) -> Qp {
        let mut input = command(op::CREATE_TIS, 0);
        create_tis_in::ctx
            .dot(tisc::underlay_qpn)
            .set(&mut input, underlay.number);
        let tis = self.create(underlay.slot, &input);
        let (mut input, context) = (command(op::CREATE_SQ, 0), create_sq_in::ctx);
        context.dot(sqc::tis_num_0).set(&mut input, tis);
        let sq = self.work_queue(
            underlay.slot,
            input,
            context.dot(sqc::wq),
            Some(context.dot(sqc::cqn)),
            6,
        );
        self.make_ready(sq, op::MODIFY_SQ)
    }

    pub(crate) fn rq(&mut self, slot: usize) -> Qp {
        let context = create_rq_in::ctx;
        let rq = self.work_queue(
            slot,
            command(op::CREATE_RQ, 0),
            context.dot(rqc::wq),
            Some(context.dot(rqc::cqn)),
            5,
        );
        self.make_ready(rq, op::MODIFY_RQ)
    }

    pub(crate) fn srq(&mut self, slot: usize) -> Qp {
        self.work_queue(
            slot,
            command(op::CREATE_RMP, 0),
            create_rmp_in::ctx.dot(rmpc::wq),
            None,
            5,
        )
    }

    /// Takes a QP from RESET to RTS. An RC QP gets `peer`, and one retry of each kind.
    pub(crate) fn start(&mut self, qp: Qp, peer: Option<Qp>) {
        for opcode in [op::RST2INIT_QP, op::INIT2RTR_QP, op::RTR2RTS_QP] {
            let mut input = command(opcode, qp.number);
            let context = rst2init_qp_in::qpc.of_mut(&mut input);
            qpc::q_key.set(context, QKEY);
            if let Some(peer) = peer {
                fill!(
                    context,
                    qpc {
                        mtu: 4,
                        remote_qpn: peer.number,
                        retry_count: 1,
                        rnr_retry: 1,
                        min_rnr_nak: 1
                    }
                );
                fill!(
                    PATH.of_mut(context),
                    ads {
                        rlid: lid_of(peer.slot),
                        ack_timeout: 1
                    }
                );
            }
            self.run(qp.slot, &input);
        }
    }

    /// A QP in RTS.
    pub(crate) fn ready(&mut self, slot: usize, service: Service) -> Qp {
        let qp = self.qp(slot, service);
        self.start(qp, None);
        qp
    }

    /// Two RC QPs in RTS, of which B's may receive from an SRQ.
    pub(crate) fn connection(&mut self, srq: Option<Qp>) -> (Qp, Qp) {
        let (a, b) = (self.qp(A, RC), self.qp_on(B, RC, srq));
        self.start(a, Some(b));
        self.start(b, Some(a));
        (a, b)
    }

    pub(crate) fn attach(&mut self, qp: Qp) {
        let mut input = command(op::ATTACH_TO_MCG, qp.number);
        attach_to_mcg_in::multicast_gid.put(&mut input, &MGID);
        self.run(qp.slot, &input);
    }
}
