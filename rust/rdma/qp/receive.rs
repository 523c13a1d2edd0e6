// SPDX-License-Identifier: GPL-2.0

//! Receiving: posting buffers, to a queue pair's own queue or a shared one, and
//! taking them back.

use super::{
    buffers::{
        Buffers,
        Layout,
        Stock, //
    },
    frame::Frame,
    inner::{
        Interrupt,
        Shared,
        POLL_BATCH, //
    },
    objects::{
        Hardware,
        Side, //
    },
    srq::SharedQueue,
};
use core::ops::RangeInclusive;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use support::shutter::{
    Permit,
    Refused, //
};

/// How a receive ended.
pub enum Arrival<'a> {
    /// With a message.
    Frame(Frame<'a>),
    /// With one that ends within its header.
    Short,
    /// With an error, or the completion fits no posted buffer.
    Error,
    /// The queue pair is in ERR.
    Flushed,
}

/// Where a queue pair's receive buffers come from.
pub(super) enum Supply {
    /// It has them from [`Receiver::stock`] until the next reset.
    Own(Layout, Option<Stock>),
    Shared(SharedQueue),
}

impl Supply {
    /// The most completions that can be waiting.
    pub(super) fn depth(&self) -> u32 {
        match self {
            Self::Own(layout, _) => layout.depth,
            Self::Shared(queue) => queue.depth(),
        }
    }

    /// For a shared queue, `f` runs under a spinlock.
    #[inline]
    fn with_stock<R>(&mut self, f: impl FnOnce(&mut Stock) -> R) -> Option<R> {
        let mut guard;
        let stock = match self {
            Self::Own(_, stock) => stock,
            Self::Shared(queue) => {
                guard = queue.lock();
                &mut *guard
            }
        };
        stock.as_mut().map(f)
    }
}

pub(super) struct ReceiveRing {
    pub(super) supply: Supply,
    completions: KVVec<bindings::ib_wc>,
    /// The fewest buffers that must be posted before the QP next enters RTR.
    ///
    /// rdmavt caches the number of posted receives, and keeps that through ERR and RESET.
    /// Until it has counted down, it takes entries without looking whether they were posted,
    /// and would write to buffers that have been freed. The count is at most the number of
    /// buffers that were in use, so that many are posted again.
    floor: u32,
}

impl ReceiveRing {
    pub(super) fn new(supply: Supply) -> Result<Self> {
        Ok(Self {
            supply,
            completions: KVVec::from_elem(Default::default(), POLL_BATCH, GFP_KERNEL)?,
            floor: 0,
        })
    }

    /// Takes a batch of at most `most` completions, and returns how many there were.
    #[inline]
    fn poll(
        &mut self,
        hardware: &Hardware,
        most: usize,
        mut handle: impl FnMut(Arrival<'_>),
    ) -> usize {
        let room = self.completions.get_mut(..most).unwrap_or_default();
        let completions = hardware.poll(Side::Receive, room);
        self.supply.with_stock(|stock| {
            for completion in completions {
                handle(match (stock.claim(completion), completion.status) {
                    (Some(buffer), bindings::ib_wc_status_IB_WC_SUCCESS) => {
                        // SAFETY: This is the buffer's completion.
                        unsafe { Frame::new(buffer, completion) }
                            .map_or(Arrival::Short, Arrival::Frame)
                    }
                    (Some(_), bindings::ib_wc_status_IB_WC_WR_FLUSH_ERR) => Arrival::Flushed,
                    _ => Arrival::Error,
                });
            }
        });
        completions.len()
    }

    /// Whether the queue pair has no buffer.
    pub(super) fn is_empty(&self, hardware: &Hardware) -> bool {
        match &self.supply {
            Supply::Own(_, stock) => stock.as_ref().is_none_or(|it| it.posted() == 0),
            Supply::Shared(_) => !hardware.takes_buffers(),
        }
    }

    /// Takes back the buffers that have completed, whatever is in them. Returns
    /// whether those were the last.
    pub(super) fn discard_completions(&mut self, hardware: &Hardware) -> bool {
        // Once a queue pair has said that it takes no more from a shared queue,
        // all that it did take are in its completion queue. So ask first.
        let was_finished = !hardware.takes_buffers();
        // No more can be waiting, however many the adapter makes up.
        for _ in 0..=self.supply.depth() as usize / POLL_BATCH {
            if self.poll(hardware, POLL_BATCH, |_| {}) < POLL_BATCH {
                break;
            }
        }
        match &self.supply {
            Supply::Own(..) => self.is_empty(hardware),
            Supply::Shared(queue) => {
                // Any that are refused stay idle, for the next post.
                let _ = queue.post_idle();
                was_finished
            }
        }
    }

    /// Frees the queue pair's own buffers.
    ///
    /// # Safety
    ///
    /// The adapter must have none: the ring is empty, or the queue pair is in
    /// RESET or gone.
    pub(super) unsafe fn release(&mut self, hardware: &Hardware) {
        if let Supply::Own(_, stock) = &mut self.supply {
            let has_floor = hardware.domain.device().has_software_verbs();
            if let Some(stock) = stock.take().filter(|_| has_floor) {
                self.floor = stock.buffers().in_use as u32;
            }
        }
    }

    /// Leaks the queue pair's own buffers, still mapped.
    pub(super) fn abandon(&mut self) {
        if let Supply::Own(_, stock) = &mut self.supply {
            Stock::abandon(stock.take());
        }
    }
}

/// The part of a queue pair that receives: the only user of its receive ring.
pub struct Receiver(pub(super) Arc<Shared>);

impl Receiver {
    #[inline]
    fn parts(&mut self) -> (&Shared, &mut ReceiveRing) {
        // SAFETY: Only the receiver uses the ring, and it is borrowed mutably.
        (&self.0, unsafe { &mut *self.0.receive_ring.get() })
    }

