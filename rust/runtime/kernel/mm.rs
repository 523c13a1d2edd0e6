// SPDX-License-Identifier: GPL-2.0

//! Not built, but `task.rs` uses the name.

pub enum MmWithUser {}

impl MmWithUser {
    /// # Safety
    ///
    /// None: a module that calls this does not link.
    pub(crate) unsafe fn from_raw<'a>(_: *const bindings::mm_struct) -> &'a Self {
        crate::build_error!("the runtime has no module `mm`")
    }
}
