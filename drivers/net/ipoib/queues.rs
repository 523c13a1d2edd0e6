// SPDX-License-Identifier: GPL-2.0

//! An interface's queue pair and pollers: starting them, and the reset.

use crate::{
    counters::Counter,
    family::Family,
    hca::Hca,
    recv::ReceiveManager,
    send::{
        self,
        Completer, //
    },
    wire::Wire,
};
use kernel::prelude::*;
use net::napi::{
    Napi,
    Scheduler, //
};
use proto::{
    address::{
        LinkAddress,
        Qpn, //
    },
    frame,
    port::{
        Binding,
        Facts, //
    },
};
use rdma::qp::{
    self,
    state,
    Attacher,
    Config,
    Drain,
    Ends,
    QueuePair,
    Reaped,
    Shape,
    Transport, //
};
use support::loan::Loan;

/// Runs in interrupts, so it only wakes others.
struct Events {
    receiving: Scheduler<ReceiveManager>,
    completing: Scheduler<Completer>,
    wire: Loan<Wire>,
}

impl qp::Events for Events {
    fn sent(&self) {
        self.completing.schedule();
    }

    fn received(&self) {
        self.receiving.schedule();
    }

    fn queue_pair_failed(&self) {
        self.wire.raise(Facts::QUEUE_FAULT);
    }

    fn completion_queue_failed(&self) {
        self.wire.raise(Facts::QUEUES_BROKEN);
    }
}

/// A queue pair that is back in RESET.
pub(crate) struct Reset {
    queue_pair: QueuePair<state::Reset>,
    /// The adapter gave every buffer back.
    pub(crate) was_drained: bool,
}

/// Takes any queue pair whose ends are back through ERR and a drain to RESET.
pub(crate) fn reset(
    queue_pair: QueuePair<state::Shut>,
    ends: &mut Ends,
    hca: &Hca,
    wire: &Wire,
    reaped: &mut Reaped,
) -> Result<Reset> {
    let drain = queue_pair
        .flush()?
        .drain(ends, hca.drain_deadline(), reaped)?;
    Ok(Reset {
        was_drained: matches!(drain, Drain::Done(_)),
        queue_pair: match drain {
            Drain::Done(drained) => drained.reset(ends)?,
            Drain::Overdue(overdue) => {
                if !overdue.is_broken() {
                    hca.drain_overdue();
                    wire.counters.count(Counter::QpForcedResets);
                    wire.warn(format_args!(
                        "the adapter did not flush its queues; forcing a reset"
                    ));
                }
                overdue.force_reset(ends, reaped)?
            }
        },
    })
}

enum State {
    Absent,
    Stopped(QueuePair<state::Reset>, Ends),
    /// The pollers and the transmitter have the ends.
    Running(QueuePair<state::ReadyToSend>),
}

/// A failed transition leaves no queue pair. Must be stopped before it is dropped.
pub(crate) struct Queues {
    /// Dropped before the pollers, which its interrupts schedule.
    state: State,
    receiving: Napi<ReceiveManager>,
    completing: Napi<Completer>,
    wire: Loan<Wire>,
    /// The number of the latest queue pair.
    qpn: Qpn,
    /// The Q_Key of the latest broadcast group, which outlasts a reset.
    qkey: u32,
}

impl Queues {
    pub(crate) fn new(wire: &Loan<Wire>) -> Result<Self> {
        Ok(Self {
            state: State::Absent,
            receiving: Napi::new(&wire.device)?,
            completing: Napi::new(&wire.device)?,
            wire: wire.clone(),
            qpn: Qpn::new(0),
            qkey: 0,
        })
    }

    pub(crate) fn qpn(&self) -> Qpn {
        self.qpn
    }

    pub(crate) fn can_gather(&self) -> bool {
        matches!(&self.state, State::Stopped(_, ends) if ends.sender.can_gather())
    }

    fn take(&mut self) -> State {
        core::mem::replace(&mut self.state, State::Absent)
    }

