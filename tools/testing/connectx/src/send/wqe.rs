// SPDX-License-Identifier: GPL-2.0

//! Decodes a send WQE into the headers and the payload of what it sends.

use super::{
    bad_request,
    CtrlSeg,
    Work,
    WqeError,
    AV_END,
    BAD_OFFLOAD,
    BLOCK,
    CONTROL_LEN,
    ETH_SEGMENT,
    LSO,
    MAX_MESSAGE,
    MAX_WQE,
    NOP,
    SEND, //
};
use crate::{
    bytes::{
        array,
        be16,
        be32,
        be64,
        tail, //
    },
    cq::Syndrome,
    hca::{
        Hca,
        Owner, //
    },
    ifc::{
        ads,
        qpc, //
    },
    offload::Lso,
    port,
    queue::{
        Kind,
        Queue,
        State,
        WorkQueue,
        PATH, //
    },
    wire::{
        Grh,
        Header,
        RcHeader, //
    }, //
};

impl Hca {
    pub(super) fn read_work(
        &self,
        number: u32,
        queue: &Queue,
        send: &WorkQueue,
        control: &CtrlSeg,
        payload: &mut Vec<u8>,
    ) -> Result<Work, WqeError> {
        if control.index() != send.next || control.blocks() > send.announced.wrapping_sub(send.next)
        {
            return Err(bad_request(Syndrome::Operation));
        }
        let mut wqe = [0; MAX_WQE];
        let wqe = &mut wqe[..control.len()];
        for (index, block) in (u32::from(send.next)..).zip(wqe.chunks_mut(BLOCK)) {
            self.memory.read_into(send.ring.address(index), block);
        }
        match (control.opcode(), queue.kind) {
            (NOP, _) => Ok(Work::Nothing),
            // A transport that the model lacks, such as that for UMR. The driver is not to blame.
            (_, Kind::Other) => Err((Syndrome::Operation, None)),
            (SEND, Kind::Rc) => {
                self.gather(queue.pd, tail(wqe, CONTROL_LEN), payload)?;
                Ok(Work::Rc(self.rc_header(number, queue)))
            }
            (SEND | LSO, Kind::UdOffloads | Kind::Sq) => {
                self.read_offloaded(number, queue, wqe, payload)
            }
            (LSO, _) => Err(BAD_OFFLOAD),
            (SEND, _) if wqe.len() >= AV_END => {
                self.gather(queue.pd, tail(wqe, AV_END), payload)?;
                self.datagram(number, queue, wqe, payload.len(), false, None)
            }
            _ => Err(bad_request(Syndrome::Operation)),
        }
    }

    fn read_offloaded(
        &self,
        number: u32,
        queue: &Queue,
        wqe: &[u8],
        payload: &mut Vec<u8>,
    ) -> Result<Work, WqeError> {
        let head = usize::from(be16(wqe, ETH_SEGMENT + 12) & 0x3ff);
        let inline = ETH_SEGMENT + 14..ETH_SEGMENT + 14 + head;
        let segments = tail(wqe, inline.end.next_multiple_of(16));
        payload.extend_from_slice(wqe.get(inline).ok_or(bad_request(Syndrome::Length))?);
        self.gather(queue.pd, segments, payload)?;
        // `MLX5_ETH_WQE_L3_CSUM` and `L4_CSUM`.
        let checksums = wqe[ETH_SEGMENT + 4] & 0xc0 != 0;
        if wqe[3] != LSO {
            return self.datagram(number, queue, wqe, payload.len(), checksums, None);
        }
        let lso = Lso::new(payload, head, be16(wqe, ETH_SEGMENT + 6).into());
        let lso = lso.filter(|_| checksums).ok_or(BAD_OFFLOAD)?;
        self.datagram(number, queue, wqe, lso.longest(payload), true, Some(lso))
    }

