// SPDX-License-Identifier: GPL-2.0

//! On mlx5, all interfaces of a port receive through the queues of the parent's provider.

use super::{
    interface::{
        Interface,
        Role, //
    },
    port::PortInterfaces, //
};
use crate::{
    base::clock,
    control::Control, //
};
use net::Rtnl;
use proto::{
    mtu::{
        self,
        Demand, //
    },
    time::Millis, //
};
use rdma::ipoib::netdev::Provider;

/// How soon a change of size that the provider has refused is tried again.
const RETRY: Millis = 4_000;

impl PortInterfaces {
    /// Shows `f` the parent and its provider, if children receive through that.
    fn with_shared_queues(&self, rtnl: &Rtnl, f: impl FnOnce(&Interface, &Provider)) {
        let Some(parent) = self.parent(rtnl) else {
            return;
        };
        if let Some(provider) = parent.provider().filter(|it| it.shares_queues()) {
            f(&parent, provider);
        }
    }

    /// Shrinks the receive buffers to the broadcast groups that are joined. The search ends
    /// at the first interface that needs them as they are, which is usually the parent.
    ///
    /// This takes the parent's instance lock, so no interface may be locked.
    pub(crate) fn shrink_buffers(&self, rtnl: &Rtnl) {
        self.with_shared_queues(rtnl, |parent, provider| {
            let needs_all = |demand: Demand| demand.needs_all_of(provider.lower().mtu());
            if !self.demands(rtnl).any(needs_all) {
                self.size_buffers(rtnl, parent, provider);
            }
        });
    }

    /// Makes any change of size that `interface` causes before it gets carrier, as mlx5
    /// drops what is in its queues then. An interface whose packets just fit visits no other.
    pub(crate) fn prepare_buffers(&self, rtnl: &Rtnl, interface: &Interface) {
        self.with_shared_queues(rtnl, |_, provider| {
            let Some(Demand::Group(mtu)) = interface.inspect(Control::demand) else {
                return;
            };
            let present = provider.lower().mtu();
            if mtu > present || (mtu < present && matches!(interface.role, Role::Parent)) {
                self.size_buffers(rtnl, interface, provider);
            }
        });
    }

    /// What each interface needs of the buffers, the parent's first.
    fn demands<'a>(&'a self, rtnl: &'a Rtnl) -> impl Iterator<Item = Demand> + 'a {
        (self.all(rtnl)).filter_map(|interface| interface.inspect(Control::demand))
    }

    /// Sizes the receive buffers for all interfaces. After a failure, `interface` is stepped again,
    /// which leads back here.
    fn size_buffers(&self, rtnl: &Rtnl, interface: &Interface, provider: &Provider) {
        let mtu = mtu::for_shared_buffers(provider.lower().mtu(), self.demands(rtnl));
        if let Err(error) = provider.lower().set_mtu(rtnl, mtu) {
            interface.dev.warn(format_args!(
                "cannot size the receive buffers for an MTU of {mtu}: {error:?}"
            ));
            interface.with_control(rtnl, |control, _| {
                control.step_at(clock::time().after(RETRY))
            });
        }
    }
}