    pub(crate) fn create(&mut self, family: &Family, max_datagram: u32) -> Result {
        // What the last queues reported says nothing about these.
        self.wire.facts.withdraw(Facts::QUEUES_BROKEN);
        let config = Config {
            port: &family.port,
            send_depth: crate::send_queue_size.get(),
            transport: Transport::Datagram(Shape {
                depth: crate::recv_queue_size.get(),
                max_message: max_datagram as usize,
                header_len: frame::HEADER_LEN,
            }),
        };
        let events = Events {
            receiving: self.receiving.scheduler(),
            completing: self.completing.scheduler(),
            wire: self.wire.clone(),
        };
        let (queue_pair, ends) = QueuePair::new(&family.hca.domain.handle(), &config, events)?;
        self.qpn = Qpn::new(queue_pair.number());
        self.state = State::Stopped(queue_pair, ends);
        Ok(())
    }

    pub(crate) fn destroy(&mut self) {
        self.state = State::Absent;
    }

    /// The second half of the reset: RESET, INIT, RTR, RTS.
    pub(crate) fn start(&mut self, binding: Binding) -> Result {
        let State::Stopped(queue_pair, mut ends) = self.take() else {
            return Err(EINVAL);
        };
        let wire = &self.wire;
        wire.facts.withdraw(Facts::QUEUE_FAULT);

        ends.receiver.stock(&wire.device)?;
        let queue_pair = queue_pair.init(binding.partition.index, self.qkey)?;
        ends.receiver.enter().map_err(|_| EBUSY)?.post()?;
        let queue_pair = queue_pair.ready_to_receive()?.ready_to_send()?;

        let Ends {
            sender,
            reaper,
            receiver,
        } = ends;
        let own = LinkAddress {
            qpn: self.qpn,
            gid: binding.gid,
        };
        let (received, sent) = (receiver.interrupt(), reaper.interrupt());
        self.receiving
            .start(ReceiveManager::new(receiver, wire.clone(), own), received);
        let completer = Completer {
            reaper,
            wire: wire.clone(),
        };
        self.completing.start(completer, sent);
        wire.queue.with_state(|it| it.start(wire, sender));
        self.state = State::Running(queue_pair);
        Ok(())
    }

    /// The first half of the reset: shut, ERR, drain, RESET.
    pub(crate) fn stop(&mut self, family: &Family) -> Result {
        let State::Running(queue_pair) = self.take() else {
            return Err(EINVAL);
        };
        let wire = &*self.wire;

        // 1. The stack stops sending. Once the shutters are shut, nothing posts.
        let sender = wire.queue.with_state(|it| it.stop(wire));
        let queue_pair = queue_pair.shut();

        // 2. Once the pollers have stopped, this thread alone has the rings.
        let receiver = self.receiving.stop().map(ReceiveManager::into_receiver);
        let reaper = self.completing.stop().map(|completer| completer.reaper);
        let mut ends = Ends {
            sender: sender.ok_or(EINVAL)?,
            reaper: reaper.ok_or(EINVAL)?,
            receiver: receiver.ok_or(EINVAL)?,
        };

        // 3. The adapter gives back every buffer, or has them taken from it.
        let mut reaped = Reaped::default();
        let reset = reset(queue_pair, &mut ends, &family.hca, wire, &mut reaped);
        send::account(wire, &reaped);
        self.state = State::Stopped(reset?.queue_pair, ends);
        wire.counters.count(Counter::QpResets);
        Ok(())
    }

    /// Has running queues take datagrams with `qkey`, and returns their attacher.
    pub(crate) fn accept(&mut self, qkey: u32) -> Result<Attacher> {
        let State::Running(queue_pair) = &mut self.state else {
            return Err(ENETDOWN);
        };
        if qkey != self.qkey {
            queue_pair.set_qkey(qkey)?;
            self.qkey = qkey;
        }
        Ok(queue_pair.attacher())
    }
}
