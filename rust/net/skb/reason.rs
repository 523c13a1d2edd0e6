// SPDX-License-Identifier: GPL-2.0

//! Telling `dropwatch` and the `skb:kfree_skb` tracepoint why a packet is dropped.

use super::SkBuff;
use ffi_bindings as bindings;
use kernel::prelude::*;

/// The values of `enum skb_drop_reason` that suit a driver.
///
/// C header: [`include/net/dropreason-core.h`](srctree/include/net/dropreason-core.h)
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum DropReason {
    /// `HDR_TRUNC`: the packet is shorter than its headers.
    Truncated = bindings::skb_drop_reason_SKB_DROP_REASON_HDR_TRUNC,
    /// `UNHANDLED_PROTO`: the link does not carry the packet's protocol.
    Protocol = bindings::skb_drop_reason_SKB_DROP_REASON_UNHANDLED_PROTO,
    /// `DEV_HDR`: the link-layer header is invalid.
    Header = bindings::skb_drop_reason_SKB_DROP_REASON_DEV_HDR,
    /// `PKT_TOO_BIG`: the packet exceeds the path MTU.
    TooBig = bindings::skb_drop_reason_SKB_DROP_REASON_PKT_TOO_BIG,
    /// `NEIGH_FAILED`: the destination could not be resolved.
    Unresolved = bindings::skb_drop_reason_SKB_DROP_REASON_NEIGH_FAILED,
    /// `NEIGH_QUEUEFULL`: too many packets are waiting for resolution.
    TooManyWaiting = bindings::skb_drop_reason_SKB_DROP_REASON_NEIGH_QUEUEFULL,
    /// `FULL_RING`: the TX ring is full.
    QueueFull = bindings::skb_drop_reason_SKB_DROP_REASON_FULL_RING,
    /// `DEV_READY`: the device cannot send at present.
    NotReady = bindings::skb_drop_reason_SKB_DROP_REASON_DEV_READY,
    /// `SKB_GSO_SEG`: the packet cannot be segmented or checksummed as it asks.
    Offload = bindings::skb_drop_reason_SKB_DROP_REASON_SKB_GSO_SEG,
    /// `NOMEM`: memory is short.
    NoMemory = bindings::skb_drop_reason_SKB_DROP_REASON_NOMEM,
}

impl SkBuff {
    /// Has `work` get the packet ready for an adapter. If `work` fails, the packet is dropped: as
    /// `NoMemory` for `ENOMEM`, and else as `Offload`.
    #[inline(always)]
    pub fn prepare<R>(mut self, work: impl FnOnce(&mut Self) -> Result<R>) -> Result<(Self, R)> {
        match work(&mut self) {
            Ok(result) => Ok((self, result)),
            Err(error) => {
                self.discard_for(error);
                Err(error)
            }
        }
    }

    #[cold]
    fn discard_for(self, error: Error) {
        self.discard(match error {
            ENOMEM => DropReason::NoMemory,
            _ => DropReason::Offload,
        });
    }

    /// Drops the packet. Works in any context.
    pub fn discard(self, reason: DropReason) {
        // SAFETY: We own the packet, and each value is one of the kernel's reasons.
        unsafe { bindings::dev_kfree_skb_any_reason(self.into_raw(), reason as u32) };
    }
}
