// SPDX-License-Identifier: GPL-2.0

//! A verified TCP stream.

use std::{
    io::{
        Read,
        Write, //
    },
    net::{
        Shutdown,
        TcpListener,
        TcpStream, //
    },
    os::fd::OwnedFd,
    thread,
    time::{
        Duration,
        Instant, //
    },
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

/// After this long without progress, a new connection is quicker than TCP's back-off.
const STALL: Duration = Duration::from_secs(2);

fn send(mut stream: &TcpStream, pattern: &Pattern, bytes: usize) -> Result {
    stream.set_write_timeout(Some(PATIENCE))?;
    for offset in (0..bytes).step_by(CHUNK) {
        stream.write_all(pattern.at(offset, CHUNK.min(bytes - offset)))?;
    }
    Ok(())
}

fn verify(pattern: &Pattern, offset: usize, bytes: &[u8]) -> Result {
    if pattern.at(offset, bytes.len()) != bytes {
        return Err(format!("the {} bytes at {offset} were changed", bytes.len()).into());
    }
    Ok(())
}

/// Reads to the end of the stream if these bytes are its `last`.
fn receive(mut stream: &TcpStream, pattern: Option<&Pattern>, bytes: usize, last: bool) -> Result {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut buffer = vec![0; CHUNK];
    let mut offset = 0;
    while last || offset < bytes {
        let length = stream
            .read(&mut buffer)
            .map_err(|error| format!("after {offset} of {bytes} bytes: {error}"))?;
        if length == 0 {
            break;
        }
        if let Some(pattern) = pattern {
            verify(pattern, offset, &buffer[..length])?;
        }
        offset += length;
    }
    if offset != bytes {
        return Err(format!("{offset} of {bytes} bytes arrived").into());
    }
    Ok(())
}

/// Returns the sending and the receiving end.
fn connect(options: &Options, from: &str, patience: Duration) -> Result<(TcpStream, TcpStream)> {
    sys::enter_namespace(options.text("to")?)?;
    let listener = TcpListener::bind((options.address()?, 0))?;
    sys::enter_namespace(from)?;
    let sender = TcpStream::connect_timeout(&listener.local_addr()?, patience)?;
    // The last packet of the handshake may be lost, and only a stream has a timeout in `std`.
    let listener = TcpStream::from(OwnedFd::from(listener));
    listener.set_read_timeout(Some(patience))?;
    let (receiver, _) = TcpListener::from(OwnedFd::from(listener)).accept()?;
    Ok((sender, receiver))
}

/// Moves `bytes` over one connection, and ends that if they are its `last`.
fn transfer(
    (sender, receiver): &(TcpStream, TcpStream),
    pattern: &Pattern,
    bytes: usize,
    last: bool,
    verify: bool,
) -> Result {
    thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let sent = send(sender, pattern, bytes);
            if last || sent.is_err() {
                // This fails only if the connection is gone, which the receiver reports.
                let _ = sender.shutdown(Shutdown::Write);
            }
            sent
        });
        let received = receive(receiver, verify.then_some(pattern), bytes, last);
        if received.is_err() {
            // Wakes the sender, for which the scope waits.
            let _ = sender.shutdown(Shutdown::Write);
        }
        received.and(sending.join().map_err(|_| "the sender panicked")?)
    })
}

pub(crate) fn stream(options: &Options) -> Result {
    let bytes = options.number("bytes")?;
    let warmup = options.number_or("warmup", 0)?;
    let measure = options.flag("measure")?;
    let pattern = &Pattern::new();

    let senders = options.text("from")?.split(',').cycle();
    let senders = senders.take(options.number_or("streams", 1)?);
    let connections = senders.map(|from| connect(options, from, PATIENCE));
    let connections = connections.collect::<Result<Vec<_>>>()?;
    let (first, others) = connections.split_first().ok_or("streams=0 sends nothing")?;
    let on_all = |bytes, last| {
        thread::scope(|scope| {
            let start = |ends| scope.spawn(move || transfer(ends, pattern, bytes, last, !measure));
            let threads: Vec<_> = others.iter().map(start).collect();
            transfer(first, pattern, bytes, last, !measure)?;
            (threads.into_iter()).try_for_each(|it| it.join().map_err(|_| "a stream panicked")?)
        })
    };
    if warmup != 0 {
        on_all(warmup, false)?;
    }
    cost::measure(measure, || on_all(bytes, true))
}

/// Moves data until the connection stalls. Returns how many bytes arrived.
fn pump(ends: (TcpStream, TcpStream), pattern: &Pattern, gap: Duration) -> Result<usize> {
    let (mut sender, mut receiver) = ends;
    sender.set_nonblocking(true)?;
    receiver.set_nonblocking(true)?;
    let mut buffer = vec![0; CHUNK];
    let (mut sent, mut received) = (0, 0);
    let mut progress = Instant::now();
    while !sys::terminated() && progress.elapsed() < STALL {
        sent += sender.write(pattern.at(sent, CHUNK)).unwrap_or(0);
        if let Ok(length @ 1..) = receiver.read(&mut buffer) {
            verify(pattern, received, &buffer[..length])?;
            received += length;
            progress = Instant::now();
        }
        thread::sleep(gap);
    }
    Ok(received)
}

pub(crate) fn flood(options: &Options) -> Result {
    sys::catch_termination();
    let gap = options.gap()?;
    let pattern = Pattern::new();
    let mut received = 0;
    let mut failure = String::new();
    while !sys::terminated() {
        match connect(options, options.text("from")?, STALL) {
            Ok(ends) => received += pump(ends, &pattern, gap)?,
            Err(error) => {
                failure = error.to_string();
                thread::sleep(STALL / 20);
            }
        }
    }
    println!("{received} bytes arrived");
    if received == 0 {
        return Err(format!("the stream never got through: {failure}").into());
    }
    Ok(())
}
