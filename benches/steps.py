"""Times one step of the small_lm model with a softmax in nerv (steps.lua) and in ONNX Runtime, in turn.

It needs the packages numpy, onnx and onnxruntime. It fails if the two sides give different probabilities.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

HERE = Path(__file__).resolve().parent
PRIME = 16777213
VOCAB, WIDTH = 10000, 200
LAYERS = ("lstm1", "lstm2")
STATES = [f"{layer}.{state}" for layer in LAYERS for state in "hc"]
# In ONNX's order, each gate's name in nerv, and those of its weights for the input and for h.
GATES = [(f"{gate}Gate", "ltp3", "ltp1") for gate in ("input", "output", "forget")] + [
    ("mainAffine", "ltp2", "ltp")
]


class Timing(NamedTuple):
    seconds: float  # for a step
    likeliest: float  # the sum over the rows of the largest probability, after the last step


def noise(name: str, rows: int, cols: int) -> np.ndarray:
    """The numbers of `measuring.noise` in measuring.lua."""
    salt = 0
    for byte in name.encode():
        salt = (salt * 131 + byte) % PRIME
    x = np.arange(rows * cols, dtype=np.int64) * 7368787 % PRIME
    x = (x * x + salt) % PRIME
    return (x * x % PRIME / PRIME).reshape(rows, cols)


def weight(name: str, rows: int, cols: int) -> np.ndarray:
    return ((2 * noise(name, rows, cols) - 1) * 0.3).astype(np.float32)


class Graph:
    """The nodes and the constants of a model."""

    def __init__(self) -> None:
        self.nodes: list = []
        self.constants: list = []

    def add(
        self,
        op: str,
        *inputs: str | np.ndarray,
        outputs: list[str] | None = None,
        **attributes: Any,
    ) -> str:
        """Returns the name of the node's first output."""
        names = []
        for given in inputs:
            if not isinstance(given, str):
                self.constants.append(
                    numpy_helper.from_array(given, f"constant{len(self.constants)}")
                )
            names.append(given if isinstance(given, str) else self.constants[-1].name)
        outputs = outputs or [f"value{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs[0]


def lstm_weights(layer: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the input, for h, and the bias, with the gates side by side."""
    return (
        np.hstack([weight(f"{layer}.{gate}_{name}", WIDTH, WIDTH) for gate, name, _ in GATES]),
        np.hstack([weight(f"{layer}.{gate}_{name}", WIDTH, WIDTH) for gate, _, name in GATES]),
        np.hstack([weight(f"{layer}.{gate}_bp", 1, WIDTH) for gate, _, _ in GATES]),
    )


def fused_lstm(graph: Graph, layer: str, x: str) -> str:
    """ONNX's own operator, which PyTorch exports for an LSTM."""
    of_x, of_h, bias = lstm_weights(layer)
    weights = of_x.T[None], of_h.T[None], np.hstack([bias, np.zeros_like(bias)])
    outputs = ["", f"next {layer}.h", f"next {layer}.c"]
    graph.add(
        "LSTM", x, *weights, "", f"{layer}.h", f"{layer}.c", outputs=outputs, hidden_size=WIDTH
    )
    return outputs[1]


def written_lstm(graph: Graph, layer: str, x: str) -> str:
    """One product and pointwise operators."""
    of_x, of_h, bias = lstm_weights(layer)
    product = graph.add(
        "MatMul", graph.add("Concat", x, f"{layer}.h", axis=2), np.vstack([of_x, of_h])
    )
    gates = [f"{layer}.{gate}" for gate in "iofg"]
    graph.add("Split", graph.add("Add", product, bias[0]), outputs=gates, axis=2)
    i, o, f = (graph.add("Sigmoid", gate) for gate in gates[:3])
    kept, added = (
        graph.add("Mul", f, f"{layer}.c"),
        graph.add("Mul", i, graph.add("Tanh", gates[3])),
    )
    c = graph.add("Add", kept, added, outputs=[f"next {layer}.c"])
    return graph.add("Mul", o, graph.add("Tanh", c), outputs=[f"next {layer}.h"])


def new_session(
    lstm: Callable[[Graph, str, str], str], rows: int, threads: int
) -> onnxruntime.InferenceSession:
    graph = Graph()
    x = graph.add("Gather", weight("embed_ltp", VOCAB, WIDTH), "ids")
    for layer in LAYERS:
        x = lstm(graph, layer, x)
    product = graph.add("MatMul", x, weight("output_ltp", WIDTH, VOCAB))
    graph.add(
        "Softmax", graph.add("Add", product, weight("output_bp", 1, VOCAB)[0]), outputs=["words"]
    )

    def port(name: str, width: int = WIDTH) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, rows, width])

    inputs = [
        helper.make_tensor_value_info("ids", TensorProto.INT64, [1, rows]),
        *map(port, STATES),
    ]
    outputs = [port("words", VOCAB), *(port(f"next {state}") for state in STATES)]
    whole = helper.make_graph(graph.nodes, "step", inputs, outputs, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def time_peer(
    lstm: Callable[[Graph, str, str], str], rows: int, options: argparse.Namespace
) -> Timing:
    # The session ends with this call, so that its threads do not spin while nerv is timed.
    session = new_session(lstm, rows, options.threads)
    inputs = [
        (noise(f"ids {k + 1}", 1, rows) * VOCAB).astype(np.int64) for k in range(2 * options.steps)
    ]
    states = [np.zeros((1, rows, WIDTH), np.float32)] * len(STATES)
    for k, ids in enumerate(inputs):
        if k == options.steps:  # the first half is not timed, as in steps.lua
            started = time.perf_counter()
        words, *states = session.run(None, dict(zip(STATES, states), ids=ids))
    return Timing((time.perf_counter() - started) / options.steps, float(words.max(axis=2).sum()))


def time_nerv(way: str, rows: int, options: argparse.Namespace) -> Timing:
    script = [str(HERE / "steps.lua"), way, str(rows), str(options.steps)]
    output = subprocess.check_output(
        [options.nerv, "-c", "--threads", str(options.threads), *script]
    )
    return Timing(**json.loads(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nerv", default="nerv")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()

    print(
        "| rows | ONNX Runtime | `nerv.stream` | its speed over the peer's (min-max) | a Network |"
    )
    print("|---|--:|--:|--:|--:|")
    for rows in options.rows:
        runs = []
        for _ in range(options.runs):
            peers = [time_peer(lstm, rows, options) for lstm in (fused_lstm, written_lstm)]
            ours = [time_nerv(way, rows, options) for way in ("stream", "network")]
            if not all(
                math.isclose(other.likeliest, ours[0].likeliest, rel_tol=1e-3)
                for other in peers + ours
            ):
                sys.exit(
                    f"the probabilities differ at {rows} rows: {peers} in ONNX Runtime, and {ours} in nerv"
                )
            runs.append([min(peers).seconds, ours[0].seconds, ours[1].seconds])
        peer, stream, network = (
            f"{1e6 * statistics.median(seconds):.0f} µs" for seconds in zip(*runs)
        )
        ratios = [run[0] / run[1] for run in runs]
        ratio = f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f}-{max(ratios):.2f})"
        print(f"| {rows} | {peer} | {stream} | {ratio} | {network} |")


if __name__ == "__main__":
    main()
