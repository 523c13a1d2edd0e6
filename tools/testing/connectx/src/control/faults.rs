// SPDX-License-Identifier: GPL-2.0

//! The commands that act on an adapter that is present: its faults, mostly.

use super::words::{
    hex,
    number,
    on_or_off,
    one_of,
    Refusal,
    Words, //
};
use crate::{
    fabric::Fabric,
    faults::{
        Failure,
        Hold,
        Target,
        Verb, //
    },
    firmware::Status,
    hca::{
        Hca,
        Health,
        Owner, //
    },
    ifc,
    mad::{
        Refuse,
        PRIVATE_DATA_LEN, //
    },
    port::{
        self,
        PortEvent,
        PKEYS, //
    },
    queue::{
        Kind,
        Queue, //
    },
    stats::Counter,
    wire::{
        Gid,
        Grh,
        Header,
        FIRST_MLID, //
    }, //
};
use std::time::Duration;

const HOLDS: &[(&str, Hold)] = &[
    ("none", Hold::None),
    ("sends", Hold::Sends),
    ("completions", Hold::Completions),
    ("flushes", Hold::Flushes),
];

const VERBS: &[(&str, Verb)] = &[
    ("alloc_pd", Verb::AllocPd),
    ("create_cq", Verb::CreateCq),
    ("modify_cq", Verb::ModifyCq),
    ("create_qp", Verb::CreateQp),
    ("modify_qp", Verb::ModifyQp),
    ("query_qp", Verb::QueryQp),
    ("create_srq", Verb::CreateSrq),
    ("attach_mcast", Verb::AttachMcast),
    ("detach_mcast", Verb::DetachMcast),
    ("netdev_setup", Verb::NetdevSetup),
    ("netdev_open", Verb::NetdevOpen),
    ("query_port", Verb::QueryPort),
    ("query_pkey", Verb::QueryPkey),
    ("query_gid", Verb::QueryGid),
];

const VERBS_WITHOUT_COMMAND: &[&str] = &[
    "create_ah",
    "post_send",
    "post_recv",
    "post_srq_recv",
    "send_wr",
    "recv_wr",
    "req_notify_cq",
    "netdev_init",
];

pub(crate) fn execute(
    fabric: &mut Fabric,
    slot: usize,
    command: &str,
    mut words: Words<'_>,
) -> Result<(), Refusal> {
    if matches!(
        command,
        "cable" | "pkey" | "lid" | "state" | "path_mtu" | "event" | "inject" | "qp"
    ) {
        words.port()?;
    }
    if matches!(command, "pkey" | "lid" | "state" | "path_mtu") {
        return override_port(fabric, slot, command, words);
    }
    let hca = &mut fabric.hcas[slot];
    match command {
        "audit" => words.end().map(|()| hca.audit())?,
        "trace" => hca.trace = words.last("expected on or off", on_or_off)?,
        "cable" => {
            hca.faults.unplugged = words.last("expected in or out", |word| {
                one_of(word, &[("in", false), ("out", true)])
            })?
        }
        "irq" => {
            let micros = words.last("expected up to 1000000 microseconds", |word| {
                number(word).filter(|&micros| micros <= 1_000_000)
            })?;
            hca.faults.delay = Duration::from_micros(micros);
        }
        "event" => {
            let event =
                events_named(&words.last("expected an event", |word| Some(word.to_owned()))?)?[0];
            hca.port_event(event);
        }
        "mute" => hca.faults.muted = parse_muted(&words.rest())?,
        "inject" => inject(hca, words)?,
        "qp" => fail_qps(hca, words)?,
        "rc" => {
            words.last("expected err", |word| (word == "err").then_some(()))?;
            hca.fail_queues(|qp| qp.kind == Kind::Rc);
        }
        "cq" => {
            words.end()?;
            let cqs = hca
                .fw
                .cqs
                .iter()
                .filter(|(_, cq)| cq.owner == Owner::Client);
            for number in cqs.map(|(&number, _)| number).collect::<Vec<_>>() {
                hca.fail_cq(number);
            }
        }
        "fatal" | "crash" => {
            words.end()?;
            if hca.is_alive() {
                hca.stats.count(Counter::Events);
            }
            if hca.health != Health::Dead {
                hca.health = if command == "fatal" {
                    Health::Dead
                } else {
                    Health::Crashed
                };
            }
        }
        "hold" => hca.set_hold(
            words.last("expected none, sends, completions or flushes", |word| {
                one_of(word, HOLDS)
            })?,
        ),
        "deaf" => hca.faults.deaf = words.last("expected on or off", on_or_off)?,
        "fail" => hca.faults.failure = parse_failure(words)?,
        _ => set_mad_fault(hca, command, words)?,
    }
    Ok(())
}

