"""PyTorch's side of tests/lua/pytorch.lua. It needs torch and safetensors, so CI does not run it.

python tests/python/pytorch_cases.py        writes tests/files/pytorch again
python tests/python/pytorch_cases.py NERV   loads what that program exports into PyTorch
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file, save_model
from torch import nn
from torch.nn import functional

TESTS = Path(__file__).resolve().parent.parent
FOLDER = TESTS / "files/pytorch"
STEPS = 5


class Model(nn.Module):
    """`run(self, *inputs)` on one sequence, with a row for each frame."""

    def __init__(self, run, **members):
        super().__init__()
        self.run = run
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.run(self, *inputs)


def recurrent(rnn):
    return Model(lambda m, x: m.rnn(x)[0], rnn=rnn), [3]


def cell(module):
    def run(m, x):
        state, outputs = None, []
        for frame in x:
            state = m.rnn(frame, state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(outputs)

    return Model(run, rnn=module), [3]


def attention(widths, **options):
    def run(m, *inputs):
        return m.attn(*inputs, *inputs[-1:] * (3 - len(inputs)))[0]

    return Model(run, attn=nn.MultiheadAttention(4, 2, **options)), widths


def projections():
    def run(m, x):
        maps = [m.attn[name + "_proj"](x).view(-1, 2, 2).transpose(0, 1) for name in "qkv"]
        seen = functional.scaled_dot_product_attention(*maps)
        return m.attn.out_proj(seen.transpose(0, 1).flatten(1))

    maps = {name + "_proj": nn.Linear(4, 4) for name in ["q", "k", "v", "out"]}
    return Model(run, attn=nn.ModuleDict(maps)), [4]


def tied():
    words, head = nn.Embedding(7, 3), nn.Linear(3, 7)
    head.weight = words.weight
    return Model(lambda m, ids: m.head(m.words(ids[:, 0])), words=words, head=head), ["ids"]


def over_time():
    def run(m, x):
        x = m.norm(m.conv(x.T[None])).relu()
        return m.point(m.depth(functional.pad(x, (1, 0))))[0].T

    conv = nn.Conv1d(2, 4, 3, stride=2, dilation=2, padding=2, bias=False)
    members = {"depth": nn.Conv1d(4, 4, 2, groups=4), "point": nn.Conv1d(4, 3, 1)}
    return Model(run, conv=conv, norm=nn.BatchNorm1d(4), **members), [2]


def image():
    layers = [nn.Conv2d(2, 3, (2, 3), padding=(0, 1)), nn.ReLU(), nn.Conv2d(3, 2, 2, bias=False)]
    return nn.Sequential(nn.Unflatten(1, (2, 4, 4)), *layers, nn.Flatten(), nn.Linear(12, 2)), [32]


def norms():
    def run(m, x):
        return m.rms(m.norm(x + m.shift[0]) @ m.mix)

    own = {"shift": nn.Parameter(torch.zeros(1, 1, 4)), "mix": nn.Parameter(torch.zeros(4, 3))}
    return Model(run, norm=nn.LayerNorm(4), rms=nn.RMSNorm(3, eps=1e-5), **own), [4]


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 6)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), [4]


def separate_stack():
    rnns = nn.ModuleList([nn.LSTM(3, 2, bidirectional=True), nn.LSTM(4, 2, bidirectional=True)])
    return Model(lambda m, x: m.rnns[1](m.rnns[0](x)[0])[0], rnns=rnns), [3]


def mlp():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2, bias=False)), [3]


CASES = {
    "linear": lambda: (nn.Linear(3, 3), [3]),
    "mlp": mlp,
    "mlp_f64": mlp,
    "mlp_f16": mlp,
    "mlp_bf16": mlp,
    "tied": tied,
    "tied_once": tied,
    "lstm": lambda: recurrent(nn.LSTM(3, 2, 2, bidirectional=True)),
    "lstm_projected": lambda: recurrent(nn.LSTM(3, 3, 2, bidirectional=True, proj_size=2)),
    "lstm_no_bias": lambda: recurrent(nn.LSTM(3, 2, bias=False)),
    "lstm_cell": lambda: cell(nn.LSTMCell(3, 2)),
    "lstm_list": separate_stack,
    "gru": lambda: recurrent(nn.GRU(3, 2, 2, bidirectional=True)),
    "gru_no_bias": lambda: recurrent(nn.GRU(3, 2, bias=False)),
    "gru_cell": lambda: cell(nn.GRUCell(3, 2)),
    "rnn": lambda: recurrent(nn.RNN(3, 2, 2)),
    "rnn_cell": lambda: cell(nn.RNNCell(3, 4, nonlinearity="relu")),
    "over_time": over_time,
    "image": image,
    "norms": norms,
    "attention_no_bias": lambda: attention([4], bias=False),
    "attention_across": lambda: attention([4, 4]),
    "attention_narrow": lambda: attention([4, 3], kdim=3, vdim=3),
    "attention_separate": lambda: attention([4, 3, 2], kdim=3, vdim=2),
    "attention_linears": projections,
    "transformer": transformer,
}
DTYPES = {"f64": torch.float64, "f16": torch.float16, "bf16": torch.bfloat16}


def make():
    data = {}
    for name, build in CASES.items():
        torch.manual_seed(1)
        model, widths = build()
        for key, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(*((0.5, 2) if key.endswith("running_var") else (-1, 1)))
        model.to(DTYPES.get(name.split("_")[-1], torch.float32))
        path = FOLDER / f"{name}.safetensors"
        if name == "tied_once":
            save_model(model, path)
        else:
            save_file({key: tensor.clone() for key, tensor in model.state_dict().items()}, path)
        inputs = [
            torch.randint(7, (STEPS, 1)) if width == "ids" else torch.randn(STEPS, width)
            for width in widths
        ]
        data.update({f"{name}.in{port}": x for port, x in enumerate(inputs, 1)})
        data[f"{name}.out"] = model.float().eval()(*inputs).contiguous()
    save_file(data, FOLDER / "data.safetensors")
    state = nn.Linear(1, 1).state_dict()
    torch.save(state, FOLDER / "zipped.pt")
    torch.save(state, FOLDER / "legacy.bin", _use_new_zipfile_serialization=False)


def check(nerv):
    data = load_file(FOLDER / "data.safetensors")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([nerv, TESTS / "lua/pytorch.lua", folder], check=True)
        paths = sorted(Path(folder).iterdir())
        assert {path.name.split(".")[0] for path in paths} == set(CASES)
        for path in paths:
            name = path.name.split(".")[0]
            model, widths = CASES[name]()
            model.load_state_dict(load_file(path), strict=True)
            output = model.eval()(*[data[f"{name}.in{k + 1}"] for k in range(len(widths))])
            difference = (output - data[f"{name}.out"]).abs().max()
            print(f"{path.name}: {difference:.1e}")
            assert difference <= 1e-5


with torch.no_grad():
    check(sys.argv[1]) if sys.argv[1:] else make()
