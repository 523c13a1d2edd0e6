// SPDX-License-Identifier: GPL-2.0

//! The commands of the control file, as values.

use crate::{
    control::script::Step,
    faults::{
        cm::{
            PrivateData,
            Refuse, //
        },
        Events,
        Failure,
        Hold, //
    },
    hca::Injection,
    node::port::PkeyOverrides,
    provider::{
        named_enum,
        Event,
        Model,
        VfStats, //
    }, //
};
use kernel::prelude::*;

/// Why a command was refused: the error that the write returns, and the reason to log.
pub(crate) struct CommandError(pub(crate) Error, pub(crate) &'static str);

impl<E: Into<Error>> From<E> for CommandError {
    fn from(error: E) -> Self {
        Self(error.into(), "it could not be carried out")
    }
}

named_enum! {
    pub(crate) enum Plug {
        In = "in",
        Out = "out",
    }
}

named_enum! {
    pub(crate) enum QpFault {
        Err = "err",
        Sqe = "sqe",
    }
}

/// An entry of a port's GUID table.
pub(crate) struct Alias {
    pub(crate) port: u8,
    pub(crate) index: usize,
    /// Zero empties the entry.
    pub(crate) guid: u64,
}

pub(crate) enum Command {
    Add(Model),
    Remove,
    Forget,
    Clear,
    Client(KVec<(Step, Option<u8>)>),
    Alias(Alias),
    Adapter(AdapterCommand),
    Port(u8, PortCommand),
}

pub(crate) enum AdapterCommand {
    Audit,
    InterruptDelay(u32),
    Mute(Events),
    BreakCqs,
    BreakConnections,
    Deaf(bool),
    OldSa(bool),
    Refuse(Refuse),
    CmPrivate(Option<PrivateData>),
    CmService(Option<u8>),
    Kill,
    Hold(Hold),
    Congest(Option<u8>),
    LoseSaReplies(u64),
    Fail(Option<Failure>),
    VfStats(usize, VfStats),
}

pub(crate) enum PortCommand {
    Cable(Plug),
    /// `None` goes back to the subnet manager's table.
    Pkeys(Option<PkeyOverrides>),
    Lid(Option<u16>),
    HoldInInit(bool),
    PathMtu(Option<u16>),
    PathSl(Option<u8>),
    Event(Event),
    Qp(QpFault),
    Inject(Injection),
}
