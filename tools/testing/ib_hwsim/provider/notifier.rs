// SPDX-License-Identifier: GPL-2.0

//! Calls from the adapter up to its clients.
//!
//! The core frees an object as soon as it is destroyed, so each call goes through a notifier that
//! destruction closes. The notifier's lock is held for the call: that keeps a CQ's handler from
//! running twice at once, and makes closing wait for a running handler.

use super::{
    bindings as c,
    Event,
    QpEvent, //
};
use core::ptr::NonNull;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        Arc,
        SpinLockIrq, //
    }, //
};

/// # Invariants
///
/// The pointer, if any, is to a live object of the core.
struct Target<T>(Option<NonNull<T>>);

// SAFETY: The core's objects may be used from any thread.
unsafe impl<T> Send for Target<T> {}

fn new_event(device: *mut c::ib_device, kind: c::ib_event_type) -> c::ib_event {
    c::ib_event {
        device,
        event: kind,
        ..Default::default()
    }
}

/// Reaches the handlers of a CQ. They may call any verb that does not sleep.
#[pin_data]
pub(crate) struct CqNotifier {
    #[pin]
    target: SpinLockIrq<Target<c::ib_cq>>,
}

impl CqNotifier {
    /// # Safety
    ///
    /// `cq` must stay valid until [`Self::close`] returns, or until the last use of the result.
    pub(super) unsafe fn new(cq: *mut c::ib_cq) -> Result<Arc<Self>> {
        let target = Target(NonNull::new(cq));
        Arc::pin_init(
            pin_init!(Self { target <- new_spinlock_irq!(target) }),
            GFP_KERNEL,
        )
    }

    pub(super) fn close(&self) {
        self.target.lock().0 = None;
    }

    /// Calls the completion handler.
    pub(crate) fn completion(&self) {
        let target = self.target.lock();
        let Some(cq) = target.0.map(NonNull::as_ptr) else {
            return;
        };
        // SAFETY: The CQ is live while `target` is locked, and its handler takes these arguments.
        unsafe {
            if let Some(handler) = (*cq).comp_handler {
                handler(cq, (*cq).cq_context);
            }
        }
    }

    /// Raises `IB_EVENT_CQ_ERR`.
    pub(crate) fn error(&self) {
        let target = self.target.lock();
        let Some(cq) = target.0.map(NonNull::as_ptr) else {
            return;
        };
        // SAFETY: The CQ is live while `target` is locked, and its handler takes these arguments.
        unsafe {
            let mut event = new_event((*cq).device, c::ib_event_type_IB_EVENT_CQ_ERR);
            event.element.cq = cq;
            if let Some(handler) = (*cq).event_handler {
                handler(&mut event, (*cq).cq_context);
            }
        }
    }
}

/// Reaches the event handler of a QP. It may call any verb that does not sleep.
#[pin_data]
pub(crate) struct QpNotifier {
    #[pin]
    target: SpinLockIrq<Target<c::ib_qp>>,
    /// The address of the `ib_qp`, for `ib_wc::qp`. Never dereferenced here.
    pub(super) address: usize,
}

impl QpNotifier {
    /// # Safety
    ///
    /// `qp` must stay valid until [`Self::close`] returns, or until the last use of the result.
    pub(super) unsafe fn new(qp: *mut c::ib_qp) -> Result<Arc<Self>> {
        let target = Target(NonNull::new(qp));
        let init = pin_init!(Self {
            target <- new_spinlock_irq!(target),
            address: qp.expose_provenance(),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(super) fn close(&self) {
        self.target.lock().0 = None;
    }

    pub(crate) fn raise(&self, event: QpEvent) {
        let target = self.target.lock();
        let Some(qp) = target.0.map(NonNull::as_ptr) else {
            return;
        };
        // SAFETY: The QP is live while `target` is locked, and its handler takes these arguments.
        unsafe {
            let mut event = new_event((*qp).device, event as c::ib_event_type);
            event.element.qp = qp;
            if let Some(handler) = (*qp).event_handler {
                handler(&mut event, (*qp).qp_context);
            }
        }
    }
}

/// Dispatches a device's events. The core queues them, so any lock may be held.
#[pin_data]
pub(crate) struct PortNotifier {
    #[pin]
    target: SpinLockIrq<Target<c::ib_device>>,
}

impl PortNotifier {
    /// Creates a closed notifier. A [`super::Registration`] opens it while it is registered.
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { target <- new_spinlock_irq!(Target(None)) }),
            GFP_KERNEL,
        )
    }

    /// # Safety
    ///
    /// `device` must stay registered until [`Self::close`] returns.
    pub(super) unsafe fn open(&self, device: NonNull<c::ib_device>) {
        self.target.lock().0 = Some(device);
    }

    pub(super) fn close(&self) {
        self.target.lock().0 = None;
    }

    pub(crate) fn dispatch(&self, port: u8, event: Event) {
        let kind = match event {
            Event::PortActive => c::ib_event_type_IB_EVENT_PORT_ACTIVE,
            Event::PortErr => c::ib_event_type_IB_EVENT_PORT_ERR,
            Event::LidChange => c::ib_event_type_IB_EVENT_LID_CHANGE,
            Event::PkeyChange => c::ib_event_type_IB_EVENT_PKEY_CHANGE,
            Event::GidChange => c::ib_event_type_IB_EVENT_GID_CHANGE,
            Event::SmChange => c::ib_event_type_IB_EVENT_SM_CHANGE,
            Event::ClientReregister => c::ib_event_type_IB_EVENT_CLIENT_REREGISTER,
            Event::DeviceFatal => c::ib_event_type_IB_EVENT_DEVICE_FATAL,
        };
        let target = self.target.lock();
        let Some(device) = target.0.map(NonNull::as_ptr) else {
            return;
        };
        // SAFETY: The device stays registered while `target` is locked.
        if port == 0 || u32::from(port) > unsafe { (*device).phys_port_cnt } {
            return;
        }
        let mut raw = new_event(device, kind);
        if event != Event::DeviceFatal {
            raw.element.port_num = port.into();
        }
        // SAFETY: The device is registered and has this port. The core copies the event.
        unsafe { c::ib_dispatch_event(&raw) };
    }
}
