// SPDX-License-Identifier: GPL-2.0

//! Checksums and LSO, against known frames.

use super::rig::*;
use crate::{
    cq::{
        Cqe,
        Syndrome, //
    },
    offload::{
        self,
        Headers, //
    },
    wire::GRH_LEN, //
};

/// TCP over IPv4 with CWR, PSH and FIN, and its segments for an MSS of 4.
pub(crate) const IPV4: &str =
    "0800000045000033ffff400040065d22420995bba18e64500aea06e6fffffffe0000000050991000\
        49c400003031323334353637383961";
const IPV4_SEGMENTS: [&str; 3] = [
    "080000004500002cffff400040065d29420995bba18e64500aea06e6fffffffe0000000050901000\
        4d7a000030313233",
    "080000004500002c0000400040065d29420995bba18e64500aea06e6000000020000000050101000\
        45ef000034353637",
    "080000004500002b0001400040065d29420995bba18e64500aea06e6000000060000000050191000\
        17160000383961",
];

/// TCP over IPv6 with CWR, PSH and FIN, and its segments for an MSS of 4.
const IPV6: &str =
    "86dd000060000000001f064020010db800000000000000000000000120010db80000000000000000\
        000000020aea06e6fffffffe0000000050991000cbf200003031323334353637383961";
const IPV6_SEGMENTS: [&str; 3] = [
    "86dd0000600000000018064020010db800000000000000000000000120010db80000000000000000\
        000000020aea06e6fffffffe0000000050901000cfa8000030313233",
    "86dd0000600000000018064020010db800000000000000000000000120010db80000000000000000\
        000000020aea06e6000000020000000050101000c81d000034353637",
    "86dd0000600000000017064020010db800000000000000000000000120010db80000000000000000\
        000000020aea06e600000006000000005019100099440000383961",
];

pub(crate) fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect()
}

#[test]
fn sums_the_example_of_rfc_1071() {
    let example = bytes("0001f203f4f5f6f7");
    assert_eq!(offload::sum(&example, 0), 0xddf2);
    assert_eq!(offload::sum(&example[..3], 1), 0xf202);
}

#[test]
fn inserts_checksums() {
    for (frame, checksums) in [(IPV4, &[14, 40][..]), (IPV6, &[60])] {
        let mut spoilt = bytes(frame);
        checksums.iter().for_each(|&at| spoilt[at] ^= 0x55);
        assert!(!Headers::parse(&spoilt).unwrap().transport_is_good(&spoilt));
        offload::insert_checksums(&mut spoilt);
        assert_eq!(spoilt, bytes(frame));
    }
}

#[test]
fn cuts_an_lso_into_segments() {
    for (frame, head, segments) in [(IPV4, 44, IPV4_SEGMENTS), (IPV6, 64, IPV6_SEGMENTS)] {
        let mut rig = Rig::new();
        let (a, b) = (rig.ready(A, UD_OFFLOADS), rig.ready(B, UD_OFFLOADS));
        let buffers = segments.map(|_| rig.post_recv(b, 200));
        rig.send_offloaded(a, &to(b), &bytes(frame), head, 4);
        let completions = rig.poll(b.cq);
        assert_eq!(completions.len(), 3);
        for ((cqe, buffer), segment) in completions.iter().zip(buffers).zip(segments) {
            assert_eq!(rig.read(buffer, cqe.length())[GRH_LEN..], bytes(segment));
            assert_eq!(cqe.0[Cqe::CHECKS], 7);
        }
        assert_eq!(rig.syndromes(a), [0]);
        assert_eq!(
            ["lso_wrs", "tx_packets"].map(|name| rig.counter(A, name)),
            [1, 3]
        );
    }
}

#[test]
fn does_not_vouch_for_a_bad_checksum() {
    let mut rig = Rig::new();
    let (a, b) = (rig.ready(A, UD), rig.ready(B, UD_OFFLOADS));
    rig.post_recv(b, 200);
    let mut frame = bytes(IPV4);
    frame[50] ^= 1;
    rig.send(a, &to(b), &frame);
    assert_eq!(rig.poll(b.cq)[0].0[Cqe::CHECKS], 3);
    assert_eq!(rig.counter(B, "rx_csum_ok"), 0);
}

#[test]
fn refuses_an_lso_whose_inline_part_is_not_its_headers() {
    let mut rig = Rig::new();
    let qp = rig.ready(A, UD_OFFLOADS);
    rig.send_offloaded(qp, &to(qp), &bytes(IPV4), 45, 4);
    assert_eq!(rig.syndromes(qp), [Syndrome::Operation as u8]);
    assert_eq!(rig.verdict(A), "bad_offload 1");
}
