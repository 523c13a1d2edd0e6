// SPDX-License-Identifier: GPL-2.0

//! Mistakes with a QP that must not compile. Each is one edit away from code that does.

mod compiler;

use compiler::assert_refused;

const SEND: &str = "
    fn send(mut sender: Sender) -> Result {
        sender.enter().map_err(|_| EBUSY)?.post()
    }";

const RECEIVE: &str = "
    fn receive(mut receiver: Receiver) -> Result {
        receiver.enter().map_err(|_| EBUSY)?.post()
    }";

const START: &str = "
    fn start(qp: QueuePair<Reset>, rx: &mut Receiver) -> Result<QueuePair<ReadyToSend>> {
        qp.init(0, 0)?.ready_to_receive(rx)?.ready_to_send()
    }";

const STOP: &str = "
    fn stop(qp: QueuePair<ReadyToSend>, mut parts: QpParts) -> Result<QueuePair<Reset>> {
        let mut reaped = Reaped::default();
        let permit = parts.sender.enter().map_err(|_| EBUSY)?;
        permit.post()?;
        let flushing = qp.shut().flush()?;
        match flushing.drain(&mut parts, Instant::now() + Delta::from_secs(3), &mut reaped)? {
            Drain::Done(drained) => drained.reset(&mut parts),
            Drain::Overdue(overdue) => overdue.force_reset(&mut parts, &mut reaped),
        }
    }";

const WITHOUT_PERMIT: (&str, &str) = (".enter().map_err(|_| EBUSY)?", "");

#[test]
fn sending_without_a_permit() {
    assert_refused(SEND, WITHOUT_PERMIT, "[E0599]: no method named `post`");
}

#[test]
fn posting_receives_without_a_permit() {
    assert_refused(RECEIVE, WITHOUT_PERMIT, "[E0599]: no method named `post`");
}

#[test]
fn posting_twice_with_one_permit() {
    let edit = ("permit.post()?;", "permit.post()?; permit.post()?;");
    assert_refused(STOP, edit, "[E0382]: use of moved value: `permit`");
}

#[test]
fn a_permit_that_outlives_its_borrow() {
    for (part, permit) in [("Sender", "SendPermit"), ("Receiver", "ReceivePermit")] {
        let source = format!(
            "fn keep<'a>(part: &'a mut {part}) -> Option<{permit}<'a>> {{ part.enter().ok() }}"
        );
        let edit = (
            &*format!("part: &'a mut {part}"),
            &*format!("mut part: {part}"),
        );
        assert_refused(&source, edit, "[E0515]: cannot return value referencing");
    }
}

#[test]
fn a_permit_that_leaves_its_thread() {
    let source = "fn pass(_: impl Send) {} fn leave(mut sender: Sender) { pass(sender) }";
    let edit = ("pass(sender)", "pass(sender.enter())");
    assert_refused(
        source,
        edit,
        "[E0277]: `*mut ()` cannot be sent between threads",
    );
}

#[test]
fn draining_while_holding_a_permit() {
    assert_refused(
        STOP,
        ("permit.post()?;", ""),
        "[E0499]: cannot borrow `parts` as mutable",
    );
}

#[test]
fn flushing_with_the_shutters_open() {
    assert_refused(STOP, (".shut()", ""), "[E0599]: no method named `flush`");
}

#[test]
fn resetting_without_a_drain() {
    let edit = (
        "match flushing",
        "return flushing.reset(&mut parts); match flushing",
    );
    assert_refused(STOP, edit, "[E0599]: no method named `reset`");
}

#[test]
fn taking_an_overdue_drain_for_a_finished_one() {
    let edit = ("force_reset(&mut parts, &mut reaped)", "reset(&mut parts)");
    assert_refused(STOP, edit, "[E0599]: no method named `reset`");
}

#[test]
fn forging_the_drains_proof() {
    let source = "fn prove(qp: QueuePair<Drained>) -> QueuePair<Drained> { qp }";
    let right = "Drained>) -> QueuePair<Drained> { qp }";
    for (forgery, expected) in [
        ("qp", "[E0308]: mismatched types"),
        ("qp.into_state()", "[E0624]: method `into_state` is private"),
        ("QueuePair { port: 1, ..todo!() }", "[E0451]: field"),
    ] {
        let wrong = format!("Flushing>) -> QueuePair<Drained> {{ {forgery} }}");
        assert_refused(source, (right, &wrong), expected);
    }
}

#[test]
fn going_from_reset_straight_to_rts() {
    let edit = (".init(0, 0)?.ready_to_receive(rx)?", "");
    assert_refused(START, edit, "[E0599]: no method named `ready_to_send`");
}

const ACCEPT: &str = "
    fn accept(qp: QueuePair<Reset>, id: &mut rdma::cm::Id, rx: &mut Receiver) -> Result {
        let qp = qp.init_connected(0)?;
        let qp = qp.connect(id, rx)?;
        id.reply(&qp, &[])
    }";

#[test]
fn connecting_from_reset() {
    let edit = ("let qp = qp.init_connected(0)?;", "");
    assert_refused(ACCEPT, edit, "[E0599]: no method named `connect`");
}

#[test]
fn replying_before_the_queue_pair_can_receive() {
    let edit = ("let qp = qp.connect(id, rx)?;", "");
    assert_refused(ACCEPT, edit, "[E0308]: mismatched types");
}

#[test]
fn unregistering_from_a_callback() {
    let source = "
        fn remove(rtnl: &net::rtnl::RtnlGuard, device: net::Device) {
            net::Device::unregister_many(rtnl, [device].into_iter())
        }";
    assert_refused(
        source,
        ("rtnl::RtnlGuard", "Rtnl"),
        "[E0308]: mismatched types",
    );
}

#[test]
fn closing_a_provider_that_may_have_packets() {
    let source = "fn stop(lower: &net::lower::Lower, rtnl: &net::Rtnl) { lower.shut(rtnl) }";
    assert_refused(
        source,
        ("shut", "close"),
        "[E0133]: call to unsafe function",
    );
}
