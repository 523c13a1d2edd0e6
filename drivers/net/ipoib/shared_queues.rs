// SPDX-License-Identifier: GPL-2.0

//! On mlx5, all interfaces of a port receive through the queues of the parent's provider.

use crate::{
    control::Control,
    family::Family,
    interface::{
        Interface,
        Role, //
    },
};
use net::Rtnl;
use proto::mtu::{
    self,
    Demand, //
};
use rdma::netdev::Provider;

impl Family {
    /// Shows `f` the parent and its provider, if children receive through that.
    fn with_shared_queues(&self, rtnl: &Rtnl, f: impl FnOnce(&Interface, &Provider)) {
        let Some(parent) = self.parent(rtnl) else {
            return;
        };
        if let Some(provider) = parent.wire.provider().filter(|it| it.shares_queues()) {
            f(&parent, provider);
        }
    }

    /// Sizes the receive buffers by the broadcast groups that are joined.
    ///
    /// This takes the parent's instance lock, so no interface may be locked.
    pub(crate) fn size_buffers(&self, rtnl: &Rtnl) {
        self.with_shared_queues(rtnl, |parent, provider| {
            let demands = (self.members(rtnl)).filter_map(|it| it.inspect(Control::demand));
            let mtu = mtu::for_shared_buffers(provider.lower().mtu(), demands);
            if let Err(error) = provider.lower().set_mtu(rtnl, mtu) {
                parent.wire.warn(format_args!(
                    "cannot size the receive buffers for an MTU of {mtu}: {error:?}"
                ));
            }
        });
    }

    /// Makes any change of size that `member` causes before it gets carrier, as mlx5
    /// drops what is in its queues then. A child whose packets fit visits no other member.
    pub(crate) fn prepare_buffers(&self, rtnl: &Rtnl, member: &Interface) {
        self.with_shared_queues(rtnl, |_, provider| {
            let Some(Demand::Group(mtu)) = member.inspect(Control::demand) else {
                return;
            };
            if matches!(member.role, Role::Parent) || mtu > provider.lower().mtu() {
                self.size_buffers(rtnl);
            }
        });
    }
}
