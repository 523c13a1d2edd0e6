// SPDX-License-Identifier: GPL-2.0

//! `struct ib_device_ops`, in terms of [`Verbs`].
//!
//! Every function here has the same safety requirement. The core calls it as the entry of that name
//! in the table of a live device made by `Registration::<T>::new`, with arguments that are valid as
//! the verbs API demands. Objects are then of that device, allocated at the table's sizes, and not
//! in other use while they are being created or destroyed.

#![expect(clippy::missing_safety_doc)]

mod functions;
mod queues;

use super::{
    bindings as c,
    device::{
        Object,
        Provider, //
    },
    model::*,
    verbs::*,
    Completions,
    CqNotifier,
    QpNotifier, //
};
use core::{
    marker::PhantomData,
    slice, //
};
use kernel::{
    error::from_result,
    prelude::*,
    sync::Arc, //
};

type Pd<T> = Object<c::ib_pd, <T as Verbs>::Pd>;
type Ah<T> = Object<c::ib_ah, Arc<<T as Verbs>::Ah>>;
type Cq = Object<c::ib_cq, (CqId, Arc<CqNotifier>)>;
type Qp = Object<c::ib_qp, (QpId, Arc<QpNotifier>)>;
type Srq = Object<c::ib_srq, SrqId>;

fn port_number(raw: u32) -> Result<u8> {
    u8::try_from(raw).map_err(|_| EINVAL)
}

/// # Safety
///
/// `raw` must be as the core passes it to a verb, with the source of its global route filled in.
unsafe fn address(raw: &c::rdma_ah_attr) -> Result<AhAttr> {
    let (dlid, path_bits) = match raw.type_ {
        c::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_IB => {
            // SAFETY: The type says that this member of the union is in use.
            let local = unsafe { raw.__bindgen_anon_1.ib };
            (local.dlid, local.src_path_bits)
        }
        c::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_OPA => {
            // SAFETY: The type says that this member of the union is in use.
            let local = unsafe { &raw.__bindgen_anon_1.opa };
            // The subnet has no extended LIDs.
            (local.dlid.try_into()?, local.src_path_bits)
        }
        _ => return Err(EINVAL),
    };
    let mut grh = None;
    if u32::from(raw.ah_flags) & c::ib_ah_flags_IB_AH_GRH != 0 {
        grh = Some(GlobalRoute {
            // SAFETY: The core holds the source's entry, and a GID is always plain bytes.
            source: unsafe { raw.grh.sgid_attr.as_ref().ok_or(EINVAL)?.gid.raw },
            // SAFETY: A GID is always plain bytes.
            destination: unsafe { raw.grh.dgid.raw },
            source_index: raw.grh.sgid_index,
            flow_label: raw.grh.flow_label,
            traffic_class: raw.grh.traffic_class,
            hop_limit: raw.grh.hop_limit,
        });
    }
    Ok(AhAttr {
        port: port_number(raw.port_num)?,
        dlid,
        sl: raw.sl,
        path_bits,
        grh,
    })
}

pub(super) fn status(verb: impl FnOnce() -> Result) -> c_int {
    from_result(|| verb().map(|()| 0))
}

pub(super) struct Ops<T>(PhantomData<T>);

