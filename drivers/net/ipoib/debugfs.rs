// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/kernel/debug/ipoib/`. `_path` and `_mcg` are laid out as the C driver's.

use crate::{
    connected,
    directory::Listing,
    interface::Interface, //
};
use core::fmt::{
    self,
    Write, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex, //
};
use net::{
    device::Name,
    Rtnl, //
};
use proto::{
    port::LinkState,
    resolution::Failure, //
};
use support::{
    debugfs::File,
    loan::Loan, //
};

type Show = fn(&Interface, &mut dyn Write) -> fmt::Result;

const FILES: [(&CStr, Show); 5] = [
    (c"_path", show_paths),
    (c"_mcg", show_groups),
    (c"_state", show_state),
    (c"_rings", show_rings),
    (c"_connections", |it, out| {
        connected::describe(&it.wire, out)
    }),
];

/// An interface's files, and the name that they bear. They hold loans of it.
#[pin_data]
pub(crate) struct Files {
    #[pin]
    named: Mutex<Option<(Name, KVec<File>)>>,
}

impl Files {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            named <- new_mutex!(None, "Files::named"),
        })
    }

    /// Waits for readers, who take the interface's mutex. Returns whether there were files.
    pub(crate) fn remove(&self) -> bool {
        let named = self.named.lock().take();
        named.is_some()
    }

    /// Removes files that bear an old name. Returns whether there were any.
    pub(crate) fn remove_if_misnamed(interface: &Interface, _rtnl: &Rtnl) -> bool {
        let present = interface.wire.device.name();
        let named =
            (interface.files.named.lock()).take_if(|it| it.0.as_bytes() != present.as_bytes());
        named.is_some()
    }

    /// Returns whether the interface has files now. It goes without for as long as one in
    /// another namespace has its name.
    pub(crate) fn add_if_missing(interface: &Loan<Interface>, _rtnl: &Rtnl) -> bool {
        if interface.files.named.lock().is_some() {
            return true;
        }
        let name = interface.wire.device.name();
        let files = Self::create(interface, name.as_bytes());
        let added = files.map(|files| *interface.files.named.lock() = Some((name, files)));
        added.is_ok()
    }

    fn create(interface: &Loan<Interface>, prefix: &[u8]) -> Result<KVec<File>> {
        let directory = interface
            .family
            .hca
            .globals
            .debugfs
            .as_ref()
            .ok_or(ENODEV)?;
        let mut files = KVec::with_capacity(FILES.len(), GFP_KERNEL)?;
        for (suffix, show) in FILES {
            let mut name = KVec::new();
            name.extend_from_slice(prefix, GFP_KERNEL)?;
            name.extend_from_slice(suffix.to_bytes_with_nul(), GFP_KERNEL)?;
            let name = CStr::from_bytes_with_nul(&name).map_err(|_| EINVAL)?;
            let interface = interface.clone();
            files.push(
                directory.file(name, move |out| show(&interface, out))?,
                GFP_KERNEL,
            )?;
        }
        Ok(files)
    }
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer {
        "yes"
    } else {
        "no"
    }
}

fn show_paths(interface: &Interface, out: &mut dyn Write) -> fmt::Result {
    for Listing { gid, path, .. } in interface.wire.paths.list() {
        writeln!(
            out,
            "GID: {gid}\n  complete: {:>6}",
            yes_or_no(path.is_some())
        )?;
        if let Some((path, lid)) = path {
            let (level, speed) = (path.service_level(), path.speed());
            writeln!(out, "  DLID:     {lid:#06x}\n  SL: {level:12}")?;
            writeln!(out, "  rate: {:8}.{} Gb/sec", speed / 1000, speed % 1000)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn show_groups(interface: &Interface, out: &mut dyn Write) -> fmt::Result {
    let groups = &interface.wire.groups;
    let broadcast = interface.inspect(|control| control.resources.broadcast_address());
    let broadcast = broadcast.and_then(|address| groups.list_pinned(address.gid));
    for group in Iterator::chain(broadcast.into_iter(), groups.list()) {
        writeln!(out, "GID: {}\n  created: {:10}", group.gid, group.created.0)?;
        writeln!(out, "  queuelen: {:9}", group.held)?;
        writeln!(out, "  complete: {:>9}", yes_or_no(group.is_resolved))?;
        writeln!(out, "  send_only: {:>8}\n", yes_or_no(!group.is_subscribed))?;
    }
    Ok(())
}

fn show_state(interface: &Interface, out: &mut dyn Write) -> fmt::Result {
    let path = interface
        .wire
        .provider
        .as_ref()
        .map_or("basic", |_| "enhanced");
    writeln!(out, "data path: {path}")?;
    let unanswered = LinkState::JoinFailed(Failure::Unanswered);
    let is_silent = interface.inspect(|control| control.link()) == Some(unanswered);
    let sa = match is_silent || interface.wire.sa.lock().is_silent() {
        true => "silent",
        false => "answers",
    };
    writeln!(out, "sa: {sa}")?;
    interface
        .inspect(|control| control.describe(out))
        .unwrap_or(Ok(()))
}

fn show_rings(interface: &Interface, out: &mut dyn Write) -> fmt::Result {
    let described = interface.inspect(|control| control.resources.queues.describe(out));
    described.unwrap_or(Ok(()))
}
