# SPDX-License-Identifier: GPL-2.0
"""A run that went wrong must never be counted as a good one."""

import unittest

from tally import Tally

START = ["# selftests: net: a.sh", "# 1..2", "# ok 1 one"]
END = "ok 1 selftests: net: a.sh"


def guest(lines, status=0):
    tally = Tally()
    tally.add_guest("guest", ["a.sh"], lines, status)
    return str(tally)


def cargo(lines, status=0):
    tally = Tally()
    tally.add_cargo("host", lines, status)
    return str(tally)


class TallyTest(unittest.TestCase):
    def test_a_skip_is_not_a_pass(self):
        lines = [*START, "# ok 2 two (why) # SKIP", END]
        self.assertEqual(guest(lines), "1 passed, 0 failed, 1 skipped")

    def test_a_failed_case_counts_once(self):
        lines = [*START, "# not ok 2 two", f"not {END} # exit=1"]
        self.assertEqual(guest(lines, 1), "1 passed, 1 failed, 0 skipped")

    def test_the_reason_for_a_failure_is_kept(self):
        tally = Tally()
        tally.add_guest("guest", ["a.sh"], [*START, "# # FAIL: no carrier", "# not ok 2 two"], 1)
        self.assertEqual(tally.reasons, ["a.sh: FAIL: no carrier"])

    def test_a_script_that_stops_early_fails(self):
        self.assertEqual(guest([*START, END]), "1 passed, 1 failed, 0 skipped")

    def test_a_script_that_fails_after_its_cases_fails(self):
        lines = [*START, "# ok 2 two", f"not {END} # exit=1"]
        self.assertEqual(guest(lines, 1), "2 passed, 1 failed, 0 skipped")

    def test_a_silent_guest_fails(self):
        self.assertEqual(guest([]), "0 passed, 1 failed, 0 skipped")

    def test_a_kernel_fault_fails(self):
        lines = [*START, "# ok 2 two", END]
        self.assertEqual(guest(lines, 125), "2 passed, 1 failed, 0 skipped")

    def test_cargo_results(self):
        lines = ["test a ... ok", "test b ... FAILED", "test c ... ignored, slow"]
        self.assertEqual(cargo(lines, 101), "1 passed, 1 failed, 1 skipped")

    def test_cargo_that_crashes_or_runs_nothing_fails(self):
        self.assertEqual(cargo(["test a ... ok"], 101), "1 passed, 1 failed, 0 skipped")
        self.assertEqual(cargo([]), "0 passed, 1 failed, 0 skipped")
