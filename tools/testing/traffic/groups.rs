// SPDX-License-Identifier: GPL-2.0

//! Membership of many IPv4 multicast groups.

use std::{
    net::{
        Ipv4Addr,
        UdpSocket, //
    },
    thread, //
};

use crate::{
    options::Options,
    sys,
    Result, //
};

/// The default of `net.ipv4.igmp_max_memberships`.
const GROUPS_PER_SOCKET: usize = 20;

pub(crate) fn join(options: &Options) -> Result {
    let first = options.text("address")?.parse::<Ipv4Addr>()?.to_bits();
    let local = options.text("local")?.parse()?;
    let count = options.number("count")?;
    sys::enter_namespace(options.text("from")?)?;

    let mut sockets = Vec::new();
    for index in 0..count {
        if index % GROUPS_PER_SOCKET == 0 {
            sockets.push(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?);
        }
        let group = first
            .checked_add(index.try_into()?)
            .ok_or("too many groups")?;
        sockets[index / GROUPS_PER_SOCKET].join_multicast_v4(&group.into(), &local)?;
    }
    loop {
        thread::park();
    }
}
