// SPDX-License-Identifier: GPL-2.0

//! Runs a firmware command, or passes it to the module of its object.

use crate::{
    bytes::{
        array,
        be16, //
    },
    caps,
    hca::{
        Hca,
        Mkey, //
    },
    ifc::*,
    objects::Object,
    stats::{
        Counter,
        Violation, //
    }, //
};

/// `MLX5_CMD_STAT_*`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Status {
    BadOpcode = 2,
    BadParameter = 3,
    BadResource = 5,
    /// mlx5 turns this status into `ENOMEM`.
    Limit = 8,
    BadResourceState = 9,
    BadQpState = 0x10,
}

pub(crate) type Outcome<T = ()> = Result<T, Status>;

impl Hca {
    /// Runs a firmware command and writes its answer. `output` has room for the status at least.
    pub(crate) fn run_command(&mut self, input: &[u8], output: &mut [u8]) {
        let opcode = be16(input, 0);
        self.stats.count(Counter::Commands);
        let result = if let Some(status) = self.injected_failure(opcode, input) {
            Err(status)
        } else {
            self.execute(opcode, input, output).inspect_err(|&status| {
                // A transition from the wrong state is left to `illegal_transition`.
                if status != Status::BadQpState {
                    self.violation(
                        Violation::CommandRefused,
                        format_args!("{}: {status:?}", opcode_name(opcode)),
                    );
                }
            })
        };
        if self.trace {
            let (name, given, made) = (opcode_name(opcode), NUMBER.get(input), NUMBER.get(output));
            self.log(format_args!(
                "{name} {:#x} {given:#x}: {result:?} {made:#x}",
                be16(input, 6)
            ));
        }
        if let Err(status) = result {
            output[0] = status as u8;
        }
    }

    fn execute(&mut self, opcode: u16, input: &[u8], out: &mut [u8]) -> Outcome {
        let number = NUMBER.get(input);
        let objects = &mut self.fw.objects;
        match opcode {
            op::ENABLE_HCA | op::DISABLE_HCA | op::SET_ISSI | op::SET_HCA_CAP | op::NOP => {}
            // No pages are wanted, and these counters stay at zero.
            op::QUERY_PAGES
            | op::MANAGE_PAGES
            | op::QUERY_Q_COUNTER
            | op::QUERY_VNIC_ENV
            | op::QUERY_VPORT_COUNTER
            | op::QUERY_SPECIAL_CONTEXTS => {}
            op::QUERY_ISSI => fill!(
                out,
                query_issi_out {
                    supported_issi_dw0: 2
                }
            ),
            op::QUERY_HCA_CAP => {
                let kind = query_hca_cap_in::op_mod.get(input) >> 1;
                caps::describe(
                    kind,
                    self.options,
                    query_hca_cap_out::capability.of_mut(out),
                );
            }
            op::QUERY_ADAPTER => {
                let block = query_adapter_out::query_adapter_struct.of_mut(out);
                query_adapter_param_block::ieee_vendor_id.set(block, 0x2c9u32);
                query_adapter_param_block::vsd_contd_psid.put(block, b"MODEL_00000001");
            }
            op::INIT_HCA => self.fw.running = true,
            op::TEARDOWN_HCA => self.tear_down(),
            op::ALLOC_PD => _ = objects.allocate(Object::Pd, out)?,
            op::DEALLOC_PD => self.dealloc_pd(number)?,
            op::ALLOC_UAR => _ = objects.allocate(Object::Uar, out)?,
            op::DEALLOC_UAR => objects.release(Object::Uar, number)?,
            op::ALLOC_XRCD => _ = objects.allocate(Object::Xrcd, out)?,
            op::DEALLOC_XRCD => objects.release(Object::Xrcd, number)?,
            op::ALLOC_TRANSPORT_DOMAIN => _ = objects.allocate(Object::TransportDomain, out)?,
            op::DEALLOC_TRANSPORT_DOMAIN => objects.release(Object::TransportDomain, number)?,
            op::ALLOC_Q_COUNTER => _ = objects.allocate(Object::QCounter, out)?,
            op::DEALLOC_Q_COUNTER => objects.release(Object::QCounter, number)?,
            op::CREATE_MKEY => {
                let context = create_mkey_in::memory_key_mkey_entry.of(input);
                let mkey = Mkey {
                    variant: mkc::mkey_7_0.get(context) as u8,
                    pd: mkc::pd.get(context),
                    physical: !mkc::access_mode_1_0.is_set(context),
                };
                self.fw
                    .mkeys
                    .insert(objects.allocate(Object::Mkey, out)?, mkey);
            }
            op::DESTROY_MKEY => {
                objects.release(Object::Mkey, number)?;
                self.fw.mkeys.remove(&number);
            }
            op::MAD_IFC => {
                let mut mad = array(mad_ifc_in::mad.of(input), 0);
                self.answer_smp(&mut mad);
                mad_ifc_out::response_mad_packet.put(out, &mad);
            }
            op::ACCESS_REG => {
                self.access_register(input, access_register_out::register_data.of_mut(out))?
            }
            op::QUERY_NIC_VPORT_CONTEXT
            | op::QUERY_HCA_VPORT_CONTEXT..=op::QUERY_HCA_VPORT_PKEY => {
                self.vport_command(opcode, input, out)?
            }
            op::CREATE_EQ..=op::QUERY_EQ => self.eq_command(opcode, input, out)?,
            op::CREATE_CQ..=op::MODIFY_CQ => self.cq_command(opcode, input, out)?,
            op::CREATE_RMP | op::DESTROY_RMP | op::CREATE_XRC_SRQ | op::DESTROY_XRC_SRQ => {
                self.srq_command(opcode, input, out)?
            }
            op::RST2INIT_QP..=op::TO_RST_QP | op::INIT2INIT_QP => self.modify_qp(opcode, input)?,
            op::MODIFY_SQ | op::MODIFY_RQ => self.modify_sq_or_rq(input)?,
            op::CREATE_TIR..=op::DESTROY_TIR | op::CREATE_TIS..=op::MODIFY_FLOW_TABLE => {
                self.fw.steering.command(objects, opcode, input, out)?
            }
            _ => self.queue_command(opcode, input, out)?,
        }
        Ok(())
    }

    fn dealloc_pd(&mut self, pd: u32) -> Outcome {
        let fw = &mut self.fw;
        if fw.queues.values().any(|queue| queue.pd == pd)
            || fw.srqs.values().any(|srq| srq.pd == pd)
            || fw.mkeys.values().any(|mkey| mkey.pd == pd)
        {
            return Err(Status::BadResourceState);
        }
        fw.mlx5_pds.remove(&pd);
        fw.objects.release(Object::Pd, pd)
    }

    fn tear_down(&mut self) {
        self.check_teardown();
        // The memory of whatever has leaked is no longer the adapter's to touch.
        self.fw.running = false;
        self.fw.queues.clear();
        self.fw.srqs.clear();
        self.fw.cqs.clear();
    }
}
