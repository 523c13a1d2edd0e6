// SPDX-License-Identifier: GPL-2.0

//! Having the adapter copy a multicast group's datagrams to a queue pair.

use super::inner::QpInner;
use crate::{
    ipoib::netdev::Provider,
    pd::RELEASE_ATTEMPTS,
    sa::Group, //
};
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// Attaches a QP to groups, which rdmavt refuses in RESET. It counts as a part of the QP.
#[derive(Clone)]
pub struct Attacher {
    qp: Option<Arc<QpInner>>,
    /// Does the attaching, to `qp` or to one of its own.
    provider: Option<Provider>,
}

/// A queue pair's attachment to a group, which outlasts a reset. It counts as a
/// part of the queue pair, and dropping it sleeps.
pub struct Attachment {
    attacher: Attacher,
    gid: bindings::ib_gid,
    lid: u16,
}

impl Attacher {
    pub(super) fn new(qp: Arc<QpInner>) -> Self {
        Self {
            qp: Some(qp),
            provider: None,
        }
    }

    pub(crate) fn through(provider: Provider, basis: Option<Self>) -> Self {
        Self {
            qp: basis.and_then(|basis| basis.qp),
            provider: Some(provider),
        }
    }

    /// Makes `attachment` one to `group`, unless it is that already. Sleeps.
    pub fn attach(&self, attachment: &mut Option<Attachment>, group: &Group) -> Result {
        self.attach_with(attachment, group, None)
    }

    /// The same for the broadcast group, whose Q_Key a provider then sends with.
    pub fn attach_broadcast(&self, attachment: &mut Option<Attachment>, group: &Group) -> Result {
        self.attach_with(attachment, group, Some(group.qkey()))
    }

    fn attach_with(
        &self,
        attachment: &mut Option<Attachment>,
        group: &Group,
        qkey: Option<u32>,
    ) -> Result {
        let (mut gid, lid) = (bindings::ib_gid { raw: group.gid() }, group.lid());
        // SAFETY: Every member of the union covers all its bytes.
        let fits = |old: &Attachment| unsafe { old.gid.raw == gid.raw } && old.lid == lid;
        if attachment.as_ref().is_some_and(fits) {
            return Ok(());
        }
        // Adapters know an attachment by its GID alone, so the old one goes first.
        *attachment = None;
        match &self.provider {
            Some(provider) => provider.attach(&mut gid, lid, qkey)?,
            // SAFETY: The queue pair is valid, and the core checks the GID and LID.
            None => to_result(unsafe { bindings::ib_attach_mcast(self.qp()?, &mut gid, lid) })?,
        }
        *attachment = Some(Attachment {
            attacher: self.clone(),
            gid,
            lid,
        });
        Ok(())
    }

    fn qp(&self) -> Result<*mut bindings::ib_qp> {
        Ok(self.qp.as_ref().ok_or(EINVAL)?.objects.qp())
    }
}

impl Attachment {
    fn detach(&mut self) -> Result {
        let (gid, lid) = (&mut self.gid, self.lid);
        // hfi1 would do just this to our queue pair, but cannot find one that is in RESET.
        match (&self.attacher.provider, &self.attacher.qp) {
            (Some(provider), None) => provider.detach(gid, lid),
            // SAFETY: The queue pair is valid, and attached to this group.
            _ => to_result(unsafe { bindings::ib_detach_mcast(self.attacher.qp()?, gid, lid) }),
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // The core refuses to destroy a QP that is still attached. A provider's own QP has
        // no callback in this module.
        let qp = self.attacher.qp.clone();
        let mut detach = || self.detach().is_ok();
        let _leaked_otherwise = match qp {
            Some(it) => it.objects.domain.release("a multicast attachment", detach),
            None => (0..RELEASE_ATTEMPTS).any(|_| detach()),
        };
    }
}
