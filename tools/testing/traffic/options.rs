// SPDX-License-Identifier: GPL-2.0

//! The `NAME=VALUE` arguments.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::Duration, //
};

use crate::Result;

const NAMES: &str = "address bytes count destination device from gap local measure pause payload \
    peers protocol raw resume seconds size streams to vary warmup window";

pub(crate) struct Options(HashMap<String, String>);

impl Options {
    pub(crate) fn parse(arguments: impl Iterator<Item = String>) -> Result<Self> {
        let mut values = HashMap::new();
        for argument in arguments {
            let (name, value) = argument
                .split_once('=')
                .filter(|(name, _)| NAMES.split(' ').any(|known| known == *name))
                .ok_or_else(|| format!("unknown option '{argument}'"))?;
            values.insert(name.to_owned(), value.to_owned());
        }
        Ok(Self(values))
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        Ok(self.0.get(name).ok_or(format!("{name}= is missing"))?)
    }

    pub(crate) fn address(&self) -> Result<IpAddr> {
        Ok(self.text("address")?.parse()?)
    }

    pub(crate) fn number(&self, name: &str) -> Result<usize> {
        let text = self.text(name)?;
        match text.strip_prefix("0x") {
            Some(digits) => usize::from_str_radix(digits, 16),
            None => text.parse(),
        }
        .map_err(|_| format!("{name}={text} is not a number").into())
    }

    pub(crate) fn number_or(&self, name: &str, default: usize) -> Result<usize> {
        if self.0.contains_key(name) {
            self.number(name)
        } else {
            Ok(default)
        }
    }

    /// The rest between two bursts.
    pub(crate) fn gap(&self) -> Result<Duration> {
        Ok(Duration::from_millis(self.number_or("gap", 0)?.try_into()?))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.number_or(name, 0)? != 0)
    }

    /// Bytes in hexadecimal, with or without colons; none if the option is absent.
    pub(crate) fn hex(&self, name: &str) -> Result<Vec<u8>> {
        parse_hex(name, self.text(name).unwrap_or(""))
    }

    /// Strings of such bytes, between commas; one empty string if the option is absent.
    pub(crate) fn hex_list(&self, name: &str) -> Result<Vec<Vec<u8>>> {
        let items = self.text(name).unwrap_or("").split(',');
        items.map(|item| parse_hex(name, item)).collect()
    }
}

fn parse_hex(name: &str, text: &str) -> Result<Vec<u8>> {
    let digits = text.replace(':', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok())
        .collect::<Option<_>>()
        .ok_or_else(|| format!("{name}= is not a string of hexadecimal bytes").into())
}
