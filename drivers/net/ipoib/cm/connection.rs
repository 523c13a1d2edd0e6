// SPDX-License-Identifier: GPL-2.0

//! One connection's CM ID and RC QP, and the commands of its state machine.

use super::context::{
    CmContext,
    Origin, //
};
use crate::{
    base::{
        clock,
        slots::Slot,
        stats::Counter, //
    },
    dev_state::DevState,
    qp::{
        recv::{
            OwnAddress,
            ReceiveManager, //
        },
        reset,
        send, //
    },
    rc::{
        outbox::{
            Outbox,
            RcSender, //
        },
        pending::ON_SRQ,
        rx::{
            RcReceiver,
            RcReceivers,
            Reservation, //
        },
    },
};
use core::mem;
use kernel::prelude::*;
use net::dim;
use proto::{
    address::LinkAddress,
    connection::{
        Activity,
        ConnectionOps,
        Ending,
        Status,
        Steering, //
    },
    handshake::{
        PrivateData,
        Service, //
    },
    port::Failed,
    turns::Attempt, //
};
use rdma::{
    cm,
    ipoib::trace::Subject,
    qp::{
        state,
        Interrupt,
        QpParts,
        QueuePair,
        Reaped,
        Reaper,
        Sender,
        Srq, //
    },
};

#[derive(Default)]
enum Stage {
    #[default]
    Closed,
    /// Our REQ has gone to the peer, which is at this LID. The QP is in INIT, with nothing posted.
    ReqSent(QueuePair<state::Init>, QpParts, u32, Attempt),
    /// The QP is in RTS, and a channel has its receiver. The sender and the reaper are here unless
    /// the outbox has them.
    Open(QueuePair<state::ReadyToSend>, Option<(Sender, Reaper)>),
}

pub(super) struct RcConnection {
    slot: Slot,
    pub(super) peer: LinkAddress,
    pub(super) origin: Origin,
    /// The SRQ from which the QP receives.
    srq: Option<Srq>,
    id: Option<cm::Id>,
    stage: Stage,
    /// The receive CQ and the send CQ, while the connection is open.
    interrupts: Option<[Interrupt; 2]>,
}

impl RcConnection {
    pub(super) fn new(slot: Slot, peer: LinkAddress, origin: Origin) -> Self {
        Self {
            slot,
            peer,
            origin,
            srq: None,
            id: None,
            stage: Stage::Closed,
            interrupts: None,
        }
    }

    pub(super) fn is_outgoing(&self) -> bool {
        matches!(self.origin, Origin::Outgoing(_))
    }

    pub(super) fn takes_from(&self, srq: &Srq) -> bool {
        self.srq.as_ref().is_some_and(|own| own.is(srq))
    }

    /// Whether the QP receives from an SRQ that its channel no longer uses.
    pub(super) fn has_retired_srq(&self, cm: &CmContext) -> bool {
        let current = cm.srqs[self.origin.channel()].as_ref();
        self.srq.is_some() && !current.is_some_and(|it| self.takes_from(it))
    }

    /// Whether a message has arrived since the previous call.
    pub(super) fn take_used(&self, cm: &CmContext) -> bool {
        let mut receivers = cm.channels.get(self.origin.channel()).connections.lock();
        (*receivers).as_mut().and_then(|it| it.take_used(self.slot)) == Some(true)
    }

    /// Applies the admin's fixed interrupt moderation, if the adapter allows that.
    pub(super) fn apply_coalesce(&self, dev: &DevState) {
        let directions = [dim::Direction::Receive, dim::Direction::Transmit];
        for (interrupt, direction) in self.interrupts.iter().flatten().zip(directions) {
            let _tried_at_each_step = interrupt.moderate(dev.coalesce.get(direction).fixed);
        }
    }

    /// Pairs the connection with what its state machine's commands need.
    pub(super) fn using<'a>(&'a mut self, cm: &'a mut CmContext) -> ConnectionCommands<'a> {
        ConnectionCommands {
            connection: self,
            cm,
        }
    }
}

pub(super) struct ConnectionCommands<'a> {
    connection: &'a mut RcConnection,
    cm: &'a mut CmContext,
}

