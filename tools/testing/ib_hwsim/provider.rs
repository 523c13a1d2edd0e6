// SPDX-License-Identifier: GPL-2.0

//! The provider's side of `ib_core`, and the only place with `unsafe` code.
//!
//! This layer turns the core's C calls into calls of the [`Verbs`] trait, which defines how an
//! adapter behaves.

mod alias;
mod bindings;
mod client;
mod device;
mod interrupt;
mod memory;
mod model;
mod named;
mod netdev;
mod notifier;
mod ops;
mod parent;
mod request;
mod verbs;

pub(crate) use self::{
    client::{
        Client,
        Flaw,
        NetCall,
        NetFlaw,
        Polled,
        Service,
        MAX_CHAIN, //
    },
    device::Registration,
    interrupt::{
        Interrupt,
        InterruptHandler,
        IrqLine, //
    },
    memory::{
        checksum,
        Buffer,
        Reader,
        Scatter, //
    },
    model::*,
    named::{
        named_enum,
        Named, //
    },
    netdev::{
        ClientOps,
        Incoming,
        InstanceLock,
        Napi,
        Netdev,
        NetdevMisuse,
        Outgoing,
        PacketType,
        Poll,
        Pollers,
        RdmaNetdev,
        SendAh,
        TxQueue,
        MAX_QUEUES, //
    },
    notifier::{
        CqNotifier,
        PortNotifier,
        QpNotifier, //
    },
    request::{
        Completion,
        Completions,
        Destination,
        LsoRequest,
        Received,
        RecvChain,
        SendChain,
        SendRequest,
        SgList, //
    },
    verbs::*, //
};
