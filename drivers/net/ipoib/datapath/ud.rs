// SPDX-License-Identifier: GPL-2.0

//! An interface's datagram queue pairs, one for each channel: starting and stopping them.

use super::{
    channel::Channels,
    dim::Moderator,
    poll::{
        Interrupts,
        Poller, //
    },
};
use crate::{
    base::{
        params,
        port::HcaPort, //
    },
    dev_state::Wire,
    qp::{
        recv::{
            Own,
            ReceiveManager, //
        },
        reset,
        send, //
    },
};
use core::{
    fmt,
    mem, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use net::{
    dim::{
        Adaptive,
        Direction, //
    },
    ethtool::Rings,
    napi::{
        Handle,
        Napi, //
    },
    Rtnl, //
};
use proto::{
    address::{
        LinkAddress,
        Qpn, //
    },
    frame,
    limits,
    port::{
        Binding,
        Facts, //
    },
};
use rdma::qp::{
        state,
        Attacher,
        Config,
        Ends,
        QueuePair,
        Reaped,
        Shape,
        Transport, //
    };
use support::loan::Loan;

/// Runs in interrupts, so it leaves the work to others.
struct Events {
    polling: Handle,
    wire: Loan<Wire>,
}

impl rdma::qp::Events for Events {
    fn sent(&self) {
        self.polling.schedule();
    }

    fn received(&self) {
        self.polling.schedule();
    }

    fn queue_pair_failed(&self) {
        self.wire.raise(Facts::QUEUE_FAULT);
    }

    fn completion_queue_failed(&self) {
        // The worker may be busy with another interface, and a bond should not wait.
        self.wire.device.drop_carrier();
        self.wire.raise(Facts::QUEUES_BROKEN);
    }
}

/// How many queues run, and how much of their room they use.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Sizes {
    pub(crate) channels: usize,
    pub(crate) rings: Rings,
}

impl Sizes {
    fn of_parameters() -> Rings {
        Rings {
            receive: params::recv_queue_size.get(),
            send: params::send_queue_size.get(),
        }
    }

    /// What the queues on `device` are made to hold.
    pub(crate) fn room(device: &rdma::Device) -> Rings {
        let fitting = device.max_depth().checked_ilog2().unwrap_or(0);
        let usual = limits::QUEUE_ROOM.min(1 << fitting);
        let Rings { receive, send } = Self::of_parameters();
        Rings {
            receive: receive.max(usual),
            send: send.max(usual),
        }
    }
}

type Parts = (QueuePair<state::Reset>, Ends);

/// Its poller and its transmitter have the ends.
struct Running {
    queue_pair: QueuePair<state::ReadyToSend>,
    moderators: [Arc<Moderator>; 2],
}

/// A failed transition leaves no queue pair. Must be stopped before it is dropped.
pub(crate) struct Queues {
    /// The queue pairs of the first channels, and then those of the rest. Both are
    /// dropped before the pollers, which their interrupts schedule.
    running: KVec<Running>,
    stopped: KVec<Parts>,
    pollers: KVec<Napi<Poller>>,
    sizes: Sizes,
    max_datagram: u32,
    /// The number of the first channel's latest queue pair.
    qpn: Qpn,
    /// The Q_Key of the latest broadcast group, which outlasts a reset.
    qkey: u32,
    hca_port: Loan<HcaPort>,
    channels: Loan<Channels>,
    wire: Loan<Wire>,
}

impl Queues {
    pub(crate) fn new(hca_port: &Loan<HcaPort>, channels: &Loan<Channels>, max_datagram: u32) -> Result<Self> {
        let wire = &channels.wire;
        let mut pollers = KVec::with_capacity(wire.max_channels(), GFP_KERNEL)?;
        for channel in channels.iter() {
            pollers.push(Napi::new(&wire.device, channel.index)?, GFP_KERNEL)?;
        }
        Ok(Self {
            running: KVec::new(),
            stopped: KVec::new(),
            pollers,
            sizes: Sizes {
                channels: 1,
                rings: Sizes::of_parameters(),
            },
            max_datagram,
            qpn: Qpn::new(0),
            qkey: 0,
            hca_port: hca_port.clone(),
            channels: channels.clone(),
            wire: wire.clone(),
        })
    }

    pub(crate) fn qpn(&self) -> Qpn {
        self.qpn
    }

