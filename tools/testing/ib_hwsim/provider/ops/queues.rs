// SPDX-License-Identifier: GPL-2.0

//! The entries of `struct ib_device_ops` for QPs and SRQs. The safety requirement of the parent
//! module applies to each.

use super::{
    address,
    c,
    port_number,
    status,
    Cq,
    Ops,
    Pd,
    Qp,
    Srq, //
};
use crate::provider::{
    model::*,
    verbs::*,
    QpNotifier,
    RecvChain,
    SendChain, //
};
use kernel::prelude::*;

/// # Safety
///
/// `attr` must be the argument of a `modify_qp` whose mask names the AV, the destination QPN, the
/// path MTU and the receive PSN.
unsafe fn peer(attr: *const c::ib_qp_attr) -> Result<Peer> {
    // SAFETY: The caller's mask names each field that is read, so each is initialised.
    unsafe {
        if !(c::ib_mtu_IB_MTU_256..=c::ib_mtu_IB_MTU_4096).contains(&(*attr).path_mtu) {
            return Err(EINVAL);
        }
        Ok(Peer {
            address: address(&(*attr).ah_attr)?,
            qpn: (*attr).dest_qp_num,
            mtu: 128 << (*attr).path_mtu,
            first_psn: (*attr).rq_psn,
        })
    }
}

impl<T: Verbs> Ops<T> {
    pub(super) unsafe extern "C" fn create_qp(
        qp: *mut c::ib_qp,
        init: *mut c::ib_qp_init_attr,
        _: *mut c::ib_udata,
    ) -> c_int {
        const BLOCK_LOOPBACK: u32 =
            c::ib_qp_create_flags_IB_QP_CREATE_BLOCK_MULTICAST_LOOPBACK as u32;
        const LSO: u32 = c::ib_qp_create_flags_IB_QP_CREATE_IPOIB_UD_LSO as u32;
        const NETDEV_USE: u32 = c::ib_qp_create_flags_IB_QP_CREATE_NETDEV_USE as u32;
        const NETIF: u32 = c::ib_qp_create_flags_IB_QP_CREATE_NETIF_QP as u32;

        status(|| {
            // SAFETY: The core passes a QP of a live device of ours, and a valid `init`.
            let (provider, init) = unsafe { (Self::provider((*qp).device)?, &*init) };
            let kind = match init.qp_type {
                c::ib_qp_type_IB_QPT_SMI => QpKind::Smi,
                c::ib_qp_type_IB_QPT_GSI => QpKind::Gsi,
                c::ib_qp_type_IB_QPT_UD => QpKind::Ud,
                c::ib_qp_type_IB_QPT_RC => QpKind::Rc,
                _ => return Err(EOPNOTSUPP),
            };
            let mut offered = if kind != QpKind::Rc && provider.identity.can_block_loopback() {
                BLOCK_LOOPBACK
            } else {
                0
            };
            if kind == QpKind::Ud && provider.identity.model.offloads == Offloads::Lso {
                offered |= LSO;
            }
            if kind.is_client() && provider.identity.model.personality == Personality::Hfi1 {
                offered |= NETDEV_USE;
            }
            if kind == QpKind::Ud && provider.identity.model.flow_steering {
                offered |= NETIF;
            }
            let shared = !init.srq.is_null();
            if init.create_flags & !offered != 0 || shared && kind != QpKind::Rc {
                return Err(EOPNOTSUPP);
            }
            let cap = &init.cap;
            if cap.max_send_wr.max(cap.max_recv_wr) > MAX_QUEUE_DEPTH
                || cap.max_send_sge as usize > MAX_SEND_SGE
                || cap.max_recv_sge as usize > MAX_RECV_SGE
                || cap.max_inline_data != 0
                || init.send_cq.is_null()
                || init.recv_cq.is_null()
            {
                return Err(EINVAL);
            }
            // SAFETY: The SRQ is not null, and the core passes a live one of this device.
            let srq = shared.then(|| unsafe { Srq::get(init.srq) });
            let config = QpConfig {
                kind,
                port: port_number(init.port_num)?,
                // SAFETY: The CQ is not null, and the core passes a live one of this device.
                send_cq: unsafe { Cq::get(init.send_cq) }?.0,
                // SAFETY: The CQ is not null, and the core passes a live one of this device.
                recv_cq: unsafe { Cq::get(init.recv_cq) }?.0,
                srq: srq.transpose()?.copied(),
                send_depth: cap.max_send_wr,
                recv_depth: if shared { 0 } else { cap.max_recv_wr },
                send_sges: cap.max_send_sge,
                recv_sges: cap.max_recv_sge,
                signal_all: init.sq_sig_type == c::ib_sig_type_IB_SIGNAL_ALL_WR,
                block_loopback: init.create_flags & BLOCK_LOOPBACK != 0,
                offloads: init.create_flags & LSO != 0,
                netdev_use: init.create_flags & NETDEV_USE != 0,
                netif: init.create_flags & NETIF != 0,
                rdmavt: kind.is_client() && provider.identity.is_rdmavt(),
            };
            // SAFETY: The core passes sole use of a `Qp` with a live PD of ours. It frees the QP
            // after a failure, or after `destroy_qp`. Both close the notifier.
            unsafe {
                let (pd, notifier) = (Pd::<T>::get((*qp).pd)?, QpNotifier::new(qp)?);
                let created = provider.verbs.create_qp(pd, config, notifier.clone());
                let (id, number) = created.inspect_err(|_| notifier.close())?;
                (*qp).qp_num = number;
                Qp::set(qp, (id, notifier));
            }
            Ok(())
        })
    }

