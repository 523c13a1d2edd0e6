// SPDX-License-Identifier: GPL-2.0

//! Having the adapter copy a multicast group's datagrams to a queue pair.

use super::{
    hardware::RELEASE_ATTEMPTS,
    shared::Shared, //
};
use crate::sa::Group;
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// Attaches a queue pair to groups, in any state. It counts as a part of it.
#[derive(Clone)]
pub struct Attacher(pub(super) Arc<Shared>);

/// A queue pair's attachment to a group, which outlasts a reset. It counts as a
/// part of the queue pair, and dropping it sleeps.
pub struct Attachment {
    shared: Arc<Shared>,
    gid: bindings::ib_gid,
    lid: u16,
}

impl Attacher {
    /// Makes `attachment` one to `group`, unless it is that already. Sleeps.
    pub fn attach(&self, attachment: &mut Option<Attachment>, group: &Group) -> Result {
        let (mut gid, lid) = (bindings::ib_gid { raw: group.gid() }, group.lid());
        // SAFETY: Every member of the union covers all its bytes.
        let fits = |old: &Attachment| unsafe { old.gid.raw == gid.raw } && old.lid == lid;
        if attachment.as_ref().is_some_and(fits) {
            return Ok(());
        }
        // Adapters know an attachment by its GID alone, so the old one goes first.
        *attachment = None;
        // SAFETY: The queue pair is valid, and the core checks the GID and LID.
        to_result(unsafe { bindings::ib_attach_mcast(self.0.hardware.qp(), &mut gid, lid) })?;
        *attachment = Some(Attachment {
            shared: self.0.clone(),
            gid,
            lid,
        });
        Ok(())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let qp = self.shared.hardware.qp();
        // If this fails the core refuses to destroy the queue pair, which is leaked.
        let _ = (0..RELEASE_ATTEMPTS)
            // SAFETY: The queue pair is valid, and attached to this group.
            .any(|_| unsafe { bindings::ib_detach_mcast(qp, &mut self.gid, self.lid) } == 0);
    }
}
