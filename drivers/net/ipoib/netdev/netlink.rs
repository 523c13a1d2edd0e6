// SPDX-License-Identifier: GPL-2.0

//! The link kind `ipoib`: `ip link add link ib0 name blue type ipoib pkey 0x8012`.

use super::interface::{
    Interface,
    Options,
    Role, //
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};
use net::{
    extack::Refusal,
    link::{
        Attributes,
        Kind, //
    },
    Rtnl,
    Unregistered, //
};
use proto::address::Pkey;

// `IFLA_IPOIB_*` and `IPOIB_MODE_*`, of `linux/if_link.h`.
const PKEY: usize = 1;
const MODE: usize = 2;
const UMCAST: usize = 3;
const DATAGRAM: u16 = 0;
const CONNECTED: u16 = 1;

fn invalid(message: &'static CStr) -> Refusal {
    Refusal(EINVAL, Some(message))
}

/// Whether connected mode is asked for, if any mode is.
fn mode(attributes: &Attributes) -> Result<Option<bool>, Refusal> {
    match attributes[MODE] {
        None => Ok(None),
        Some(mode @ (DATAGRAM | CONNECTED)) => Ok(Some(mode == CONNECTED)),
        Some(_) => Err(invalid(c"The mode is neither datagram nor connected")),
    }
}

#[vtable]
impl Kind for Interface {
    const NAME: &'static CStr = c"ipoib";
    const LAST_ATTRIBUTE: usize = UMCAST;

    fn new_link(
        &self,
        rtnl: &Rtnl,
        device: Unregistered<'_, Self>,
        attributes: &Attributes,
    ) -> Result<(), Refusal> {
        if !matches!(self.role, Role::Parent) {
            return Err(invalid(c"The parent link is itself a child"));
        }
        let role = Role::Child {
            pkey: Pkey::new(attributes[PKEY].unwrap_or(self.pkey()))
                .ok_or(invalid(c"The P_Keys 0x0000 and 0x8000 are invalid"))?,
            through_sysfs: false,
        };
        let options = Options {
            connected: mode(attributes)?.unwrap_or(false),
            user_multicast: attributes[UMCAST].is_some_and(|value| value != 0),
            guid: None,
        };
        self.add_child(rtnl, device, role, options)
            .map_err(|error| match error {
                ENOSPC => Refusal(error, Some(c"The port has too many children")),
                EXDEV => invalid(c"Add the child in its parent's namespace, and then move it"),
                ERANGE => invalid(c"The parent has more channels than a child can have"),
                _ => error.into(),
            })
    }

    /// A P_Key in the request is ignored, as networkd repeats it in each change.
    fn change_link(&self, rtnl: &Rtnl, attributes: &Attributes) -> Result<(), Refusal> {
        if let Some(connected) = mode(attributes)? {
            self.set_mode(rtnl, connected)?;
        }
        if let Some(value) = attributes[UMCAST] {
            self.dev.user_multicast.store(value != 0, Relaxed);
        }
        Ok(())
    }

    fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::default();
        attributes[PKEY] = Some(self.pkey());
        attributes[MODE] = Some(if self.dev.is_connected_mode() {
            CONNECTED
        } else {
            DATAGRAM
        });
        attributes[UMCAST] = Some(self.dev.user_multicast.load(Relaxed).into());
        attributes
    }
}
