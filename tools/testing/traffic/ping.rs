// SPDX-License-Identifier: GPL-2.0

//! ICMP echoes, one at a time.

use std::time::Duration;

use crate::{
    cost,
    options::Options,
    sys,
    Result, //
};

const PATIENCE: Duration = Duration::from_secs(10);
const ECHO_REQUEST: u8 = 8;
/// The sequence number, and the data. The kernel fills in the rest of the header.
const ECHOED: usize = 6;
/// As `ping` sends.
const SIZE: usize = 64;

pub(crate) fn exchange(options: &Options) -> Result {
    let count = options.number("count")?;
    sys::enter_namespace(options.text("from")?)?;
    let socket = sys::echo_socket()?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect((options.address()?, 0))?;

    let (mut request, mut reply) = ([0; SIZE], [0; SIZE + 1]);
    request[0] = ECHO_REQUEST;
    cost::measure(options.flag("measure")?, || {
        for number in 0..count {
            request[ECHOED..][..2].copy_from_slice(&(number as u16).to_be_bytes());
            socket.send(&request)?;
            let length = socket
                .recv(&mut reply)
                .map_err(|error| format!("echo {number} got no reply: {error}"))?;
            if reply.get(ECHOED..length) != Some(&request[ECHOED..]) {
                return Err(format!("the reply to echo {number} differs from it").into());
            }
        }
        Ok(())
    })
}
