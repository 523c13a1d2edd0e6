// SPDX-License-Identifier: GPL-2.0

//! An interface's UD QPs, one for each channel: making, starting and stopping them.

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
    dev_state::DevState,
    qp::{
        recv::{
            OwnAddress,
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
    frame, limits,
    port::{
        Binding,
        EventSet, //
    },
};
use rdma::qp::{
    state,
    Attacher,
    Config,
    QpParts,
    QueuePair,
    Reaped,
    RecvLayout,
    Transport, //
};
use support::loan::Loan;

/// The handler of one UD QP's completion interrupts and asynchronous events. It runs in interrupts,
/// so it leaves the work to NAPI and to the port's worker.
struct QpEvents {
    napi: Handle,
    dev: Loan<DevState>,
}

impl rdma::qp::Events for QpEvents {
    fn sent(&self) {
        self.napi.schedule();
    }

    fn received(&self) {
        self.napi.schedule();
    }

    fn qp_failed(&self) {
        self.dev.raise(EventSet::QUEUE_FAULT);
    }

    fn cq_failed(&self) {
        // The carrier goes at once: the port's worker may be busy, and a bond should not wait.
        self.dev.netdev.drop_carrier();
        self.dev.raise(EventSet::QUEUES_BROKEN);
    }
}

/// How many channels run, and how much of each QP's capacity they use.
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

    /// The depths with which UD QPs on `device` are created.
    pub(crate) fn capacity(device: &rdma::Device) -> Rings {
        let fitting = device.max_depth().checked_ilog2().unwrap_or(0);
        let usual = limits::QUEUE_CAPACITY.min(1 << fitting);
        let Rings { receive, send } = Self::of_parameters();
        Rings {
            receive: receive.max(usual),
            send: send.max(usual),
        }
    }
}

type StoppedQp = (QueuePair<state::Reset>, QpParts);

/// A UD QP in RTS. The transmitter owns its `Sender`; NAPI owns its `Reaper` and `Receiver`.
struct Running {
    qp: QueuePair<state::ReadyToSend>,
    moderators: [Arc<Moderator>; 2],
}

/// The UD QPs of an interface, which must be stopped before this is dropped. A QP whose state
/// transition fails is destroyed.
pub(crate) struct UdQueues {
    /// The QPs of the first channels; `stopped` has those of the rest. Both are dropped before
    /// `pollers`, which their interrupts schedule.
    running: KVec<Running>,
    stopped: KVec<StoppedQp>,
    pollers: KVec<Napi<Poller>>,
    sizes: Sizes,
    max_datagram: u32,
    /// The number of the first channel's latest QP.
    qpn: Qpn,
    /// The Q_Key of the latest broadcast group, which outlasts a reset.
    qkey: u32,
    hca_port: Loan<HcaPort>,
    channels: Loan<Channels>,
    dev: Loan<DevState>,
}

