// SPDX-License-Identifier: GPL-2.0

//! Sends traffic between two network namespaces and checks what arrives.
//!
//! One process holds both ends, so a test needs no server and waits for none.

mod cost;
mod options;
mod pattern;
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

  tcp    to=NETNS address=IP bytes=N [measure=1]
         One stream. Every byte must arrive unchanged.
  udp    to=NETNS address=IP count=N [size=64] [window=16] [resume=PID] [measure=1]
         Datagrams, a window at a time. All must arrive, unchanged and in order.
         The process PID gets SIGCONT once the first window has been sent.
  flood  to=NETNS address=IP [size=1000]
         Datagrams until SIGTERM. Some may be lost, none changed or repeated.
  frame  device=NAME protocol=N [destination=HEX] [payload=HEX] [raw=1]
         One frame from a packet socket; with raw=1 the payload holds the header.

measure=1 checks no payload, and prints the nanoseconds that the CPUs were busy.";

fn frame(options: &Options) -> Result {
    let destination = options.hex("destination")?;
    let payload = options.hex("payload")?;
    sys::enter_namespace(options.text("from")?)?;
    let socket = sys::PacketSocket::new(
        options.text("device")?,
        options.number("protocol")?.try_into()?,
        options.flag("raw")?,
    )?;
    Ok(socket.send(&destination, &payload)?)
}

fn run() -> Result {
    let mut arguments = env::args().skip(1);
    let command = match arguments.next().as_deref() {
        Some("tcp") => tcp::stream,
        Some("udp") => udp::exchange,
        Some("flood") => udp::flood,
        Some("frame") => frame,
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
