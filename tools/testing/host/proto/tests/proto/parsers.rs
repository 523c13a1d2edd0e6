// SPDX-License-Identifier: GPL-2.0

//! What each parser must do with any input. The fuzz targets run these too.

use proto::{
    address::{
        Gid,
        LinkAddress,
        Pkey,
        Qpn,
        Scope, //
    },
    frame::{
        self,
        Audience,
        EtherType,
        Unsendable, //
    },
    handshake::PrivateData,
    limits,
    tso::TsoPacket,
};
use std::net::Ipv6Addr;

/// Splits a key from the `N` bytes that follow it.
fn key_and<const N: usize>(input: &[u8]) -> Option<(Pkey, &[u8; N])> {
    let (key, rest) = input.split_first_chunk()?;
    Some((Pkey::new(u16::from_be_bytes(*key))?, rest.first_chunk()?))
}

fn assert_same_group_in_partition(group: Gid, given: &[u8], pkey: Pkey) {
    assert_eq!(group.0[..4], given[..4]);
    assert_eq!(group.0[4..6], (pkey.get() | 0x8000).to_be_bytes());
    assert_eq!(group.0[6..], given[6..16]);
}

/// Takes a key and an address from user space.
pub fn link_address(input: &[u8]) {
    let Some((pkey, bytes)) = key_and(input) else {
        return;
    };
    let address = LinkAddress::from_bytes(bytes);
    let [flags, rest @ ..] = address.to_bytes();
    assert_eq!((flags, &rest[..]), (0, &bytes[1..]));
    assert_eq!(
        address.gid.to_string().parse(),
        Ok(Ipv6Addr::from(address.gid.0))
    );
    if let Some(group) = address.subscription(pkey, Scope::LINK_LOCAL) {
        assert!(group.is_multicast() && group != Gid::broadcast(pkey, Scope::LINK_LOCAL));
        assert_same_group_in_partition(group, &bytes[4..], pkey);
    }
}

/// Takes a key and the header that a packet socket wrote.
pub fn sent_header(input: &[u8]) {
    let Some((pkey, header)) = key_and(input) else {
        return;
    };
    let carried = [0x0800, 0x0806, 0x8035, 0x86dd, 0x88ca]
        .contains(&u16::from_be_bytes([header[20], header[21]]));
    let outcome = frame::destination(header, pkey);
    assert_eq!(outcome != Err(Unsendable::Protocol), carried);
    match outcome {
        Ok(to) if header[4] == 0xff => {
            assert_eq!(to.qpn, Qpn::MULTICAST);
            assert_same_group_in_partition(to.gid, &header[4..], pkey);
        }
        Ok(to) => {
            assert!((2..0xff_ffff).contains(&to.qpn.get()));
            assert_eq!(to.to_bytes()[1..], header[1..20]);
        }
        Err(Unsendable::Destination) => assert_ne!(header[4], 0xff),
        Err(Unsendable::Protocol) => {}
    }
}

/// Takes a route header, the low byte of the sender's QPN, and our own address.
pub fn grh(input: &[u8]) {
    let Some((header, [source, own @ ..])) = input.split_first_chunk() else {
        return;
    };
    let Some(own) = own.first_chunk() else {
        return;
    };
    let sent_by_us = own[1..4] == [0, 0, *source] && own[12..] == header[16..24];
    let (source, own) = (Qpn::new((*source).into()), LinkAddress::from_bytes(own));
    let audience = frame::audience(Some(header), source, &own);
    assert_eq!(audience == Audience::Host, header[24] != 0xff);
    assert_eq!(audience == Audience::Echo, header[24] == 0xff && sent_by_us);
}

/// Takes a frame from the wire.
pub fn received_frame(input: &[u8]) {
    let Some((header, payload)) = input.split_first_chunk() else {
        return;
    };
    let Some(port) = frame::announced_port(EtherType::from_header(header), payload) else {
        return;
    };
    match header {
        [0x08, 0x06, ..] => assert_eq!(payload[12..28], port.0),
        [0x86, 0xdd, ..] => {
            let mut options = payload[64..].windows(24).step_by(8);
            assert!(options.any(|option| option[1] == 3 && option[8..] == port.0));
        }
        _ => panic!("found a port in {header:x?}"),
    }
}

