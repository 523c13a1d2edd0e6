// SPDX-License-Identifier: GPL-2.0

//! The queues that the state machine starts and stops: our UD QPs, the provider's queues, or both.
//!
//! On Omni-Path the provider needs a UD QP of ours, which receives multicast. That QP starts before
//! the provider, and stops after it.

pub(crate) mod channel;
mod dim;
pub(crate) mod enhanced;
mod poll;
pub(crate) mod tx;
pub(crate) mod ud;

use crate::base::{
    hca::Hca,
    port::HcaPort,
    stats::Counter, //
};
use channel::Channels;
use core::fmt;
use kernel::prelude::*;
use net::{
    napi::{
        Handle,
        Napi, //
    },
    Rtnl,
};
use poll::ConnectionPoller;
use proto::{
    address::{
        LinkAddress,
        Qpn, //
    },
    mtu,
    port::{
        Binding,
        EventSet, //
    },
};
use rdma::{
    ipoib::netdev::Provider,
    qp::Attacher, //
};
use support::{
    loan::Loan,
    work::Worker, //
};
use ud::UdQueues;

/// An interface's queues. They must be stopped before this is dropped.
pub(crate) struct DataPath {
    _too_big_worker: Worker,
    /// Keeps our QP while hfi1 could not be closed. Destroying it would wait for hfi1's reference.
    kept_qp: Option<Attacher>,
    own: Option<UdQueues>,
    /// The NAPI instances of the last channels, which have no UD QP. They are made for the first
    /// connections, and run while the provider does.
    connection_pollers: KVec<Napi<ConnectionPoller>>,
    is_running: bool,
    hca: Loan<Hca>,
    channels: Loan<Channels>,
}

impl DataPath {
    pub(crate) fn new(
        hca_port: &Loan<HcaPort>,
        channels: &Loan<Channels>,
        max_datagram: u32,
    ) -> Result<Self> {
        let dev = &channels.dev;
        let needs_own = (channels.provider.as_ref()).is_none_or(Provider::needs_qp);
        if let Some(provider) = &channels.provider {
            provider.set_group_mtu(mtu::for_datagram(max_datagram));
        }
        let sending = dev.clone();
        Ok(Self {
            _too_big_worker: Worker::start(&dev.too_big_worker, move || {
                sending.send_too_big_errors()
            })?,
            kept_qp: None,
            own: (needs_own.then(|| UdQueues::new(hca_port, channels, max_datagram)))
                .transpose()?,
            connection_pollers: KVec::new(),
            is_running: false,
            hca: hca_port.hca.clone(),
            channels: channels.clone(),
        })
    }

    /// Our UD QPs, if they carry the interface's traffic.
    pub(crate) fn basic(&mut self) -> Result<&mut UdQueues> {
        let is_basic = self.channels.provider.is_none();
        self.own.as_mut().filter(|_| is_basic).ok_or(EOPNOTSUPP)
    }

    /// Whether the link address is that of a UD QP of ours, as on all adapters but mlx5 in enhanced
    /// mode.
    pub(crate) fn has_own_qp(&self) -> bool {
        self.own.is_some()
    }

    /// A handle to the NAPI instance that polls each channel's connections.
    pub(crate) fn connection_pollers(&mut self, rtnl: &Rtnl) -> Result<KVec<Handle>> {
        let (dev, mut handles) = (&self.channels.dev, KVec::new());
        for handle in self.own.iter().flat_map(UdQueues::napi_handles) {
            handles.push(handle, GFP_KERNEL)?;
        }
        if self.connection_pollers.is_empty() {
            let mut pollers = KVec::new();
            for _ in handles.len()..dev.max_channels() {
                pollers.push(Napi::without_queues(&dev.netdev)?, GFP_KERNEL)?;
            }
            self.connection_pollers = pollers;
            self.run_connection_pollers(rtnl, self.is_running);
        }
        for poller in &self.connection_pollers {
            handles.push(poller.handle(), GFP_KERNEL)?;
        }
        Ok(handles)
    }

