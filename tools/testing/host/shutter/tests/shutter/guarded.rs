// SPDX-License-Identifier: GPL-2.0

//! Data that only a shutter protects.

use crate::word::Shutter;
use loom::cell::Cell;
use std::rc::Rc;

/// A value that permits may read and proofs may write, or the reverse, with no lock of its own.
///
/// Loom reports two such accesses that the shutter did not order.
pub(crate) struct Guarded {
    pub(crate) shutter: Shutter,
    pub(crate) value: Cell<u32>,
}

impl Guarded {
    pub(crate) fn behind(shutter: Shutter) -> Rc<Self> {
        Rc::new(Self {
            shutter,
            value: Cell::new(0),
        })
    }

    pub(crate) fn read_if_open(&self) -> Option<u32> {
        let _permit = self.shutter.enter().ok()?;
        Some(self.value.get())
    }

    pub(crate) fn increment_if_open(&self) -> bool {
        let permit = self.shutter.enter();
        if permit.is_ok() {
            self.value.set(self.value.get() + 1);
        }
        permit.is_ok()
    }

    pub(crate) fn shut_and_read(&self) -> u32 {
        let _proof = self.shutter.shut();
        self.value.get()
    }
}