    fn gather(&self, pd: u32, mut segments: &[u8], payload: &mut Vec<u8>) -> Result<(), WqeError> {
        while let Some(first) = segments.first() {
            let len = be32(segments, 0) as usize & 0x7fff_ffff;
            // `MLX5_INLINE_SEG`.
            if first & 0x80 != 0 {
                payload.extend_from_slice(
                    segments
                        .get(4..4 + len)
                        .ok_or(bad_request(Syndrome::Length))?,
                );
                segments = tail(segments, (4 + len).next_multiple_of(16));
                continue;
            }
            // A length of zero means 2 GiB.
            if len == 0 || payload.len() + len > MAX_MESSAGE {
                return Err(bad_request(Syndrome::Length));
            }
            if !self.lkey_is_good(be32(segments, 4), pd) {
                return Err(bad_request(Syndrome::Protection));
            }
            self.memory.append(be64(segments, 8), len, payload);
            segments = tail(segments, 16);
        }
        Ok(())
    }

    fn rc_header(&self, number: u32, qp: &Queue) -> Header {
        Header {
            slid: self.port.lid() | qp.get(PATH.dot(ads::mlid)) as u16 & self.port.path_mask(),
            dlid: qp.get(PATH.dot(ads::rlid)) as u16,
            sl: qp.get(PATH.dot(ads::sl)) as u8,
            pkey: self.port.pkey(qp.pkey_index()),
            source_qp: number,
            dest_qp: qp.get(qpc::remote_qpn),
            reliable: Some(RcHeader {
                psn: qp.get(qpc::next_send_psn),
                mtu: qp.mtu(),
            }),
            ..Header::default()
        }
    }

    /// Addresses a UD send. `longest` is the length of the longest packet that the WQE makes.
    fn datagram(
        &self,
        number: u32,
        queue: &Queue,
        wqe: &[u8],
        longest: usize,
        checksums: bool,
        lso: Option<Lso>,
    ) -> Result<Work, WqeError> {
        if longest > port::MTU {
            return Err(bad_request(Syndrome::Length));
        }
        let sender = if queue.kind == Kind::Sq {
            self.underlay_of(queue)
        } else {
            Some((number, queue))
        };
        let Some((number, qp)) = sender.filter(|(_, qp)| qp.state == State::Rts) else {
            return Ok(Work::Nothing);
        };
        let header = self.datagram_header(number, qp, tail(wqe, CONTROL_LEN));
        Ok(Work::Datagram {
            header,
            checksums,
            lso,
        })
    }

    /// The underlay QP, whose QPN and keys an SQ sends with.
    pub(crate) fn underlay_of(&self, sq: &Queue) -> Option<(u32, &Queue)> {
        let number = self.fw.steering.underlay_of(sq.tis)?;
        Some((number, self.fw.queues.get(&number)?))
    }

    /// The headers of a UD packet from `qp`, to the address in `av`, a `struct mlx5_av`.
    fn datagram_header(&self, number: u32, qp: &Queue, av: &[u8]) -> Header {
        let av: [u8; AV_END - CONTROL_LEN] = array(av, 0);
        let (qkey, global) = (be32(&av, 0), be32(&av, 28));
        let grh = ((global >> 30) & 1 != 0).then(|| Grh {
            sgid: self
                .port
                .gid((global as usize >> 20) & 0xff)
                .unwrap_or_default(),
            dgid: array(&av, 32),
            class_and_flow: (u32::from(av[26]) << 20) | global & 0xf_ffff,
            hop_limit: av[27],
        });
        // The subnet manager knows a port only by the LID that it has assigned.
        let (source_qp, lid) = match (qp.kind, qp.owner) {
            (Kind::Smi, _) => (0, self.port.assigned_lid()),
            (_, Owner::Mlx5) => (1, self.port.assigned_lid()),
            _ => (number, self.port.lid()),
        };
        Header {
            slid: lid | u16::from(av[13]) & self.port.path_mask(),
            dlid: be16(&av, 14),
            sl: av[12] & 15,
            grh,
            pkey: self.port.pkey(qp.pkey_index()),
            // A Q_Key with its top bit set stands for the QP's own.
            qkey: if qkey >> 31 != 0 {
                qp.get(qpc::q_key)
            } else {
                qkey
            },
            source_qp,
            dest_qp: be32(&av, 8) & 0xff_ffff,
            reliable: None,
        }
    }
}