impl ConnectionCommands<'_> {
    fn with_outbox<R>(&self, f: impl FnOnce(&mut Outbox) -> R) -> Option<R> {
        let (slot, channel) = (self.connection.slot, self.connection.origin.channel());
        (self.cm.channels).with_outboxes(channel, |it| it.update(slot, |outbox, _| f(outbox)))
    }

    fn with_receivers<R>(&self, f: impl FnOnce(&mut RcReceivers) -> R) -> Option<R> {
        let channel = self.cm.channels.get(self.connection.origin.channel());
        (*channel.connections.lock()).as_mut().map(f)
    }

    fn trace(&self, event: &CStr) {
        Subject::Connection.trace(&self.cm.dev.netdev, &self.connection.peer.gid.0, event);
    }

    fn watch(&mut self, id: cm::Id) -> Result {
        let (pending, slot) = (self.cm.pending.clone(), self.connection.slot);
        self.connection
            .id
            .insert(id)
            .watch(move || pending.request_step(slot))
    }

    fn create_qp(&mut self) -> Result<(QueuePair<state::Init>, QpParts)> {
        let connection = &mut *self.connection;
        connection.srq = self.cm.srq_for(connection.origin)?;
        self.cm
            .create_qp(connection.slot, connection.origin, connection.srq.as_ref())
    }

    fn send_req(&mut self, service: Service, attempt: Attempt) -> Result {
        let peer = self.connection.peer;
        let (path, lid) = self.cm.dev.paths.path_to(&peer.gid).ok_or(EHOSTUNREACH)?;
        self.watch(cm::Id::new(self.cm.port.device())?)?;
        let (qp, parts) = self.create_qp()?;
        let id = self.connection.id.as_mut().ok_or(EINVAL)?;
        id.request(&path, service.id(peer.qpn), &qp, &self.cm.private_data)?;
        self.connection.stage = Stage::ReqSent(qp, parts, lid, attempt);
        self.cm.waiting.turns.begin(attempt, clock::time());
        Ok(())
    }

    /// Takes a QP to RTS, and has it polled.
    fn open(&mut self, qp: QueuePair<state::Init>, mut parts: QpParts) -> Result {
        let (cm, slot) = (&*self.cm, self.connection.slot);
        let room = Reservation::new()?;
        let id = self.connection.id.as_ref().ok_or(EINVAL)?;
        let qp = reset::connect(qp, &mut parts.receiver, id)?;
        self.connection.interrupts = Some([parts.receiver.interrupt(), parts.reaper.interrupt()]);
        self.connection.stage = Stage::Open(qp, Some((parts.sender, parts.reaper)));

        let (channel, own) = (
            self.connection.origin.channel(),
            OwnAddress::new(cm.params.own),
        );
        let receiver = RcReceiver {
            manager: ReceiveManager::new(parts.receiver, cm.dev.clone(), channel, own),
            incoming_peer: (!self.connection.is_outgoing()).then_some(self.connection.peer),
        };
        let inserted = self.with_receivers(|it| it.insert(room, slot, receiver));
        inserted.ok_or(ENETDOWN)
    }

    /// Accepts a peer's request. After a failure the caller has to close the connection.
    pub(super) fn accept(&mut self, id: cm::Id) -> Result {
        self.trace(c"accepting");
        self.watch(id)?;
        let (qp, parts) = self.create_qp()?;
        self.open(qp, parts)?;
        match (&mut self.connection.id, &self.connection.stage) {
            (Some(id), Stage::Open(qp, _)) => id.reply(qp, &self.cm.private_data),
            _ => Err(EINVAL),
        }
    }

    fn take_stage(&mut self) -> Stage {
        let stage = mem::take(&mut self.connection.stage);
        if let Stage::ReqSent(.., attempt) = stage {
            self.cm.waiting.turns.end(attempt);
        }
        stage
    }

    /// Handles the peer's REP: takes the QP to RTS, sends the RTU and hands the sender to the
    /// outbox.
    fn handle_rep(&mut self) -> Result {
        let Some(cm::Status::Replied(private)) = self.connection.id.as_ref().map(cm::Id::status)
        else {
            return Err(ECONNRESET);
        };
        let Some(private_data) = PrivateData::parse(&private) else {
            let id = self.connection.id.take().ok_or(EINVAL)?;
            self.cm
                .reject(id, cm::Rejection::Consumer, "its reply is malformed");
            return Err(ECONNRESET);
        };
        let Stage::ReqSent(qp, parts, lid, _) = self.take_stage() else {
            return Err(EINVAL);
        };
        self.open(qp, parts)?;
        self.connection
            .id
            .as_mut()
            .ok_or(EINVAL)?
            .confirm(&self.cm.private_data)?;

        let (cm, slot) = (&*self.cm, self.connection.slot);
        let channel = self.connection.origin.channel();
        let Stage::Open(_, parts) = &mut self.connection.stage else {
            return Err(EINVAL);
        };
        let connect = |outbox: &mut Outbox, pending: &_| {
            let (sender, reaper) = parts.take()?;
            let rc = RcSender {
                sender,
                reaper,
                max_message: private_data.max_message,
                lid,
            };
            outbox.connect(&cm.dev, pending, rc);
            cm.pending.report_sent(slot, channel);
            Some(())
        };
        let connected = cm
            .channels
            .with_outboxes(channel, |it| it.update(slot, connect)?);
        connected.ok_or(ENETDOWN)
    }

    /// Takes the QP through the same reset as a UD QP, and destroys it. Flushed sends wait for the
    /// next connection.
    fn drain(&mut self, qp: QueuePair<state::ReadyToSend>, kept: Option<(Sender, Reaper)>) {
        let rc = self.with_outbox(Outbox::disconnect).flatten();
        let take_back = || {
            let receiver = self.with_receivers(|it| it.remove(self.connection.slot))?;
            let receiver = receiver?.manager.into_receiver();
            let (sender, reaper) = kept.or(rc.map(|rc| (rc.sender, rc.reaper)))?;
            Some(QpParts {
                sender,
                reaper,
                receiver,
            })
        };
        let (dev, mut reaped) = (&self.cm.dev, Reaped::default());
        let stopped = reset::stop(qp, take_back, &self.cm.hca, dev, &mut reaped);
        send::account(
            dev,
            &dev.channel(self.connection.origin.channel()).sent,
            &reaped,
        );
        self.with_outbox(|outbox| outbox.requeue(reaped.unsent));
        // The reset has marked the SRQ's CQ unarmed, in case an interrupt was lost.
        (self.cm.pending).report_received(ON_SRQ, self.connection.origin.channel());
        let was_drained = stopped.is_ok_and(|stopped| stopped.was_drained);
        if let Some(srq) = self.connection.srq.as_ref().filter(|_| !was_drained) {
            self.cm.retire(self.connection.origin, srq);
        }
    }

    fn check(&self, action: &str, result: Result) -> Result<(), Failed> {
        result.map_err(|error| {
            // The peer causes these two errors, so they are only counted.
            if !matches!(error, ECONNRESET | EHOSTUNREACH) {
                self.cm
                    .dev
                    .warn(format_args!("cannot {action} a connection: {error:?}"));
            }
            Failed
        })
    }
}