    /// Allocates the least of `buffers`, and room to [grow](Self::grow) to the most, as far
    /// as they fit, unless the queue is a shared one. They last until the next reset, and are
    /// listed as those of `owner`. Sleeps.
    ///
    /// On rdmavt, a queue that had more before the reset starts with as many again, and
    /// shrinks as messages arrive.
    pub fn stock(&mut self, owner: &net::Device, buffers: RangeInclusive<u32>) -> Result {
        let (shared, ring) = self.parts();
        if let Supply::Own(layout, stock @ None) = &mut ring.supply {
            let layout = layout.limited_to(*buffers.end());
            let least = layout.depth.min(*buffers.start()).max(ring.floor);
            *stock = Some(Stock::new(&shared.hardware.domain, layout, least, owner)?);
        }
        Ok(())
    }

    /// Whether enough buffers are posted for the QP to enter RTR.
    pub(super) fn is_ready(&mut self) -> bool {
        let ring = self.parts().1;
        let posted = ring.supply.with_stock(|stock| stock.posted());
        posted.unwrap_or(0) >= ring.floor as usize
    }

    /// How many buffers the queue has.
    #[inline]
    pub fn buffers(&mut self) -> Buffers {
        let supply = &mut self.parts().1.supply;
        supply.with_stock(|it| it.buffers()).unwrap_or_default()
    }

    /// Adds idle buffers until there are `wanted`, as far as memory is ample. Does not sleep.
    pub fn grow(&mut self, wanted: usize) {
        self.parts().1.supply.with_stock(|it| it.grow(wanted));
    }

    /// Frees up to `most` pages that a burst has left over. Returns whether there may be more.
    pub fn trim(&mut self, most: usize) -> bool {
        self.parts().1.supply.with_stock(|stock| stock.trim(most)) == Some(true)
    }

    /// Shows `handle`, which must not sleep, a batch of at most `most` completions.
    /// Returns how many there were, and whether there may be more.
    #[inline]
    pub fn poll(&mut self, most: usize, handle: impl FnMut(Arrival<'_>)) -> (usize, bool) {
        let (shared, ring) = self.parts();
        let most = most.min(POLL_BATCH);
        let taken = ring.poll(&shared.hardware, most, handle);
        (taken, taken == most)
    }

    /// Passes the receive shutter, which is shut in RESET.
    #[inline]
    pub fn enter(&mut self) -> Result<ReceivePermit<'_>, Refused> {
        let (shared, ring) = self.parts();
        Ok(ReceivePermit {
            _permit: shared.receive_shutter.enter()?,
            qp: shared.hardware.qp(),
            supply: &mut ring.supply,
        })
    }

    /// The interrupt that announces completions.
    pub fn interrupt(&self) -> Interrupt {
        Interrupt {
            shared: self.0.clone(),
            side: Side::Receive,
        }
    }

    /// Asks for one interrupt. Returns whether completions are waiting already.
    #[inline]
    pub fn arm(&self) -> bool {
        self.0.hardware.arm(Side::Receive)
    }
}

/// Leave to post one chain of receives. It borrows the [`Receiver`].
pub struct ReceivePermit<'a> {
    supply: &'a mut Supply,
    qp: *mut bindings::ib_qp,
    _permit: Permit<'a>,
}

impl ReceivePermit<'_> {
    /// Posts all idle buffers with one call. Any that are refused stay idle.
    #[inline]
    pub fn post(self) -> Result {
        match self.supply {
            Supply::Own(_, None) => Ok(()),
            // SAFETY: By the permit the queue pair is not in RESET. Its ring keeps
            // the stock for as long as it may use the buffers.
            Supply::Own(_, Some(stock)) => unsafe {
                stock.post(|first, refused| bindings::ib_post_recv(self.qp, first, refused))
            },
            Supply::Shared(queue) => queue.post_idle(),
        }
    }
}
