// SPDX-License-Identifier: GPL-2.0

//! Fields of byte buffers.
//!
//! The guest chooses most lengths and many offsets, so none of these functions panics: what lies
//! beyond a buffer reads as zero, and is not written.

/// The bytes from `at` on.
pub(crate) fn tail(buf: &[u8], at: usize) -> &[u8] {
    buf.get(at..).unwrap_or_default()
}

#[inline]
pub(crate) fn array<const N: usize>(buf: &[u8], at: usize) -> [u8; N] {
    let rest = tail(buf, at);
    rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; N];
        put(&mut padded, 0, rest);
        padded
    })
}

#[inline]
pub(crate) fn put(buf: &mut [u8], at: usize, bytes: &[u8]) {
    let room = buf.get_mut(at..).unwrap_or_default();
    let len = room.len().min(bytes.len());
    room[..len].copy_from_slice(&bytes[..len]);
}

pub(crate) fn be16(buf: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(array(buf, at))
}

pub(crate) fn be32(buf: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(array(buf, at))
}

pub(crate) fn be64(buf: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(array(buf, at))
}

pub(crate) fn le32(buf: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(array(buf, at))
}

pub(crate) fn le64(buf: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(array(buf, at))
}
