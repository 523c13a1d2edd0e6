// SPDX-License-Identifier: GPL-2.0

//! Which port identity an interface answers to, and which interface answers to one.

use crate::{
    family::Family,
    interface::{
        Interface,
        Role, //
    },
};
use core::net::IpAddr;
use kernel::prelude::*;
use net::{
    DeviceRef,
    Rtnl, //
};
use proto::address::{
    Gid,
    LinkAddress,
    Pkey, //
};

impl Interface {
    /// Takes an address that differs from the present one only in its GUID, which
    /// is then to be that of another of the port's GIDs. Children follow a parent.
    pub(crate) fn change_address(&self, rtnl: &Rtnl, address: &[u8]) -> Result {
        const GUID: usize = LinkAddress::LEN - size_of::<u64>();

        let present = self.wire.device.address(rtnl);
        let guid = u64::from_be_bytes(*address.last_chunk().ok_or(EINVAL)?);
        if guid == 0 || address.get(..GUID) != present.get(..GUID) {
            return Err(EINVAL);
        }
        self.choose_guid(rtnl, guid);
        if matches!(self.role, Role::Parent) {
            self.family
                .members(rtnl)
                .for_each(|member| member.choose_guid(rtnl, guid));
        }
        Ok(())
    }
}

impl Family {
    /// The device through which rdma_cm accepts a connection to `gid` and
    /// `address` in the partition `pkey`.
    pub(crate) fn find_device(
        &self,
        pkey: Pkey,
        gid: Option<Gid>,
        address: Option<IpAddr>,
    ) -> Option<DeviceRef> {
        self.with_members(|members| {
            let candidates = members.filter(|member| {
                member.pkey() == pkey.full_member().get()
                    && gid.is_none_or(|gid| gid == member.wire.gid())
            });
            let mut devices = candidates.map(|member| &member.wire.device);
            match devices.clone().count() {
                1 => devices.next()?.hold_master(),
                _ => devices.find_map(|device| device.hold_owner_of(address?)),
            }
        })
    }
}
