// SPDX-License-Identifier: GPL-2.0

//! Counting, tracing and logging requests to the subnet administrator.

use crate::{
    base::stats::Counter,
    dev_state::DevState, //
};
use kernel::prelude::*;
use net::device::Level;
use proto::{
    address::Gid,
    resolution::Failure,
    sa::SaState, //
};
use rdma::ipoib::trace::Subject;

/// What an error of the SA's client means.
pub(crate) fn failure(error: Error) -> Failure {
    match error {
        ETIMEDOUT => Failure::Unanswered,
        EINVAL => Failure::Refused,
        _ => Failure::Local,
    }
}

/// What has become of a path record query or a multicast join.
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

    /// The counters of this outcome: that for a path record query, and that for a join.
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

impl DevState {
    /// Changes what is known of the SA, and logs when it falls silent or answers again.
    pub(crate) fn update_sa(&self, learn: impl FnOnce(&mut SaState)) {
        let silence = {
            let mut sa = self.sa.lock();
            let was_silent = sa.is_silent();
            learn(&mut sa);
            (was_silent, sa.is_silent())
        };
        let (level, text) = match silence {
            (false, true) => (
                Level::Warning,
                "does not answer; known peers stay in reach, new ones cannot be found",
            ),
            (true, false) => (Level::Info, "answers again"),
            _ => return,
        };
        if self.sa_notices.allow() {
            (self.netdev).log(level, format_args!("the subnet manager {text}"));
        }
    }

    /// Counts and traces the progress of a request about `gid`.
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
        subject.trace(&self.netdev, &gid.0, progress.name());
    }
}
