// SPDX-License-Identifier: GPL-2.0

//! ICMP errors for packets that are larger than the path MTU.
//!
//! An error may leave through the very device that refused the packet, so it cannot be
//! sent under a transmit lock. The packets wait here for a task to answer them.
//!
//! The task looks each packet's route up again. To keep the route with the packet
//! (`netif_keep_dst`), every packet would have to count a reference to it, in memory that all CPUs
//! share.

use super::{
    DropReason,
    Fifo,
    SkBuff, //
};
use crate::Device;
use ffi_bindings as bindings;
use kernel::prelude::*;

/// A list of `struct sk_buff` whose senders are owed an ICMP error, each with the MTU to report.
///
/// C header: [`include/net/icmp.h`](srctree/include/net/icmp.h)
///
/// # Invariants
///
/// Each packet has its MTU in the last word of its control block.
#[derive(Default)]
pub struct TooBig(Fifo);

/// The last word of the control block, which belongs to the packet's owner.
fn mtu_slot(skb: &SkBuff) -> *mut u32 {
    // SAFETY: The packet is valid, and this only computes an address within it.
    unsafe { (&raw mut (*skb.as_raw()).cb).add(1).cast::<u32>().sub(1) }
}

impl TooBig {
    /// The memory that the packets take up.
    pub fn true_size(&self) -> usize {
        self.0.true_size()
    }

    /// Adds a packet whose sender is to keep to `mtu`.
    pub fn push(&mut self, skb: SkBuff, mtu: u32) {
        // SAFETY: We own the packet, whose control block is aligned and shared with no clone.
        unsafe { mtu_slot(&skb).write(mtu) };
        self.0.push(skb);
    }

    /// Sends the errors as from `device`, unless that is gone, and drops the packets. Sleeps.
    pub fn send_errors(mut self, device: &Device) {
        while let Some(skb) = self.0.pop() {
            kernel::task::might_sleep();
            // SAFETY: By the type invariants, the slot is filled. `unless_gone` holds the RCU read
            // lock and has found the device registered. Bottom halves are disabled around
            // `send_error`.
            device.unless_gone(|| unsafe {
                let mtu = mtu_slot(&skb).read();
                bindings::local_bh_disable();
                send_error(&skb, device, mtu);
                bindings::local_bh_enable();
            });
            skb.discard(DropReason::TooBig);
        }
    }
}

/// # Safety
///
/// `device` must have been found registered in this RCU read section. Bottom halves must be
/// off, interrupts on, and nothing may borrow the packet's bytes.
unsafe fn send_error(skb: &SkBuff, device: &Device, mtu: u32) {
    const IPV4_HEADER: u32 = 20;
    const IPV6_HEADER: u32 = 40;

    let (skb, dev) = (skb.as_raw(), device.as_raw());
    // SAFETY: An `SkBuff` does not count its reference to its device, which ICMP reads and which is
    // therefore replaced. The core sets the network header of each packet that it queues, and the
    // IP header is pulled before it is read. By the safety requirements, RCU is read-locked, which
    // keeps the master, and bottom halves are off.
    unsafe {
        let links = &mut (*skb).__bindgen_anon_1.__bindgen_anon_1;
        links.__bindgen_anon_1.dev = dev.cast();
        // The routes through a member of a bond or a VRF are those of its master.
        let master = bindings::netdev_master_upper_dev_get_rcu(dev);
        let routed = if master.is_null() { dev } else { master };
        match u16::from_be((*skb).__bindgen_anon_4.headers.as_ref().protocol).into() {
            bindings::ETH_P_IP if bindings::pskb_network_may_pull(skb, IPV4_HEADER) => {
                let kind = bindings::ICMP_DEST_UNREACH as c_int;
                let code = bindings::ICMP_FRAG_NEEDED as c_int;
                bindings::skb_route_ipv4(skb, routed);
                bindings::skb_dst_update_pmtu_no_confirm(skb, mtu);
                bindings::icmp_ndo_send(skb, kind, code, mtu.to_be());
            }
            bindings::ETH_P_IPV6 if bindings::pskb_network_may_pull(skb, IPV6_HEADER) => {
                bindings::skb_route_ipv6(skb, routed);
                bindings::skb_dst_update_pmtu_no_confirm(skb, mtu);
                bindings::icmpv6_ndo_send(skb, bindings::ICMPV6_PKT_TOOBIG as u8, 0, mtu);
            }
            _ => {}
        }
    }
}