/// Takes the value of a module parameter.
pub fn queue_size(input: &[u8]) {
    let Some(requested) = input.first_chunk().copied().map(i64::from_le_bytes) else {
        return;
    };
    for (size, least) in [
        (limits::send_queue_size(requested), 128),
        (limits::recv_queue_size(requested), 2),
    ] {
        let mut allowed = (1..=13).map(|bits| 1 << bits).filter(|&it| it >= least);
        let fitting = allowed.find(|&it| it >= requested);
        assert_eq!(i64::from(size), fitting.unwrap_or(8_192));
    }
}

/// Takes a whole frame that a packet socket wrote.
pub fn sent_frame(input: &[u8]) {
    let is_discovery = input.get(30) == Some(&58) && matches!(input.get(64), Some(135 | 136));
    let expected = match input.get(20..24) {
        None | Some([0x08, 0x06, ..] | [0x80, 0x35, ..]) => false,
        Some([0x86, 0xdd, ..]) if is_discovery => false,
        Some(_) => input[0] >= 0x80,
    };
    assert_eq!(frame::suits_connection(input), expected);
}

/// Takes the private data of a peer's request or reply.
pub fn private_data(input: &[u8]) {
    let private_data = PrivateData::parse(input);
    let Some(&[_, a, b, c, ref size @ ..]) = input.first_chunk::<8>() else {
        return assert_eq!(private_data, None);
    };
    let is_possible = (2..0xff_ffff).contains(&u32::from_be_bytes([0, a, b, c]))
        && (72..=1 << 31).contains(&u32::from_be_bytes(*size));
    assert_eq!(private_data.is_some(), is_possible);
    if let Some(private_data) = private_data {
        let [reserved, rest @ ..] = private_data.to_bytes();
        assert_eq!((reserved, &rest[..]), (0, &input[1..8]));
    }
}

/// RFC 1071, word by word.
fn ones_complement_sum(parts: &[&[u8]]) -> u16 {
    parts.concat().chunks(2).fold(0, |sum, word| {
        let word = u16::from_be_bytes([word[0], word.get(1).copied().unwrap_or(0)]);
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

/// Takes a segment size, and a message that is to be cut.
pub fn burst(input: &[u8]) {
    let Some((size, message)) = input.split_first_chunk() else {
        return;
    };
    let size = u16::from_be_bytes(*size).into();
    let Some(burst) = TsoPacket::parse(message, message.len(), size) else {
        return;
    };
    let (model, payload) = message.split_at(burst.header_len);
    let at = if burst.is_ipv4 { 24 } else { 44 };
    let word = |bytes: &[u8], at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
    let sequence = |bytes: &[u8]| u32::from_be_bytes(*bytes[at + 4..].first_chunk().unwrap());
    assert_eq!(payload.chunks(size).len(), burst.segments);

    for (index, part) in payload.chunks(size).enumerate() {
        let mut header = model.to_vec();
        let sum = ones_complement_sum(&[part]);
        burst.finish(&mut header, index, part.len(), sum).unwrap();
        assert!(header.len() + part.len() <= burst.longest_message(message.len()));

        let tcp_len = (header.len() - at + part.len()) as u16;
        let (addresses, changed) = if burst.is_ipv4 {
            assert_eq!(ones_complement_sum(&[&header[4..24]]), 0xffff);
            assert_eq!(word(&header, 6), 20 + tcp_len);
            assert_eq!(word(&header, 8), word(model, 8).wrapping_add(index as u16));
            (&header[16..24], &[6, 7, 8, 9, 14, 15][..])
        } else {
            assert_eq!(word(&header, 8), tcp_len);
            (&header[12..44], &[8, 9][..])
        };
        let covered = [
            addresses,
            &[0, 6],
            &tcp_len.to_be_bytes(),
            &header[at..],
            part,
        ];
        assert_eq!(ones_complement_sum(&covered), 0xffff);
        let offset = sequence(&header).wrapping_sub(sequence(model));
        assert_eq!(offset as usize, index * size);
        let only_first = if index == 0 { 0 } else { 0x80 };
        let only_last = if index + 1 == burst.segments { 0 } else { 0x09 };
        assert_eq!(header[at + 13], model[at + 13] & !only_first & !only_last);
        for place in (0..header.len()).filter(|&it| header[it] != model[it]) {
            let in_tcp = matches!(place.wrapping_sub(at), 4..=7 | 13 | 16 | 17);
            assert!(in_tcp || changed.contains(&place), "byte {place} changed");
        }
    }
}