impl<T: Verbs> Ops<T> {
    pub(super) const TABLE: &'static c::ib_device_ops = &c::ib_device_ops {
        query_device: Some(Self::query_device),
        query_port: Some(Self::query_port),
        get_port_immutable: Some(Self::get_port_immutable),
        get_link_layer: Some(Self::get_link_layer),
        query_gid: Some(Self::query_gid),
        query_pkey: Some(Self::query_pkey),
        modify_port: Some(Self::modify_port),
        process_mad: Some(Self::process_mad),
        alloc_pd: Some(Self::alloc_pd),
        dealloc_pd: Some(Self::dealloc_pd),
        create_ah: Some(Self::create_ah),
        query_ah: Some(Self::query_ah),
        destroy_ah: Some(Self::destroy_ah),
        create_cq: Some(Self::create_cq),
        modify_cq: Some(Self::modify_cq),
        pre_destroy_cq: Some(Self::pre_destroy_cq),
        destroy_cq: Some(Self::destroy_cq),
        poll_cq: Some(Self::poll_cq),
        req_notify_cq: Some(Self::req_notify_cq),
        create_qp: Some(Self::create_qp),
        modify_qp: Some(Self::modify_qp),
        query_qp: Some(Self::query_qp),
        destroy_qp: Some(Self::destroy_qp),
        post_send: Some(Self::post_send),
        post_recv: Some(Self::post_recv),
        create_srq: Some(Self::create_srq),
        destroy_srq: Some(Self::destroy_srq),
        post_srq_recv: Some(Self::post_srq_recv),
        attach_mcast: Some(Self::attach_mcast),
        detach_mcast: Some(Self::detach_mcast),
        // Kernel clients attach only if these exist, though the local DMA key serves them all.
        get_dma_mr: Some(Self::get_dma_mr),
        reg_user_mr: Some(Self::reg_user_mr),
        dereg_mr: Some(Self::dereg_mr),
        size_ib_pd: size_of::<Pd<T>>(),
        size_ib_ah: size_of::<Ah<T>>(),
        size_ib_cq: size_of::<Cq>(),
        size_ib_qp: size_of::<Qp>(),
        size_ib_srq: size_of::<Srq>(),
        // SAFETY: The other fields are integers, pointers and optional functions.
        ..unsafe { core::mem::zeroed() }
    };

    unsafe fn provider<'a>(device: *mut c::ib_device) -> Result<&'a Provider<T>> {
        // SAFETY: The core passes a live device of ours, which holds a `Provider<T>`.
        unsafe { Object::get(device) }
    }

    unsafe fn verbs<'a>(device: *mut c::ib_device) -> Result<&'a T> {
        // SAFETY: The core passes a live device of ours, which holds a `Provider<T>`.
        Ok(&unsafe { Self::provider(device) }?.verbs)
    }

    unsafe fn cq<'a>(cq: *mut c::ib_cq) -> Result<(&'a T, CqId)> {
        // SAFETY: The core passes a live CQ of a live device of ours.
        unsafe { Ok((Self::verbs((*cq).device)?, Cq::get(cq)?.0)) }
    }

    unsafe fn qp<'a>(qp: *mut c::ib_qp) -> Result<(&'a T, QpId)> {
        // SAFETY: The core passes a live QP of a live device of ours.
        unsafe { Ok((Self::verbs((*qp).device)?, Qp::get(qp)?.0)) }
    }

    unsafe fn is_infiniband(device: *mut c::ib_device, port: u32) -> bool {
        // SAFETY: The core passes a live device of ours, which holds a `Provider<T>`.
        let provider = unsafe { Self::provider(device) };
        provider.is_ok_and(|provider| provider.identity.is_infiniband(port))
    }

    unsafe extern "C" fn query_device(
        device: *mut c::ib_device,
        attr: *mut c::ib_device_attr,
        _: *mut c::ib_udata,
    ) -> c_int {
        status(|| {
            // SAFETY: The core passes a live device of ours, and sole use of a valid `attr`.
            let (identity, attr) = unsafe { (&Self::provider(device)?.identity, &mut *attr) };
            let mut flags = c::ib_kernel_cap_flags_IBK_LOCAL_DMA_LKEY;
            if identity.can_block_loopback() {
                flags |= c::ib_kernel_cap_flags_IBK_BLOCK_MULTICAST_LOOPBACK;
            }
            if identity.model.offloads == Offloads::Lso {
                flags |= c::ib_kernel_cap_flags_IBK_UD_TSO;
            }
            if identity.model.function == Function::Virtual {
                flags |= c::ib_kernel_cap_flags_IBK_VIRTUAL_FUNCTION;
            }
            if identity.model.personality == Personality::Hfi1 {
                flags |= c::ib_kernel_cap_flags_IBK_RDMA_NETDEV_OPA;
            }
            *attr = c::ib_device_attr {
                sys_image_guid: identity.node_guid.to_be(),
                kernel_cap_flags: flags.into(),
                max_qp: MAX_QPS as u32,
                max_qp_wr: MAX_QUEUE_DEPTH,
                max_send_sge: MAX_SEND_SGE as u32,
                max_recv_sge: MAX_RECV_SGE as u32,
                max_cq: MAX_CQS as u32,
                max_cqe: MAX_CQ_DEPTH,
                max_pd: i32::MAX as u32,
                max_ah: i32::MAX as u32,
                max_mcast_grp: MULTICAST_LIDS as u32,
                max_mcast_qp_attach: MAX_QPS as u32,
                max_total_mcast_qp_attach: MAX_ATTACHMENTS,
                max_pkeys: PKEYS as u16,
                ..Default::default()
            };
            if identity.model.offloads != Offloads::None {
                attr.device_cap_flags = c::ib_device_cap_flags_IB_DEVICE_UD_IP_CSUM as u64;
            }
            if identity.model.flow_steering {
                attr.device_cap_flags |=
                    c::ib_device_cap_flags_IB_DEVICE_MANAGED_FLOW_STEERING as u64;
            }
            if identity.model.max_cq_period != 0 {
                attr.cq_caps.max_cq_moderation_count = u16::MAX;
                attr.cq_caps.max_cq_moderation_period = identity.model.max_cq_period;
            }
            if identity.model.has_srqs {
                attr.max_srq = MAX_SRQS as u32;
                attr.max_srq_wr = MAX_QUEUE_DEPTH;
                attr.max_srq_sge = MAX_RECV_SGE as u32;
            }
            Ok(())
        })
    }

    unsafe extern "C" fn query_port(
        device: *mut c::ib_device,
        port: u32,
        attr: *mut c::ib_port_attr,
    ) -> c_int {
        status(|| {
            // SAFETY: The core passes a live device of ours, and sole use of a valid `attr`.
            let (verbs, attr) = unsafe { (Self::verbs(device)?, &mut *attr) };
            let port = verbs.query_port(port_number(port)?)?;
            *attr = c::ib_port_attr {
                state: port.state.into(),
                phys_state: port.physical_state,
                port_cap_flags: port.capabilities,
                subnet_prefix: port.subnet_prefix,
                lid: port.lid.into(),
                lmc: port.lmc,
                sm_lid: port.sm_lid.into(),
                sm_sl: port.sm_sl,
                subnet_timeout: port.subnet_timeout,
                active_mtu: port.mtu.into(),
                max_mtu: c::ib_mtu_IB_MTU_4096,
                phys_mtu: port.physical_mtu,
                max_msg_sz: 1 << 30,
                gid_tbl_len: GIDS as c_int,
                pkey_tbl_len: PKEYS as u16,
                max_vl_num: 1,
                active_width: c::ib_port_width_IB_WIDTH_4X as u8,
                active_speed: c::ib_port_speed_IB_SPEED_QDR as u16,
                ..Default::default()
            };
            Ok(())
        })
    }

    unsafe extern "C" fn get_port_immutable(
        device: *mut c::ib_device,
        port: u32,
        immutable: *mut c::ib_port_immutable,
    ) -> c_int {
        // SAFETY: The core passes a live device of ours, which holds a `Provider<T>`.
        let Ok(Provider { identity, .. }) = (unsafe { Self::provider(device) }) else {
            return EINVAL.to_errno();
        };
        let (core_cap_flags, max_mad_size) = if !identity.is_infiniband(port) {
            (c::PORT_RAW_PACKET, 0)
        } else if identity.model.omni_path {
            (c::PORT_OPA, c::OPA_MAD_SIZE)
        } else {
            (c::PORT_IBA_IB, MAD_SIZE as u32)
        };
        // libibumad gives up on an adapter if any of its ports lacks these tables.
        let value = c::ib_port_immutable {
            pkey_tbl_len: PKEYS as c_int,
            gid_tbl_len: GIDS as c_int,
            core_cap_flags,
            max_mad_size,
        };
        // SAFETY: The core passes an `immutable` that is valid for writes.
        unsafe { immutable.write(value) };
        0
    }

    unsafe extern "C" fn get_link_layer(
        device: *mut c::ib_device,
        port: u32,
    ) -> c::rdma_link_layer {
        // SAFETY: The core passes a live device of ours, which holds a `Provider<T>`.
        if unsafe { Self::is_infiniband(device, port) } {
            c::rdma_link_layer_IB_LINK_LAYER_INFINIBAND
        } else {
            c::rdma_link_layer_IB_LINK_LAYER_ETHERNET
        }
    }

    unsafe extern "C" fn query_gid(
        device: *mut c::ib_device,
        port: u32,
        index: c_int,
        gid: *mut c::ib_gid,
    ) -> c_int {
        // SAFETY: The core passes a live device of ours, and a `gid` that is valid for writes.
        status(|| unsafe {
            (*gid).raw = Self::verbs(device)?.query_gid(port_number(port)?, index.try_into()?)?;
            Ok(())
        })
    }

    unsafe extern "C" fn query_pkey(
        device: *mut c::ib_device,
        port: u32,
        index: u16,
        pkey: *mut u16,
    ) -> c_int {
        // SAFETY: The core passes a live device of ours, and a `pkey` that is valid for writes.
        status(|| unsafe {
            pkey.write(Self::verbs(device)?.query_pkey(port_number(port)?, index)?);
            Ok(())
        })
    }

    unsafe extern "C" fn modify_port(
        device: *mut c::ib_device,
        port: u32,
        mask: c_int,
        change: *mut c::ib_port_modify,
    ) -> c_int {
        status(|| {
            if mask != 0 {
                return Err(EOPNOTSUPP);
            }
            // SAFETY: The core passes a live device of ours, and a valid `change`.
            let (verbs, change) = unsafe { (Self::verbs(device)?, &*change) };
            verbs.modify_port(
                port_number(port)?,
                change.set_port_cap_mask,
                change.clr_port_cap_mask,
            )
        })
    }

    unsafe extern "C" fn process_mad(
        device: *mut c::ib_device,
        _flags: c_int,
        port: u32,
        _: *const c::ib_wc,
        _: *const c::ib_grh,
        request: *const c::ib_mad,
        reply: *mut c::ib_mad,
        _size: *mut usize,
        _pkey_index: *mut u16,
    ) -> c_int {
        // SAFETY: The core passes a live device of ours, and a request of at least `MAD_SIZE`
        // bytes.
        let (verbs, mut mad) = unsafe { (Self::verbs(device), request.cast::<Mad>().read()) };
        let (Ok(verbs), Ok(port)) = (verbs, port_number(port)) else {
            return c::ib_mad_result_IB_MAD_RESULT_FAILURE as c_int;
        };
        let mut result = c::ib_mad_result_IB_MAD_RESULT_SUCCESS;
        if verbs.process_mad(port, &mut mad) {
            // SAFETY: The core passes a `reply` with room for at least `MAD_SIZE` bytes.
            unsafe { reply.cast::<Mad>().write(mad) };
            result |= c::ib_mad_result_IB_MAD_RESULT_REPLY;
        }
        result as c_int
    }

    unsafe extern "C" fn alloc_pd(pd: *mut c::ib_pd, _: *mut c::ib_udata) -> c_int {
        // SAFETY: The core passes sole use of a `Pd<T>` of a live device of ours.
        status(|| unsafe {
            Pd::<T>::set(pd, Self::verbs((*pd).device)?.alloc_pd()?);
            Ok(())
        })
    }

    unsafe extern "C" fn dealloc_pd(pd: *mut c::ib_pd, _: *mut c::ib_udata) -> c_int {
        // SAFETY: The core passes sole use of a `Pd<T>` of a live device of ours.
        status(|| unsafe {
            Self::verbs((*pd).device)?.dealloc_pd(Pd::<T>::take(pd)?);
            Ok(())
        })
    }

    unsafe extern "C" fn create_ah(
        ah: *mut c::ib_ah,
        init: *mut c::rdma_ah_init_attr,
        _: *mut c::ib_udata,
    ) -> c_int {
        status(|| {
            // SAFETY: The core passes valid attributes, with the source GID of any GRH filled in.
            let attr = unsafe { address(&*(*init).ah_attr) }?;
            // SAFETY: The core passes sole use of an `Ah<T>`, whose device and PD are live and
            // ours.
            unsafe {
                let value = Self::verbs((*ah).device)?.create_ah(Pd::<T>::get((*ah).pd)?, attr)?;
                Ah::<T>::set(ah, value);
            }
            Ok(())
        })
    }

    unsafe extern "C" fn query_ah(ah: *mut c::ib_ah, out: *mut c::rdma_ah_attr) -> c_int {
        status(|| {
            // SAFETY: The core passes a live address handle of ours, which is an `Ah<T>`.
            let attr: &AhAttr = (**unsafe { Ah::<T>::get(ah) }?).as_ref();
            let mut raw = c::rdma_ah_attr {
                type_: c::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_IB,
                port_num: attr.port.into(),
                sl: attr.sl,
                ..Default::default()
            };
            raw.__bindgen_anon_1.ib = c::ib_ah_attr {
                dlid: attr.dlid,
                src_path_bits: attr.path_bits,
            };
            if let Some(grh) = &attr.grh {
                raw.ah_flags = c::ib_ah_flags_IB_AH_GRH as u8;
                raw.grh.dgid.raw = grh.destination;
                raw.grh.sgid_index = grh.source_index;
                raw.grh.flow_label = grh.flow_label;
                raw.grh.traffic_class = grh.traffic_class;
                raw.grh.hop_limit = grh.hop_limit;
            }
            // SAFETY: The core passes an `out` that is valid for writes.
            unsafe { out.write(raw) };
            Ok(())
        })
    }

    unsafe extern "C" fn destroy_ah(ah: *mut c::ib_ah, _flags: u32) -> c_int {
        // SAFETY: The core passes sole use of an `Ah<T>` of a live device of ours.
        status(|| unsafe {
            Self::verbs((*ah).device)?.destroy_ah(Ah::<T>::take(ah)?);
            Ok(())
        })
    }

    unsafe extern "C" fn create_cq(
        cq: *mut c::ib_cq,
        attr: *const c::ib_cq_init_attr,
        _: *mut c::uverbs_attr_bundle,
    ) -> c_int {
        status(|| {
            // SAFETY: The core passes a CQ of a live device of ours, and a valid `attr`.
            let (verbs, attr) = unsafe { (Self::verbs((*cq).device)?, &*attr) };
            if attr.flags != 0 {
                return Err(EOPNOTSUPP);
            }
            if attr.cqe > MAX_CQ_DEPTH || attr.comp_vector >= COMP_VECTORS {
                return Err(EINVAL);
            }
            // SAFETY: The core frees the CQ after a failure, or after `destroy_cq`. Both close it.
            let notifier = unsafe { CqNotifier::new(cq) }?;
            let id = verbs
                .create_cq(attr.cqe, attr.comp_vector, notifier.clone())
                .inspect_err(|_| notifier.close())?;
            // SAFETY: The core has allocated a `Cq`, and nobody else uses it during its creation.
            unsafe {
                (*cq).cqe = attr.cqe as c_int;
                Cq::set(cq, (id, notifier));
            }
            Ok(())
        })
    }

    unsafe extern "C" fn modify_cq(cq: *mut c::ib_cq, count: u16, period_us: u16) -> c_int {
        status(|| {
            // SAFETY: The core passes a live CQ of a live device of ours.
            let (verbs, id) = unsafe { Self::cq(cq) }?;
            verbs.modify_cq(id, Moderation { count, period_us })
        })
    }

    /// Stops the CQ's handlers: `ib_free_cq` cancels its polling next, which a late interrupt would
    /// start again.
    unsafe extern "C" fn pre_destroy_cq(cq: *mut c::ib_cq) -> c_int {
        // SAFETY: The core passes a live CQ of a live device of ours.
        status(|| unsafe { Cq::get(cq) }.map(|(_, notifier)| notifier.close()))
    }

    unsafe extern "C" fn destroy_cq(cq: *mut c::ib_cq, _: *mut c::ib_udata) -> c_int {
        // SAFETY: The core passes a live CQ of ours. Only a running handler may still poll it, and
        // `close` waits for that before the value is taken.
        status(|| unsafe {
            Cq::get(cq)?.1.close();
            Self::verbs((*cq).device)?.destroy_cq(Cq::take(cq)?.0);
            Ok(())
        })
    }

    unsafe extern "C" fn poll_cq(cq: *mut c::ib_cq, count: c_int, wc: *mut c::ib_wc) -> c_int {
        from_result(|| {
            if count <= 0 {
                return Ok(0);
            }
            // SAFETY: The core passes a live CQ of a live device of ours.
            let (verbs, id) = unsafe { Self::cq(cq) }?;
            // SAFETY: The caller of `poll_cq` passes a `wc` with room for `count` entries.
            let free = unsafe { slice::from_raw_parts_mut(wc.cast(), count as usize) }.iter_mut();
            let mut out = Completions { free };
            verbs.poll_cq(id, &mut out)?;
            Ok(count - out.free.len() as c_int)
        })
    }

    unsafe extern "C" fn req_notify_cq(cq: *mut c::ib_cq, flags: c::ib_cq_notify_flags) -> c_int {
        from_result(|| {
            // SAFETY: The core passes a live CQ of a live device of ours.
            let (verbs, id) = unsafe { Self::cq(cq) }?;
            let report = flags & c::ib_cq_notify_flags_IB_CQ_REPORT_MISSED_EVENTS != 0;
            Ok((verbs.arm_cq(id)? && report).into())
        })
    }

    unsafe extern "C" fn attach_mcast(qp: *mut c::ib_qp, gid: *mut c::ib_gid, lid: u16) -> c_int {
        // SAFETY: The core passes a live QP of ours, and `gid` points to a GID's plain bytes.
        status(|| unsafe { Self::qp(qp).and_then(|(v, id)| v.attach_mcast(id, (*gid).raw, lid)) })
    }

    unsafe extern "C" fn detach_mcast(qp: *mut c::ib_qp, gid: *mut c::ib_gid, lid: u16) -> c_int {
        // SAFETY: The core passes a live QP of ours, and `gid` points to a GID's plain bytes.
        let detached =
            unsafe { Self::qp(qp).and_then(|(v, id)| v.detach_mcast(id, (*gid).raw, lid)) };
        if detached == Ok(true) {
            // hfi1 attaches through the core, which raises `usecnt`. Our net device did not, and
            // the core is about to lower it.
            // SAFETY: The core passes a live QP, and the counter is atomic.
            unsafe { c::atomic_inc(&raw mut (*qp).usecnt) };
        }
        status(|| detached.map(drop))
    }

    extern "C" fn get_dma_mr(_: *mut c::ib_pd, _access: c_int) -> *mut c::ib_mr {
        EOPNOTSUPP.to_ptr()
    }

    extern "C" fn reg_user_mr(
        _: *mut c::ib_pd,
        _start: u64,
        _length: u64,
        _address: u64,
        _access: c_int,
        #[cfg(not(LACKS_DMAH))] _: *mut c::ib_dmah,
        _: *mut c::ib_udata,
    ) -> *mut c::ib_mr {
        EOPNOTSUPP.to_ptr()
    }

    extern "C" fn dereg_mr(_: *mut c::ib_mr, _: *mut c::ib_udata) -> c_int {
        EINVAL.to_errno()
    }
}
