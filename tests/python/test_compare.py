"""Checks what benches/compare.py prints and refuses, with made-up runs of both sides."""

import contextlib
import io
import itertools
import json
import sys
import time
import unittest
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benches"))
import compare
import machine
import running

SAME_WORK = {"frames": 1, "loss_first": 1, "loss_last": 1, "moved": 1, "peak_rss_mib": 1}
QUIET = SAME_WORK | {"frames_per_second": 1000, "busy_cores": 2, "waiting": 0}
# The peak of which 1000 frames a second are a quarter.
PEAK = 4000 * compare.WORKLOADS["small_lm"].flops_per_frame / 1e9


def run(*options, peer=(), peaks=()):
    """`peer` and `peaks` are what the first runs and measurements give. The later ones are quiet."""
    peer = itertools.chain(peer, itertools.repeat({}))
    peaks = itertools.chain([PEAK], peaks, itertools.repeat(PEAK))

    def side(command, _):
        if command[0] == "nerv":
            return SAME_WORK | {"frames_per_second": 2000}
        return QUIET | ({"frames_per_second": 2500} if "--compile" in command else next(peer))

    printed = io.StringIO()
    with (
        mock.patch("compare.run", side),
        mock.patch("machine.peak_meter", return_value=peaks.__next__),
        mock.patch("sys.argv", ["compare.py", "small_lm", *options]),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        return compare.main(), printed.getvalue()


def run_on_gpu(*options, warns=None, fails=None, differs=None):
    """The last three are words in the commands whose runs go wrong in that way."""

    def outcome(command):
        words = set(command)
        if fails in words:
            return running.figures(command, 1, "", "it broke\n")
        speed = 3000 if "nerv" in words else 1500 if "--graph" in words else 1000
        if {"--tf32", "--packed"} <= words:
            speed = 4000
        figures = SAME_WORK | {"frames_per_second": speed, "moved": 1 + (differs in words)}
        is_warning = "nerv" in words and warns in words
        stderr = "[nerv] cannot make a CUDA graph, so training is slower\n" if is_warning else ""
        return running.figures(command, 0, json.dumps(figures), stderr)

    printed = io.StringIO()
    with (
        mock.patch("compare.run_together", lambda commands, threads: map(outcome, commands)),
        mock.patch("sys.argv", ["compare.py", "--device=cuda", *options]),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        return compare.main(), printed.getvalue()


class Comparison(unittest.TestCase):
    def expect(self, outcome, status, *parts):
        self.assertEqual(outcome[0], status, outcome[1])
        for part in parts:
            self.assertIn(part, outcome[1])

    def test_both_shares_are_printed(self):
        self.expect(run("--require=small_lm=1.9"), 0, "| 2.00 |", "| 50% | 25% | - |")

    def test_a_slowed_run_is_taken_again(self):
        for slowed, reason in [
            ({"frames_per_second": 900, "waiting": 0.3}, "waited for a core for 30%"),
            ({"frames_per_second": 900, "busy_cores": 0.5}, "ran for only 50%"),
            ({"frames_per_second": 700}, "70% of the speed of its best run"),
        ]:
            self.expect(run(peer=[slowed]), 0, reason, "| 2.00-2.00 |")

    def test_a_fall_of_the_peak_refuses_a_run(self):
        outcome = run(peer=[{"frames_per_second": 900}], peaks=[PEAK, PEAK / 2])
        self.expect(outcome, 0, "peak fell", "| 2.00-2.00 |")

    def test_a_busy_machine_gives_no_ratio(self):
        self.expect(run(peer=[{"waiting": 0.5}] * 9), 1, "| small_lm | - | - | - |", "too often")

    def test_the_usual_share_is_a_floor(self):
        self.expect(run("--peer-share=small_lm=30"), 0)
        self.expect(run("--peer-share=small_lm=35"), 1, "slowed, to 25%")

    def test_the_compiled_peer_has_its_own_column(self):
        self.expect(run("--compile"), 0, "| 2.00 |", "| 0.80 |")
        self.expect(run("--compile", "--require=small_lm=1.9"), 1, "torch.compile is 0.800")

    def test_each_precision_takes_the_peers_fastest_form(self):
        outcome = run_on_gpu("--require=blstm_ctc=1.2")
        self.expect(outcome, 1, "in tf32, blstm_ctc: the ratio 0.750 is below 1.2")
        f32, tf32 = outcome[1].split("In tf32")
        self.assertRegex(f32, r"\| 3000 \| 1500 \| 2.00 .* graph \| eager 1000, packed graph 1500")
        self.assertIn("| packed graph | eager 1000, graph 1500 |", tf32)
        self.expect(run_on_gpu("--require=blstm_ctc=1.2", "--precision=f32"), 0)

    def test_a_failed_capture_fails_and_the_rest_goes_on(self):
        outcome = run_on_gpu("seed_lm", "small_lm", warns="seed_lm")
        self.expect(outcome, 1, "a CUDA graph", "| seed_lm | - |", "| small_lm | 3000 | 1500 |")

    def test_a_form_that_breaks_or_differs_fails(self):
        self.expect(run_on_gpu("seed_lm", fails="--graph"), 1, "it broke", "| eager | - |")
        self.expect(run_on_gpu("seed_lm", differs="--graph"), 1, "2 in the peer's form 'graph'")

    def test_programs_prepare_together_and_then_take_turns(self):
        code = """import json, sys, time
time.sleep(float(sys.argv[1]))
ready = time.time()
print("ready", flush=True)
sys.stdin.read()
start = time.time()
time.sleep(0.05)
print(json.dumps({"ready": ready, "start": start, "end": time.time()}))"""
        commands = [[sys.executable, "-c", code, delay] for delay in ("0", "no number", "0.2")]
        first, broken, last = running.run_together(commands, threads=1)
        self.assertIn("ValueError", str(broken))
        moments = [last["ready"], first["start"], first["end"], last["start"]]
        self.assertEqual(moments, sorted(moments))

    def test_a_program_that_cannot_start_fails_alone(self):
        commands = [["/no/such/nerv", "seed_lm"], [sys.executable, "-c", "print('{}')"]]
        missing, other = running.run_together(commands, threads=1)
        self.assertIsInstance(missing, running.RunFailed)
        self.assertIn("/no/such/nerv seed_lm: ", str(missing))
        self.assertEqual(other, {})

    def test_a_process_that_sleeps_is_seen(self):
        start = machine.Usage.now()
        time.sleep(0.2)
        self.assertIsNotNone(machine.disturbance(machine.Usage.now().shares_since(start)))


if __name__ == "__main__":
    unittest.main()
