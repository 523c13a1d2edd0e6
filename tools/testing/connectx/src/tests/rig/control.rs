// SPDX-License-Identifier: GPL-2.0

//! Talks to the model over the control protocol, as a test script does.

use super::Rig;

impl Rig {
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> String {
        let mut replies = Vec::new();
        self.session
            .feed(&mut self.fabric, &mut self.names, bytes, &mut replies);
        self.session.finish(&mut self.fabric, &mut replies);
        String::from_utf8(replies).unwrap()
    }

    pub(crate) fn try_ask(&mut self, line: &str) -> Result<String, String> {
        let answer = self.feed(format!("tag {line}\n").as_bytes());
        let report = answer
            .strip_prefix("tag ok\n")
            .and_then(|report| report.strip_suffix('\0'));
        report
            .map(|report| report.trim_end().into())
            .ok_or(answer.clone())
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, line: &str) -> String {
        self.try_ask(line).unwrap()
    }

    #[track_caller]
    pub(crate) fn counter(&mut self, slot: usize, name: &str) -> u64 {
        self.ask(&format!("counter {slot} {name}")).parse().unwrap()
    }

    /// The checker's counts that are not zero.
    pub(crate) fn verdict(&mut self, slot: usize) -> String {
        let report = self.ask(&format!("report {slot} checker"));
        report
            .lines()
            .filter(|line| !line.ends_with(" 0"))
            .collect::<Vec<_>>()
            .join(", ")
    }
}
