// SPDX-License-Identifier: GPL-2.0

//! The connection state of an RC QP: its peer, its PSNs, and when it retries a send.

use crate::provider::{
    Peer,
    QpChange,
    RetryAttr,
    Status, //
};

const PSN_MASK: u32 = 0xff_ffff;
const ENDLESS_RNR_RETRIES: u8 = 7;

/// The shortest wait before a retry. An emulated receiver needs far longer than a real one to post
/// more buffers.
const MIN_WAIT_US: u32 = 10_000;
/// The longest ACK timeout. OpenSM's path records ask for two seconds, which would slow tests.
const MAX_TIMEOUT_US: u32 = 250_000;

/// How the responder answers an RC message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RcResponse {
    Ack,
    /// The responder has no receive posted. The value is its RNR timer code.
    RnrNak(u8),
    Nak(Status),
    NoResponse,
    /// No response, because of the `deaf` fault. It uses up no retries.
    Deaf,
}

/// What the requester does after a response.
pub(crate) enum Outcome {
    Complete(Status),
    /// Send again after this many microseconds.
    RepeatAfter(u32),
}

/// The RNR timer's codes stand for 10, 20, 30, 40, 60, 80, 120 us and so on.
fn rnr_microseconds(code: u8) -> u32 {
    10 * match code & 31 {
        0 => 1 << 16,
        1 => 1,
        code if code % 2 == 0 => 1 << (code / 2),
        code => 3 << (code / 2 - 1),
    }
}

#[derive(Default)]
pub(crate) struct Connection {
    /// Set on the transition to RTR.
    pub(crate) peer: Option<Peer>,
    pub(crate) rnr_timer: u8,
    retry_attr: RetryAttr,
    send_psn: u32,
    /// How many packets have been received.
    received: u32,
    /// The retries that the oldest send has used: after timeouts, and after RNR NAKs.
    retries: u8,
    rnr_retries: u8,
    /// The oldest send has had its last try, and fails at `retry_at`.
    pub(crate) retries_exhausted: bool,
    /// When the QP may send again, on the clock of the adapter's retry timer.
    pub(crate) retry_at: Option<u64>,
    pub(crate) has_received: bool,
    /// `LAST_WQE_REACHED` is on its way, has arrived, or will never come.
    pub(crate) last_wqe_settled: bool,
    /// The QP has reached RTR, and its client has not yet been given `LAST_WQE_REACHED`.
    pub(crate) uses_srq: bool,
}

impl Connection {
    pub(crate) fn apply(&mut self, change: &QpChange) {
        self.uses_srq |= change.peer.is_some();
        self.peer = change.peer.or(self.peer);
        self.rnr_timer = change.rnr_timer.unwrap_or(self.rnr_timer);
        self.retry_attr = change.retry_attr.unwrap_or(self.retry_attr);
        self.send_psn = change.send_psn.unwrap_or(self.send_psn);
    }

    /// How many PSNs a message takes: one for each packet, although it is delivered whole.
    fn packets(&self, len: usize) -> u32 {
        self.peer
            .map_or(1, |peer| (len as u32).div_ceil(peer.mtu).max(1))
    }

    pub(crate) fn send_psn(&self) -> u32 {
        self.send_psn & PSN_MASK
    }

    pub(crate) fn expects(&self, psn: u32) -> bool {
        self.peer
            .is_some_and(|peer| peer.first_psn.wrapping_add(self.received) & PSN_MASK == psn)
    }

    pub(crate) fn note_received(&mut self, len: usize) {
        self.received = self.received.wrapping_add(self.packets(len));
    }

    /// Updates the PSN and the retry counts for the response to the oldest send, of `len` bytes.
    pub(crate) fn handle_response(&mut self, response: RcResponse, len: usize) -> Outcome {
        let RetryAttr {
            timeout,
            retries,
            rnr_retries,
        } = self.retry_attr;
        match response {
            RcResponse::Ack => {
                self.send_psn = self.send_psn.wrapping_add(self.packets(len));
                (self.retries, self.rnr_retries) = (0, 0);
                Outcome::Complete(Status::Success)
            }
            RcResponse::Nak(status) => Outcome::Complete(status),
            RcResponse::RnrNak(_) if self.rnr_retries >= rnr_retries => {
                Outcome::Complete(Status::RnrRetriesExceeded)
            }
            RcResponse::RnrNak(timer) => {
                self.rnr_retries += u8::from(rnr_retries < ENDLESS_RNR_RETRIES);
                Outcome::RepeatAfter(rnr_microseconds(timer).max(MIN_WAIT_US))
            }
            // An ACK timeout of zero means that the requester waits for ever.
            RcResponse::NoResponse if timeout != 0 => {
                self.retries_exhausted = self.retries >= retries;
                self.retries = self.retries.saturating_add(1);
                Outcome::RepeatAfter((4u32 << timeout.min(20)).clamp(MIN_WAIT_US, MAX_TIMEOUT_US))
            }
            RcResponse::NoResponse | RcResponse::Deaf => Outcome::RepeatAfter(MAX_TIMEOUT_US),
        }
    }
}
