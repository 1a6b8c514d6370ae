"""Runs each NAME.onnx of the current folder in ONNX Runtime, against the numbers in NAME.json.

A model whose name ends in .step.onnx is fed a step at a time, and again in chunks. Prints each model's metadata.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}


def open_model(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def named_inputs(session, ports):
    wanted = [port for port in session.get_inputs() if port.name.startswith("input")]
    return {port.name: np.array(ports[int(port.name[5:]) - 1], TYPES[port.type]) for port in wanted}


def by_steps(session, inputs, sizes):
    """Cuts the inputs on the clock of the first into chunks of those sizes, and joins the outputs."""
    rows, steps, _ = next(iter(inputs.values())).shape
    ports, state = session.get_inputs(), {}
    for port in ports[len(inputs) :]:
        kept, width = port.shape[1:]
        state[port.name] = np.zeros(
            [rows, kept if isinstance(kept, int) else 0, width], TYPES[port.type]
        )
    streamed = [port.name for port in ports[: len(inputs)] if port.shape[1] == ports[0].shape[1]]
    names, pieces, done = [port.name for port in session.get_outputs()], [], 0
    while done < steps:
        end = done + next(sizes)
        chunk = inputs | {name: inputs[name][:, done:end] for name in streamed}
        results = dict(zip(names, session.run(None, chunk | state), strict=True))
        state, done = {name: results.pop("next_" + name) for name in state}, end
        pieces.append(results.values())
    return [np.concatenate(chunks, axis=1) for chunks in zip(*pieces, strict=True)]


def check(path):
    session = open_model(path)
    for call in json.loads(path.with_suffix(".json").read_text()):
        inputs = named_inputs(session, call["inputs"])
        if path.name.endswith(".step.onnx"):
            runs = [by_steps(session, inputs, itertools.cycle(sizes)) for sizes in ([1], [2, 1, 5])]
        else:
            runs = [session.run(None, inputs)]
        for outputs in runs:
            for got, want in zip(outputs, call["outputs"], strict=True):
                want = np.array(want, got.dtype)
                np.testing.assert_allclose(
                    got, want, rtol=0, atol=1e-4, err_msg=path.name, strict=True
                )
    return session.get_modelmeta().custom_metadata_map


if __name__ == "__main__":
    print(json.dumps({path.stem: check(path) for path in sorted(Path().glob("*.onnx"))}))
