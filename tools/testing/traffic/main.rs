// SPDX-License-Identifier: GPL-2.0

//! Sends traffic between two network namespaces and checks what arrives.
//!
//! One process holds both ends, so a test needs no server and waits for none.

mod cost;
mod frame;
mod groups;
mod marker;
mod options;
mod pattern;
mod ping;
mod sys;
mod tcp;
mod udp;

use std::{
    env,
    error::Error,
    process::ExitCode, //
};

use options::Options;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const USAGE: &str = "usage: traffic COMMAND from=NETNS NAME=VALUE...

  tcp    to=NETNS address=IP bytes=N [warmup=N] [streams=1] [measure=1]
         Streams side by side, of that many bytes each. Every byte must arrive
         unchanged. The warm-up's bytes go first, and are not measured.
         With from=NETNS,NETNS,... the streams come from those in turn.
  udp    to=NETNS address=IP count=N [size=64] [window=16] [peers=N] [resume=PID] [pause=1]
         [measure=1]
         Datagrams, a window at a time. All must arrive, unchanged and in order.
         With peers=N they go to that many consecutive IPv4 addresses in turn.
         Once the first window has been sent, the process PID gets SIGCONT, and
         with pause=1 this one stops until it gets SIGCONT.
  ping   address=IPV4 count=N [measure=1]
         Echoes, one at a time. net.ipv4.ping_group_range must allow them.
  reach  to=NETNS address=IP seconds=N
         A datagram every 20 ms, until one arrives or the time is up.
  flood  to=NETNS address=IP [size=1000] [gap=MS]
         Datagrams until SIGTERM. Some may be lost, none changed or repeated.
  stream to=NETNS address=IP [gap=MS]
         TCP until SIGTERM, on a new connection after any stall. No byte may change.
  join   address=IPV4 count=N local=IPV4
         Stays in consecutive groups, on the interface of `local`, until killed.
  frame  device=NAME protocol=N [destination=HEX,...] [payload=HEX] [raw=1] [count=1] [vary=1]
         Frames from a packet socket, to each destination; with raw=1 the payload holds the header.
         With vary=1 the destination's subnet prefix goes up by one before each.

measure=1 checks no payload, and prints the instructions that the guest executed.
It needs a guest from `boot --icount`.";

fn run() -> Result {
    let mut arguments = env::args().skip(1);
    let command = match arguments.next().as_deref() {
        Some("tcp") => tcp::stream,
        Some("udp") => udp::exchange,
        Some("ping") => ping::exchange,
        Some("flood") => udp::flood,
        Some("reach") => udp::reach,
        Some("stream") => tcp::flood,
        Some("join") => groups::join,
        Some("frame") => frame::send,
        _ => return Err(USAGE.into()),
    };
    command(&Options::parse(arguments)?)
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("traffic: {error}");
            ExitCode::FAILURE
        }
    }
}
