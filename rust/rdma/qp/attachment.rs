// SPDX-License-Identifier: GPL-2.0

//! Attaching a UD QP to a multicast group, so that it receives the group's datagrams.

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

/// Attaches a QP to multicast groups, with `ib_attach_mcast` or through a [`Provider`].
///
/// rdmavt refuses to attach a QP in RESET. An attacher keeps its
/// [`struct ib_qp`](srctree/include/rdma/ib_verbs.h) alive, as the QP's [parts](super) do.
#[derive(Clone)]
pub struct Attacher {
    qp: Option<Arc<QpInner>>,
    /// If present, the provider does the attaching: to `qp`, or else to a QP of its own.
    provider: Option<Provider>,
}

/// A QP's attachment to a multicast group, which outlasts a reset of the QP.
///
/// It keeps its [`struct ib_qp`](srctree/include/rdma/ib_verbs.h) alive, as the QP's [parts](super)
/// do. Dropping it detaches the QP, and sleeps.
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

    /// Attaches the QP to `group`, and stores the result in `attachment`. Does nothing if
    /// `attachment` has the group's MGID and MLID already, and otherwise detaches it first. Sleeps.
    pub fn attach(&self, attachment: &mut Option<Attachment>, group: &Group) -> Result {
        self.attach_with(attachment, group, None)
    }

    /// Attaches the QP to the broadcast group as [`attach`](Self::attach) does, and tells a
    /// provider to send with that group's Q_Key. Sleeps.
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
        // Adapters identify an attachment by its GID alone, so the old one must be detached first.
        *attachment = None;
        match &self.provider {
            Some(provider) => provider.attach(&mut gid, lid, qkey)?,
            // SAFETY: `self.qp` keeps the QP live, and the core checks the GID and the LID.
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
        // hfi1's `detach_mcast` only calls `ib_detach_mcast` on our QP, but cannot find a QP that
        // is in RESET. So the provider is asked only if the QP is its own.
        match (&self.attacher.provider, &self.attacher.qp) {
            (Some(provider), None) => provider.detach(gid, lid),
            // SAFETY: The attacher keeps the QP live, and the QP is attached to this group.
            _ => to_result(unsafe { bindings::ib_detach_mcast(self.attacher.qp()?, gid, lid) }),
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // The core refuses to destroy a QP that is still attached, so a failure here leaks our QP
        // and must keep the module loaded. A provider's own QP has no callback in this module, and
        // needs no such care.
        let qp = self.attacher.qp.clone();
        let mut detach = || self.detach().is_ok();
        let _leaked_otherwise = match qp {
            Some(it) => it.objects.domain.release("a multicast attachment", detach),
            None => (0..RELEASE_ATTEMPTS).any(|_| detach()),
        };
    }
}
