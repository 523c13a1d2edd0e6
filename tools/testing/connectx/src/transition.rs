// SPDX-License-Identifier: GPL-2.0

//! The state changes of QPs, SQs and RQs: those that the driver asks for, and those of an error.

use crate::{
    eq::Event,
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
    queue::{
        Kind,
        Progress,
        Queue,
        State,
        PATH, //
    },
    stats::{
        Counter,
        Violation, //
    }, //
};
use std::mem;

// `MLX5_QP_OPTPAR_*`.
const OPTION_PKEY_INDEX: u32 = 1 << 4;
const OPTION_QKEY: u32 = 1 << 5;

/// The attributes that an RC QP is given on its way to RTR, and to RTS.
const RTR_ATTRIBUTES: [Field; 7] = [
    qpc::mtu,
    qpc::remote_qpn,
    qpc::next_rcv_psn,
    qpc::min_rnr_nak,
    PATH.dot(ads::rlid),
    PATH.dot(ads::mlid),
    PATH.dot(ads::sl),
];
const RTS_ATTRIBUTES: [Field; 4] = [
    qpc::next_send_psn,
    qpc::retry_count,
    qpc::rnr_retry,
    PATH.dot(ads::ack_timeout),
];

impl State {
    /// The state as `MLX5_SQC_STATE_*`. An RQ's states have the same codes.
    pub(crate) fn sq_code(self) -> u32 {
        match self {
            Self::Reset => 0,
            Self::Rts => 1,
            _ => 3,
        }
    }
}

impl Queue {
    /// Takes the attributes of a transition out of its command.
    fn take_attributes(&mut self, opcode: u16, input: &[u8]) {
        // Every transition's command has the `qpc` and the option mask in the same places.
        let (new, options) = (
            rst2init_qp_in::qpc.of(input),
            rst2init_qp_in::opt_param_mask.get(input),
        );
        let mut take = |fields: &[Field]| {
            fields
                .iter()
                .for_each(|field| field.set(&mut self.context, field.get(new)));
        };
        if opcode == op::RST2INIT_QP || options & OPTION_PKEY_INDEX != 0 {
            take(&[PATH.dot(ads::pkey_index), PATH.dot(ads::vhca_port_num)]);
        }
        if opcode == op::RST2INIT_QP || options & OPTION_QKEY != 0 {
            take(&[qpc::q_key]);
        }
        match opcode {
            op::INIT2RTR_QP => take(&RTR_ATTRIBUTES),
            op::RTR2RTS_QP => take(&RTS_ATTRIBUTES),
            _ => {}
        }
    }
}

impl Hca {
    pub(crate) fn modify_qp(&mut self, opcode: u16, input: &[u8]) -> Outcome {
        let number = NUMBER.get(input);
        self.fw.objects.require(Object::Qp, number)?;
        let qp = self.queue_mut(number)?;
        let (from, to) = match opcode {
            op::RST2INIT_QP => (State::Reset, State::Init),
            op::INIT2INIT_QP => (State::Init, State::Init),
            op::INIT2RTR_QP => (State::Init, State::Rtr),
            op::RTR2RTS_QP => (State::Rtr, State::Rts),
            op::RTS2RTS_QP => (State::Rts, State::Rts),
            op::SQERR2RTS_QP => (State::Sqe, State::Rts),
            op::TO_ERR_QP => (qp.state, State::Err),
            op::TO_RST_QP => (qp.state, State::Reset),
            _ => return Err(Status::BadOpcode),
        };
        if qp.state != from {
            let (state, name) = (qp.state, opcode_name(opcode));
            // mlx5 leaves an underlay in ERR if it cannot start it, and tries again from there.
            let is_excused =
                qp.progress.failed_by_hardware || qp.kind == Kind::Underlay && state == State::Err;
            if !is_excused {
                self.violation(
                    Violation::IllegalTransition,
                    format_args!("{name} of {number:#x} in {state:?}"),
                );
            }
            return Err(Status::BadQpState);
        }
        if !matches!(to, State::Err | State::Reset) {
            qp.take_attributes(opcode, input);
            qp.progress.failed_by_hardware = false;
        }
        if qp.kind == Kind::Underlay && opcode == op::RTR2RTS_QP {
            self.stats.count(Counter::NetdevOpens);
        } else if qp.is_client_ud() && to == State::Reset && from != to {
            self.stats.count(Counter::QpResets);
        }
        self.check_transition(number, from, to);
        self.set_state(number, to);
        Ok(())
    }

    /// Runs `MODIFY_SQ` or `MODIFY_RQ`, which have their states in the same places.
    pub(crate) fn modify_sq_or_rq(&mut self, input: &[u8]) -> Outcome {
        let number = NUMBER.get(input);
        let queue = self.queue_mut(number)?;
        if !matches!(queue.kind, Kind::Sq | Kind::Rq) {
            return Err(Status::BadResource);
        }
        if queue.state.sq_code() != modify_sq_in::sq_state.get(input) {
            return Err(Status::BadResourceState);
        }
        let code = modify_sq_in::ctx.dot(sqc::state).get(input);
        let state = [State::Reset, State::Rts, State::Err]
            .into_iter()
            .find(|state| state.sq_code() == code);
        self.set_state(number, state.ok_or(Status::BadParameter)?);
        Ok(())
    }

    fn set_state(&mut self, number: u32, state: State) {
        if state == State::Reset {
            // mlx5_ib removes a QP's CQEs after the reset, and needs to find them to give their
            // WQEs back to an SRQ. Nothing does that for an SQ or RQ.
            let is_qp = self.fw.objects.contains(Object::Qp, number);
            self.unhold_queue(number, is_qp);
        }
        let Some(queue) = self.fw.queues.get_mut(&number) else {
            return;
        };
        let before = mem::replace(&mut queue.state, state);
        match state {
            State::Reset => {
                let stale_counter = queue
                    .receive
                    .as_ref()
                    .map_or(0, |receive| receive.posted(&self.memory));
                queue.progress = Progress {
                    stale_counter,
                    ..Progress::default()
                };
                queue.last_cqe = [0; 2];
                for work_queue in [&mut queue.send, &mut queue.receive].into_iter().flatten() {
                    (work_queue.next, work_queue.announced) = (0, 0);
                }
            }
            State::Rtr => queue.progress.reached_rtr = true,
            State::Err if before != state => queue.progress.in_error_since = self.now,
            _ => {}
        }
        self.fw.schedule.runnable.insert(number);
    }

    /// Takes a queue to SQE or ERR because of an error.
    pub(crate) fn enter_error(&mut self, number: u32, state: State) {
        if let Some(queue) = self.fw.queues.get_mut(&number) {
            queue.progress.failed_by_hardware = true;
        }
        self.set_state(number, state);
    }

    /// Takes the chosen queues to ERR with an event, if they are in use.
    pub(crate) fn fail_queues(&mut self, chosen: impl Fn(&Queue) -> bool) {
        for number in self.queues_where(|queue| {
            chosen(queue) && !matches!(queue.state, State::Reset | State::Err)
        }) {
            self.enter_error(number, State::Err);
            self.object_event(Event::QpFatal, number);
        }
    }

    /// Tells the owner of a QP in ERR that it will take nothing more from its SRQ.
    pub(crate) fn raise_last_wqe(&mut self, number: u32) {
        let Some(qp) = self.fw.queues.get_mut(&number) else {
            return;
        };
        if qp.srq.is_some()
            && qp.owner == Owner::Client
            && !mem::replace(&mut qp.progress.last_wqe_raised, true)
        {
            self.object_event(Event::LastWqe, number);
        }
    }
}
