"""Runs the programs of a benchmark, and reads the line of figures that each prints."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack

Result = dict[str, float]

# nerv goes on without the graph after this warning, so only its output tells of the failure.
FAILED_CAPTURE = "cannot make a CUDA graph"
# A program that takes turns prints this line when it is prepared, and goes on when its input ends.
READY = "ready\n"


class RunFailed(Exception):
    pass


def environment(threads: int) -> dict[str, str]:
    env = {**os.environ, "OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    # These would change the precision behind the back of both sides.
    for name in ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"):
        env.pop(name, None)
    return env


def figures(command: list[str], status: int, stdout: str, stderr: str) -> Result | RunFailed:
    name = " ".join(command)
    if status != 0:
        return RunFailed(f"{stderr}{name}: exit status {status}")
    if FAILED_CAPTURE in stderr:
        return RunFailed(f"{stderr}{name}: a capture failed")
    try:
        result: Result = json.loads(stdout)
    except ValueError as error:
        return RunFailed(f"{name}: {error}, in {stdout}")
    return result


def run_together(commands: list[list[str]], threads: int) -> list[Result | RunFailed]:
    """Starts all at once. Those that take turns then go on one by one, with nothing else running.

    On a GPU, PyTorch takes several times longer to start than to be timed.
    """
    pipe, env = subprocess.PIPE, environment(threads)
    outcomes: dict[int, Result | RunFailed] = {}
    with ExitStack() as stack:
        started = []
        for k, command in enumerate(commands):
            errors = stack.enter_context(tempfile.TemporaryFile("w+"))
            try:
                process = subprocess.Popen(
                    command, env=env, stdin=pipe, stdout=pipe, stderr=errors, text=True
                )
            except OSError as error:
                outcomes[k] = RunFailed(f"{' '.join(command)}: {error}")
            else:
                started.append((k, stack.enter_context(process), errors))
        firsts = [process.stdout.readline() if process.stdout else "" for _, process, _ in started]
        for (k, process, errors), first in zip(started, firsts, strict=True):
            printed = first.removeprefix(READY) + process.communicate()[0]
            errors.seek(0)
            outcomes[k] = figures(commands[k], process.returncode, printed, errors.read())
    return [outcomes[k] for k in range(len(commands))]


def run(command: list[str], threads: int) -> Result:
    outcome = run_together([command], threads)[0]
    if isinstance(outcome, RunFailed):
        raise outcome
    return outcome
