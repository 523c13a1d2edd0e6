// SPDX-License-Identifier: GPL-2.0

//! Splits a request of the control protocol into words, and parses them.

use std::str::SplitWhitespace;

/// Why a command is refused.
pub(crate) type Refusal = &'static str;

/// Parses a decimal number, or a hexadecimal one after `0x`.
pub(crate) fn number<T: TryFrom<u64>>(word: &str) -> Option<T> {
    let value = match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => word.parse(),
    };
    value.ok()?.try_into().ok()
}

/// Parses bytes that are written as two hex digits each.
pub(crate) fn hex(word: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |digits: &[u8]| Some(((digit(digits[0])? << 4) | digit(*digits.get(1)?)?) as u8);
    word.as_bytes().chunks(2).map(byte).collect()
}

/// The value that a table gives a word.
pub(crate) fn one_of<T: Copy>(word: &str, table: &[(&str, T)]) -> Option<T> {
    table
        .iter()
        .find(|entry| entry.0 == word)
        .map(|entry| entry.1)
}

pub(crate) fn on_or_off(word: &str) -> Option<bool> {
    one_of(word, &[("on", true), ("off", false)])
}

/// The words that are left. Each method takes the reason to give if its word is missing or wrong.
pub(crate) struct Words<'a>(SplitWhitespace<'a>);

impl<'a> Words<'a> {
    pub(crate) fn new(line: &'a str) -> Self {
        Self(line.split_whitespace())
    }

    /// The next word as it was written.
    pub(crate) fn word(&mut self, expected: Refusal) -> Result<&'a str, Refusal> {
        self.0.next().ok_or(expected)
    }

    /// The next word in lower case.
    pub(crate) fn keyword(&mut self, expected: Refusal) -> Result<String, Refusal> {
        self.word(expected).map(str::to_ascii_lowercase)
    }

    pub(crate) fn take<T>(
        &mut self,
        expected: Refusal,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Refusal> {
        parse(&self.keyword(expected)?).ok_or(expected)
    }

    pub(crate) fn last<T>(
        mut self,
        expected: Refusal,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Refusal> {
        let value = self.take(expected, parse)?;
        self.end().map(|()| value)
    }

    /// The last word, or `None` for the keyword that lifts a fault.
    pub(crate) fn last_or<T>(
        self,
        lift: &str,
        expected: Refusal,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        self.last(expected, |word| {
            if word == lift {
                Some(None)
            } else {
                parse(word).map(Some)
            }
        })
    }

    pub(crate) fn port(&mut self) -> Result<(), Refusal> {
        self.take("expected port 1, the only one", |word| {
            (number(word) == Some(1u8)).then_some(())
        })
    }

    /// Returns the remaining words, in lower case.
    pub(crate) fn rest(self) -> Vec<String> {
        self.0.map(str::to_ascii_lowercase).collect()
    }

    pub(crate) fn end(mut self) -> Result<(), Refusal> {
        self.0.next().map_or(Ok(()), |_| Err("too many words"))
    }
}
