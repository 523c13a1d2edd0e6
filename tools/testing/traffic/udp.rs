// SPDX-License-Identifier: GPL-2.0

//! Numbered, verified UDP datagrams, to a unicast, broadcast or multicast address.

use std::{
    io::ErrorKind,
    net::{
        IpAddr,
        Ipv4Addr,
        Ipv6Addr,
        SocketAddr,
        SocketAddrV4,
        UdpSocket, //
    },
    thread,
    time::{
        Duration,
        Instant, //
    },
};

use crate::{
    cost,
    options::Options,
    pattern::Pattern,
    sys,
    Result, //
};

const PATIENCE: Duration = Duration::from_secs(10);
const PROBE_INTERVAL: Duration = Duration::from_millis(20);
const NUMBER: usize = size_of::<usize>();
const MAX_SIZE: usize = 65507;
const MAX_WINDOW: usize = 1024;
const FLOOD_WINDOW: usize = 32;

struct Flow {
    sender: UdpSocket,
    receiver: UdpSocket,
    destination: SocketAddr,
    peers: Vec<sys::Peer>,
    pattern: Pattern,
    size: usize,
    outgoing: Vec<Vec<u8>>,
    incoming: Vec<Vec<u8>>,
}

impl Flow {
    fn new(options: &Options, default_size: usize, window: usize) -> Result<Self> {
        let size = options.number_or("size", default_size)?;
        if !(NUMBER..=MAX_SIZE).contains(&size) || !(1..=MAX_WINDOW).contains(&window) {
            let limits = format!("size is {NUMBER} to {MAX_SIZE}, and window 1 to {MAX_WINDOW}");
            return Err(limits.into());
        }
        let address = options.address()?;
        let any: IpAddr = match address {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };

        sys::enter_namespace(options.text("to")?)?;
        let receiver = UdpSocket::bind((any, 0))?;
        receiver.set_read_timeout(Some(PATIENCE))?;
        sys::enlarge_receive_buffer(&receiver)?;
        sys::enter_namespace(options.text("from")?)?;
        let sender = UdpSocket::bind((any, 0))?;
        sender.set_write_timeout(Some(PATIENCE))?;
        sender.set_broadcast(true)?;

        let (port, mut peers) = (receiver.local_addr()?.port(), Vec::new());
        for index in 0..options.number_or("peers", 0)? {
            let first: Ipv4Addr = options.text("address")?.parse()?;
            let peer = first.to_bits() + u32::try_from(index)?;
            peers.push(SocketAddrV4::new(peer.into(), port).into());
        }

        Ok(Self {
            destination: (address, port).into(),
            peers,
            sender,
            receiver,
            pattern: Pattern::new(),
            size,
            outgoing: vec![vec![0; size]; window],
            // One byte more shows a datagram that grew.
            incoming: vec![vec![0; size + 1]; window],
        })
    }

    fn fill(&mut self, first: usize) {
        for (number, datagram) in (first..).zip(&mut self.outgoing) {
            let (head, body) = datagram.split_at_mut(NUMBER);
            head.copy_from_slice(&number.to_be_bytes());
            body.copy_from_slice(self.pattern.at(number, body.len()));
        }
    }

    /// Returns the number of the datagram in `slot`, if it is intact.
    fn verify(&self, slot: usize, length: usize) -> Result<usize> {
        if length != self.size {
            return Err(format!("a datagram has {length} bytes, not {}", self.size).into());
        }
        let (head, body) = self.incoming[slot][..length].split_at(NUMBER);
        let number = usize::from_be_bytes(head.try_into()?);
        if body != self.pattern.at(number, body.len()) {
            return Err(format!("datagram {number} was changed").into());
        }
        Ok(number)
    }

    fn send_all(&self, count: usize) -> Result {
        let mut sent = 0;
        while sent < count {
            sent += sys::send_many(&self.sender, &self.outgoing[sent..count], &self.peers)?;
        }
        Ok(())
    }

    fn receive_in_order(&mut self, mut next: usize, end: usize, verify: bool) -> Result {
        while next < end {
            let lengths = sys::receive_many(&self.receiver, &mut self.incoming)
                .map_err(|error| format!("datagram {next} did not arrive: {error}"))?;
            for (slot, length) in lengths.into_iter().enumerate() {
                if verify {
                    let number = self.verify(slot, length)?;
                    if number != next {
                        return Err(format!("datagram {number} came in place of {next}").into());
                    }
                }
                next += 1;
            }
        }
        Ok(())
    }
}

pub(crate) fn exchange(options: &Options) -> Result {
    let count = options.number("count")?;
    let window = options.number_or("window", 16)?;
    let resume = options.number_or("resume", 0)?;
    let pause = options.flag("pause")?;
    let measure = options.flag("measure")?;
    let mut flow = Flow::new(options, 64, window)?;
    flow.sender.connect(flow.destination)?;

    cost::measure(measure, || {
        for first in (0..count).step_by(window) {
            let batch = window.min(count - first);
            if !measure {
                flow.fill(first);
            }
            flow.send_all(batch)?;
            if first == 0 && resume != 0 {
                sys::resume(resume.try_into()?)?;
            }
            if first == 0 && pause {
                sys::pause()?;
            }
            flow.receive_in_order(first, first + batch, !measure)?;
        }
        Ok(())
    })
}

pub(crate) fn reach(options: &Options) -> Result {
    let patience = Duration::from_secs(options.number("seconds")?.try_into()?);
    let mut flow = Flow::new(options, 64, 1)?;
    flow.sender.set_nonblocking(true)?;
    flow.receiver.set_read_timeout(Some(PROBE_INTERVAL))?;
    flow.fill(0);

    let start = Instant::now();
    loop {
        // There may be no route yet.
        let _ = flow.sender.send_to(&flow.outgoing[0], flow.destination);
        if let Ok(length) = flow.receiver.recv(&mut flow.incoming[0]) {
            return flow.verify(0, length).map(drop);
        }
        if start.elapsed() > patience {
            return Err(format!("nothing reached {}", flow.destination.ip()).into());
        }
    }
}

pub(crate) fn flood(options: &Options) -> Result {
    sys::catch_termination();
    let gap = options.gap()?;
    let mut flow = Flow::new(options, 1000, FLOOD_WINDOW)?;
    flow.sender.connect(flow.destination)?;
    flow.sender.set_nonblocking(true)?;
    flow.receiver.set_nonblocking(true)?;

    let mut seen: Vec<bool> = Vec::new();
    let mut received = 0usize;
    while !sys::terminated() {
        flow.fill(seen.len());
        match sys::send_many(&flow.sender, &flow.outgoing, &flow.peers) {
            Ok(sent) => seen.resize(seen.len() + sent, false),
            // The link may be down or gone; that is what a flood is for.
            Err(_) => thread::sleep(Duration::from_millis(2)),
        }
        loop {
            let lengths = match sys::receive_many(&flow.receiver, &mut flow.incoming) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                other => other?,
            };
            for (slot, length) in lengths.into_iter().enumerate() {
                let number = flow.verify(slot, length)?;
                match seen.get_mut(number) {
                    Some(seen @ false) => *seen = true,
                    _ => return Err(format!("datagram {number} was repeated or never sent").into()),
                }
                received += 1;
            }
        }
        thread::sleep(gap);
    }
    println!("{received} of {} datagrams arrived", seen.len());
    if received == 0 {
        return Err("the flood never got through".into());
    }
    Ok(())
}
