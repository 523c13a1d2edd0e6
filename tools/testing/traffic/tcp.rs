// SPDX-License-Identifier: GPL-2.0

//! A verified TCP stream.

use std::{
    io::{
        Read,
        Write, //
    },
    net::{
        TcpListener,
        TcpStream, //
    },
    thread,
    time::Duration, //
};

use crate::{
    cost,
    options::Options,
    pattern::{
        Pattern,
        CHUNK, //
    },
    sys,
    Result, //
};

const PATIENCE: Duration = Duration::from_secs(30);

fn send(mut stream: TcpStream, pattern: &Pattern, bytes: usize) -> Result {
    stream.set_write_timeout(Some(PATIENCE))?;
    for offset in (0..bytes).step_by(CHUNK) {
        stream.write_all(pattern.at(offset, CHUNK.min(bytes - offset)))?;
    }
    Ok(())
}

fn receive(mut stream: TcpStream, pattern: Option<&Pattern>, bytes: usize) -> Result {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut buffer = vec![0; CHUNK];
    let mut offset = 0;
    loop {
        let length = stream
            .read(&mut buffer)
            .map_err(|error| format!("after {offset} of {bytes} bytes: {error}"))?;
        if length == 0 {
            break;
        }
        if pattern.is_some_and(|pattern| pattern.at(offset, length) != &buffer[..length]) {
            return Err(format!("the {length} bytes at {offset} were changed").into());
        }
        offset += length;
    }
    if offset != bytes {
        return Err(format!("{offset} of {bytes} bytes arrived").into());
    }
    Ok(())
}

pub(crate) fn stream(options: &Options) -> Result {
    let bytes = options.number("bytes")?;
    let measure = options.flag("measure")?;
    let pattern = &Pattern::new();

    sys::enter_namespace(options.text("to")?)?;
    let listener = TcpListener::bind((options.address()?, 0))?;
    sys::enter_namespace(options.text("from")?)?;
    let sender = TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?;
    let (receiver, _) = listener.accept()?;

    cost::measure(measure, || {
        thread::scope(|scope| {
            let sending = scope.spawn(|| send(sender, pattern, bytes));
            receive(receiver, (!measure).then_some(pattern), bytes)?;
            sending.join().map_err(|_| "the sender panicked")?
        })
    })
}
