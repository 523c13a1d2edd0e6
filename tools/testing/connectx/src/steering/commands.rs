// SPDX-License-Identifier: GPL-2.0

//! The firmware commands that make TISes, TIRs, RQTs and flow tables.

use super::{
    Rule,
    Steering, //
};
use crate::{
    bytes::{
        array,
        be32,
        tail, //
    },
    firmware::{
        Outcome,
        Status, //
    },
    ifc::*,
    objects::{
        Object,
        Objects,
        LIMIT, //
    }, //
};

/// `log_max_rqt_size`.
const MAX_RQT: usize = 1 << 11;
/// A TIR's key, and the choice of fields that follows it.
const HASH_SETTINGS_LEN: usize = 44;

fn miss_table(context: &[u8]) -> Option<u32> {
    flow_table_context::table_miss_action
        .is_set(context)
        .then(|| flow_table_context::table_miss_id.get(context))
}

fn rqt_entries(context: &[u8]) -> Vec<u32> {
    let len = MAX_RQT.min(rqtc::rqt_actual_size.get(context) as usize);
    tail(context, rqtc::BYTES)
        .chunks(4)
        .take(len)
        .map(|entry| be32(entry, 0))
        .collect()
}

impl Steering {
    pub(crate) fn command(
        &mut self,
        objects: &mut Objects,
        opcode: u16,
        input: &[u8],
        out: &mut [u8],
    ) -> Outcome {
        let number = NUMBER.get(input);
        match opcode {
            op::CREATE_TIS => {
                let underlay = create_tis_in::ctx.dot(tisc::underlay_qpn).get(input);
                self.underlays
                    .insert(objects.allocate(Object::Tis, out)?, underlay);
            }
            op::DESTROY_TIS => {
                objects.release(Object::Tis, number)?;
                self.underlays.remove(&number);
            }
            op::CREATE_TIR => {
                self.tirs.insert(
                    objects.allocate(Object::Tir, out)?,
                    array(create_tir_in::ctx.of(input), 0),
                );
            }
            op::MODIFY_TIR => {
                let tir = self.tirs.get_mut(&number).ok_or(Status::BadResource)?;
                if modify_tir_in::bitmask
                    .dot(modify_tir_bitmask::hash)
                    .is_set(input)
                {
                    let new = modify_tir_in::ctx.dot(tirc::rx_hash_toeplitz_key).of(input);
                    tirc::rx_hash_toeplitz_key.put(tir, &array::<HASH_SETTINGS_LEN>(new, 0));
                }
            }
            op::DESTROY_TIR => {
                objects.release(Object::Tir, number)?;
                self.tirs.remove(&number);
            }
            op::CREATE_RQT => {
                self.rqts.insert(
                    objects.allocate(Object::Rqt, out)?,
                    rqt_entries(create_rqt_in::rqt_context.of(input)),
                );
            }
            op::MODIFY_RQT => {
                *self.rqts.get_mut(&number).ok_or(Status::BadResource)? =
                    rqt_entries(modify_rqt_in::ctx.of(input));
            }
            op::DESTROY_RQT => {
                objects.release(Object::Rqt, number)?;
                self.rqts.remove(&number);
            }
            _ => self.flow_command(objects, opcode, input, out)?,
        }
        Ok(())
    }

    fn flow_command(
        &mut self,
        objects: &mut Objects,
        opcode: u16,
        input: &[u8],
        out: &mut [u8],
    ) -> Outcome {
        // Every command on a flow table names it in this place.
        let table = set_fte_in::table_id.get(input);
        match opcode {
            op::CREATE_FLOW_TABLE => {
                let miss = miss_table(create_flow_table_in::flow_table_context.of(input));
                self.tables
                    .insert(objects.allocate(Object::FlowTable, out)?, miss);
            }
            op::MODIFY_FLOW_TABLE => {
                *self.tables.get_mut(&table).ok_or(Status::BadResource)? =
                    miss_table(modify_flow_table_in::flow_table_context.of(input));
            }
            op::DESTROY_FLOW_TABLE => {
                objects.release(Object::FlowTable, table)?;
                self.tables.remove(&table);
                self.rules.retain(|key, _| key.0 != table);
            }
            op::SET_FLOW_TABLE_ROOT => {
                let underlay = set_flow_table_root_in::underlay_qpn.get(input);
                if set_flow_table_root_in::op_mod.is_set(input) {
                    self.roots.remove(&underlay);
                } else if self.roots.len() < LIMIT {
                    self.roots.insert(underlay, table);
                } else {
                    return Err(Status::Limit);
                }
            }
            op::CREATE_FLOW_GROUP => {
                let mask = array(create_flow_group_in::match_criteria.of(input), 0);
                self.masks
                    .insert(objects.allocate(Object::FlowGroup, out)?, mask);
            }
            op::DESTROY_FLOW_GROUP => {
                let group = destroy_flow_group_in::group_id.get(input);
                objects.release(Object::FlowGroup, group)?;
                self.masks.remove(&group);
            }
            op::SET_FLOW_TABLE_ENTRY => {
                objects.require(Object::FlowTable, table)?;
                if self.rules.len() >= LIMIT {
                    return Err(Status::Limit);
                }
                let context = set_fte_in::flow_context.of(input);
                let first = flow_context::destination.of(context);
                let destination = (
                    dest_format_struct::destination_type.get(first),
                    dest_format_struct::destination_id.get(first),
                );
                let rule = Rule {
                    mask: *self
                        .masks
                        .get(&flow_context::group_id.get(context))
                        .ok_or(Status::BadResource)?,
                    value: array(flow_context::match_value.of(context), 0),
                    destination: flow_context::destination_list_size
                        .is_set(context)
                        .then_some(destination),
                };
                self.rules
                    .insert((table, set_fte_in::flow_index.get(input)), rule);
            }
            op::DELETE_FLOW_TABLE_ENTRY => {
                self.rules
                    .remove(&(table, delete_fte_in::flow_index.get(input)))
                    .ok_or(Status::BadResource)?;
            }
            _ => return Err(Status::BadOpcode),
        }
        Ok(())
    }
}