impl UdQueues {
    pub(crate) fn new(
        hca_port: &Loan<HcaPort>,
        channels: &Loan<Channels>,
        max_datagram: u32,
    ) -> Result<Self> {
        let dev = &channels.dev;
        // A provider needs only one QP of ours.
        let count = channels.provider.as_ref().map_or(dev.max_channels(), |_| 1);
        let mut pollers = KVec::with_capacity(count, GFP_KERNEL)?;
        for index in 0..count {
            pollers.push(Napi::new(&dev.netdev, index)?, GFP_KERNEL)?;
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
            dev: dev.clone(),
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
        (self.stopped.first()).is_some_and(|(_, parts)| parts.sender.can_gather())
    }

    /// A line for each QP that is running.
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
                running.qp.number()
            )?;
            writeln!(
                out,
                " receives {receive} sends {send} room {room} backlog {backlog} {state}"
            )?;
        }
        Ok(())
    }

    /// A handle to the NAPI instance of each channel that can have a UD QP, in use or not.
    pub(crate) fn napi_handles(&self) -> impl Iterator<Item = Handle> + '_ {
        self.pollers.iter().map(Napi::handle)
    }

    fn create_qp(&self, channel: usize) -> Result<StoppedQp> {
        let capacity = Sizes::capacity(self.hca_port.port.device());
        let layout = RecvLayout {
            depth: if channel == 0 { capacity.receive } else { 1 },
            max_message: self.max_datagram as usize,
            header_len: frame::HEADER_LEN,
        };
        let (send_depth, transport) = match self.channels.provider {
            Some(_) => (self.sizes.rings.send, Transport::UdForProvider(layout)),
            None => (capacity.send, Transport::Ud(layout)),
        };
        let config = Config {
            port: &self.hca_port.port,
            send_depth,
            vector: self.dev.vector(channel),
            transport,
        };
        let events = QpEvents {
            napi: self.pollers.get(channel).ok_or(EINVAL)?.handle(),
            dev: self.dev.clone(),
        };
        QueuePair::new(&self.hca_port.hca.domain.handle(), &config, events)
    }

    /// Creates the QPs that the first `channels` lack. After a failure none is added.
    fn create_missing(&mut self, channels: usize) -> Result {
        let before = self.stopped.len();
        let made = (self.running.len() + before..channels)
            .try_for_each(|channel| Ok(self.stopped.push(self.create_qp(channel)?, GFP_KERNEL)?));
        let spare = channels.saturating_sub(self.running.len());
        self.stopped
            .truncate(if made.is_ok() { spare } else { before });
        made
    }

    pub(crate) fn create(&mut self) -> Result {
        // The failure of an earlier CQ says nothing about the new ones.
        self.dev.events.withdraw(EventSet::QUEUES_BROKEN);
        self.create_missing(self.sizes.channels)?;
        self.qpn = Qpn::new(self.stopped.first().ok_or(EINVAL)?.0.number());
        Ok(())
    }

    pub(crate) fn destroy(&mut self) {
        self.stopped.clear();
    }

    /// Sets what the queues next start with. A failure changes nothing.
    pub(crate) fn resize(&mut self, sizes: Sizes) -> Result {
        if self.is_running() || !self.stopped.is_empty() {
            self.create_missing(sizes.channels)?;
        }
        self.sizes = sizes;
        self.dev.use_channels(sizes.channels);
        Ok(())
    }

    /// Allocates a QP's rings and buffers, and takes it from RESET to RTS.
    fn start_qp(
        &self,
        channel: usize,
        (qp, mut parts): StoppedQp,
        binding: Binding,
    ) -> Result<(Running, QpParts, [Adaptive; 2])> {
        let dev = &self.dev;
        parts.alloc_send_ring(self.sizes.rings.send)?;
        if channel == 0 {
            let buffers = self.sizes.rings.receive;
            parts
                .receiver
                .alloc_buffers(&dev.netdev, buffers..=buffers)?;
        }
        let (receiving, sampling_receives) =
            Moderator::new(dev, Direction::Receive, parts.receiver.interrupt())?;
        let (sending, sampling_sends) =
            Moderator::new(dev, Direction::Transmit, parts.reaper.interrupt())?;
        let pkey_index = binding.partition.index;
        let running = Running {
            qp: reset::start(qp, &mut parts.receiver, pkey_index, self.qkey)?,
            moderators: [receiving, sending],
        };
        Ok((running, parts, [sampling_receives, sampling_sends]))
    }

    /// Takes every QP to RTS, and hands its parts to the transmitter and to NAPI.
    pub(crate) fn start(&mut self, rtnl: &Rtnl, binding: Binding) -> Result {
        let stopped = mem::take(&mut self.stopped);
        let mut own = OwnAddress::new(LinkAddress {
            qpn: self.qpn,
            gid: binding.gid,
        });
        // All that can fail comes first. That includes reserving the space for the results of
        // `stop`.
        let mut ready = KVec::with_capacity(stopped.len(), GFP_KERNEL)?;
        self.running.reserve(stopped.len(), GFP_KERNEL)?;
        self.stopped.reserve(stopped.len(), GFP_KERNEL)?;
        for ((channel, stopped_qp), sender) in stopped.into_iter().enumerate().zip(&mut own.senders)
        {
            *sender = Qpn::new(stopped_qp.0.number());
            ready.push(self.start_qp(channel, stopped_qp, binding)?, GFP_KERNEL)?;
        }

        let (dev, mut ready) = (&self.dev, ready.into_iter());
        for (channel, napi) in self.channels.iter().zip(&mut self.pollers) {
            let queue = &channel.queue;
            let Some((running, parts, adaptive)) = ready.next() else {
                queue.with_state(|it| it.retire(dev, queue));
                continue;
            };
            let interrupts = Interrupts {
                sent: parts.reaper.interrupt(),
                received: (channel.index == 0).then(|| parts.receiver.interrupt()),
            };
            let poller = Poller {
                reaper: parts.reaper,
                datagrams: ReceiveManager::new(parts.receiver, dev.clone(), channel.index, own),
                adaptive,
                trims_left: 0,
                channel: channel.index,
                channels: self.channels.clone(),
            };
            queue.with_state(|it| it.start(dev, queue, parts.sender, napi.handle()));
            napi.start(rtnl, poller, interrupts);
            let _reserved = self.running.push_within_capacity(running);
        }
        if let Err(error) = self.apply_coalesce() {
            (self.dev).warn(format_args!("cannot moderate interrupts: {error:?}"));
        }
        Ok(())
    }

    /// Takes a channel's QP from the transmitter and from NAPI, and through the drain to RESET.
    fn stop_channel(&mut self, rtnl: &Rtnl, index: usize, running: Running) -> Result<StoppedQp> {
        let (dev, queue) = (&*self.dev, &self.channels.get(index).queue);
        let sender = queue.with_state(|it| it.stop(dev, queue));
        let take_back = || {
            let poller = self.pollers.get_mut(index)?.stop(rtnl)?;
            Some(QpParts {
                sender: sender?,
                reaper: poller.reaper,
                receiver: poller.datagrams.into_receiver(),
            })
        };
        let (hca, mut reaped) = (&self.hca_port.hca, Reaped::default());
        let stopped = reset::stop(running.qp, take_back, hca, dev, &mut reaped);
        send::account(dev, &dev.channel(index).sent, &reaped);
        stopped.map(|it| (it.qp, it.parts))
    }

    /// Resets every QP. After a failure they are all destroyed.
    pub(crate) fn stop(&mut self, rtnl: &Rtnl) -> Result {
        let mut outcome = Ok(());
        while let Some(running) = self.running.pop() {
            let stopped = self.stop_channel(rtnl, self.running.len(), running);
            let kept = stopped.and_then(|stopped_qp| {
                self.stopped.reserve(1, GFP_KERNEL)?;
                Ok(self.stopped.insert_within_capacity(0, stopped_qp)?)
            });
            outcome = outcome.and(kept);
        }
        self.stopped
            .truncate(outcome.map_or(0, |()| self.sizes.channels));
        outcome
    }

    /// Keeps the first channel's QP from being destroyed for as long as the result lives.
    pub(crate) fn first_qp_attacher(&self) -> Option<Attacher> {
        Some(self.running.first()?.qp.attacher())
    }

    /// Tells the adapter of the admin's choice of interrupt moderation.
    pub(crate) fn apply_coalesce(&self) -> Result {
        let mut moderators = self.running.iter().flat_map(|it| &it.moderators);
        moderators.try_for_each(|moderator| moderator.follow_admin())
    }

    /// Has the running QPs use `qkey`. Returns the means to attach the first to multicast groups.
    pub(crate) fn apply_qkey(&mut self, qkey: u32) -> Result<Attacher> {
        if qkey != self.qkey {
            // If a work request's Q_Key has bit 31 set, the adapter uses that of the QP. So the QPs
            // that only send need it too.
            for running in &mut self.running {
                running.qp.set_qkey(qkey)?;
            }
            self.qkey = qkey;
        }
        self.first_qp_attacher().ok_or(ENETDOWN)
    }
}