fn set_mad_fault(hca: &mut Hca, command: &str, words: Words<'_>) -> Result<(), Refusal> {
    let faults = &mut hca.faults.mad;
    match command {
        "lose_sa" => {
            let count =
                |word: &str| one_of(word, &[("none", 0), ("all", u64::MAX)]).or(number(word));
            faults.sa_replies_to_lose = words.last("expected a count, all or none", count)?;
        }
        "old_sa" => faults.old_sa = words.last("expected on or off", on_or_off)?,
        "refuse" => {
            let which = |word: &str| {
                one_of(word, &[("on", Refuse::All), ("off", Refuse::None)])
                    .or(number(word).map(Refuse::Service))
            };
            faults.refuse = words.last("expected on, off or a byte", which)?;
        }
        "cm_service" => {
            faults.cm_service = words.last_or("none", "expected a byte or none", number)?
        }
        "cm_private" => {
            let data = |word: &str| hex(word).filter(|bytes| bytes.len() <= PRIVATE_DATA_LEN);
            faults.cm_private =
                words.last_or("none", "expected up to 92 bytes in hex, or none", data)?;
        }
        _ => return Err("a ConnectX has no such command"),
    }
    Ok(())
}

fn override_port(
    fabric: &mut Fabric,
    slot: usize,
    command: &str,
    words: Words<'_>,
) -> Result<(), Refusal> {
    let mut overrides = fabric.hcas[slot].port.overrides().clone();
    match command {
        "pkey" => override_pkeys(&mut overrides.pkeys, &words.rest())
            .ok_or("expected INDEX=VALUE... or sm")?,
        "state" => {
            overrides.held_in_init = words.last("expected init or sm", |word| {
                one_of(word, &[("init", true), ("sm", false)])
            })?
        }
        "lid" => {
            let in_range = |word: &str| number(word).filter(|lid| (0x1000..=0xbffe).contains(lid));
            overrides.lid = words.last_or(
                "sm",
                "expected a LID from 0x1000 to 0xbffe, or sm",
                in_range,
            )?;
            let mut others = fabric.hcas.iter().filter(|hca| hca.slot != slot);
            if overrides.lid.is_some_and(|lid| {
                others.any(|hca| hca.port.has_lid(lid) || hca.port.was_assigned(lid))
            }) {
                return Err("another port has that LID");
            }
        }
        _ => {
            let is_mtu =
                |bytes: &usize| bytes.is_power_of_two() && (256..=port::MTU).contains(bytes);
            overrides.path_mtu =
                words.last_or("sm", "expected 256, 512, 1024, 2048, 4096 or sm", |word| {
                    number(word).filter(is_mtu)
                })?;
        }
    }
    fabric.hcas[slot].port.set_overrides(overrides);
    Ok(())
}

fn override_pkeys(pkeys: &mut [Option<u16>; PKEYS], entries: &[String]) -> Option<()> {
    match entries {
        [] => return None,
        [only] if only == "sm" => pkeys.fill(None),
        _ => {
            for entry in entries {
                let (index, value) = entry.split_once('=')?;
                *pkeys.get_mut(number::<usize>(index)?)? = Some(number(value)?);
            }
        }
    }
    Some(())
}

/// The port events that mlx5_ib turns into the `ib_core` event of this name.
fn events_named(name: &str) -> Result<&'static [PortEvent], Refusal> {
    Ok(match name {
        "port_active" => &[PortEvent::Active],
        "port_err" => &[PortEvent::Down, PortEvent::Initialized],
        "lid_change" => &[PortEvent::Lid],
        "pkey_change" => &[PortEvent::Pkey],
        "gid_change" => &[PortEvent::Guid],
        "client_reregister" => &[PortEvent::Reregister],
        "sm_change" => return Err("mlx5 never raises sm_change"),
        "device_fatal" => {
            return Err("mlx5 raises device_fatal only for dead firmware: use fatal or crash")
        }
        _ => return Err("no such event"),
    })
}

