// SPDX-License-Identifier: GPL-2.0

//! Children: further interfaces on a port, each in a partition of its own choosing.

use super::interface::{
    Interface,
    Options,
    Role, //
};
use crate::control::resources::Guid;
use kernel::{
    prelude::*,
    str::CString,
    sync::atomic::{
        AtomicFlag,
        Relaxed, //
    },
};
use net::{
    Rtnl,
    Unregistered, //
};
use proto::address::{
    LinkAddress,
    Pkey, //
};
use rdma::ipoib::netdev::Provider;

/// What the port's workers are to do to a child. It is used under RTNL.
///
/// A parent cannot open or close another device from within its own callbacks, and a sysfs handler
/// cannot unregister one.
pub(crate) struct ChildRequests {
    open: AtomicFlag,
    close: AtomicFlag,
    delete: AtomicFlag,
}

impl ChildRequests {
    pub(crate) fn new() -> Self {
        Self {
            open: AtomicFlag::new(false),
            close: AtomicFlag::new(false),
            delete: AtomicFlag::new(false),
        }
    }

    fn set_up(&self, up: Option<bool>) {
        self.open.store(up == Some(true), Relaxed);
        self.close.store(up == Some(false), Relaxed);
    }
}

/// The parent's name, cut to leave room, a dot, and the key as it was given.
fn child_name(parent: &[u8], pkey: Pkey) -> Result<KVec<u8>> {
    let suffix = CString::try_from_fmt(fmt!(".{:04x}", pkey.get()))?;
    let mut name = KVec::new();
    name.extend_from_slice(parent.get(..10).unwrap_or(parent), GFP_KERNEL)?;
    name.extend_from_slice(suffix.to_bytes_with_nul(), GFP_KERNEL)?;
    Ok(name)
}

impl Interface {
    /// Has a parent's children go up or down with it. For a child, which has just gone up or down
    /// by itself, cancels any such request.
    pub(crate) fn lead_children(&self, rtnl: &Rtnl, up: bool) {
        if matches!(self.role, Role::Parent) {
            for interface in self.interfaces.all(rtnl) {
                interface.requests.set_up(Some(up));
                interface.dev.schedule.request_visit();
            }
        }
        self.requests.set_up(None);
    }

    pub(crate) fn follow_parent(&self, rtnl: &Rtnl) {
        let open = self.requests.open.xchg(false, Relaxed);
        if open || self.requests.close.xchg(false, Relaxed) {
            if let Err(error) = self.dev.netdev.request_up(rtnl, open) {
                self.dev
                    .warn(format_args!("cannot follow the parent: {error:?}"));
            }
        }
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.requests.delete.load(Relaxed)
    }

    /// The key that `create_child` was given, if that made this interface.
    fn sysfs_pkey(&self) -> Option<Pkey> {
        match self.role {
            Role::Child {
                pkey,
                through_sysfs: true,
            } => Some(pkey),
            _ => None,
        }
    }

    /// Registers `device` as a child of this parent, whose GUID it gets unless it
    /// was given an address with another that the port has.
    pub(crate) fn add_child(
        &self,
        rtnl: &Rtnl,
        mut device: Unregistered<'_, Self>,
        role: Role,
        options: Options,
    ) -> Result {
        let given = device.device().address(rtnl);
        let given = given
            .first_chunk()
            .map(|it| LinkAddress::from_bytes(it).gid.guid());
        let given = given.filter(|&value| value != 0).map(|value| Guid {
            value,
            is_required: false,
        });
        let guid = given.or(self.chosen_guid(rtnl));
        let options = Options { guid, ..options };
        device.set_link(rtnl, &self.dev.netdev)?;
        let follow_parent = |_| Provider::new(&mut device, self.port());
        let provider = self.provider().map(follow_parent).transpose()?;
        Self::register(rtnl, device, provider, &self.interfaces, role, options)
    }

    pub(crate) fn create_child(&self, rtnl: &Rtnl, pkey: Pkey) -> Result {
        for interface in self.interfaces.all(rtnl) {
            if interface.is_deleting() {
                // A child that is being deleted may have the name or the key, so the write is
                // restarted.
                return Err(ERESTARTNOINTR);
            }
            let is_rival =
                matches!(interface.role, Role::Parent) || interface.sysfs_pkey().is_some();
            if is_rival && interface.pkey() == pkey.get() {
                return Err(ENOTUNIQ);
            }
        }
        let name = child_name(self.dev.netdev.name().as_bytes(), pkey)?;
        let name = CStr::from_bytes_with_nul(&name).map_err(|_| EINVAL)?;
        let size = self.provider().map(|it| it.lower().alloc_size());
        let device = Unregistered::with_size(name, size)?;
        let role = Role::Child {
            pkey,
            through_sysfs: true,
        };
        self.add_child(rtnl, device, role, Options::default())
    }

    /// Deletes a child that sysfs made, by the key that made it or the one that its `pkey` file
    /// shows. Returns before the child is gone.
    pub(crate) fn delete_child(&self, rtnl: &Rtnl, value: u16) -> Result {
        let find = |matches: &dyn Fn(Pkey) -> bool| {
            (self.interfaces.all(rtnl)).find(|interface| {
                !interface.is_deleting() && interface.sysfs_pkey().is_some_and(matches)
            })
        };
        let child = find(&|pkey| pkey.get() == value)
            .or_else(|| find(&|pkey| pkey.full_member().get() == value));
        child.ok_or(ENODEV)?.requests.delete.store(true, Relaxed);
        self.interfaces.delete_waker.wake();
        Ok(())
    }
}
