// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/class/net/<interface>/`, named and worded as the C driver's.

use super::interface::{
    Interface,
    Role, //
};
use core::fmt::Write;
use kernel::{
    prelude::*,
    str::{
        parse_int::ParseInt,
        BStr, //
    },
    sync::atomic::Relaxed, //
};
use net::{
    sysfs::{
        Attribute,
        Contents, //
    },
    Rtnl, //
};
use proto::address::Pkey;

type File = Attribute<Interface>;

const MODES: [&str; 2] = ["datagram", "connected"];

static PKEY: File = File::new(c"pkey", Some(show_pkey), None);
static MODE: File = File::new(c"mode", Some(show_mode), Some(store_mode));
static UMCAST: File = File::new(c"umcast", Some(show_umcast), Some(store_umcast));
static PARENT: File = File::new(c"parent", Some(show_parent), None);
static CREATE_CHILD: File = File::new(c"create_child", None, Some(create_child));
static DELETE_CHILD: File = File::new(c"delete_child", None, Some(delete_child));

pub(crate) fn files(role: Role) -> &'static [&'static File] {
    static OF_PARENT: [&File; 5] = [&PKEY, &MODE, &UMCAST, &CREATE_CHILD, &DELETE_CHILD];
    static OF_CHILD: [&File; 4] = [&PKEY, &MODE, &UMCAST, &PARENT];

    match role {
        Role::Parent => &OF_PARENT,
        Role::Child { .. } => &OF_CHILD,
    }
}

/// Reads a decimal, octal or hexadecimal number.
fn number<T: ParseInt>(text: &str) -> Result<T> {
    T::from_str(BStr::from_bytes(text.as_bytes()))
}

fn show_pkey(interface: &Interface, contents: &mut Contents<'_>) -> Result {
    Ok(writeln!(contents, "{:#06x}", interface.pkey())?)
}

fn show_mode(interface: &Interface, contents: &mut Contents<'_>) -> Result {
    let mode = MODES[usize::from(interface.dev.is_connected_mode())];
    Ok(writeln!(contents, "{mode}")?)
}

fn store_mode(interface: &Interface, rtnl: &Rtnl, text: &str) -> Result {
    let mode = MODES
        .iter()
        .position(|name| name.eq_ignore_ascii_case(text));
    interface.set_mode(rtnl, mode.ok_or(EINVAL)? != 0)
}

fn show_umcast(interface: &Interface, contents: &mut Contents<'_>) -> Result {
    Ok(writeln!(
        contents,
        "{}",
        u8::from(interface.dev.user_multicast.load(Relaxed))
    )?)
}

/// Text that is no number turns `umcast` off, as it does with the C driver.
fn store_umcast(interface: &Interface, _: &Rtnl, text: &str) -> Result {
    let on = number::<u64>(text).is_ok_and(|value| value > 0);
    interface.dev.user_multicast.store(on, Relaxed);
    Ok(())
}

fn show_parent(child: &Interface, contents: &mut Contents<'_>) -> Result {
    let name = (child.interfaces).with_all(|mut all| Some(all.next()?.dev.netdev.name()));
    contents.push(name.ok_or(ENODEV)?.as_bytes())?;
    contents.push(b"\n")
}

fn create_child(parent: &Interface, rtnl: &Rtnl, text: &str) -> Result {
    parent.create_child(rtnl, Pkey::new(number(text)?).ok_or(EINVAL)?)
}

fn delete_child(parent: &Interface, rtnl: &Rtnl, text: &str) -> Result {
    parent.delete_child(rtnl, number(text)?)
}
