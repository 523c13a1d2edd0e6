// SPDX-License-Identifier: GPL-2.0

//! The faults that a test has turned on for an adapter, and the choice of a command to fail.

use crate::{
    firmware::Status,
    hca::{
        Hca,
        Owner,
        Time, //
    },
    ifc::*,
    mad::MadFaults,
    port::{
        Overrides,
        PortEvent, //
    },
    queue::classify,
    stats::Counter, //
};

/// What an adapter withholds from its clients.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Hold {
    #[default]
    None,
    Sends,
    Completions,
    Flushes,
}

/// A verb that mlx5 implements with a firmware command.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    AllocPd,
    CreateCq,
    ModifyCq,
    CreateQp,
    ModifyQp,
    QueryQp,
    CreateSrq,
    AttachMcast,
    DetachMcast,
    NetdevSetup,
    NetdevOpen,
    QueryPort,
    QueryPkey,
    QueryGid,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    Verb(Verb),
    /// Every verb but the queries of the port, which the core makes at times of its own.
    Any,
    Opcode(u16),
}

/// Which commands are to fail.
pub(crate) struct Failure {
    pub(crate) target: Target,
    /// How many of the targeted commands succeed first.
    pub(crate) skip: u32,
    pub(crate) always: bool,
    pub(crate) status: Status,
}

#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) unplugged: bool,
    /// How long the sends and interrupts of clients wait for a batch to form.
    pub(crate) delay: Time,
    pub(crate) hold: Hold,
    pub(crate) muted: Vec<PortEvent>,
    /// RC messages to this adapter stay outstanding.
    pub(crate) deaf: bool,
    pub(crate) failure: Option<Failure>,
    pub(crate) mad: MadFaults,
}

fn adds_underlay(set_root: &[u8]) -> bool {
    set_flow_table_root_in::underlay_qpn.is_set(set_root)
        && !set_flow_table_root_in::op_mod.is_set(set_root)
}

impl Hca {
    /// Lifts every fault, for an adapter whose driver has gone or has yet to come.
    pub(crate) fn lift_faults(&mut self) {
        self.set_hold(Hold::None);
        self.faults = Faults::default();
        self.port.set_overrides(Overrides::default());
    }

    pub(crate) fn set_hold(&mut self, hold: Hold) {
        self.faults.hold = hold;
        if hold != Hold::Completions {
            self.release_completions();
        }
        self.fw.schedule.runnable.extend(self.fw.queues.keys());
    }

    /// The owner of the QP that a command creates or names.
    fn qp_owner(&self, opcode: u16, input: &[u8]) -> Option<Owner> {
        match opcode {
            op::CREATE_QP => Some(classify(create_qp_in::qpc.of(input)).1),
            op::DESTROY_QP..=op::INIT2INIT_QP => {
                self.fw.queues.get(&NUMBER.get(input)).map(|qp| qp.owner)
            }
            _ => None,
        }
    }

    /// The verb of a client that a command is for.
    fn verb(&self, opcode: u16, input: &[u8]) -> Option<Verb> {
        let owner = self.qp_owner(opcode, input);
        // ib_mad is ib_core's first client, so no object made before QP1 is another client's.
        let has_clients = self.fw.gsi.is_some();
        Some(match (opcode, owner) {
            (op::ALLOC_PD, _) if has_clients => Verb::AllocPd,
            (op::CREATE_CQ, _) if has_clients => Verb::CreateCq,
            (op::CREATE_RMP, _) if has_clients => Verb::CreateSrq,
            (op::MODIFY_CQ, _) if self.fw.cqs.get(&NUMBER.get(input))?.owner == Owner::Client => {
                Verb::ModifyCq
            }
            (op::CREATE_QP, Some(Owner::Client)) => Verb::CreateQp,
            (op::CREATE_QP, Some(Owner::Netdev)) => Verb::NetdevSetup,
            // The first command of an open that mlx5 undoes properly. After the failure of an
            // earlier one, it leaves the underlay in ERR for good.
            (op::SET_FLOW_TABLE_ROOT, _) if adds_underlay(input) => Verb::NetdevOpen,
            (op::RST2INIT_QP..=op::TO_RST_QP | op::INIT2INIT_QP, Some(Owner::Client)) => {
                Verb::ModifyQp
            }
            (op::QUERY_QP, Some(Owner::Client)) => Verb::QueryQp,
            (op::ATTACH_TO_MCG, _) => Verb::AttachMcast,
            (op::DETACH_FROM_MCG, _) => Verb::DetachMcast,
            (op::QUERY_HCA_VPORT_CONTEXT, _) => Verb::QueryPort,
            (op::QUERY_HCA_VPORT_PKEY, _) => Verb::QueryPkey,
            (op::QUERY_HCA_VPORT_GID, _) => Verb::QueryGid,
            _ => return None,
        })
    }

    fn is_target(&self, target: Target, opcode: u16, input: &[u8]) -> bool {
        match target {
            Target::Verb(verb) => self.verb(opcode, input) == Some(verb),
            Target::Any => !matches!(
                self.verb(opcode, input),
                None | Some(Verb::QueryPort | Verb::QueryPkey | Verb::QueryGid)
            ),
            Target::Opcode(wanted) => {
                wanted == opcode && self.qp_owner(opcode, input) != Some(Owner::Mlx5)
            }
        }
    }

    /// Counts a command towards `fail`, and returns the status if it is to fail.
    pub(crate) fn injected_failure(&mut self, opcode: u16, input: &[u8]) -> Option<Status> {
        let is_target = self
            .faults
            .failure
            .as_ref()
            .is_some_and(|failure| self.is_target(failure.target, opcode, input));
        let failure = self.faults.failure.as_mut().filter(|_| is_target)?;
        if let Some(skip) = failure.skip.checked_sub(1) {
            failure.skip = skip;
            return None;
        }
        let status = failure.status;
        self.faults.failure.take_if(|failure| !failure.always);
        self.stats.count(Counter::VerbsFailed);
        if let (op::DETACH_FROM_MCG, Ok(qp)) = (opcode, self.queue_mut(NUMBER.get(input))) {
            qp.detach_failed = true;
        }
        Some(status)
    }
}