    pub(crate) fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub(crate) fn can_gather(&self) -> bool {
        (self.stopped.first()).is_some_and(|(_, ends)| ends.sender.can_gather())
    }

    /// A line for each queue pair that is running.
    pub(crate) fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        let Rings { receive, send } = self.sizes.rings;
        for (channel, running) in self.channels.iter().zip(&self.running) {
            let (room, backlog) = channel.queue.with_state(|it| (it.room(), it.backlog()));
            let receive = if channel.index == 0 { receive } else { 0 };
            let state = if channel.queue.is_stopped() {
                "stopped"
            } else {
                "open"
            };
            write!(
                out,
                "channel {} qpn {:#08x}",
                channel.index,
                running.queue_pair.number()
            )?;
            writeln!(
                out,
                " receives {receive} sends {send} room {room} backlog {backlog} {state}"
            )?;
        }
        Ok(())
    }

    /// A handle to each channel's poller, in use or not.
    pub(crate) fn schedulers(&self) -> Result<KVec<Handle>> {
        let mut schedulers = KVec::with_capacity(self.pollers.len(), GFP_KERNEL)?;
        for poller in &self.pollers {
            schedulers.push(poller.handle(), GFP_KERNEL)?;
        }
        Ok(schedulers)
    }

    fn make(&self, channel: usize) -> Result<Parts> {
        let room = Sizes::room(self.hca_port.port.device());
        let shape = Shape {
            depth: if channel == 0 { room.receive } else { 1 },
            max_message: self.max_datagram as usize,
            header_len: frame::HEADER_LEN,
        };
        let (send_depth, transport) = match self.channels.provider {
            Some(_) => (self.sizes.rings.send, Transport::BesideProvider(shape)),
            None => (room.send, Transport::Datagram(shape)),
        };
        let config = Config {
            port: &self.hca_port.port,
            send_depth,
            vector: self.wire.vector(channel),
            transport,
        };
        let events = Events {
            polling: self.pollers.get(channel).ok_or(EINVAL)?.handle(),
            wire: self.wire.clone(),
        };
        QueuePair::new(&self.hca_port.hca.domain.handle(), &config, events)
    }

    /// Makes the queue pairs that `channels` lack, or none of them.
    fn provide(&mut self, channels: usize) -> Result {
        let before = self.stopped.len();
        let made = (self.running.len() + before..channels)
            .try_for_each(|channel| Ok(self.stopped.push(self.make(channel)?, GFP_KERNEL)?));
        let spare = channels.saturating_sub(self.running.len());
        self.stopped
            .truncate(if made.is_ok() { spare } else { before });
        made
    }

    pub(crate) fn create(&mut self) -> Result {
        // What the last queues reported says nothing about these.
        self.wire.facts.withdraw(Facts::QUEUES_BROKEN);
        self.provide(self.sizes.channels)?;
        self.qpn = Qpn::new(self.stopped.first().ok_or(EINVAL)?.0.number());
        Ok(())
    }

    pub(crate) fn destroy(&mut self) {
        self.stopped.clear();
    }

    /// Sets what the queues next start with. A failure changes nothing.
    pub(crate) fn resize(&mut self, sizes: Sizes) -> Result {
        if self.is_running() || !self.stopped.is_empty() {
            self.provide(sizes.channels)?;
        }
        self.sizes = sizes;
        self.wire.use_channels(sizes.channels);
        Ok(())
    }

    /// The second half of the reset: RESET, INIT, RTR, RTS.
    fn bring_up(
        &self,
        channel: usize,
        (queue_pair, mut ends): Parts,
        binding: Binding,
    ) -> Result<(Running, Ends, [Adaptive; 2])> {
        let wire = &self.wire;
        ends.stock_sends(self.sizes.rings.send)?;
        if channel == 0 {
            let buffers = self.sizes.rings.receive;
            ends.receiver.stock(&wire.device, buffers..=buffers)?;
        }
        let (receiving, sampling_receives) =
            Moderator::new(wire, Direction::Receive, ends.receiver.interrupt())?;
        let (sending, sampling_sends) =
            Moderator::new(wire, Direction::Transmit, ends.reaper.interrupt())?;
        let pkey_index = binding.partition.index;
        let running = Running {
            queue_pair: reset::start(queue_pair, &mut ends.receiver, pkey_index, self.qkey)?,
            moderators: [receiving, sending],
        };
        Ok((running, ends, [sampling_receives, sampling_sends]))
    }

    pub(crate) fn start(&mut self, rtnl: &Rtnl, binding: Binding) -> Result {
        let stopped = mem::take(&mut self.stopped);
        let mut own = Own::new(LinkAddress {
            qpn: self.qpn,
            gid: binding.gid,
        });
        // All that can fail comes first. That includes the room for `stop`'s results.
        let mut ready = KVec::with_capacity(stopped.len(), GFP_KERNEL)?;
        self.running.reserve(stopped.len(), GFP_KERNEL)?;
        self.stopped.reserve(stopped.len(), GFP_KERNEL)?;
        for ((channel, parts), sender) in stopped.into_iter().enumerate().zip(&mut own.senders) {
            *sender = Qpn::new(parts.0.number());
            ready.push(self.bring_up(channel, parts, binding)?, GFP_KERNEL)?;
        }

        let (wire, mut ready) = (&self.wire, ready.into_iter());
        for (channel, polling) in self.channels.iter().zip(&mut self.pollers) {
            let Some((running, ends, adaptive)) = ready.next() else {
                channel.queue.with_state(|it| it.retire(wire, &channel.queue));
                continue;
            };
            let interrupts = Interrupts {
                sent: ends.reaper.interrupt(),
                received: (channel.index == 0).then(|| ends.receiver.interrupt()),
            };
            let poller = Poller {
                reaper: ends.reaper,
                datagrams: ReceiveManager::new(ends.receiver, wire.clone(), channel.index, own),
                adaptive,
                trims_left: 0,
                channel: channel.index,
                channels: self.channels.clone(),
            };
            let scheduler = polling.handle();
            channel
                .queue
                .with_state(|it| it.start(wire, &channel.queue, ends.sender, scheduler));
            polling.start(rtnl, poller, interrupts);
            let _reserved = self.running.push_within_capacity(running);
        }
        if let Err(error) = self.follow_pacing() {
            (self.wire).warn(format_args!("cannot moderate interrupts: {error:?}"));
        }
        Ok(())
    }

    /// The first half of the reset: shut, ERR, drain, RESET.
    fn wind_down(&mut self, rtnl: &Rtnl, index: usize, running: Running) -> Result<Parts> {
        let (wire, queue) = (&*self.wire, &self.channels.get(index).queue);
        let sender = queue.with_state(|it| it.stop(wire, queue));
        let take_back = || {
            let poller = self.pollers.get_mut(index)?.stop(rtnl)?;
            Some(Ends {
                sender: sender?,
                reaper: poller.reaper,
                receiver: poller.datagrams.into_receiver(),
            })
        };
        let (hca, mut reaped) = (&self.hca_port.hca, Reaped::default());
        let stopped = reset::stop(running.queue_pair, take_back, hca, wire, &mut reaped);
        send::account(wire, &wire.channel(index).sent, &reaped);
        stopped.map(|it| (it.queue_pair, it.ends))
    }

    pub(crate) fn stop(&mut self, rtnl: &Rtnl) -> Result {
        let mut outcome = Ok(());
        while let Some(running) = self.running.pop() {
            let stopped = self.wind_down(rtnl, self.running.len(), running);
            let kept = stopped.and_then(|parts| {
                self.stopped.reserve(1, GFP_KERNEL)?;
                Ok(self.stopped.insert_within_capacity(0, parts)?)
            });
            outcome = outcome.and(kept);
        }
        self.stopped
            .truncate(outcome.map_or(0, |()| self.sizes.channels));
        outcome
    }

    /// Keeps the first channel's QP from being destroyed for as long as the result lives.
    pub(crate) fn keep_first(&self) -> Option<Attacher> {
        Some(self.running.first()?.queue_pair.attacher())
    }

    /// Tells the adapter of the admin's choice of interrupt moderation.
    pub(crate) fn follow_pacing(&self) -> Result {
        let mut moderators = self.running.iter().flat_map(|it| &it.moderators);
        moderators.try_for_each(|moderator| moderator.follow_admin())
    }

    /// Has running queues use `qkey`, and returns the attacher of the one that receives.
    pub(crate) fn accept(&mut self, qkey: u32) -> Result<Attacher> {
        if qkey != self.qkey {
            // A send with a controlled Q_Key carries that of its queue pair.
            for running in &mut self.running {
                running.queue_pair.set_qkey(qkey)?;
            }
            self.qkey = qkey;
        }
        self.keep_first().ok_or(ENETDOWN)
    }
}
