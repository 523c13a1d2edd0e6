// SPDX-License-Identifier: GPL-2.0

//! Asynchronous events of a port and its adapter.

use crate::Port;
use ffi_bindings as bindings;
use kernel::{
    prelude::*,
    types::Opaque, //
};

/// An asynchronous event: a subset of [`enum ib_event_type`](srctree/include/rdma/ib_verbs.h).
///
/// Events can be lost, and can overtake each other.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Event {
    /// The port has become active.
    PortActive,
    /// The port is no longer active.
    PortError,
    /// The port has a new LID.
    LidChange,
    /// The P_Key table has changed.
    PkeyChange,
    /// The GID table has changed.
    GidChange,
    /// The subnet manager has moved.
    ManagerChange,
    /// The subnet manager asks its clients to register again: it may have lost their multicast
    /// memberships.
    ClientReregister,
    /// The adapter has failed.
    DeviceFatal,
}

#[repr(C)]
struct EventHandler {
    /// The first field, so that `dispatch` can cast its address to that of the whole structure.
    raw: Opaque<bindings::ib_event_handler>,
    port: Port,
    handler: KBox<dyn Fn(Event) + Send + Sync>,
}

/// A registered handler of a port's events. Dropping it sleeps until the handler has returned.
///
/// Wraps [`struct ib_event_handler`](srctree/include/rdma/ib_verbs.h).
pub struct Subscription(Pin<KBox<EventHandler>>);

// SAFETY: The closure and the port are `Send`, and only the core touches the `ib_event_handler`,
// under its own lock.
unsafe impl Send for Subscription {}
// SAFETY: `Subscription` has no method that takes a shared reference.
unsafe impl Sync for Subscription {}

impl Subscription {
    /// Has `handler` called, on a shared workqueue, for the events that concern
    /// `port`. Sleeps.
    pub fn new(port: &Port, handler: impl Fn(Event) + Send + Sync + 'static) -> Result<Self> {
        let this = EventHandler {
            raw: Opaque::new(bindings::ib_event_handler {
                device: port.device().as_raw(),
                handler: Some(Self::dispatch),
                ..Default::default()
            }),
            port: port.clone(),
            handler: KBox::new(handler, GFP_KERNEL)?,
        };
        let this = KBox::pin(this, GFP_KERNEL)?;
        // SAFETY: The `ib_event_handler` is pinned, and the `Port` beside it keeps its adapter
        // live, until `drop` unregisters it.
        unsafe { bindings::ib_register_event_handler(this.raw.get()) };
        Ok(Self(this))
    }

    /// # Safety
    ///
    /// Only the core may call this, as the handler of an `EventHandler`.
    unsafe extern "C" fn dispatch(
        raw: *mut bindings::ib_event_handler,
        event: *mut bindings::ib_event,
    ) {
        // SAFETY: Only `new` registers this function, on the first field of an `EventHandler`, and
        // unregistering waits for it. The event is valid for the call.
        let (this, event) = unsafe { (&*raw.cast::<EventHandler>(), &*event) };
        let kind = match event.event {
            bindings::ib_event_type_IB_EVENT_PORT_ACTIVE => Event::PortActive,
            bindings::ib_event_type_IB_EVENT_PORT_ERR => Event::PortError,
            bindings::ib_event_type_IB_EVENT_LID_CHANGE => Event::LidChange,
            bindings::ib_event_type_IB_EVENT_PKEY_CHANGE => Event::PkeyChange,
            bindings::ib_event_type_IB_EVENT_GID_CHANGE => Event::GidChange,
            bindings::ib_event_type_IB_EVENT_SM_CHANGE => Event::ManagerChange,
            bindings::ib_event_type_IB_EVENT_CLIENT_REREGISTER => Event::ClientReregister,
            bindings::ib_event_type_IB_EVENT_DEVICE_FATAL => Event::DeviceFatal,
            _ => return,
        };
        // SAFETY: Every event matched above, except `DeviceFatal`, carries a port number in the
        // union.
        if kind == Event::DeviceFatal || unsafe { event.element.port_num } == this.port.number() {
            (this.handler)(kind);
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: `new` registered the structure. This waits for running callbacks.
        unsafe { bindings::ib_unregister_event_handler(self.0.raw.get()) };
    }
}
