// SPDX-License-Identifier: GPL-2.0

//! Linux 7.2's `kernel` crate, with the parts of 7.3's that this tree uses.
//!
//! On 7.2 every other crate imports this one under the name `kernel`, so none of them knows the
//! difference. Everything here is inlined, since the simulator does not link it.

pub use kernel::*;

mod errno;
#[cfg(not(CONFIG_PREEMPT_RT))]
mod spinlock_irq;

/// The kernel's prelude, with the error codes and methods that it lacks.
pub mod prelude {
    pub use crate::{
        errno::*,
        DeltaExt as _, //
    };
    pub use kernel::prelude::*;
}

/// Synchronisation primitives.
pub mod sync {
    #[cfg(not(CONFIG_PREEMPT_RT))]
    pub use crate::spinlock_irq::SpinLockIrq;
    pub use kernel::sync::*;

    /// Memory barriers.
    pub mod barrier {
        pub use kernel::sync::barrier::*;

        /// A full memory barrier.
        #[inline(always)]
        pub fn smp_mb(_: kernel::sync::atomic::Full) {
            kernel::sync::barrier::smp_mb();
        }
    }

    /// RCU.
    pub mod rcu {
        pub use kernel::sync::rcu::*;

        /// Waits for all pending RCU callbacks.
        #[inline]
        pub fn rcu_barrier() {
            // SAFETY: `rcu_barrier` has no requirements.
            unsafe { kernel::bindings::rcu_barrier() };
        }
    }
}

/// What [`time::Delta`] lacks.
pub trait DeltaExt {
    /// Returns the milliseconds, rounded up.
    fn as_millis_ceil(&self) -> i64;
}

impl DeltaExt for time::Delta {
    #[inline]
    fn as_millis_ceil(&self) -> i64 {
        self.as_millis() + i64::from(self.as_nanos() % time::NSEC_PER_MSEC > 0)
    }
}
