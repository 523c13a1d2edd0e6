// SPDX-License-Identifier: GPL-2.0

//! Parses a line of the control file into a [`Command`].

use super::command::{
    AdapterCommand,
    Alias,
    Command,
    CommandError,
    Plug,
    PortCommand,
    QpFault, //
};
use crate::{
    control::script::Step,
    faults::{
        cm::{
            PrivateData,
            Refuse, //
        },
        Events,
        Failure,
        Hold,
        Verb, //
    },
    hca::Injection,
    node::switch::UNICAST_LIDS,
    provider::{
        named_enum,
        DmaMode,
        Event,
        Function,
        Gid,
        LinkLayer,
        Model,
        Named,
        Offloads,
        Personality,
        VfStats,
        GIDS,
        MAX_CHAIN,
        MAX_VFS,
        PKEYS, //
    },
    wire::packet::{
        FIRST_MULTICAST_LID,
        MAX_PAYLOAD,
        MULTICAST_QPN, //
    }, //
};
use core::str::SplitAsciiWhitespace;
use kernel::prelude::*;

const MAX_NAME: usize = 31;
const MAX_DELAY_US: u32 = 1_000_000;

fn invalid(reason: &'static str) -> CommandError {
    CommandError(EINVAL, reason)
}

named_enum! {
    enum Keyword {
        Add = "add",
        Remove = "remove",
        Forget = "forget",
        Clear = "clear",
        Audit = "audit",
        Cable = "cable",
        Pkey = "pkey",
        Guid = "guid",
        VfStats = "vf_stats",
        Lid = "lid",
        State = "state",
        PathMtu = "path_mtu",
        PathSl = "path_sl",
        Congest = "congest",
        Irq = "irq",
        Event = "event",
        Mute = "mute",
        Qp = "qp",
        Rc = "rc",
        Deaf = "deaf",
        OldSa = "old_sa",
        Refuse = "refuse",
        CmPrivate = "cm_private",
        CmService = "cm_service",
        Cq = "cq",
        Fatal = "fatal",
        Hold = "hold",
        Inject = "inject",
        LoseSa = "lose_sa",
        Fail = "fail",
        Client = "client",
    }
}

named_enum! {
    enum InjectOption {
        Slid = "slid",
        Qpn = "qpn",
        Sgid = "sgid",
        Dgid = "dgid",
    }
}

named_enum! {
    enum AddOption {
        Dma = "dma",
        Ports = "ports",
        Srq = "srq",
        Offloads = "offloads",
        Moderation = "moderation",
        Vfs = "vfs",
        Function = "function",
        Personality = "personality",
        Opa = "opa",
        Steering = "steering",
    }
}

fn number<T: TryFrom<u64>>(word: &str) -> Option<T> {
    let value = match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => word.parse(),
    };
    value.ok()?.try_into().ok()
}

fn on_or_off(word: &str) -> Option<bool> {
    let on = word.eq_ignore_ascii_case("on");
    (on || word.eq_ignore_ascii_case("off")).then_some(on)
}

fn service_level(word: &str) -> Option<u8> {
    number(word).filter(|sl| *sl < 16)
}

fn max_period(word: &str) -> Option<u16> {
    match on_or_off(word) {
        Some(true) => Some(u16::MAX),
        Some(false) => Some(0),
        None => number(word).filter(|period| *period != 0),
    }
}

fn refuse(word: &str) -> Option<Refuse> {
    match on_or_off(word) {
        Some(true) => Some(Refuse::All),
        Some(false) => Some(Refuse::None),
        None => number(word).map(Refuse::Service),
    }
}

fn private_data(word: &str) -> Option<PrivateData> {
    let mut data = [0; size_of::<PrivateData>()];
    for (index, pair) in word.as_bytes().chunks(2).enumerate() {
        *data.get_mut(index)? = hex_byte(&mut pair.iter())?;
    }
    Some(data)
}

