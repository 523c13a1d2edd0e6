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

#[derive(Clone, Copy, Default)]
pub(crate) struct Entry {
    pub(crate) qp: QpId,
    /// The request's place in its queue.
    pub(crate) sequence: u32,
    /// Its QP has been reset since, and no longer has the request.
    pub(crate) outlived_reset: bool,
    pub(crate) completion: Completion,
}

// The manual gives this size.
static_assert!(size_of::<Entry>() == 40);

pub(crate) struct Cq {
    pub(crate) entries: Ring<Entry>,
    pub(crate) notifier: Arc<CqNotifier>,
    pub(crate) vector: u32,
    pub(crate) moderation: Moderation,
    /// The entries whose interrupt is being held back.
    pub(crate) held: u32,
    /// It serves QP0 or QP1.
    pub(crate) management: bool,
    /// The next entry interrupts.
    pub(crate) armed: bool,
    /// Its handler is to be called by the next interrupt.
    pub(crate) signalled: bool,
    /// It has failed, and takes no more entries.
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
