// SPDX-License-Identifier: GPL-2.0

//! Path record queries.

use super::{
    components,
    query::{
        self,
        Query, //
    },
    Sa, //
};
use crate::{
    pd::Domain,
    AddressHandle,
    Gid,
    Port, //
};
use core::ptr;
use ffi_bindings as bindings;
use kernel::{
    error::to_result,
    prelude::*, //
};

// Components of a PathRecord (InfiniBand, volume 1, 15.2.5.16).
const DGID: u32 = 2;
const SGID: u32 = 3;
const TRAFFIC_CLASS: u32 = 10;
const NUMBER_OF_PATHS: u32 = 12;
const PKEY: u32 = 13;

/// Which path to ask the SA for. It becomes a [`struct sa_path_rec`](srctree/include/rdma/ib_sa.h).
pub struct PathRequest {
    /// A GID of our port.
    pub source: Gid,
    /// A GID of the other port.
    pub destination: Gid,
    /// The P_Key and the traffic class that the path must have, or `None` if any will do.
    pub like: Option<(u16, u8)>,
    /// The core sends the query ten times within this many milliseconds.
    pub timeout: u32,
}

/// A path record query that is under way or answered. Dropping it does not sleep.
///
/// Stands for a call of `ib_sa_path_rec_get`, whose answer is a
/// [`struct sa_path_rec`](srctree/include/rdma/ib_sa.h).
pub struct PathQuery {
    query: Query,
    port: Port,
}

impl Sa {
    /// Asks the SA for one path record. Sleeps. `EAGAIN` means that no SA is known yet.
    pub fn query_path(&self, request: &PathRequest) -> Result<PathQuery> {
        Ok(PathQuery {
            query: self.send_path_query(request)?,
            port: self.port.clone(),
        })
    }

    pub(super) fn send_path_query(&self, request: &PathRequest) -> Result<Query> {
        let (pkey, traffic_class) = request.like.unwrap_or_default();
        let mask = match request.like {
            None => const { components(&[DGID, SGID, NUMBER_OF_PATHS]) },
            Some(_) => const { components(&[DGID, SGID, TRAFFIC_CLASS, NUMBER_OF_PATHS, PKEY]) },
        };
        let mut record = bindings::sa_path_rec {
            sgid: bindings::ib_gid {
                raw: request.source,
            },
            dgid: bindings::ib_gid {
                raw: request.destination,
            },
            pkey: pkey.to_be(),
            traffic_class,
            numb_path: 1,
            rec_type: match self.port.is_omni_path() {
                true => bindings::sa_path_rec_type_SA_PATH_REC_TYPE_OPA,
                false => bindings::sa_path_rec_type_SA_PATH_REC_TYPE_IB,
            },
            ..Default::default()
        };
        // SAFETY: The SA client and the adapter are live, and the adapter has this port. The core
        // copies the record, does not use the last argument after it returns, and keeps the client
        // until its callbacks end. The context is a number, which is never dereferenced.
        Query::new(self, |context| unsafe {
            bindings::ib_sa_path_rec_get(
                self.client.raw.get(),
                self.port.device().as_raw(),
                self.port.number(),
                &mut record,
                mask,
                request.timeout as c_ulong,
                bindings::GFP_NOIO,
                Some(answered),
                context,
                &mut ptr::null_mut(),
            )
        })
    }
}

/// # Safety
///
/// Only the core may call this, as the callback of a [`PathQuery`].
unsafe extern "C" fn answered(
    status: c_int,
    record: *mut bindings::sa_path_rec,
    _count: c_uint,
    context: *mut c_void,
) {
    // SAFETY: On success `record` is null or points to at least one path record, valid for the
    // call.
    let answer = to_result(status).and_then(|()| unsafe { record.as_ref() }.copied().ok_or(EIO));
    query::complete(context, answer);
}

impl PathQuery {
    /// The answer, once there is one: `EINVAL` if the SA knows no such path, and
    /// `ETIMEDOUT` if it is silent.
    pub fn answer(&self) -> Option<Result<Path<'_>>> {
        let port = &self.port;
        Some(self.query.answer()?.map(|record| Path { record, port }))
    }
}

/// The answer to a [`PathQuery`]: a path record, and the port that it leads from.
///
/// Wraps [`struct sa_path_rec`](srctree/include/rdma/ib_sa.h).
pub struct Path<'a> {
    record: bindings::sa_path_rec,
    port: &'a Port,
}

/// A path record by itself, as [`cm::Id::request`](crate::cm::Id::request) takes it.
///
/// Wraps [`struct sa_path_rec`](srctree/include/rdma/ib_sa.h).
#[derive(Clone, Copy)]
pub struct PathRecord(pub(crate) bindings::sa_path_rec);

impl PathRecord {
    /// The path's SL.
    pub fn service_level(&self) -> u8 {
        self.0.sl
    }

    /// The path's rate in Mb/s, or zero for a code that the core does not know.
    pub fn speed(&self) -> u32 {
        // SAFETY: `ib_rate_to_mbps` takes any code, and returns -1 for an unknown one.
        unsafe { bindings::ib_rate_to_mbps(self.0.rate.into()) }
            .try_into()
            .unwrap_or(0)
    }
}

impl Path<'_> {
    /// Returns a copy of the path record that outlives the query.
    pub fn record(&self) -> PathRecord {
        PathRecord(self.record)
    }

    /// The destination LID.
    pub fn lid(&self) -> u32 {
        let mut record = self.record;
        // SAFETY: `record` is an initialized local copy, which the call only reads.
        u32::from_be(unsafe { bindings::sa_path_get_dlid(&mut record) })
    }

    /// The path's MTU in bytes. `None` for an unknown code, and on Omni-Path, which has MTUs that a
    /// path record has no code for.
    pub fn mtu(&self) -> Option<u32> {
        self.port
            .decode_mtu(self.record.mtu)
            .filter(|_| !self.port.is_omni_path())
    }

    /// Creates an AH for sending along the path. Sleeps.
    pub fn address_handle(&self, domain: &Domain) -> Result<AddressHandle> {
        let device = self.port.device().as_raw();
        let mut record = self.record;
        // SAFETY: The adapter is live and has this port. `ib_init_ah_attr_from_path` initializes
        // the attributes for the port if it returns zero, and only then takes a reference to the
        // source GID.
        unsafe {
            AddressHandle::new(domain, self.port, |attributes| {
                let port = self.port.number();
                bindings::ib_init_ah_attr_from_path(
                    device,
                    port,
                    &mut record,
                    attributes,
                    ptr::null(),
                )
            })
        }
    }
}
