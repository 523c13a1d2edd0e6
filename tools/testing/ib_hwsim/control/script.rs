// SPDX-License-Identifier: GPL-2.0

//! The steps of the `client` command, with which tests use and misuse the verbs.

use super::transcript::Transcript;
use crate::{
    adapter::Adapter,
    provider::{
        named_enum,
        Flaw,
        Named,
        NetCall,
        NetFlaw,
        QpState,
        Registration,
        Service,
        MAX_CHAIN, //
    },
    wire::packet::MAX_PAYLOAD, //
};
use kernel::prelude::*;

/// How much of a received payload `poll` shows.
const SHOWN: usize = 16;

named_enum! {
    pub(crate) enum Step {
        Open = "open",
        Rc = "rc",
        Srq = "srq",
        Offloads = "offloads",
        SendOnly = "send_only",
        Deep = "deep",
        Attach = "attach",
        Moderate = "moderate",
        Dump = "dump",
        Close = "close",
        Reset = "reset",
        Init = "init",
        Rtr = "rtr",
        Rts = "rts",
        Err = "err",
        Query = "query",
        Send = "send",
        Recv = "recv",
        Arm = "arm",
        Poll = "poll",
        Events = "events",
        LastWqe = "last_wqe",
        DestroyAh = "destroy_ah",
        Scribble = "scribble",
        Free = "free",
        Unsignalled = "unsignalled",
        BadKey = "bad_key",
        BadAddress = "bad_address",
        BadOpcode = "bad_opcode",
        BadSges = "bad_sges",
        Short = "short",
        Long = "long",
        BadPsn = "bad_psn",
        BadQpn = "bad_qpn",
        BadLid = "bad_lid",
        EmptySge = "empty_sge",
        Checksum = "csum",
        Lso = "lso",
        Lso6 = "lso6",
        LsoNoChecksum = "lso_no_csum",
        LsoNoMss = "lso_no_mss",
        LsoWide = "lso_wide",
        LsoLong = "lso_long",
        LsoCut = "lso_cut",
        NetdevUse = "netdev_use",
        NetSetup = "net_setup",
        NetFree = "net_free",
        NetInit = "net_init",
        NetUninit = "net_uninit",
        NetOpen = "net_open",
        NetStop = "net_stop",
        NetDestructor = "net_destructor",
        NetSetId = "net_set_id",
        NetAttach = "net_attach",
        NetDetach = "net_detach",
        NetSend = "net_send",
        NetTimeout = "net_timeout",
        NetSmall = "net_small",
        NetNoOps = "net_no_ops",
        NetLock = "net_bad_lock",
        NetNoQkey = "net_no_qkey",
        NetMtu = "net_bad_mtu",
        NetMore = "net_more",
    }
}

impl Step {
    pub(crate) fn takes_count(self) -> bool {
        matches!(self, Self::Open | Self::Send | Self::Recv | Self::Moderate)
    }
}

