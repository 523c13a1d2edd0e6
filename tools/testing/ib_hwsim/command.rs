// SPDX-License-Identifier: GPL-2.0

//! The language of the control file.

use crate::{
    faults::{
        Events,
        Hold,
        Verb, //
    },
    named::{
        named_enum,
        Named, //
    },
    packet::MAX_PAYLOAD,
    port::PkeyOverrides,
    provider::{
        DmaMode,
        Event,
        LinkLayer,
        PKEYS, //
    }, //
};
use core::str::SplitAsciiWhitespace;
use kernel::prelude::*;

const MAX_NAME: usize = 31;
const MAX_DELAY_US: u32 = 1_000_000;

/// Why a command was refused: the error of the write, and words for the log.
pub(crate) struct Refused(pub(crate) Error, pub(crate) &'static str);

impl<E: Into<Error>> From<E> for Refused {
    fn from(error: E) -> Self {
        Self(error.into(), "it could not be carried out")
    }
}

fn invalid(reason: &'static str) -> Refused {
    Refused(EINVAL, reason)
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
        Irq = "irq",
        Event = "event",
        Mute = "mute",
        Qp = "qp",
        Cq = "cq",
        Fatal = "fatal",
        Hold = "hold",
        Inject = "inject",
        LoseSa = "lose_sa",
        Fail = "fail",
    }
}

named_enum! {
    pub(crate) enum Plug {
        In = "in",
        Out = "out",
    }
}

named_enum! {
    pub(crate) enum QpFault {
        Err = "err",
        Sqe = "sqe",
    }
}

pub(crate) enum Command {
    Add(DmaMode, [Option<LinkLayer>; 2]),
    Remove,
    Forget,
    Clear,
    Adapter(AdapterCommand),
    Port(u8, PortCommand),
}

pub(crate) enum AdapterCommand {
    Audit,
    InterruptDelay(u32),
    Mute(Events),
    BreakCqs,
    Kill,
    Hold(Hold),
    LoseSaReplies(u64),
    Fail(Option<(Verb, u32)>),
}

pub(crate) enum PortCommand {
    Cable(Plug),
    /// `None` goes back to the subnet manager's table.
    Pkeys(Option<PkeyOverrides>),
    Event(Event),
    Qp(QpFault),
    Inject(KVec<u8>),
}

fn number<T: TryFrom<u64>>(word: &str) -> Option<T> {
    let value = match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => word.parse(),
    };
    value.ok()?.try_into().ok()
}

fn hex_bytes(word: &str) -> Result<KVec<u8>, Refused> {
    let digits = if word == "-" { &[] } else { word.as_bytes() };
    if digits.len() > 2 * MAX_PAYLOAD {
        return Err(Refused(EMSGSIZE, "a datagram has at most 4096 bytes"));
    }
    let mut bytes = KVec::with_capacity(digits.len() / 2, GFP_KERNEL)?;
    for pair in digits.chunks(2) {
        let digit = |index| char::from(*pair.get(index)?).to_digit(16);
        let (high, low) = digit(0)
            .zip(digit(1))
            .ok_or(invalid("expected pairs of hex digits"))?;
        bytes.push((high << 4 | low) as u8, GFP_KERNEL)?;
    }
    Ok(bytes)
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

struct Words<'a>(SplitAsciiWhitespace<'a>);

impl<'a> Words<'a> {
    fn take<T>(
        &mut self,
        parse: impl FnOnce(&'a str) -> Option<T>,
        expected: &'static str,
    ) -> Result<T, Refused> {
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

    fn name(&mut self) -> Result<&'a str, Refused> {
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

    fn event(&mut self) -> Result<Event, Refused> {
        self.take(Event::parse, "expected the name of an event")
    }

    fn add(&mut self) -> Result<Command, Refused> {
        let (mut dma, mut ports) = (DmaMode::Virtual, [Some(LinkLayer::InfiniBand), None]);
        for option in &mut self.0 {
            match option.split_once('=') {
                Some((key, value)) if key.eq_ignore_ascii_case("dma") => {
                    dma = DmaMode::parse(value).ok_or(invalid("dma is virtual or real"))?;
                }
                Some((key, value)) if key.eq_ignore_ascii_case("ports") => {
                    ports = links(value).ok_or(invalid("ports is ib, ib,ib, ib,eth or eth,ib"))?;
                }
                _ => return Err(invalid("the options are dma= and ports=")),
            }
        }
        Ok(Command::Add(dma, ports))
    }

    fn pkeys(&mut self) -> Result<PortCommand, Refused> {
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

    fn mute(&mut self) -> Result<AdapterCommand, Refused> {
        let mut events = Events::default();
        if !self.accept("none") {
            events.insert(self.event()?);
            while !self.at_end() {
                events.insert(self.event()?);
            }
        }
        Ok(AdapterCommand::Mute(events))
    }

    fn fail(&mut self) -> Result<AdapterCommand, Refused> {
        if self.accept("none") {
            return Ok(AdapterCommand::Fail(None));
        }
        let verb = self.take(Verb::parse, "expected `none`, `any` or the name of a verb")?;
        let nth = |word| number(word).filter(|nth| *nth > 0);
        Ok(AdapterCommand::Fail(Some((
            verb,
            self.take(nth, "expected a count from 1")?,
        ))))
    }

    fn on_port(
        &mut self,
        rest: impl FnOnce(&mut Self) -> Result<PortCommand, Refused>,
    ) -> Result<Command, Refused> {
        Ok(Command::Port(
            self.take(number, "expected a port number")?,
            rest(self)?,
        ))
    }

    fn command(&mut self, keyword: Keyword) -> Result<Command, Refused> {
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
            Keyword::Inject => {
                let hex = |words: &mut Self| words.take(Some, "expected hex digits or -");
                return self.on_port(|words| hex_bytes(hex(words)?).map(PortCommand::Inject));
            }
            Keyword::Audit => AdapterCommand::Audit,
            Keyword::Cq => AdapterCommand::BreakCqs,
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
            Keyword::LoseSa if self.accept("all") => AdapterCommand::LoseSaReplies(u64::MAX),
            Keyword::LoseSa => {
                AdapterCommand::LoseSaReplies(self.take(number, "expected a count or `all`")?)
            }
        };
        Ok(Command::Adapter(command))
    }
}

/// Returns the name of an adapter, and what to do to it.
pub(crate) fn parse(line: &[u8]) -> Result<(&str, Command), Refused> {
    let line = core::str::from_utf8(line).map_err(|_| invalid("it is not text"))?;
    let mut words = Words(line.split_ascii_whitespace());
    let keyword = words.take(Keyword::parse, "there is no such command")?;
    let parsed = (words.name()?, words.command(keyword)?);
    words
        .at_end()
        .then_some(parsed)
        .ok_or(invalid("it has too many words"))
}
