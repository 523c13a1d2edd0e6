// SPDX-License-Identifier: GPL-2.0

//! The sockets, and the loop that waits for them and for the fabric's timers.

use crate::{
    control::{
        Names,
        Session, //
    },
    fabric::Fabric,
    vfio, //
};
use rustix::{
    event::{
        poll,
        PollFd,
        PollFlags,
        Timespec, //
    },
    io::{
        retry_on_intr,
        Errno, //
    },
    net::{
        recvmsg,
        RecvAncillaryBuffer,
        RecvAncillaryMessage,
        RecvFlags, //
    }, //
};
use std::{
    io::{
        self,
        IoSliceMut,
        Write, //
    },
    mem::MaybeUninit,
    os::{
        fd::{
            AsFd,
            OwnedFd, //
        },
        unix::net::{
            UnixListener,
            UnixStream, //
        }, //
    },
    path::Path,
    time::{
        Duration,
        Instant, //
    }, //
};

/// A client that takes no answer for this long is dropped, so that it cannot stop the others.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SESSIONS: usize = 64;

enum Protocol {
    Vfio {
        slot: usize,
        connection: vfio::Connection,
    },
    Control(Session),
}

struct Client {
    socket: UnixStream,
    protocol: Protocol,
    replies: Vec<u8>,
    gone: bool,
}

impl Client {
    fn slot(&self) -> Option<usize> {
        match self.protocol {
            Protocol::Vfio { slot, .. } => Some(slot),
            Protocol::Control(_) => None,
        }
    }

    /// Returns how many bytes have come, which is none once the peer has gone, and their files.
    fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(vfio::MAX_FILES))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(buffer)],
                &mut ancillary,
                RecvFlags::CMSG_CLOEXEC,
            )
        });
        let len = match received {
            Err(Errno::CONNRESET) => 0,
            other => other?.bytes,
        };
        let mut files = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                files.extend(rights);
            }
        }
        Ok((len, files))
    }
}

pub(crate) struct Server {
    /// One listener for each slot, and then the control socket's.
    listeners: Vec<UnixListener>,
    /// The vfio-user clients come first, so that a report includes the doorbells before it.
    clients: Vec<Client>,
    fabric: Fabric,
    names: Names,
    started: Instant,
}

impl Server {
    /// Binds the sockets. The control socket is the last to appear.
    pub(crate) fn listen(directory: &Path, hcas: usize) -> io::Result<Self> {
        let names = (0..hcas)
            .map(|slot| format!("hca{slot}"))
            .chain(["control".into()]);
        let bind = |name: String| {
            let path = directory.join(name);
            UnixListener::bind(&path)
                .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
        };
        Ok(Self {
            listeners: names.map(bind).collect::<io::Result<_>>()?,
            clients: Vec::new(),
            fabric: Fabric::new(hcas),
            names: Names::default(),
            started: Instant::now(),
        })
    }

    /// Serves until the last client has gone.
    pub(crate) fn run(mut self) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let ready = self.wait()?;
            let (listeners, clients) = ready.split_at(self.listeners.len());
            self.fabric.set_time(self.started.elapsed());
            for index in (0..clients.len()).filter(|&index| clients[index]) {
                self.serve(index, &mut buffer)?;
            }
            // Run before replying, so that a doorbell has had its effect when its write is
            // answered.
            self.fabric.run();
            let any_gone = self.reply();
            for index in (0..listeners.len()).filter(|&index| listeners[index]) {
                self.accept(index)?;
            }
            if any_gone && self.clients.is_empty() {
                return Ok(());
            }
        }
    }

    /// Returns which listeners, and then which clients, are ready.
    fn wait(&self) -> io::Result<Vec<bool>> {
        let sessions = self
            .clients
            .iter()
            .filter_map(|client| match &client.protocol {
                Protocol::Control(session) => session.deadline(&self.fabric),
                Protocol::Vfio { .. } => None,
            });
        let deadline = sessions.chain(self.fabric.deadline()).min();
        let timeout = deadline
            .map(|deadline| Timespec::try_from(deadline.saturating_sub(self.started.elapsed())));
        let timeout = timeout.transpose().map_err(io::Error::other)?;
        let sockets = self
            .listeners
            .iter()
            .map(AsFd::as_fd)
            .chain(self.clients.iter().map(|client| client.socket.as_fd()));
        let mut watched: Vec<_> = sockets
            .map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN))
            .collect();
        retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
        Ok(watched
            .iter()
            .map(|socket| !socket.revents().is_empty())
            .collect())
    }

    fn accept(&mut self, index: usize) -> io::Result<()> {
        let (socket, _) = self.listeners[index].accept()?;
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let slot = (index < self.fabric.hcas.len()).then_some(index);
        let others = self
            .clients
            .iter()
            .filter(|client| client.slot() == slot)
            .count();
        let (protocol, place) = match slot {
            Some(slot) if others == 0 => (
                Protocol::Vfio {
                    slot,
                    connection: vfio::Connection::default(),
                },
                0,
            ),
            None if others < MAX_SESSIONS => {
                (Protocol::Control(Session::default()), self.clients.len())
            }
            _ => {
                eprintln!("connectx: turned a client away from a socket that is in use");
                return Ok(());
            }
        };
        self.clients.insert(
            place,
            Client {
                socket,
                protocol,
                replies: Vec::new(),
                gone: false,
            },
        );
        Ok(())
    }

    fn serve(&mut self, index: usize, buffer: &mut [u8]) -> io::Result<()> {
        let client = &mut self.clients[index];
        let (len, files) = client.receive(buffer)?;
        client.gone = len == 0;
        match &mut client.protocol {
            Protocol::Vfio { slot, connection } => connection.feed(
                &mut self.fabric.hcas[*slot],
                &buffer[..len],
                files,
                &mut client.replies,
            )?,
            Protocol::Control(session) => session.feed(
                &mut self.fabric,
                &mut self.names,
                &buffer[..len],
                &mut client.replies,
            ),
        }
        Ok(())
    }

    /// Writes the replies, and drops the clients that have gone. Returns whether there were any.
    fn reply(&mut self) -> bool {
        let before = self.clients.len();
        self.clients.retain_mut(|client| {
            if let Protocol::Control(session) = &mut client.protocol {
                session.finish(&mut self.fabric, &mut client.replies);
            }
            client.gone |= client.socket.write_all(&client.replies).is_err();
            client.replies.clear();
            if let (true, Some(slot)) = (client.gone, client.slot()) {
                self.fabric.hcas[slot].power_off();
                // The other guests have to see its link go down.
                self.fabric.run();
            }
            !client.gone
        });
        self.clients.len() < before
    }
}
