// SPDX-License-Identifier: GPL-2.0

//! Compiles code as Kbuild compiled the driver, against the crates that it built.

use std::{
    env, fs,
    io::Write,
    path::Path,
    process::{
        Command,
        Stdio, //
    },
};

const PRELUDE: &str = "
    #![forbid(unsafe_code)]
    use kernel::{prelude::*, time::*};
    use rdma::qp::{state::*, *};
";

/// Returns the errors in `source`, one to a line.
fn errors(source: &str) -> Vec<String> {
    let release = env::var("KERNEL_RELEASE").expect("run this through `make test TESTS=host`");
    let build = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../../build")
        .join(release);
    // The second is where the native build leaves it.
    let saved = fs::read_to_string(build.join("crates/.ib_ipoib_rs.o.cmd"))
        .or_else(|_| fs::read_to_string(build.join("drivers/net/ipoib/.ipoib.o.cmd")))
        .expect("run `make modules` first");
    let (_, command) = saved.lines().next().unwrap().split_once(":=").unwrap();
    // All but the driver's own source and outputs.
    let (command, _) = command.split_once(" --out-dir ").unwrap();
    let words = command
        .split(' ')
        .filter(|word| !word.starts_with("--emit="));
    let command = words.collect::<Vec<_>>().join(" ");

    let mut rustc = Command::new("sh")
        .arg("-c")
        .arg(command + " --error-format=short -Awarnings --emit=metadata=- -")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("TMPDIR", env!("CARGO_TARGET_TMPDIR"))
        .current_dir(build)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(rustc.stdin.take().unwrap(), "{PRELUDE}{source}").unwrap();
    let output = rustc.wait_with_output().unwrap();
    let errors: Vec<_> = String::from_utf8_lossy(&output.stderr)
        .lines()
        .filter(|line| !line.starts_with("error: aborting"))
        .map(String::from)
        .collect();
    assert_eq!(output.status.success(), errors.is_empty(), "{errors:?}");
    errors
}

/// Checks that `source` compiles, and with `wrong` in place of `right` fails only as `expected`.
#[track_caller]
pub(crate) fn assert_refused(source: &str, (right, wrong): (&str, &str), expected: &str) {
    assert_eq!(errors(source), [""; 0]);
    assert_eq!(source.matches(right).count(), 1);
    let errors = errors(&source.replace(right, wrong));
    assert!(!errors.is_empty(), "the mistake compiles");
    assert!(errors.iter().all(|it| it.contains(expected)), "{errors:#?}");
}
