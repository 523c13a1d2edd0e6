// SPDX-License-Identifier: GPL-2.0

//! Counting and tracing requests to the subnet administrator.

use crate::{
    counters::Counter,
    wire::Wire, //
};
use kernel::prelude::*;
use proto::{
    address::Gid,
    resolution::Failure, //
};
use rdma::trace::Subject;

/// What becomes of the request for a path, or for a membership.
#[derive(Clone, Copy)]
pub(crate) enum Progress {
    Asked,
    Granted,
    Failed(Failure),
    /// The path is forgotten, or the group left.
    Ended,
}

impl Progress {
    fn name(self) -> &'static CStr {
        match self {
            Self::Asked => c"asked",
            Self::Granted => c"granted",
            Self::Failed(Failure::Refused) => c"refused",
            Self::Failed(Failure::Unanswered) => c"unanswered",
            Self::Failed(Failure::Local) => c"local_error",
            Self::Ended => c"ended",
        }
    }

    /// For a path, and for a membership.
    fn counters(self) -> Option<[Counter; 2]> {
        Some(match self {
            Self::Asked => [Counter::PathQueries, Counter::Joins],
            Self::Failed(Failure::Refused) => [Counter::PathRefused, Counter::JoinRefused],
            Self::Failed(Failure::Unanswered) => [Counter::PathUnanswered, Counter::JoinUnanswered],
            Self::Failed(Failure::Local) => [Counter::PathLocalError, Counter::JoinLocalError],
            Self::Granted | Self::Ended => return None,
        })
    }
}

impl Wire {
    pub(crate) fn record(&self, gid: &Gid, progress: Progress) {
        let is_group = gid.is_multicast();
        if let Some(counters) = progress.counters() {
            self.counters.count(counters[usize::from(is_group)]);
        }
        let subject = if is_group {
            Subject::Join
        } else {
            Subject::Path
        };
        subject.trace(&self.device, &gid.0, progress.name());
    }
}