    pub(super) unsafe extern "C" fn modify_qp(
        qp: *mut c::ib_qp,
        attr: *mut c::ib_qp_attr,
        mask: c_int,
        _: *mut c::ib_udata,
    ) -> c_int {
        const PEER: c::ib_qp_attr_mask = c::ib_qp_attr_mask_IB_QP_AV
            | c::ib_qp_attr_mask_IB_QP_DEST_QPN
            | c::ib_qp_attr_mask_IB_QP_PATH_MTU
            | c::ib_qp_attr_mask_IB_QP_RQ_PSN;
        const RETRY_ATTR: c::ib_qp_attr_mask = c::ib_qp_attr_mask_IB_QP_TIMEOUT
            | c::ib_qp_attr_mask_IB_QP_RETRY_CNT
            | c::ib_qp_attr_mask_IB_QP_RNR_RETRY;

        let mask = mask as c::ib_qp_attr_mask;
        let given = |bits| mask & bits == bits;
        status(|| {
            // SAFETY: The core passes a live QP of a live device of ours.
            let (verbs, id) = unsafe { Self::qp(qp) }?;
            // SAFETY: The core passes a valid `attr`. Only the fields that the mask names are
            // initialised, and only those are read.
            let change = unsafe {
                QpChange {
                    state: given(c::ib_qp_attr_mask_IB_QP_STATE)
                        .then(|| QpState::from_raw((*attr).qp_state))
                        .transpose()?,
                    assumed_state: given(c::ib_qp_attr_mask_IB_QP_CUR_STATE)
                        .then(|| QpState::from_raw((*attr).cur_qp_state))
                        .transpose()?,
                    port: given(c::ib_qp_attr_mask_IB_QP_PORT)
                        .then(|| port_number((*attr).port_num))
                        .transpose()?,
                    pkey_index: given(c::ib_qp_attr_mask_IB_QP_PKEY_INDEX)
                        .then(|| (*attr).pkey_index),
                    qkey: given(c::ib_qp_attr_mask_IB_QP_QKEY).then(|| (*attr).qkey),
                    peer: given(PEER).then(|| peer(attr)).transpose()?,
                    send_psn: given(c::ib_qp_attr_mask_IB_QP_SQ_PSN).then(|| (*attr).sq_psn),
                    rnr_timer: given(c::ib_qp_attr_mask_IB_QP_MIN_RNR_TIMER)
                        .then(|| (*attr).min_rnr_timer),
                    retry_attr: given(RETRY_ATTR).then(|| RetryAttr {
                        timeout: (*attr).timeout,
                        retries: (*attr).retry_cnt,
                        rnr_retries: (*attr).rnr_retry,
                    }),
                    mask,
                }
            };
            verbs.modify_qp(id, &change)
        })
    }

    pub(super) unsafe extern "C" fn query_qp(
        qp: *mut c::ib_qp,
        attr_out: *mut c::ib_qp_attr,
        _mask: c_int,
        init_out: *mut c::ib_qp_init_attr,
    ) -> c_int {
        status(|| {
            // SAFETY: The core passes a live QP of a live device of ours.
            let (verbs, id) = unsafe { Self::qp(qp) }?;
            let (config, attr) = verbs.query_qp(id)?;
            let cap = c::ib_qp_cap {
                max_send_wr: config.send_depth,
                max_recv_wr: config.recv_depth,
                max_send_sge: config.send_sges,
                max_recv_sge: config.recv_sges,
                ..Default::default()
            };
            // SAFETY: The core passes a live QP, and two outputs that are valid for writes.
            unsafe {
                attr_out.write(c::ib_qp_attr {
                    qp_state: attr.state as u32,
                    cur_qp_state: attr.state as u32,
                    port_num: attr.port.into(),
                    pkey_index: attr.pkey_index,
                    qkey: attr.qkey,
                    cap,
                    ..Default::default()
                });
                init_out.write(c::ib_qp_init_attr {
                    qp_type: config.kind as u32,
                    send_cq: (*qp).send_cq,
                    recv_cq: (*qp).recv_cq,
                    srq: (*qp).srq,
                    sq_sig_type: if config.signal_all {
                        c::ib_sig_type_IB_SIGNAL_ALL_WR
                    } else {
                        c::ib_sig_type_IB_SIGNAL_REQ_WR
                    },
                    cap,
                    ..Default::default()
                });
            }
            Ok(())
        })
    }