impl ConnectionOps for ConnectionCommands<'_> {
    fn activity(&mut self) -> Activity {
        let lacks_channel = self.connection.origin.channel() >= self.cm.dev.channels_in_use();
        if self.connection.is_outgoing() {
            return Activity {
                unwanted: lacks_channel || !self.cm.dev.is_connected_mode(),
                ..self.with_outbox(Outbox::activity).unwrap_or_default()
            };
        }
        Activity {
            used: self.connection.take_used(self.cm),
            unwanted: lacks_channel,
            ..Default::default()
        }
    }

    fn take_turn(&mut self, attempt: Attempt) -> bool {
        self.cm.waiting.take_turn(self.connection.slot, attempt)
    }

    fn is_turn_wanted(&self) -> bool {
        self.cm.waiting.is_turn_wanted()
    }

    fn request(&mut self, service: Service, attempt: Attempt) -> Result<(), Failed> {
        self.cm.dev.counters.count(Counter::Connects);
        self.trace(c"asking");
        let asked = self.send_req(service, attempt);
        self.check("ask for", asked)
    }

    fn status(&mut self) -> Status {
        let has_failed = self.cm.pending.failed.contains(self.connection.slot);
        let id = self.connection.id.as_ref().filter(|_| !has_failed);
        match id.map(cm::Id::status) {
            Some(cm::Status::Pending) => Status::Pending,
            Some(cm::Status::Replied(_) | cm::Status::Confirmed) => Status::Accepted,
            Some(cm::Status::UnknownService) => Status::UnknownService,
            Some(cm::Status::Ended) | None => Status::Ended,
        }
    }

    fn establish(&mut self) -> Result<(), Failed> {
        // An incoming connection has been in use since our reply.
        let confirmed = if self.connection.is_outgoing() {
            self.handle_rep()
        } else {
            Ok(())
        };
        self.check("establish", confirmed)
            .inspect(|()| self.trace(c"established"))
    }

    fn close(&mut self, ending: Ending) {
        self.trace(match ending {
            Ending::Unneeded => c"closed",
            Ending::Lost => c"lost",
            Ending::Failed => c"failed",
        });
        // Destroying the CM ID tells the peer, and ends the ID's callbacks.
        self.connection.id = None;
        self.connection.interrupts = None;
        if let Stage::Open(qp, kept) = self.take_stage() {
            self.drain(qp, kept);
        }
        self.connection.srq = None;
        // The QP is gone, so nothing reports its failure any more.
        self.cm.pending.failed.remove(self.connection.slot);

        let dev = &self.cm.dev;
        match (ending, self.connection.origin) {
            (Ending::Unneeded, _) | (_, Origin::Incoming(_)) => {}
            (Ending::Lost, _) => dev.counters.count(Counter::ConnectionsLost),
            (Ending::Failed, _) => {
                dev.counters.count(Counter::ConnectFailures);
                dev.paths.recheck(&self.connection.peer.gid);
            }
        }
    }

    fn steer(&mut self, steering: Steering) {
        let (slot, channel) = (self.connection.slot, self.connection.origin.channel());
        (self.cm.channels).resubmit(channel, |it| {
            it.update(slot, |outbox, _| outbox.steer(steering))
        });
    }

    fn mark_stalled(&mut self) {
        self.with_outbox(Outbox::mark_stalled);
    }
}
