// SPDX-License-Identifier: GPL-2.0

//! The reports, in the formats of ib_hwsim's files.

use super::words::Refusal;
use crate::{
    hca::{
        Hca,
        Owner, //
    },
    ifc::{
        ads,
        qpc, //
    },
    queue::{
        Kind,
        Queue,
        Side,
        State,
        PATH, //
    },
    stats::{
        Counter,
        Stats,
        Violation, //
    }, //
};

/// Computes a `live_*` counter from the objects that exist now.
type Gauge = fn(&Hca) -> usize;

const GAUGES: &[(&str, Gauge)] = &[
    ("live_pd", |hca| hca.client_objects().pds),
    ("live_cq", |hca| hca.client_objects().cqs),
    ("live_qp", |hca| hca.client_objects().qps),
    ("live_srq", |hca| hca.client_objects().srqs),
    ("live_rc", |hca| of_kind(hca, Kind::Rc).count()),
    ("live_netdev", |hca| of_kind(hca, Kind::Underlay).count()),
    ("live_mcast", |hca| hca.fw.attachments.len()),
    ("live_srq_wrs", |hca| {
        hca.fw
            .srqs
            .values()
            .map(|srq| usize::from(srq.outstanding(&hca.memory)))
            .sum()
    }),
    ("live_unrung", |hca| {
        let sqs = of_kind(hca, Kind::Sq).filter(|(_, sq)| sq.owner == Owner::Netdev);
        sqs.filter_map(|(number, sq)| Some(hca.count_unrung(number, sq.send.as_ref()?)))
            .sum()
    }),
];

pub(crate) enum Subject<'a> {
    Present(&'a mut Hca),
    Removed(&'a mut Stats),
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| line + "\n").collect()
}

impl<'a> Subject<'a> {
    pub(crate) fn present(hca: &'a mut Hca) -> Self {
        hca.read_doorbell_records();
        Self::Present(hca)
    }

    fn stats(&self) -> &Stats {
        match self {
            Self::Present(hca) => &hca.stats,
            Self::Removed(stats) => stats,
        }
    }

    /// The adapter, if its firmware runs. mlx5 abandons the objects of dead firmware, and frees
    /// their memory, so they must not be read.
    fn running(&self) -> Option<&Hca> {
        match self {
            Self::Present(hca) if hca.is_alive() && hca.fw.running => Some(hca),
            _ => None,
        }
    }

    pub(crate) fn clear(self) {
        match self {
            Self::Present(hca) => hca.stats = Stats::default(),
            Self::Removed(stats) => *stats = Stats::default(),
        }
    }

    fn value(&self, name: &str) -> Option<u64> {
        if let Some(index) = Counter::NAMES.iter().position(|known| *known == name) {
            return Some(self.stats().counters[index]);
        }
        let gauge = GAUGES.iter().find(|gauge| gauge.0 == name)?.1;
        Some(self.running().map_or(0, gauge) as u64)
    }

    pub(crate) fn counter(&self, name: &str) -> Result<String, Refusal> {
        Ok(format!(
            "{}\n",
            self.value(name).ok_or("a ConnectX has no such counter")?
        ))
    }

    pub(crate) fn report(&self, name: &str) -> Result<String, Refusal> {
        let of_objects =
            |report: fn(&Hca) -> String| self.running().map(report).unwrap_or_default();
        Ok(match name {
            "checker" => lines(
                Violation::NAMES
                    .iter()
                    .zip(self.stats().violations)
                    .map(|(name, count)| format!("{name} {count}")),
            ),
            "counters" => {
                let names = Counter::NAMES
                    .iter()
                    .chain(GAUGES.iter().map(|gauge| &gauge.0));
                lines(names.filter_map(|name| Some(format!("{name} {}", self.value(name)?))))
            }
            "qps" => {
                of_objects(|hca| qps(hca, |qp| qp.is_client_ud() || qp.kind == Kind::Underlay))
            }
            "connections" => of_objects(|hca| qps(hca, |qp| qp.kind == Kind::Rc)),
            "cqs" => of_objects(cqs),
            "netdevs" => of_objects(netdevs),
            "health" => match self {
                Self::Present(hca) => format!("{:?}\n", hca.health).to_lowercase(),
                Self::Removed(_) => "none\n".into(),
            },
            "slot" => match self {
                Self::Present(hca) => format!("{}\n", hca.slot),
                Self::Removed(_) => "none\n".into(),
            },
            _ => {
                return Err(
                    "expected checker, counters, qps, connections, cqs, netdevs, health or slot",
                )
            }
        })
    }
}