    fn run_connection_pollers(&mut self, rtnl: &Rtnl, run: bool) {
        self.is_running = run;
        let first = self.channels.dev.max_channels() - self.connection_pollers.len();
        for (channel, napi) in (first..).zip(&mut self.connection_pollers) {
            let channels = self.channels.clone();
            match run {
                true => napi.start(rtnl, ConnectionPoller { channel, channels }, ()),
                false => drop(napi.stop(rtnl)),
            }
        }
    }

    /// Whether the queues can send a packet that has page fragments.
    pub(crate) fn can_gather(&mut self) -> bool {
        self.basic().map_or(true, |queues| queues.can_gather())
    }

    /// The QPN for the link address. mlx5 has put that of its own QP there.
    pub(crate) fn qpn(&self, rtnl: &Rtnl) -> Qpn {
        let shown = || {
            let address = self.channels.dev.netdev.address(rtnl);
            (address.first_chunk()).map_or(Qpn::new(0), |it| LinkAddress::from_bytes(it).qpn)
        };
        self.own.as_ref().map_or_else(shown, UdQueues::qpn)
    }

    pub(crate) fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        if self.channels.provider.is_some() {
            writeln!(out, "the adapter's driver owns the queues; see ethtool -S")?;
        }
        self.own.iter().try_for_each(|queues| queues.describe(out))
    }

    pub(crate) fn create(&mut self) -> Result {
        self.own.as_mut().map_or(Ok(()), UdQueues::create)
    }

    pub(crate) fn destroy(&mut self) {
        self.own.iter_mut().for_each(UdQueues::destroy);
    }

    /// Starts our QPs, and then the provider. After a failure our QPs are destroyed.
    pub(crate) fn start(&mut self, rtnl: &Rtnl, binding: Binding) -> Result {
        // A fault of the queues before their reset says nothing about them now.
        let faults = EventSet::QUEUE_FAULT.and(EventSet::STALLED);
        self.channels.dev.events.withdraw(faults);
        if let Some(queues) = &mut self.own {
            queues.start(rtnl, binding)?;
        }
        let Some(provider) = &self.channels.provider else {
            return Ok(());
        };
        let opened = provider.open(rtnl, binding.partition.index, self.hca.drain_deadline());
        if opened == Err(EBUSY) {
            self.hca.drain_overdue();
        }
        match (opened, &mut self.own) {
            (Ok(()), _) => self.kept_qp = None,
            (Err(_), Some(queues)) => {
                let _gone_either_way = queues.stop(rtnl);
                queues.destroy();
            }
            (Err(_), None) => {}
        }
        self.run_connection_pollers(rtnl, opened.is_ok());
        opened
    }

    /// Stops the provider, and then resets our QPs. The reset is counted as `cause`.
    pub(crate) fn stop(&mut self, rtnl: &Rtnl, cause: Counter) -> Result {
        self.run_connection_pollers(rtnl, false);
        let close = |provider: &Provider| provider.close(rtnl, self.hca.drain_deadline());
        if let Some(Err(_)) = self.channels.provider.as_ref().map(close) {
            self.hca.drain_overdue();
            self.channels.dev.warn(format_args!(
                "the adapter has not finished its sends; leaving its queues open"
            ));
            self.kept_qp = self.own.as_ref().and_then(UdQueues::first_qp_attacher);
        }
        let stopped = self.own.as_mut().map_or(Ok(()), |it| it.stop(rtnl));
        stopped.inspect(|()| self.channels.dev.counters.count(cause))
    }

    /// Gives running queues the broadcast group's Q_Key and MTU. Returns the means to attach them
    /// to multicast groups.
    pub(crate) fn follow_broadcast_group(
        &mut self,
        qkey: u32,
        max_datagram: u32,
    ) -> Result<Attacher> {
        let own = self
            .own
            .as_mut()
            .map(|it| it.apply_qkey(qkey))
            .transpose()?;
        let Some(provider) = &self.channels.provider else {
            return own.ok_or(ENETDOWN);
        };
        if let Some(fixed) = provider.fixed_qkey().filter(|&fixed| fixed != qkey) {
            self.channels.dev.warn(format_args!(
                "the adapter receives only with the Q_Key {fixed:#x}, and the partition has \
                 {qkey:#x}; change that, or load the driver with ipoib_enhanced=0"
            ));
        }
        provider.set_group_mtu(mtu::for_datagram(max_datagram));
        Ok(provider.attacher(own))
    }
}
