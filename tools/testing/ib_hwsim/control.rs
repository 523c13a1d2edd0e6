// SPDX-License-Identifier: GPL-2.0

//! The debugfs interface: carries out commands, and owns the adapters.

mod command;
mod parse;
mod script;
mod show;
mod transcript;

use self::{
    command::{
        AdapterCommand,
        Alias,
        Command,
        CommandError,
        Plug,
        PortCommand,
        QpFault, //
    },
    show::{
        show_cqs,
        show_netdevs,
        show_qps,
        show_transcript, //
    },
    transcript::Transcript, //
};
use crate::{
    adapter::Adapter,
    collections::filled,
    hca::{
        Hca,
        QpFilter, //
    },
    node::port::Port,
    provider::{
        Identity,
        Model,
        PortNotifier,
        Registration, //
    },
    stats::Stats,
    subnet::{
        adapter_guid,
        Subnet,
        MAX_ADAPTERS, //
    },
    wire::packet::MAX_PAYLOAD, //
};
use kernel::{
    debugfs::{
        Dir,
        Scope, //
    },
    new_mutex,
    new_spinlock_irq,
    prelude::*,
    str::{
        BStr,
        CString, //
    },
    sync::{
        Arc,
        Mutex,
        SpinLockIrq, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
    uaccess::UserSliceReader, //
};

/// Room for the longest `inject`.
const MAX_COMMAND: usize = 2 * MAX_PAYLOAD + 256;
/// How much of a refused command is logged.
const QUOTED: usize = 60;

const NO_ADAPTER: CommandError = CommandError(ENODEV, "there is no such adapter");
const NO_PORT: CommandError = CommandError(EINVAL, "the adapter has no such InfiniBand port");

/// Keeps an adapter in the subnet. Dropping it removes the adapter, and counts its leaks.
struct SubnetSlot(Adapter);

impl Drop for SubnetSlot {
    fn drop(&mut self) {
        let hca = self.0.subnet.lock().remove(self.0.index);
        // Outside the lock, since this waits for the adapter's interrupt.
        drop(hca);
        self.0.stats.audit();
    }
}

/// An adapter that is plugged in.
struct Plugged {
    /// Dropped first: clients need a working adapter until they have been removed from it.
    registration: Registration<Adapter>,
    slot: SubnetSlot,
}

impl Drop for Plugged {
    /// `ib_core` frees a port's response agent without waiting for an `agent_send_response` that
    /// has just looked it up. So the removal starts only once no SMP is being answered.
    fn drop(&mut self) {
        for _ in 0..1_000 {
            if self.slot.0.with(|hca| Ok(hca.refuse_smps())) != Ok(false) {
                return;
            }
            fsleep(Delta::from_millis(1));
        }
    }
}

/// The data behind an adapter's debugfs files.
#[pin_data]
struct Files {
    adapter: Adapter,
    #[pin]
    transcript: Mutex<Transcript>,
}

/// An adapter's debugfs directory, which stays when the adapter is removed.
struct AdapterDir {
    plugged: Option<Plugged>,
    files: Pin<KBox<Scope<Files>>>,
}

type AdapterDirs = KVVec<Option<AdapterDir>>;

#[pin_data]
pub(crate) struct Control {
    /// The directories, by adapter index. A removal holds this mutex throughout, and may be waiting
    /// for a fault to be lifted, so the commands for faults take only the subnet's lock.
    #[pin]
    dirs: Mutex<AdapterDirs>,
    subnet: Arc<SpinLockIrq<Subnet>>,
    root: Dir,
    module: &'static ThisModule,
}

impl Control {
    pub(crate) fn new(module: &'static ThisModule, root: Dir) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            dirs <- new_mutex!(filled(MAX_ADAPTERS)?),
            subnet: Arc::pin_init(new_spinlock_irq!(Subnet::new()?), GFP_KERNEL)?,
            root,
            module,
        })
    }

    pub(crate) fn write(&self, reader: &mut UserSliceReader) -> Result {
        if reader.len() > MAX_COMMAND {
            pr_info!("refused a command of more than {} bytes\n", MAX_COMMAND);
            return Err(EMSGSIZE);
        }
        let mut line = KVec::from_elem(0, reader.len(), GFP_KERNEL)?;
        reader.read_slice(&mut line)?;
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let outcome = parse::parse(&line).and_then(|(name, command)| self.run(name, command));
        outcome.map_err(|CommandError(error, reason)| {
            let quoted = line.get(..QUOTED).unwrap_or(&line).trim_ascii();
            pr_info!("refused {:?}: {}\n", BStr::from_bytes(quoted), reason);
            error
        })
    }

    fn run(&self, name: &str, command: Command) -> Result<(), CommandError> {
        match command {
            Command::Add(model) => self.add(name, &model),
            Command::Remove => self.with_dir(name, |dir| {
                let plugged = dir.as_mut().and_then(|dir| dir.plugged.take());
                plugged.map(drop).ok_or(NO_ADAPTER)
            }),
            Command::Forget => self.with_dir(name, |dir| {
                let removed = dir.take_if(|dir| dir.plugged.is_none());
                removed
                    .map(drop)
                    .ok_or(CommandError(EBUSY, "remove the adapter first"))
            }),
            Command::Clear => self.with_dir(name, |dir| {
                dir.as_ref()
                    .map(|dir| dir.files.adapter.stats.clear())
                    .ok_or(NO_ADAPTER)
            }),
            Command::Client(steps) => self.with_dir(name, |dir| {
                let AdapterDir { plugged, files } = dir.as_mut().ok_or(NO_ADAPTER)?;
                let registration = &mut plugged.as_mut().ok_or(NO_ADAPTER)?.registration;
                let lid = files
                    .adapter
                    .with(|hca| Ok(hca.port(1).ok_or(EINVAL)?.lid()))?;
                Ok(script::run(
                    registration,
                    lid,
                    &steps,
                    &mut files.transcript.lock(),
                )?)
            }),
            Command::Alias(alias) => self.with_dir(name, |dir| {
                request_alias(dir.as_ref().ok_or(NO_ADAPTER)?, &alias)
            }),
            Command::Adapter(command) => {
                let mut subnet = self.subnet.lock();
                let index = subnet.find(name).ok_or(NO_ADAPTER)?;
                Ok(run_on_adapter(&mut subnet, index, &command)?)
            }
            Command::Port(port, command) => {
                let mut subnet = self.subnet.lock();
                let index = subnet.find(name).ok_or(NO_ADAPTER)?;
                if !subnet.hca(index)?.is_infiniband(port) {
                    return Err(NO_PORT);
                }
                if let PortCommand::Lid(Some(lid)) = command {
                    let own = subnet.hca(index)?.switch_port(port);
                    if subnet
                        .moved_to(lid)
                        .is_some_and(|switch_port| Some(switch_port) != own)
                    {
                        return Err(CommandError(EEXIST, "another port has that LID"));
                    }
                }
                Ok(run_on_port(&mut subnet, index, port, &command)?)
            }
        }
    }

    fn with_dir(
        &self,
        name: &str,
        action: impl FnOnce(&mut Option<AdapterDir>) -> Result<(), CommandError>,
    ) -> Result<(), CommandError> {
        let mut dirs = self.dirs.lock();
        action(
            dirs.iter_mut()
                .find(|dir| is_named(dir, name))
                .ok_or(NO_ADAPTER)?,
        )
    }

    fn add(&self, name: &str, model: &Model) -> Result<(), CommandError> {
        let mut dirs = self.dirs.lock();
        let known = dirs.iter().position(|dir| is_named(dir, name));
        let index = known.or_else(|| dirs.iter().position(Option::is_none));
        let index = index.ok_or(CommandError(ENOSPC, "there are 64 directories: forget one"))?;
        let slot = dirs.get_mut(index).ok_or(EINVAL)?;
        let dir = match slot {
            Some(dir) => dir,
            None => slot.insert(self.new_dir(name, index as u8)?),
        };
        if dir.plugged.is_some() {
            return Err(CommandError(EEXIST, "that adapter exists"));
        }
        let identity = Identity {
            index: index as u8,
            node_guid: adapter_guid(index as u8),
            model: *model,
        };
        match self.plug(&dir.files.adapter, identity) {
            Ok(plugged) => dir.plugged = Some(plugged),
            Err(refused) => {
                slot.take_if(|_| known.is_none());
                return Err(refused);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn new_dir(&self, name: &str, index: u8) -> Result<AdapterDir> {
        let stats = Arc::new(
            Stats::new(CString::try_from_fmt(fmt!("{}", name))?),
            GFP_KERNEL,
        )?;
        let adapter = Adapter {
            subnet: self.subnet.clone(),
            index,
            stats: stats.clone(),
        };
        let files = self.root.scope(
            try_pin_init!(Files {
                adapter,
                transcript <- new_mutex!(Transcript::default()),
            }),
            stats.name(),
            |files: &Files, dir| {
                let adapter = &files.adapter;
                dir.read_callback_file(c"client", &files.transcript, &show_transcript);
                dir.read_callback_file(c"checker", &*adapter.stats, &Stats::show_violations);
                dir.read_callback_file(c"counters", &*adapter.stats, &Stats::show_counters);
                dir.read_callback_file(c"qps", adapter, &show_qps::<false>);
                dir.read_callback_file(c"connections", adapter, &show_qps::<true>);
                dir.read_callback_file(c"cqs", adapter, &show_cqs);
                dir.read_callback_file(c"netdevs", adapter, &show_netdevs);
            },
        );
        Ok(AdapterDir {
            plugged: None,
            files: KBox::pin_init(files, GFP_KERNEL)?,
        })
    }

    fn plug(&self, adapter: &Adapter, identity: Identity) -> Result<Plugged, CommandError> {
        let events = PortNotifier::new()?;
        let (stats, irqs) = (adapter.stats.clone(), adapter.irq_lines()?);
        let mut hca = Some(Hca::new(identity, stats, irqs, events.clone())?);
        let added = self.subnet.lock().add(&mut hca);
        added.map_err(|error| CommandError(error, "the switch has too few free ports"))?;
        adapter.stats.forget_objects();
        let slot = SubnetSlot(adapter.clone());
        let name = adapter.stats.name();
        let registration = Registration::new(self.module, name, identity, events, adapter.clone())?;
        // Connect the cables last: the core gets no port events from an unregistered device.
        self.subnet.lock().set_cables(adapter.index, true);
        Ok(Plugged { registration, slot })
    }
}

fn is_named(dir: &Option<AdapterDir>, name: &str) -> bool {
    dir.as_ref()
        .is_some_and(|dir| dir.files.adapter.stats.is_named(name))
}

fn request_alias(
    dir: &AdapterDir,
    &Alias { port, index, guid }: &Alias,
) -> Result<(), CommandError> {
    let registration = &dir.plugged.as_ref().ok_or(NO_ADAPTER)?.registration;
    let lid = dir.files.adapter.with(|hca| {
        let state = hca.port(port).filter(|_| hca.is_infiniband(port));
        Ok(state.map(Port::assigned_lid))
    })?;
    let outcome = registration.request_alias(port, lid.ok_or(NO_PORT)?, index, guid);
    outcome.map_err(|error| CommandError(error, "no subnet administrator granted it"))
}

#[inline(never)]
fn run_on_adapter(subnet: &mut Subnet, index: u8, command: &AdapterCommand) -> Result {
    let hca = subnet.hca(index)?;
    match *command {
        AdapterCommand::Audit => hca.stats.audit(),
        AdapterCommand::InterruptDelay(microseconds) => hca.set_interrupt_delay(microseconds),
        AdapterCommand::Mute(events) => hca.faults.muted = events,
        AdapterCommand::BreakCqs => hca.break_cqs(),
        AdapterCommand::BreakConnections => hca.break_qps(QpFilter::Rc),
        AdapterCommand::OldSa(old) => hca.faults.old_sa = old,
        AdapterCommand::Deaf(deaf) => hca.faults.deaf = deaf,
        AdapterCommand::Refuse(refuse) => hca.faults.cm.refuse = refuse,
        AdapterCommand::CmPrivate(data) => hca.faults.cm.private_data = data,
        AdapterCommand::CmService(service) => hca.faults.cm.service = service,
        AdapterCommand::Kill => subnet.kill(index)?,
        AdapterCommand::Hold(hold) => hca.set_hold(hold),
        AdapterCommand::Congest(sl) => hca.congest(sl),
        AdapterCommand::LoseSaReplies(count) => hca.faults.sa_replies_to_lose = count,
        AdapterCommand::Fail(failure) => hca.faults.failure = failure,
        AdapterCommand::VfStats(vf, stats) => hca.vfs.get_mut(vf).ok_or(EINVAL)?.stats = stats,
    }
    Ok(())
}

fn run_on_port(subnet: &mut Subnet, index: u8, port: u8, command: &PortCommand) -> Result {
    let hca = subnet.hca(index)?;
    match command {
        PortCommand::Cable(plug) => subnet
            .set_cable(index, port, *plug == Plug::In)
            .ok_or(EINVAL)?,
        PortCommand::Pkeys(None) => {
            hca.change_port(port, |port| port.overrides.pkeys.fill(None))?
        }
        PortCommand::Pkeys(Some(new)) => hca.change_port(port, |port| {
            for (entry, new) in port.overrides.pkeys.iter_mut().zip(new) {
                *entry = new.or(*entry);
            }
        })?,
        PortCommand::Lid(lid) => hca.change_port(port, |port| port.overrides.lid = *lid)?,
        PortCommand::HoldInInit(held) => {
            hca.change_port(port, |port| port.overrides.held_in_init = *held)?
        }
        PortCommand::PathMtu(mtu) => {
            hca.change_port(port, |port| port.overrides.path_mtu = *mtu)?
        }
        PortCommand::PathSl(sl) => hca.change_port(port, |port| port.overrides.path_sl = *sl)?,
        PortCommand::Event(event) => hca.raise(port, *event),
        PortCommand::Qp(QpFault::Err) => hca.break_qps(QpFilter::Ud(port)),
        PortCommand::Qp(QpFault::Sqe) => hca.fail_next_sends(port),
        PortCommand::Inject(injection) => hca.inject(port, injection),
    }
    Ok(())
}