fn hex_byte<'a>(digits: &mut impl Iterator<Item = &'a u8>) -> Option<u8> {
    let mut digit = || char::from(*digits.next()?).to_digit(16);
    Some((digit()? << 4 | digit()?) as u8)
}

fn hex_bytes(word: &str) -> Result<KVec<u8>, CommandError> {
    let digits = if word == "-" { &[] } else { word.as_bytes() };
    if digits.len() > 2 * MAX_PAYLOAD {
        return Err(CommandError(EMSGSIZE, "a datagram has at most 4096 bytes"));
    }
    let mut bytes = KVec::with_capacity(digits.len() / 2, GFP_KERNEL)?;
    for pair in digits.chunks(2) {
        let byte = hex_byte(&mut pair.iter()).ok_or(invalid("expected pairs of hex digits"))?;
        bytes.push(byte, GFP_KERNEL)?;
    }
    Ok(bytes)
}

fn gid(word: &str) -> Option<Gid> {
    let mut digits = word.as_bytes().iter().filter(|digit| **digit != b':');
    let mut gid = Gid::default();
    for byte in &mut gid {
        *byte = hex_byte(&mut digits)?;
    }
    digits.next().is_none().then_some(gid)
}

fn links(list: &str) -> Option<[Option<LinkLayer>; 2]> {
    let links = match list.split_once(',') {
        None => [Some(LinkLayer::parse(list)?), None],
        Some((first, second)) => [
            Some(LinkLayer::parse(first)?),
            Some(LinkLayer::parse(second)?),
        ],
    };
    links
        .contains(&Some(LinkLayer::InfiniBand))
        .then_some(links)
}

fn add_option(word: &str) -> Option<(AddOption, &str)> {
    let (key, value) = word.split_once('=')?;
    Some((AddOption::parse(key)?, value))
}

struct Words<'a>(SplitAsciiWhitespace<'a>);

impl<'a> Words<'a> {
    fn take<T>(
        &mut self,
        parse: impl FnOnce(&'a str) -> Option<T>,
        expected: &'static str,
    ) -> Result<T, CommandError> {
        self.0.next().and_then(parse).ok_or(invalid(expected))
    }

    /// Consumes the next word if it is `keyword`.
    fn accept(&mut self, keyword: &str) -> bool {
        let found = self
            .0
            .clone()
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case(keyword));
        found && self.0.next().is_some()
    }

    fn at_end(&self) -> bool {
        self.0.clone().next().is_none()
    }

