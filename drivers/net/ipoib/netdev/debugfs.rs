// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/kernel/debug/ipoib/`. `_path` and `_mcg` are laid out as the C driver's.

use super::interface::Interface;
use crate::{
    cm,
    route::cache::Listing, //
};
use core::fmt::{
    self,
    Write, //
};
use kernel::prelude::*;
use net::device::Name;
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
    (c"_connections", |it, out| cm::describe(&it.channels, out)),
];

/// An interface's files, and the name that they bear. Dropping them waits for their readers.
pub(crate) struct Files {
    name: Name,
    _files: KVec<File>,
}

impl Files {
    pub(crate) fn are_named_after(&self, interface: &Interface) -> bool {
        self.name.as_bytes() == interface.dev.netdev.name().as_bytes()
    }

    /// Fails while an interface in another namespace has files with the same name.
    pub(crate) fn new(interface: &Loan<Interface>) -> Result<Self> {
        let globals = &interface.interfaces.globals;
        let directory = globals.debugfs.as_ref().ok_or(ENODEV)?;
        let prefix = interface.dev.netdev.name();
        let mut files = KVec::with_capacity(FILES.len(), GFP_KERNEL)?;
        for (suffix, show) in FILES {
            let mut name = KVec::new();
            name.extend_from_slice(prefix.as_bytes(), GFP_KERNEL)?;
            name.extend_from_slice(suffix.to_bytes_with_nul(), GFP_KERNEL)?;
            let name = CStr::from_bytes_with_nul(&name).map_err(|_| EINVAL)?;
            let interface = interface.clone();
            files.push(
                directory.file(name, move |out| show(&interface, out))?,
                GFP_KERNEL,
            )?;
        }
        Ok(Self {
            name: prefix,
            _files: files,
        })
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
    for Listing { gid, path, .. } in interface.dev.paths.list() {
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
    let groups = &interface.dev.groups;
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
    let path = interface.provider().map_or("basic", |_| "enhanced");
    writeln!(out, "data path: {path}")?;
    let unanswered = LinkState::JoinFailed(Failure::Unanswered);
    let is_silent = interface.inspect(|control| control.link()) == Some(unanswered);
    let sa = match is_silent || interface.dev.sa.lock().is_silent() {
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