fn of_kind(hca: &Hca, kind: Kind) -> impl Iterator<Item = (u32, &Queue)> {
    hca.fw
        .queues
        .iter()
        .filter(move |(_, queue)| queue.kind == kind)
        .map(|(&number, queue)| (number, queue))
}

/// The outstanding WQEs of a QP. Those of an underlay QP are the sends of its SQs and, while it is
/// open, the receives of all RQs.
fn outstanding(hca: &Hca, number: u32, qp: &Queue, side: Side) -> usize {
    let count = |(number, queue)| hca.outstanding(number, queue, side);
    match (qp.kind, side) {
        (Kind::Underlay, Side::Send) => {
            let is_own = |sq: &Queue| {
                hca.underlay_of(sq)
                    .is_some_and(|underlay| underlay.0 == number)
            };
            of_kind(hca, Kind::Sq)
                .filter(|(_, sq)| is_own(sq))
                .map(count)
                .sum()
        }
        (Kind::Underlay, Side::Receive) if qp.receives() => of_kind(hca, Kind::Rq).map(count).sum(),
        _ => count((number, qp)),
    }
}

fn qps(hca: &Hca, wanted: fn(&Queue) -> bool) -> String {
    lines(
        hca.fw
            .queues
            .iter()
            .filter(|(_, qp)| wanted(qp))
            .map(|(&number, qp)| {
                let state = format!("{:?}", qp.state).to_uppercase();
                let [sends, recvs] =
                    [Side::Send, Side::Receive].map(|side| outstanding(hca, number, qp, side));
                let line =
                    format!("qpn {number:#08x} port 1 state {state} sends {sends} recvs {recvs}");
                if qp.kind != Kind::Rc || !qp.progress.reached_rtr {
                    return line;
                }
                format!(
                    "{line} peer {:#08x} lid {:#x}",
                    qp.get(qpc::remote_qpn),
                    qp.get(PATH.dot(ads::rlid))
                )
            }),
    )
}

fn cqs(hca: &Hca) -> String {
    lines(hca.fw.cqs.iter().filter_map(|(&number, cq)| {
        // This leaves out the RQ that mlx5 keeps in RESET, to drop packets.
        let is_used = |queue: &&Queue| queue.owner == Owner::Client || queue.state != State::Reset;
        let serves = |side| {
            hca.fw
                .queues
                .values()
                .filter(is_used)
                .any(|queue| queue.cq(side) == Some(number))
        };
        let serves = match (cq.owner, serves(Side::Send), serves(Side::Receive)) {
            (Owner::Mlx5, ..) | (Owner::Netdev, false, false) => return None,
            (_, true, true) => "both",
            (_, true, false) => "send",
            (_, false, true) => "recv",
            (_, false, false) => "none",
        };
        // mlx5 keeps one entry spare, and the first MSI-X vector for other events.
        let depth = cq.ring.size() - 1;
        let vector = hca
            .fw
            .eqs
            .get(&cq.eq)
            .map_or(0, |eq| eq.vector.saturating_sub(1));
        Some(format!(
            "cq {number} depth {depth} vector {vector} serves {serves} count {} period {}",
            cq.max_count, cq.period_us
        ))
    }))
}

fn netdevs(hca: &Hca) -> String {
    lines(
        of_kind(hca, Kind::Underlay)
            .enumerate()
            .map(|(index, (number, qp))| {
                format!(
            "qpn {number:#08x} port 1 role {} state {} pkey_index {} qkey {:#x} groups {} sends {}",
            if index == 0 { "parent" } else { "child" },
            if qp.state == State::Reset { "closed" } else { "open" },
            qp.pkey_index(),
            qp.get(qpc::q_key),
            hca.fw.attachments.iter().filter(|attachment| attachment.1 == number).count(),
            outstanding(hca, number, qp, Side::Send),
        )
            }),
    )
}
