// SPDX-License-Identifier: GPL-2.0

//! Formats the debugfs files that list an adapter's QPs, CQs and net devices.

use super::transcript::Transcript;
use crate::{
    adapter::Adapter,
    hca::Hca, //
};
use kernel::{
    fmt,
    prelude::*,
    sync::Mutex, //
};

pub(super) fn show_transcript(
    transcript: &Mutex<Transcript>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    transcript.lock().show(f)
}

pub(super) fn show_qps<const RC: bool>(
    adapter: &Adapter,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    // A removed adapter has no QPs, so its file is empty.
    adapter
        .with(|hca| {
            let mut qps = hca.qps().filter(|qp| qp.is_rc() == RC);
            Ok(qps.try_for_each(|qp| f.write_fmt(fmt!("{}\n", qp))))
        })
        .unwrap_or(Ok(()))
}

pub(super) fn show_netdevs(adapter: &Adapter, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let show = |hca: &mut Hca| {
        let mut netdevs = hca.netdevs();
        Ok(netdevs.try_for_each(|netdev| f.write_fmt(fmt!("{}\n", netdev))))
    };
    adapter.with(show).unwrap_or(Ok(()))
}

pub(super) fn show_cqs(adapter: &Adapter, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let show = |hca: &mut Hca| {
        Ok(hca.client_cqs().try_for_each(|(id, cq)| {
            let sends = hca.qps().any(|qp| qp.config.send_cq == id);
            let receives = hca.qps().any(|qp| qp.config.recv_cq == id);
            writeln!(
                f,
                "cq {} depth {} vector {} serves {} count {} period {}",
                id.0,
                cq.entries.capacity(),
                cq.vector,
                match (sends, receives) {
                    (true, true) => "both",
                    (true, false) => "send",
                    (false, true) => "recv",
                    (false, false) => "none",
                },
                cq.moderation.count,
                cq.moderation.period_us,
            )
        }))
    };
    adapter.with(show).unwrap_or(Ok(()))
}