    fn name(&mut self) -> Result<&'a str, CommandError> {
        let valid = |name: &&str| {
            name.len() <= MAX_NAME
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && *name != "control"
        };
        self.take(
            |name| Some(name).filter(valid),
            "expected a name of up to 31 letters, digits and underscores, other than `control`",
        )
    }

    fn event(&mut self) -> Result<Event, CommandError> {
        self.take(Event::parse, "expected the name of an event")
    }

    fn add(&mut self) -> Result<Command, CommandError> {
        // The personality sets the defaults of the other options, so find it first.
        let personalities = self.0.clone().filter_map(add_option);
        let personality = personalities
            .filter(|(key, _)| *key == AddOption::Personality)
            .try_fold(Personality::Basic, |_, (_, value)| {
                Personality::parse(value)
            });
        let mut model = Model::new(personality.ok_or(invalid("personality is basic or hfi1"))?);
        for word in &mut self.0 {
            let (key, value) = add_option(word).ok_or(invalid(
                "the options are dma=, ports=, srq=, offloads=, moderation=, vfs=, function=, \
                 personality=, opa= and steering=",
            ))?;
            match key {
                AddOption::Personality => (),
                AddOption::Dma => {
                    model.dma = DmaMode::parse(value).ok_or(invalid("dma is virtual or real"))?;
                }
                AddOption::Ports => {
                    model.links =
                        links(value).ok_or(invalid("ports is ib, ib,ib, ib,eth or eth,ib"))?;
                }
                AddOption::Srq => {
                    model.has_srqs = on_or_off(value).ok_or(invalid("srq is on or off"))?;
                }
                AddOption::Opa => {
                    model.omni_path = on_or_off(value).ok_or(invalid("opa is on or off"))?;
                }
                AddOption::Steering => {
                    model.flow_steering =
                        on_or_off(value).ok_or(invalid("steering is on or off"))?;
                }
                AddOption::Offloads => {
                    model.offloads =
                        Offloads::parse(value).ok_or(invalid("offloads is none, csum or lso"))?;
                }
                AddOption::Vfs => {
                    let vfs = number(value).filter(|vfs| *vfs <= MAX_VFS);
                    model.vfs = vfs.ok_or(invalid("vfs is 0 to 64"))?;
                }
                AddOption::Function => {
                    model.function =
                        Function::parse(value).ok_or(invalid("function is physical or virtual"))?;
                }
                AddOption::Moderation => {
                    model.max_cq_period = max_period(value)
                        .ok_or(invalid("moderation is on, off or 1 to 65535 microseconds"))?;
                }
            }
        }
        if model.function == Function::Virtual && model.vfs > 0 {
            return Err(invalid("a virtual function has none of its own"));
        }
        if model.personality == Personality::Hfi1
            && (model.dma, model.offloads) != (DmaMode::Virtual, Offloads::None)
        {
            return Err(invalid("hfi1 has virtual DMA and no offloads"));
        }
        if model.omni_path && model.personality != Personality::Hfi1 {
            return Err(invalid("only hfi1 has Omni-Path ports"));
        }
        if model.flow_steering && model.dma != DmaMode::Real {
            return Err(invalid("flow steering needs real DMA"));
        }
        Ok(Command::Add(model))
    }

    fn alias(&mut self) -> Result<Command, CommandError> {
        let port = self.take(number, "expected a port number")?;
        let entry = |word: &str| {
            let (index, guid) = word.split_once('=')?;
            let index = number(index).filter(|index| (1..GIDS).contains(index))?;
            let none = guid.eq_ignore_ascii_case("none").then_some(0);
            let guid = none.or(number(guid).filter(|guid| *guid != 0))?;
            Some(Command::Alias(Alias { port, index, guid }))
        };
        self.take(
            entry,
            "expected INDEX=GUID or INDEX=none, with an index of 1 to 7",
        )
    }

    fn vf_stats(&mut self) -> Result<AdapterCommand, CommandError> {
        let vf = self.take(number, "expected the number of a virtual function")?;
        let mut stats = VfStats::default();
        for count in &mut stats {
            *count = self.take(number, "expected five counts")?;
        }
        Ok(AdapterCommand::VfStats(vf, stats))
    }

    fn pkeys(&mut self) -> Result<PortCommand, CommandError> {
        if self.accept("sm") {
            return Ok(PortCommand::Pkeys(None));
        }
        let mut overrides = [None; PKEYS];
        loop {
            let set = |word: &str| {
                let (index, value) = word.split_once('=')?;
                *overrides.get_mut(number::<usize>(index)?)? = Some(number(value)?);
                Some(())
            };
            self.take(set, "expected `sm`, or INDEX=VALUE with an index below 32")?;
            if self.at_end() {
                return Ok(PortCommand::Pkeys(Some(overrides)));
            }
        }
    }

    fn mute(&mut self) -> Result<AdapterCommand, CommandError> {
        let mut events = Events::default();
        if !self.accept("none") {
            events.insert(self.event()?);
            while !self.at_end() {
                events.insert(self.event()?);
            }
        }
        Ok(AdapterCommand::Mute(events))
    }

    fn fail(&mut self) -> Result<AdapterCommand, CommandError> {
        if self.accept("none") {
            return Ok(AdapterCommand::Fail(None));
        }
        let verb = self.take(Verb::parse, "expected `none`, `any` or the name of a verb")?;
        let skip = |word| number::<u32>(word)?.checked_sub(1);
        Ok(AdapterCommand::Fail(Some(Failure {
            verb,
            skip: self.take(skip, "expected a count from 1")?,
            always: self.accept("always"),
            error: if self.accept("einval") {
                EINVAL
            } else {
                ENOMEM
            },
        })))
    }

    /// Parses a valid number that overrides the subnet manager's, or `sm` (`None`) to lift that.
    fn setting(
        &mut self,
        valid: impl Fn(&u16) -> bool,
        expected: &'static str,
    ) -> Result<Option<u16>, CommandError> {
        if self.accept("sm") {
            return Ok(None);
        }
        self.take(|word| number(word).filter(valid), expected)
            .map(Some)
    }

    fn lid(&mut self) -> Result<PortCommand, CommandError> {
        // The subnet manager assigns none of these LIDs, and `inject` uses the last unicast LID.
        let spare = |lid: &u16| (UNICAST_LIDS as u16..FIRST_MULTICAST_LID - 1).contains(lid);
        self.setting(spare, "expected `sm` or 0x1000 to 0xbffe")
            .map(PortCommand::Lid)
    }

    fn state(&mut self) -> Result<PortCommand, CommandError> {
        let held = self.accept("init");
        if !held && !self.accept("sm") {
            return Err(invalid("expected init or sm"));
        }
        Ok(PortCommand::HoldInInit(held))
    }

    fn path_mtu(&mut self) -> Result<PortCommand, CommandError> {
        let valid = |bytes: &u16| [256, 512, 1024, 2048, 4096].contains(bytes);
        self.setting(valid, "expected `sm`, 256, 512, 1024, 2048 or 4096")
            .map(PortCommand::PathMtu)
    }

    fn path_sl(&mut self) -> Result<PortCommand, CommandError> {
        if self.accept("sm") {
            return Ok(PortCommand::PathSl(None));
        }
        let sl = self.take(service_level, "expected `sm` or 0 to 15")?;
        Ok(PortCommand::PathSl(Some(sl)))
    }

    fn inject(&mut self) -> Result<PortCommand, CommandError> {
        let mut injection =
            Injection::new(hex_bytes(self.take(Some, "expected hex digits or -")?)?);
        while !self.at_end() {
            let set = |word: &str| {
                let (key, value) = word.split_once('=')?;
                match InjectOption::parse(key)? {
                    InjectOption::Slid => injection.slid = number(value)?,
                    InjectOption::Qpn => {
                        injection.source_qpn = number(value).filter(|qpn| *qpn <= MULTICAST_QPN)?;
                    }
                    InjectOption::Sgid => injection.source_gid = Some(gid(value)?),
                    InjectOption::Dgid => injection.destination_gid = Some(gid(value)?),
                }
                Some(())
            };
            self.take(set, "expected slid=LID, qpn=QPN, sgid=GID or dgid=GID")?;
        }
        Ok(PortCommand::Inject(injection))
    }

    fn client(&mut self) -> Result<Command, CommandError> {
        let step = |word: &str| match word.split_once('=') {
            None => Some((Step::parse(word)?, None)),
            Some((name, count)) => {
                let count = number(count).filter(|count| (1..=MAX_CHAIN as u8).contains(count))?;
                Some((
                    Step::parse(name).filter(|step| step.takes_count())?,
                    Some(count),
                ))
            }
        };
        let mut steps = KVec::new();
        while steps.is_empty() || !self.at_end() {
            steps.push(
                self.take(
                    step,
                    "expected a step, with a count of 1 to 8 if it takes one",
                )?,
                GFP_KERNEL,
            )?;
        }
        Ok(Command::Client(steps))
    }

    fn on_port(
        &mut self,
        rest: impl FnOnce(&mut Self) -> Result<PortCommand, CommandError>,
    ) -> Result<Command, CommandError> {
        Ok(Command::Port(
            self.take(number, "expected a port number")?,
            rest(self)?,
        ))
    }

    fn command(&mut self, keyword: Keyword) -> Result<Command, CommandError> {
        let command = match keyword {
            Keyword::Add => return self.add(),
            Keyword::Remove => return Ok(Command::Remove),
            Keyword::Forget => return Ok(Command::Forget),
            Keyword::Clear => return Ok(Command::Clear),
            Keyword::Pkey => return self.on_port(Self::pkeys),
            Keyword::Event => return self.on_port(|words| words.event().map(PortCommand::Event)),
            Keyword::Cable => {
                let plug = |words: &mut Self| words.take(Plug::parse, "expected in or out");
                return self.on_port(|words| plug(words).map(PortCommand::Cable));
            }
            Keyword::Qp => {
                let fault = |words: &mut Self| words.take(QpFault::parse, "expected err or sqe");
                return self.on_port(|words| fault(words).map(PortCommand::Qp));
            }
            Keyword::Lid => return self.on_port(Self::lid),
            Keyword::State => return self.on_port(Self::state),
            Keyword::PathMtu => return self.on_port(Self::path_mtu),
            Keyword::PathSl => return self.on_port(Self::path_sl),
            Keyword::Inject => return self.on_port(Self::inject),
            Keyword::Client => return self.client(),
            Keyword::Guid => return self.alias(),
            Keyword::VfStats => self.vf_stats()?,
            Keyword::Audit => AdapterCommand::Audit,
            Keyword::Cq => AdapterCommand::BreakCqs,
            Keyword::Rc if self.accept("err") => AdapterCommand::BreakConnections,
            Keyword::Rc => return Err(invalid("expected err")),
            Keyword::OldSa => AdapterCommand::OldSa(self.take(on_or_off, "expected on or off")?),
            Keyword::Deaf => AdapterCommand::Deaf(self.take(on_or_off, "expected on or off")?),
            Keyword::Refuse => {
                AdapterCommand::Refuse(self.take(refuse, "expected on, off or a byte")?)
            }
            Keyword::CmPrivate if self.accept("none") => AdapterCommand::CmPrivate(None),
            Keyword::CmPrivate => AdapterCommand::CmPrivate(Some(
                self.take(private_data, "expected `none` or up to 92 bytes in hex")?,
            )),
            Keyword::CmService if self.accept("none") => AdapterCommand::CmService(None),
            Keyword::CmService => {
                AdapterCommand::CmService(Some(self.take(number, "expected `none` or a byte")?))
            }
            Keyword::Fatal => AdapterCommand::Kill,
            Keyword::Mute => self.mute()?,
            Keyword::Fail => self.fail()?,
            Keyword::Irq => AdapterCommand::InterruptDelay(self.take(
                |word| number(word).filter(|delay| *delay <= MAX_DELAY_US),
                "expected 0 to 1000000 microseconds",
            )?),
            Keyword::Hold => AdapterCommand::Hold(
                self.take(Hold::parse, "expected none, sends, completions or flushes")?,
            ),
            Keyword::Congest if self.accept("none") => AdapterCommand::Congest(None),
            Keyword::Congest => AdapterCommand::Congest(Some(
                self.take(service_level, "expected `none` or 0 to 15")?,
            )),
            Keyword::LoseSa if self.accept("all") => AdapterCommand::LoseSaReplies(u64::MAX),
            Keyword::LoseSa if self.accept("none") => AdapterCommand::LoseSaReplies(0),
            Keyword::LoseSa => AdapterCommand::LoseSaReplies(
                self.take(number, "expected a count, `all` or `none`")?,
            ),
        };
        Ok(Command::Adapter(command))
    }
}

/// Returns the name of an adapter, and what to do to it.
pub(crate) fn parse(line: &[u8]) -> Result<(&str, Command), CommandError> {
    let line = core::str::from_utf8(line).map_err(|_| invalid("it is not text"))?;
    let mut words = Words(line.split_ascii_whitespace());
    let keyword = words.take(Keyword::parse, "there is no such command")?;
    let parsed = (words.name()?, words.command(keyword)?);
    words
        .at_end()
        .then_some(parsed)
        .ok_or(invalid("it has too many words"))
}
