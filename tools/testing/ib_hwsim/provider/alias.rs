// SPDX-License-Identifier: GPL-2.0

//! Asks the SA for an alias GUID, as mlx4 does for its virtual functions.

use super::bindings as c;
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*, //
};

const TIMEOUT_MS: c_ulong = 10_000;
const SET: u8 = 0x02;
const DELETE: u8 = 0x15;
/// Components of a GUIDInfoRecord.
const LID_AND_BLOCK: u64 = 0b11;
const FIRST_GUID: u64 = 1 << 4;

/// The port's GUIDs, as the SA has them after the request.
type Reply = Result<[u8; 64]>;

/// # Safety
///
/// `record` must be null or valid, and `context` must point to a [`Reply`] that nobody else uses.
unsafe extern "C" fn on_reply(
    status: c_int,
    record: *mut c::ib_sa_guidinfo_rec,
    context: *mut c_void,
) {
    // SAFETY: The caller passes a null or valid `record`, and sole use of the `Reply` at `context`.
    let (record, reply) = unsafe { (record.as_ref(), &mut *context.cast::<Reply>()) };
    *reply = to_result(status).and_then(|()| Ok(record.ok_or(EIO)?.guid_info_list));
}

/// Sets entry `index` of the table of the port that has `lid`, or empties it if `guid` is zero.
/// Sleeps until the reply. The subnet manager writes the port's table some time after that.
///
/// # Safety
///
/// `device` must be registered, and `port` must be an InfiniBand port of it.
pub(super) unsafe fn request(
    device: *mut c::ib_device,
    port: u8,
    lid: u16,
    index: usize,
    guid: u64,
) -> Result {
    let mut record = c::ib_sa_guidinfo_rec {
        lid: lid.to_be(),
        ..Default::default()
    };
    let entry = record.guid_info_list.chunks_mut(8).nth(index);
    *entry.and_then(<[u8]>::first_chunk_mut).ok_or(EINVAL)? = guid.to_be_bytes();
    let mut client = c::ib_sa_client::default();
    let (mut query, mut reply): (_, Reply) = (ptr::null_mut(), Err(EIO));
    // SAFETY: The caller guarantees a registered device and an InfiniBand port. Unregistering waits
    // for the end of the query, so `client` and `reply` outlast their use.
    to_result(unsafe {
        c::ib_sa_register_client(&raw mut client);
        let started = c::ib_sa_guid_info_rec_query(
            &raw mut client,
            device,
            port.into(),
            &mut record,
            (LID_AND_BLOCK | FIRST_GUID << index).to_be(),
            if guid == 0 { DELETE } else { SET },
            TIMEOUT_MS,
            kernel::bindings::GFP_KERNEL,
            Some(on_reply),
            (&raw mut reply).cast(),
            &mut query,
        );
        c::ib_sa_unregister_client(&raw mut client);
        started
    })?;
    // The SA answers a request for a GUID that is in use with success, but without that GUID.
    let granted = reply?.chunks(8).nth(index) == Some(&guid.to_be_bytes());
    granted.then_some(()).ok_or(EEXIST)
}
