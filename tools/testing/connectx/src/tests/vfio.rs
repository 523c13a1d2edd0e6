// SPDX-License-Identifier: GPL-2.0

//! The framing and the messages of vfio-user, and the life of the server.

use super::rig::memory_file;
use crate::{
    bytes::le32,
    hca::Hca,
    pci,
    server::Server,
    vfio::*, //
};
use rustix::event::{
    eventfd,
    EventfdFlags, //
};
use std::{
    env,
    fs,
    io::{
        self,
        Read,
        Write, //
    },
    os::{
        fd::OwnedFd,
        unix::net::UnixStream, //
    },
    path::PathBuf,
    process,
    thread::{
        self,
        JoinHandle, //
    }, //
};

pub(crate) fn message(command: u16, flags: u32, body: &[u32]) -> Vec<u8> {
    let header = [
        u32::from(command) << 16,
        (HEADER_LEN + body.len() * 4) as u32,
        flags,
        0,
    ];
    words(&[&header, body].concat())
}

fn read_ids() -> Vec<u8> {
    message(REGION_READ, 0, &[0, 0, CONFIG, 4])
}

fn map(at: u32, len: u32) -> Vec<u8> {
    message(DMA_MAP, 0, &[32, 3, 0, 0, at, 0, len, 0])
}

fn feed(hca: &mut Hca, bytes: &[u8], files: Vec<OwnedFd>) -> Vec<u8> {
    let mut replies = Vec::new();
    Connection::default()
        .feed(hca, bytes, files, &mut replies)
        .unwrap();
    replies
}

fn is_error(reply: &[u8]) -> bool {
    le32(reply, 8) & ERROR != 0
}

#[test]
fn messages_can_be_split_anywhere() {
    let stream = [
        message(REGION_WRITE, NO_REPLY, &[4, 0, CONFIG, 4, 6]),
        read_ids(),
    ]
    .concat();
    for at in 0..stream.len() {
        let (mut connection, mut hca, mut replies) =
            (Connection::default(), Hca::new(0), Vec::new());
        for piece in [&stream[..at], &stream[at..]] {
            connection
                .feed(&mut hca, piece, Vec::new(), &mut replies)
                .unwrap();
        }
        assert_eq!(
            (replies.len(), le32(&replies, 4), le32(&replies, 32)),
            (36, 36, 0x1017_15b3)
        );
        assert_eq!(hca.pci.read_config(4, 1), Some(&[6][..]));
    }
}

#[test]
fn a_file_belongs_to_the_last_message_of_its_read() {
    let mut hca = Hca::new(0);
    feed(
        &mut hca,
        &[map(0x1000, 4096), map(0x8000, 4096)].concat(),
        vec![memory_file(4096).into()],
    );
    hca.memory.write(0x8000, &[1]);
    assert_eq!(
        (hca.memory.read(0x8000), hca.memory.fault.take()),
        ([1], None)
    );
    assert_eq!(
        (hca.memory.read(0x1000), hca.memory.fault.take()),
        ([0], Some(0x1000))
    );
    feed(
        &mut hca,
        &message(DMA_UNMAP, 0, &[24, 0, 0x8000, 0, 4096, 0]),
        Vec::new(),
    );
    assert_eq!(
        (hca.memory.read(0x8000), hca.memory.fault.take()),
        ([0], Some(0x8000))
    );
}

#[test]
fn dma_stops_at_the_end_of_a_window_and_at_read_only_memory() {
    let mut hca = Hca::new(0);
    let file = memory_file(4096);
    hca.memory.map(0, 4096, &file, 0, true).unwrap();
    hca.memory.map(4096, 4096, &file, 0, false).unwrap();
    hca.memory.write(4095, &[1, 2]);
    assert_eq!(hca.memory.fault.take(), Some(4096));
    assert_eq!(
        (hca.memory.read(8191), hca.memory.fault.take()),
        ([1, 0], Some(8192))
    );
    assert_eq!(hca.memory.read(0), [0]);
}

#[test]
fn refuses_what_is_out_of_range() {
    let mut hca = Hca::new(0);
    assert!(is_error(&feed(
        &mut hca,
        &map(0, 8192),
        vec![memory_file(4096).into()]
    )));
    for (command, body) in [
        (REGION_READ, &[4094, 0, CONFIG, 4][..]),
        (REGION_READ, &[0, 0, BAR0, 1 << 20]),
        (REGION_WRITE, &[0, 0, CONFIG, 8, 0]),
        (REGION_WRITE, &[0]),
        (SET_IRQS, &[20, IRQ_TRIGGER, MSIX, pci::VECTORS as u32, 1]),
        (99, &[]),
    ] {
        assert!(
            is_error(&feed(&mut hca, &message(command, 0, body), Vec::new())),
            "{body:?}"
        );
    }
}

#[test]
fn an_interrupt_waits_for_its_route() {
    let mut hca = Hca::new(0);
    let event = eventfd(0, EventfdFlags::NONBLOCK).unwrap();
    hca.pci.interrupt(3);
    feed(
        &mut hca,
        &message(SET_IRQS, 0, &[20, IRQ_TRIGGER, MSIX, 3, 1]),
        vec![event.try_clone().unwrap()],
    );
    assert_eq!(rustix::io::read(event, &mut [0; 8]), Ok(8));
}

struct Running {
    directory: PathBuf,
    server: JoinHandle<io::Result<()>>,
}

impl Running {
    fn start(name: &str) -> Self {
        let directory = env::temp_dir().join(format!("connectx.{}.{name}", process::id()));
        fs::create_dir(&directory).unwrap();
        let path = directory.clone();
        let (listening, is_listening) = std::sync::mpsc::channel();
        let server = thread::spawn(move || {
            let server = Server::listen(&path, 2)?;
            listening.send(()).unwrap();
            server.run()
        });
        is_listening.recv().unwrap();
        Self { directory, server }
    }

    /// Connects, and returns once the server has answered `request`.
    fn client(&self, socket: &str, request: &[u8], answer_len: usize) -> UnixStream {
        let mut client = UnixStream::connect(self.directory.join(socket)).unwrap();
        client.write_all(request).unwrap();
        client.read_exact(&mut vec![0; answer_len]).unwrap();
        client
    }

    fn end(self) -> io::Result<()> {
        let result = self.server.join().unwrap();
        fs::remove_dir_all(self.directory).unwrap();
        result
    }
}

#[test]
fn serves_several_clients_and_ends_with_the_last() {
    let running = Running::start("clients");
    let first = running.client("control", b"1 add a slot=0\n", 6);
    let mut second = running.client("control", b"2 add b slot=1\n", 6);
    drop((running.client("hca0", &read_ids(), 36), first));
    second.write_all(b"3 adapters\n").unwrap();
    let mut answer = [0; 10];
    second.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"3 ok\na b\n\0");
    drop(second);
    assert!(running.end().is_ok());
}

#[test]
fn ends_with_an_error_once_it_has_lost_the_framing() {
    let running = Running::start("framing");
    let _client = running.client("hca1", &[0; HEADER_LEN], 0);
    assert!(running.end().is_err());
}
