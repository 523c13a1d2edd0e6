// SPDX-License-Identifier: GPL-2.0

//! Finding out whether an SA is running.
//!
//! Once a subnet manager has died, the kernel of its host rejects each request in its place, and
//! the RDMA core reports that like a refusal by the SA. Only an SA can grant a request, so the
//! probe asks for something that every SA grants.
//!
//! On InfiniBand that is our port's GUIDInfoRecord. A path record would not do, because the core
//! first offers path queries to a local resolver such as `ibacm`, which has a cache. Omni-Path has
//! no GUIDInfoRecord, but there the core sends path queries straight to the SA, so the probe asks
//! for the path to our own port.

use super::{
    components,
    query::{
        self,
        Query, //
    },
    PathRequest, //
    Sa,
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

// Components of a GUIDInfoRecord (InfiniBand, volume 1, 15.2.5.18).
const LID: u32 = 0;
const BLOCK_NUMBER: u32 = 1;

/// A query that shows whether an SA is running, under way or answered.
///
/// It asks for a [`struct ib_sa_guidinfo_rec`](srctree/include/rdma/ib_sa.h), or on Omni-Path for a
/// [`struct sa_path_rec`](srctree/include/rdma/ib_sa.h).
pub struct Probe(Query);

impl Sa {
    /// Starts a probe from our port, whose LID is `lid`. The core sends it ten times within
    /// `timeout` milliseconds. Sleeps. `EAGAIN` means that no SA is known yet.
    pub fn probe(&self, lid: u32, timeout: u32) -> Result<Probe> {
        if self.port.is_omni_path() {
            let own = self.port.gid(0)?;
            let request = PathRequest {
                source: own,
                destination: own,
                like: None,
                timeout,
            };
            return self.send_path_query(&request).map(Probe);
        }
        let mut record = bindings::ib_sa_guidinfo_rec {
            lid: u16::try_from(lid)?.to_be(),
            ..Default::default()
        };
        // SAFETY: The SA client and the adapter are live, and the adapter has this port. The core
        // copies the record, does not use the last argument after it returns, and keeps the client
        // until its callbacks end. The context is a number, which is never dereferenced.
        let send = |context| unsafe {
            bindings::ib_sa_guid_info_rec_query(
                self.client.raw.get(),
                self.port.device().as_raw(),
                self.port.number(),
                &mut record,
                const { components(&[LID, BLOCK_NUMBER]) },
                bindings::IB_MGMT_METHOD_GET as u8,
                timeout as c_ulong,
                bindings::GFP_NOIO,
                Some(answered),
                context,
                &mut ptr::null_mut(),
            )
        };
        Query::new(self, send).map(Probe)
    }
}

extern "C" fn answered(
    status: c_int,
    _record: *mut bindings::ib_sa_guidinfo_rec,
    context: *mut c_void,
) {
    query::complete(context, to_result(status).map(|()| Default::default()));
}

impl Probe {
    /// The answer, once there is one. `EINVAL` and `ETIMEDOUT` mean that no SA has answered.
    pub fn answer(&self) -> Option<Result> {
        self.0.answer().map(|answer| answer.map(drop))
    }
}
