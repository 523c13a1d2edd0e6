// SPDX-License-Identifier: GPL-2.0

//! The test client's requests for offloads, right and wrong.

use super::{
    c,
    Flaw, //
};
use kernel::prelude::*;

/// An MSS that cuts the client's 16 bytes into three segments, at an odd offset.
const MSS: c_int = 7;

/// The headers of LSOs. Each has CWR, ACK, PSH and FIN, an ID and a sequence number that are about
/// to wrap, and a wrong length and checksum. The IPv4 header has options.
const IPV4: &[u8] = b"\x08\0\0\0\
    \x46\0\0\0\xff\xfe\x40\0\x40\x06\x12\x34\xc0\0\x02\x01\xc0\0\x02\x02\x01\x01\x01\0\
    \0\x01\0\x02\xff\xff\xff\xf8\0\0\0\x09\x50\x99\x10\0\x56\x78\0\0";
const IPV6: &[u8] = b"\x86\xdd\0\0\x60\0\0\0\0\0\x06\x40\
    \x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x01\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x02\
    \0\x01\0\x02\xff\xff\xff\xf8\0\0\0\x09\x50\x99\x10\0\x56\x78\0\0";

/// Turns a plain send into what `flaw` asks for, if that is an offload.
pub(super) fn apply(request: &mut c::ib_ud_wr, flaw: Flaw) {
    const CHECKSUM: c_int = c::ib_send_flags_IB_SEND_IP_CSUM as c_int;

    let (headers, mss, flags): (&'static [u8], _, _) = match flaw {
        Flaw::Checksum => return request.wr.send_flags |= CHECKSUM,
        Flaw::Lso => (IPV4, MSS, CHECKSUM),
        Flaw::Lso6 => (IPV6, MSS, CHECKSUM),
        Flaw::LsoNoChecksum => (IPV4, MSS, 0),
        Flaw::LsoNoMss => (IPV4, 0, CHECKSUM),
        Flaw::LsoWide => (IPV4, 4097 - IPV4.len() as c_int, CHECKSUM),
        Flaw::LsoLong => (&[0; 125], MSS, CHECKSUM),
        Flaw::LsoCut => (&IPV4[..IPV4.len() - 4], MSS, CHECKSUM),
        _ => return,
    };
    request.wr.opcode = c::ib_wr_opcode_IB_WR_LSO;
    request.wr.send_flags |= flags;
    request.header = headers.as_ptr().cast_mut().cast();
    (request.hlen, request.mss) = (headers.len() as c_int, mss);
}
