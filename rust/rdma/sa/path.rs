// SPDX-License-Identifier: GPL-2.0

//! Path records.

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

/// What a path is wanted for.
pub struct PathRequest {
    /// A GID of our port.
    pub source: Gid,
    /// A GID of the other port.
    pub destination: Gid,
    /// The partition and the traffic class, unless any will do.
    pub like: Option<(u16, u8)>,
    /// The core sends the query ten times within this many milliseconds.
    pub timeout: u32,
}

/// A query for a path that is under way or answered. Dropping it does not sleep.
pub struct PathQuery {
    query: Query,
    port: Port,
}

impl Sa {
    /// Asks for one path. Sleeps. `EAGAIN` means that no SA is known yet.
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
        // SAFETY: The client, device and port are valid. The core copies the record, has done
        // with the last argument when it returns, and keeps the client until its callbacks end.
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
    // SAFETY: On success the core lends at least one record.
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

/// A path from one of our ports.
pub struct Path<'a> {
    record: bindings::sa_path_rec,
    port: &'a Port,
}

/// A path, to ask for a connection along.
#[derive(Clone, Copy)]
pub struct PathRecord(pub(crate) bindings::sa_path_rec);

impl PathRecord {
    /// The service level.
    pub fn service_level(&self) -> u8 {
        self.0.sl
    }

    /// The rate in Mb/s, or zero for a code that the core does not know.
    pub fn speed(&self) -> u32 {
        // SAFETY: It takes any code.
        unsafe { bindings::ib_rate_to_mbps(self.0.rate.into()) }
            .try_into()
            .unwrap_or(0)
    }
}

impl Path<'_> {
    /// A copy that outlives the query.
    pub fn record(&self) -> PathRecord {
        PathRecord(self.record)
    }

    /// The LID at the far end.
    pub fn lid(&self) -> u32 {
        let mut record = self.record;
        // SAFETY: The record is valid.
        u32::from_be(unsafe { bindings::sa_path_get_dlid(&mut record) })
    }

    /// The largest datagram that the path carries, if the record can say so.
    /// Omni-Path has sizes that a path record has no code for.
    pub fn mtu(&self) -> Option<u32> {
        self.port
            .decode_mtu(self.record.mtu)
            .filter(|_| !self.port.is_omni_path())
    }

    /// Makes a handle for sending along the path. Sleeps.
    pub fn address_handle(&self, domain: &Domain) -> Result<AddressHandle> {
        let device = self.port.device().as_raw();
        let mut record = self.record;
        // SAFETY: The device and port are valid. The core takes a reference
        // to the source GID only if it succeeds.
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