/// Runs the steps until one fails. A client that they open sends to `lid`.
pub(crate) fn run(
    adapter: &mut Registration<Adapter>,
    lid: u16,
    steps: &[(Step, Option<u8>)],
    transcript: &mut Transcript,
) -> Result {
    *transcript = Transcript::default();
    let (mut service, mut flaw) = (Service::Ud, None);
    let mut net_flaw = None;
    for &(step, count) in steps {
        let chain = count.map_or(1, usize::from);
        let mut call = |call| adapter.call_netdev(call, net_flaw.take());
        match step {
            Step::Open => {
                adapter.open_client(service, count.map_or(MAX_CHAIN as u32, u32::from), lid)?
            }
            Step::Rc => service = Service::Rc,
            Step::Srq => service = Service::RcSrq,
            Step::Offloads => service = Service::UdOffloads,
            Step::SendOnly => service = Service::SendOnly,
            Step::Deep => service = Service::Deep,
            Step::Attach => adapter.client()?.try_attach()?,
            Step::Moderate => adapter.client()?.moderate(count.map_or(0, u16::from))?,
            Step::Close => adapter.close_client(),
            Step::Reset => adapter.client()?.modify(QpState::Reset, None)?,
            Step::Init => adapter.client()?.modify(QpState::Init, None)?,
            Step::Rtr => adapter.client()?.modify(QpState::Rtr, flaw.take())?,
            Step::Rts => adapter.client()?.modify(QpState::Rts, None)?,
            Step::Err => adapter.client()?.modify(QpState::Err, None)?,
            Step::Query => transcript.add(fmt!("{}", adapter.client()?.state()?.name()))?,
            Step::Send => transcript.add_post(adapter.client()?.send(chain, flaw.take()))?,
            Step::Recv => transcript.add_post(adapter.client()?.receive(chain, flaw.take()))?,
            Step::Arm => adapter.client()?.arm()?,
            Step::Poll | Step::Dump => {
                let shown = if step == Step::Dump {
                    MAX_PAYLOAD
                } else {
                    SHOWN
                };
                while let Some(polled) = adapter.client()?.poll()? {
                    transcript.add_completion(&polled, shown)?;
                }
            }
            Step::Events => transcript.add_events(adapter.client()?)?,
            Step::LastWqe => transcript.add(fmt!("last_wqe {}", adapter.client()?.events()[3]))?,
            Step::DestroyAh => adapter.client()?.destroy_ah(),
            Step::Scribble => adapter.client()?.scribble()?,
            Step::Free => adapter.client()?.free_buffers()?,
            Step::Unsignalled => flaw = Some(Flaw::Unsignalled),
            Step::BadKey => flaw = Some(Flaw::Key),
            Step::BadAddress => flaw = Some(Flaw::Address),
            Step::BadOpcode => flaw = Some(Flaw::Opcode),
            Step::BadSges => flaw = Some(Flaw::Sges),
            Step::Short => flaw = Some(Flaw::Short),
            Step::Long => flaw = Some(Flaw::Long),
            Step::BadPsn => flaw = Some(Flaw::Psn),
            Step::BadQpn => flaw = Some(Flaw::Qpn),
            Step::BadLid => flaw = Some(Flaw::Lid),
            Step::EmptySge => flaw = Some(Flaw::EmptySge),
            Step::Checksum => flaw = Some(Flaw::Checksum),
            Step::Lso => flaw = Some(Flaw::Lso),
            Step::Lso6 => flaw = Some(Flaw::Lso6),
            Step::LsoNoChecksum => flaw = Some(Flaw::LsoNoChecksum),
            Step::LsoNoMss => flaw = Some(Flaw::LsoNoMss),
            Step::LsoWide => flaw = Some(Flaw::LsoWide),
            Step::LsoLong => flaw = Some(Flaw::LsoLong),
            Step::LsoCut => flaw = Some(Flaw::LsoCut),
            Step::NetdevUse => service = Service::NetdevUse,
            Step::NetSetup => adapter.set_up_netdev(net_flaw.take())?,
            Step::NetFree => adapter.free_netdev(),
            Step::NetInit => call(NetCall::Init)?,
            Step::NetUninit => call(NetCall::Uninit)?,
            Step::NetOpen => call(NetCall::Open)?,
            Step::NetStop => call(NetCall::Stop)?,
            Step::NetDestructor => call(NetCall::Destructor)?,
            Step::NetSetId => call(NetCall::SetId)?,
            Step::NetAttach => call(NetCall::Attach)?,
            Step::NetDetach => call(NetCall::Detach)?,
            Step::NetSend => call(NetCall::Send)?,
            Step::NetTimeout => call(NetCall::Timeout)?,
            Step::NetSmall => net_flaw = Some(NetFlaw::Small),
            Step::NetNoOps => net_flaw = Some(NetFlaw::NoOps),
            Step::NetLock => net_flaw = Some(NetFlaw::Lock),
            Step::NetNoQkey => net_flaw = Some(NetFlaw::NoQkey),
            Step::NetMtu => net_flaw = Some(NetFlaw::Mtu),
            Step::NetMore => net_flaw = Some(NetFlaw::More),
        }
    }
    Ok(())
}