fn parse_muted(names: &[String]) -> Result<Vec<PortEvent>, Refusal> {
    match names {
        [] => Err("expected events, or none"),
        [only] if only == "none" => Ok(Vec::new()),
        _ => Ok(names
            .iter()
            .map(|name| events_named(name))
            .collect::<Result<Vec<_>, _>>()?
            .concat()),
    }
}

fn parse_failure(mut words: Words<'_>) -> Result<Option<Failure>, Refusal> {
    let name = words.keyword("expected a verb, a firmware command or none")?;
    let target = match &name[..] {
        "none" => return words.end().map(|()| None),
        "any" => Target::Any,
        name if VERBS_WITHOUT_COMMAND.contains(&name) => {
            return Err("mlx5 does that without a firmware command")
        }
        name => {
            let target = one_of(name, VERBS)
                .map(Target::Verb)
                .or(ifc::opcode_named(name).map(Target::Opcode));
            target.ok_or("no such verb or firmware command")?
        }
    };
    let skip = words.take("expected a count from 1", |word| {
        number::<u32>(word)?.checked_sub(1)
    })?;
    let mut failure = Failure {
        target,
        skip,
        always: false,
        status: Status::Limit,
    };
    for option in words.rest() {
        match &option[..] {
            "always" => failure.always = true,
            "einval" => failure.status = Status::BadParameter,
            _ => return Err("expected always or einval"),
        }
    }
    Ok(Some(failure))
}

fn fail_qps(hca: &mut Hca, words: Words<'_>) -> Result<(), Refusal> {
    const EXPECTED: Refusal = "expected err, sqe, underlay, sq or rq";
    let of_netdev = |kind| move |queue: &Queue| queue.kind == kind && queue.owner == Owner::Netdev;
    match &words.last(EXPECTED, |word| Some(word.to_owned()))?[..] {
        "err" => hca.fail_queues(Queue::is_client_ud),
        "underlay" => hca.fail_queues(of_netdev(Kind::Underlay)),
        "sq" => hca.fail_queues(of_netdev(Kind::Sq)),
        "rq" => hca.fail_queues(of_netdev(Kind::Rq)),
        "sqe" => {
            for qp in hca.fw.queues.values_mut().filter(|qp| qp.is_client_ud()) {
                qp.progress.fail_next_send = true;
            }
        }
        _ => return Err(EXPECTED),
    }
    Ok(())
}

fn inject(hca: &mut Hca, mut words: Words<'_>) -> Result<(), Refusal> {
    let bytes = |word: &str| {
        if word == "-" {
            Some(Vec::new())
        } else {
            hex(word).filter(|bytes| bytes.len() <= port::MTU)
        }
    };
    let payload = words.take("expected up to 4096 bytes in hex, or -", bytes)?;
    let gid = |word: &str| {
        hex(&word.replace(':', ""))
            .and_then(|bytes| Gid::try_from(bytes).ok())
            .ok_or("expected a GID of 32 hex digits")
    };
    let mut header = Header {
        slid: 0xbfff,
        dlid: hca.port.lid(),
        source_qp: 0xff_fffe,
        ..Header::default()
    };
    let to_port = Grh {
        dgid: hca.port.gid(0).unwrap_or_default(),
        ..Grh::default()
    };
    for option in words.rest() {
        match option.split_once('=') {
            Some(("slid", value)) => header.slid = number(value).ok_or("expected a LID")?,
            Some(("qpn", value)) => {
                header.source_qp = number(value)
                    .filter(|qpn| qpn >> 24 == 0u32)
                    .ok_or("expected a QP number")?
            }
            Some(("sgid", value)) => header.grh.get_or_insert(to_port).sgid = gid(value)?,
            Some(("dgid", value)) => header.grh.get_or_insert(to_port).dgid = gid(value)?,
            _ => return Err("expected slid, qpn, sgid or dgid"),
        }
    }
    if header.grh.is_some_and(|grh| grh.dgid[0] == 0xff) {
        header.dlid = FIRST_MLID;
    }
    if hca.is_alive() {
        hca.inject(header, &payload);
    }
    Ok(())
}
