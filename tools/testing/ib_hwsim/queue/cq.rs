// SPDX-License-Identifier: GPL-2.0

//! A completion queue.

use crate::{
    collections::Ring,
    provider::{
        Completion,
        CqNotifier,
        Moderation,
        QpId, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// A CQE.
#[derive(Clone, Copy, Default)]
pub(crate) struct Entry {
    pub(crate) qp: QpId,
    /// The sequence number of the work request in its queue, or its slot in an SRQ.
    pub(crate) sequence: u32,
    /// The QP has been reset since this CQE was written, and no longer has the work request.
    pub(crate) outlived_reset: bool,
    pub(crate) completion: Completion,
}

// Documentation/hwsim.rst gives this size.
static_assert!(size_of::<Entry>() == 40);

pub(crate) struct Cq {
    pub(crate) entries: Ring<Entry>,
    pub(crate) notifier: Arc<CqNotifier>,
    pub(crate) vector: u32,
    pub(crate) moderation: Moderation,
    /// How many CQEs have arrived while moderation holds the interrupt back.
    pub(crate) held: u32,
    /// The CQ serves QP0 or QP1.
    pub(crate) management: bool,
    /// The next CQE raises an interrupt.
    pub(crate) armed: bool,
    /// The next interrupt is to call the CQ's completion handler.
    pub(crate) signalled: bool,
    /// The CQ has failed, and takes no more CQEs.
    pub(crate) broken: bool,
}

impl Cq {
    pub(crate) fn new(depth: u32, vector: u32, notifier: Arc<CqNotifier>) -> Result<KBox<Self>> {
        let cq = Self {
            entries: Ring::new(depth as usize)?,
            notifier,
            vector,
            moderation: Moderation::default(),
            held: 0,
            management: false,
            armed: false,
            signalled: false,
            broken: false,
        };
        Ok(KBox::new(cq, GFP_KERNEL)?)
    }
}