    pub(super) unsafe extern "C" fn destroy_qp(qp: *mut c::ib_qp, _: *mut c::ib_udata) -> c_int {
        // SAFETY: The core passes a live QP of ours. Only a running handler may still post to it,
        // and `close` waits for that before the value is taken.
        status(|| unsafe {
            Qp::get(qp)?.1.close();
            Self::verbs((*qp).device)?.destroy_qp(Qp::take(qp)?.0);
            Ok(())
        })
    }

    pub(super) unsafe extern "C" fn post_send(
        qp: *mut c::ib_qp,
        first: *const c::ib_send_wr,
        bad: *mut *const c::ib_send_wr,
    ) -> c_int {
        // SAFETY: The caller passes a live QP of ours, a valid chain and a writable `bad`. All our
        // QPs but RC ones are datagram QPs.
        status(|| unsafe {
            let datagrams = (*qp).qp_type != c::ib_qp_type_IB_QPT_RC;
            let mut chain = SendChain::new(first, (*qp).device, datagrams);
            Self::qp(qp)
                .and_then(|(verbs, id)| verbs.post_send(id, &mut chain))
                .inspect_err(|_| bad.write(chain.next))
        })
    }

    pub(super) unsafe extern "C" fn post_recv(
        qp: *mut c::ib_qp,
        first: *const c::ib_recv_wr,
        bad: *mut *const c::ib_recv_wr,
    ) -> c_int {
        // SAFETY: The caller passes a live QP of ours, a valid chain and a writable `bad`.
        status(|| unsafe {
            let mut chain = RecvChain::new(first, (*qp).device);
            Self::qp(qp)
                .and_then(|(verbs, id)| verbs.post_recv(id, &mut chain))
                .inspect_err(|_| bad.write(chain.next))
        })
    }

    pub(super) unsafe extern "C" fn create_srq(
        srq: *mut c::ib_srq,
        init: *mut c::ib_srq_init_attr,
        _: *mut c::ib_udata,
    ) -> c_int {
        status(|| {
            // SAFETY: The core passes an SRQ of a live device of ours, and a valid `init`.
            let (verbs, init) = unsafe { (Self::verbs((*srq).device)?, &*init) };
            if init.srq_type != c::ib_srq_type_IB_SRQT_BASIC {
                return Err(EOPNOTSUPP);
            }
            let (depth, sges) = (init.attr.max_wr, init.attr.max_sge);
            if !(1..=MAX_QUEUE_DEPTH).contains(&depth) || sges as usize > MAX_RECV_SGE {
                return Err(EINVAL);
            }
            let id = verbs.create_srq(depth, sges)?;
            // SAFETY: The core has allocated an `Srq`, and nobody else uses it during its creation.
            unsafe { Srq::set(srq, id) };
            Ok(())
        })
    }

    pub(super) unsafe extern "C" fn destroy_srq(srq: *mut c::ib_srq, _: *mut c::ib_udata) -> c_int {
        // SAFETY: The core passes sole use of an `Srq` of a live device of ours.
        status(|| unsafe {
            Self::verbs((*srq).device)?.destroy_srq(Srq::take(srq)?);
            Ok(())
        })
    }

    pub(super) unsafe extern "C" fn post_srq_recv(
        srq: *mut c::ib_srq,
        first: *const c::ib_recv_wr,
        bad: *mut *const c::ib_recv_wr,
    ) -> c_int {
        // SAFETY: The caller passes a live SRQ of ours, a valid chain and a writable `bad`.
        status(|| unsafe {
            let mut chain = RecvChain::new(first, (*srq).device);
            Self::verbs((*srq).device)
                .and_then(|verbs| verbs.post_srq_recv(*Srq::get(srq)?, &mut chain))
                .inspect_err(|_| bad.write(chain.next))
        })
    }
}
