// SPDX-License-Identifier: GPL-2.0

//! Frames from a packet socket, to any link address.

use crate::{
    options::Options,
    sys,
    Result, //
};

/// The low half of the subnet prefix in an IPoIB link address.
const VARIED: std::ops::Range<usize> = 8..12;

pub(crate) fn send(options: &Options) -> Result {
    let mut destinations = options.hex_list("destination")?;
    let payload = options.hex("payload")?;
    let vary = options.flag("vary")?;
    sys::enter_namespace(options.text("from")?)?;
    let socket = sys::PacketSocket::new(
        options.text("device")?,
        options.number("protocol")?.try_into()?,
        options.flag("raw")?,
    )?;
    if vary || destinations.len() > 1 {
        // Or the frames that wait for their paths would hold up the rest.
        sys::enlarge_send_buffer(&socket)?;
    }

    for _ in 0..options.number_or("count", 1)? {
        for destination in &mut destinations {
            if vary {
                let bytes = destination
                    .get_mut(VARIED)
                    .ok_or("vary=1 needs a destination")?;
                let next = u32::from_be_bytes((&*bytes).try_into()?).wrapping_add(1);
                bytes.copy_from_slice(&next.to_be_bytes());
            }
            match socket.send(destination, &payload) {
                // A scan may fill the queue.
                Err(error) if vary && error.raw_os_error() == Some(sys::ENOBUFS) => {}
                result => result?,
            }
        }
    }
    Ok(())
}
