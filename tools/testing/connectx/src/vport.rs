// SPDX-License-Identifier: GPL-2.0

//! The commands and registers through which the driver sees its port.

use crate::{
    bytes::{
        array,
        put, //
    },
    firmware::{
        Outcome,
        Status, //
    },
    hca::Hca,
    ifc::*,
    port, //
};

// `MLX5_REG_*`.
const PMTU: u32 = 0x5003;
const PTYS: u32 = 0x5004;
const PPCNT: u32 = 0x5008;
const PVLC: u32 = 0x500f;
const NODE_DESCRIPTION: u32 = 0x6001;
const HOST_ENDIANNESS: u32 = 0x7004;

impl Hca {
    pub(crate) fn access_register(&mut self, input: &[u8], out: &mut [u8]) -> Outcome {
        let write = !access_register_in::op_mod.is_set(input);
        match access_register_in::register_id.get(input) {
            HOST_ENDIANNESS | PPCNT => {}
            NODE_DESCRIPTION if write => {
                self.description = array(access_register_in::register_data.of(input), 0)
            }
            NODE_DESCRIPTION => put(out, 0, &self.description),
            PMTU => fill!(
                out,
                pmtu_reg {
                    max_mtu: self.port.max_mtu(),
                    admin_mtu: self.port.max_mtu(),
                    oper_mtu: self.port.mtu()
                }
            ),
            // 4X EDR.
            PTYS => fill!(
                out,
                ptys_reg {
                    ib_link_width_oper: 4,
                    ib_proto_oper: 32
                }
            ),
            // Counts of lanes, unlike the codes in PortInfo.
            PVLC => fill!(
                out,
                pvlc_reg {
                    vl_hw_cap: 4,
                    vl_admin: 4,
                    vl_operational: 4
                }
            ),
            _ => return Err(Status::BadParameter),
        }
        Ok(())
    }

    pub(crate) fn vport_command(&mut self, opcode: u16, input: &[u8], out: &mut [u8]) -> Outcome {
        let (guid, port) = (self.guid(), &mut self.port);
        match opcode {
            op::QUERY_NIC_VPORT_CONTEXT => fill!(
                query_nic_vport_context_out::nic_vport_context.of_mut(out),
                nic_vport_context {
                    system_image_guid: guid,
                    node_guid: guid,
                    port_guid: guid
                }
            ),
            op::QUERY_HCA_VPORT_CONTEXT => fill!(
                query_hca_vport_context_out::hca_vport_context.of_mut(out),
                hca_vport_context {
                    has_smi: 1,
                    port_physical_state: port.physical_state(),
                    port_state: port.state(),
                    vport_state: port.state(),
                    system_image_guid: guid,
                    port_guid: guid,
                    node_guid: guid,
                    cap_mask1: port.capabilities(),
                    cap_mask1_field_select: u32::MAX,
                    lid: port.lid(),
                    lmc: port.lmc(),
                    sm_lid: port.sm_lid(),
                    sm_sl: port.sm_sl(),
                    subnet_timeout: port.subnet_timeout(),
                }
            ),
            op::MODIFY_HCA_VPORT_CONTEXT => {
                let context = modify_hca_vport_context_in::hca_vport_context.of(input);
                let mask = hca_vport_context::cap_mask1_field_select.get(context);
                let value = hca_vport_context::cap_mask1.get(context);
                port.set_capabilities(port.capabilities() & !mask | value & mask);
            }
            op::QUERY_HCA_VPORT_GID => {
                let gid = port.gid(query_hca_vport_gid_in::gid_index.get(input) as usize);
                query_hca_vport_gid_out::gids_num.set(out, 1u8);
                query_hca_vport_gid_out::gid.put(out, &gid.ok_or(Status::BadParameter)?);
            }
            op::QUERY_HCA_VPORT_PKEY => {
                let index = query_hca_vport_pkey_in::pkey_index.get(input) as usize;
                if index >= port::PKEYS {
                    return Err(Status::BadParameter);
                }
                query_hca_vport_pkey_out::pkey
                    .dot(pkey::pkey)
                    .set(out, port.pkey(index));
            }
            _ => return Err(Status::BadOpcode),
        }
        Ok(())
    }
}
