// SPDX-License-Identifier: GPL-2.0

//! Event queues, and the interrupts that they raise.

use crate::{
    bytes::{
        be64,
        put, //
    },
    firmware::{
        Outcome,
        Status, //
    },
    hca::Hca,
    ifc::*,
    objects::Object,
    pci,
    port::PortEvent,
    ring::{
        Ring,
        RingLayout, //
    },
    stats::{
        Counter,
        Violation, //
    }, //
};

/// The counters in EQ and CQ doorbells have 24 bits.
pub(crate) const COUNTER: u32 = 0xff_ffff;

/// `MLX5_EVENT_TYPE_*`.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Completion = 0x00,
    Established = 0x02,
    CqError = 0x04,
    QpFatal = 0x05,
    PortChange = 0x09,
    Command = 0x0a,
    LastWqe = 0x13,
}

impl Event {
    /// Where the EQE has the number of the object that the event is about.
    pub(crate) fn subject_at(self) -> usize {
        match self {
            Self::Command | Self::CqError => 32,
            Self::PortChange => 40,
            _ => 56,
        }
    }
}

pub(crate) struct Eq {
    ring: Ring,
    pub(crate) vector: usize,
    /// A bit for each asynchronous [`Event`] that the EQ subscribes to.
    events: u64,
    produced: u32,
    consumed: u32,
    armed: bool,
}

fn events_of(create_eq: &[u8]) -> u64 {
    be64(create_eq_in::event_bitmask.of(create_eq), 0)
}

pub(crate) fn wants_commands(create_eq: &[u8]) -> bool {
    (events_of(create_eq) >> Event::Command as u8) & 1 != 0
}

impl Hca {
    pub(crate) fn eq_command(&mut self, opcode: u16, input: &[u8], out: &mut [u8]) -> Outcome {
        let number = NUMBER.get(input);
        match opcode {
            op::CREATE_EQ => {
                let context = create_eq_in::eq_context_entry.of(input);
                let layout = RingLayout {
                    log_page: eqc::log_page_size.get(context),
                    log_size: eqc::log_eq_size.get(context),
                    log_stride: 6,
                };
                let eq = Eq {
                    ring: Ring::new(create_eq_in::pas.of(input), 0, layout)?,
                    vector: eqc::intr.get(context) as usize,
                    events: events_of(input),
                    produced: 0,
                    consumed: 0,
                    armed: false,
                };
                if eq.vector >= pci::VECTORS {
                    return Err(Status::BadParameter);
                }
                self.fw
                    .eqs
                    .insert(self.fw.objects.allocate(Object::Eq, out)?, eq);
            }
            op::DESTROY_EQ => {
                self.fw.objects.release(Object::Eq, number)?;
                self.fw.eqs.remove(&number);
            }
            _ => self.fw.objects.require(Object::Eq, number)?,
        }
        Ok(())
    }

    pub(crate) fn post_event(&mut self, number: u32, event: Event, subtype: u8, subject: u32) {
        let Some(eq) = self.fw.eqs.get_mut(&number) else {
            return;
        };
        if eq.produced.wrapping_sub(eq.consumed) & COUNTER >= eq.ring.size() {
            return self.violation(Violation::EqOverrun, format_args!("EQ {number:#x}"));
        }
        let mut entry = [0; 64];
        (entry[1], entry[3], entry[63]) = (event as u8, subtype, eq.ring.owner(eq.produced));
        put(&mut entry, event.subject_at(), &subject.to_be_bytes());
        self.memory.publish(eq.ring.address(eq.produced), &entry);
        eq.produced = eq.produced.wrapping_add(1);
        self.interrupt_if_armed(number);
    }

    fn interrupt_if_armed(&mut self, number: u32) {
        let Some(eq) = self.fw.eqs.get_mut(&number) else {
            return;
        };
        if eq.armed && eq.produced & COUNTER != eq.consumed {
            eq.armed = false;
            self.pci.interrupt(eq.vector);
        }
    }

    fn post_async_event(&mut self, event: Event, subtype: u8, subject: u32) {
        let subscriber = self
            .fw
            .eqs
            .iter()
            .find(|(_, eq)| (eq.events >> event as u8) & 1 != 0);
        if let Some((&number, _)) = subscriber {
            self.post_event(number, event, subtype, subject);
        }
    }

    pub(crate) fn command_event(&mut self, slots: u32) {
        self.post_async_event(Event::Command, 0, slots);
    }

    pub(crate) fn port_event(&mut self, event: PortEvent) {
        if self.is_alive() && self.fw.running {
            self.stats.count(Counter::Events);
            // Port 1, in the high half of a byte.
            self.post_async_event(Event::PortChange, event as u8, 1 << 28);
        }
    }

    /// Raises an event about a QP or a CQ.
    pub(crate) fn object_event(&mut self, event: Event, number: u32) {
        if self.is_alive() {
            self.post_async_event(event, 0, number);
        }
    }

    /// Handles an EQ doorbell, which has the driver's consumer counter and may arm the EQ.
    pub(crate) fn update_eq(&mut self, doorbell: u32, arm: bool) {
        if let Some(eq) = self.fw.eqs.get_mut(&(doorbell >> 24)) {
            eq.consumed = doorbell & COUNTER;
            eq.armed |= arm;
            self.interrupt_if_armed(doorbell >> 24);
        }
    }
}
