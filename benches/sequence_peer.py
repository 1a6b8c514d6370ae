"""The training work of sequence_workloads.lua, written in PyTorch. Prints one JSON line."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from peer import Init, centred, noise, report, start, time_steps
from replay import Replayed
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

POOL, ROWS = 4, 16  # mini-batches, which are used in a cycle, and the sequences of each
WORDS, CONTEXT = 10000, 128
SYMBOLS, LABELS = 30, 24  # with the blank, and in each utterance


# Data


class Batch(NamedTuple):
    inputs: Tensor  # rows x steps ids, or rows x steps x width features with zeros as padding
    labels: Tensor  # rows x steps, or rows x LABELS
    lengths: Tensor  # of the inputs; they stay on the host, and are the same in all mini-batches


def skewed(name: str, steps: int, first: int, count: int) -> Tensor:
    u = noise(name, steps, ROWS)
    return (first + (u * u * u * count).long()).T.contiguous()


def text(k: int) -> Batch:
    ids = skewed(f"ids {k}", CONTEXT + 1, 0, WORDS)
    return Batch(ids[:, :-1].contiguous(), ids[:, 1:].contiguous(), torch.full((ROWS,), CONTEXT))


def utterances(width: int, shortest: int, longest: int) -> Callable[[int], Batch]:
    lengths = shortest + (longest - shortest) * torch.arange(ROWS) // (ROWS - 1)
    is_real = torch.arange(longest) < lengths[:, None]

    def source(k: int) -> Batch:
        x = centred(f"input {k}", longest * ROWS, width, 1).view(longest, ROWS, width)
        features = (x.transpose(0, 1) * is_real[..., None]).contiguous()
        return Batch(features, skewed(f"label {k}", LABELS, 1, SYMBOLS - 1), lengths)

    return source


# Models. Each gives the summed loss of a mini-batch, and draws its weights under nerv's ids.


def with_bias(norm: nn.LayerNorm | nn.BatchNorm1d, init: Init, name: str) -> nn.Module:
    norm.bias = nn.Parameter(init(f"{name}_bp", 1, len(norm.weight))[0])
    return norm


class Recogniser(nn.Module):
    """What the models that end in CTC share."""

    def __init__(self) -> None:
        super().__init__()
        self.is_captured = False
        self.constants: dict[str, Tensor] | None = None

    def constant(self, name: str, make: Callable[[], Tensor], like: Tensor) -> Tensor:
        """A tensor that follows from the lengths. An upload makes a GPU wait, so it may be kept."""
        if self.constants is None:
            return make().to(like.device)
        if name not in self.constants:
            self.constants[name] = make().to(like.device)
        return self.constants[name]

    def ctc(self, scores: Tensor, labels: Tensor, lengths: Tensor) -> Tensor:
        log_p = scores.log_softmax(2).transpose(0, 1)
        if not self.is_captured:
            return F.ctc_loss(log_p, labels, lengths, torch.full((ROWS,), LABELS), reduction="sum")
        # PyTorch's own CTC uploads the lengths at each call, so only cuDNN's can be captured.
        frames = self.constant("frames", lengths.int, scores)
        counts = self.constant("counts", lambda: torch.full((ROWS,), LABELS).int(), scores)
        is_real = self.constant("is real", lambda: real_frames(len(log_p), lengths).T, scores)
        # cuDNN is given an unset gradient to fill, so what it leaves in the padding is dropped.
        log_p, targets = log_p.where(is_real[..., None], 0).contiguous(), labels.flatten().int()
        if not scores.is_cuda:
            return F.ctc_loss(log_p, targets, frames, counts, reduction="sum")
        # In some versions F.ctc_loss copies the targets to the host on its way to this call.
        losses, _ = torch._cudnn_ctc_loss(
            log_p, targets, frames, counts, blank=0, deterministic=True, zero_infinity=False
        )
        return losses.sum()


def real_frames(steps: int, lengths: Tensor) -> Tensor:
    """rows x steps: false in the padding."""
    return torch.arange(steps) < lengths[:, None]


class Block(nn.Module):
    def __init__(self, init: Init, k: int, n: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, with_bias(nn.LayerNorm(n), init, f"m.first{k}")
        self.qkv, self.out = init.affine(f"m.qkv{k}", n, 3 * n), init.affine(f"m.out{k}", n, n)
        self.mlp = nn.Sequential(
            with_bias(nn.LayerNorm(n), init, f"m.second{k}"),
            init.affine(f"m.up{k}", n, 4 * n),
            nn.GELU(),
            init.affine(f"m.down{k}", 4 * n, n),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class TransformerLm(nn.Module):
    """Four blocks of 256 with four heads, and an output that is tied to the embedding."""

    def __init__(self) -> None:
        super().__init__()
        init, n = Init(0.035), 256
        self.words = nn.Parameter(init("m.words_ltp", WORDS, n))
        self.places = nn.Parameter(init("m.places_ltp", CONTEXT, n))
        blocks = (Block(init, k, n, heads=4) for k in range(1, 5))
        self.body = nn.Sequential(*blocks, with_bias(nn.LayerNorm(n), init, "m.last"))
        self.lowest = [self.places]

    def forward(self, batch: Batch) -> Tensor:
        hidden = self.body(F.embedding(batch.inputs, self.words) + self.places)
        scores = F.linear(hidden, self.words).flatten(0, 1)
        return F.cross_entropy(scores, batch.labels.flatten(), reduction="sum")


def lstm(init: Init, layer: str, inputs: int, n: int) -> nn.LSTM:
    """With one bias, as in nerv."""
    rnn, pattern = nn.LSTM(inputs, n, batch_first=True), layer + ".{}_"
    rnn.weight_ih_l0.data.copy_(init.gates(pattern, "ltp3", "ltp2", inputs, n).T)
    rnn.weight_hh_l0.data.copy_(init.gates(pattern, "ltp1", "ltp", n, n).T)
    rnn.bias_ih_l0.data.copy_(init.gates(pattern, "bp", "bp", 1, n)[0])
    rnn.bias_hh_l0.requires_grad_(False).zero_()
    return rnn


class BlstmCtc(Recogniser):
    """Three bidirectional layers of 256. On a CPU, turning each row round beats packing."""

    def __init__(self) -> None:
        super().__init__()
        init, n = Init(0.0625), 256
        self.forwards, self.backwards = (
            nn.ModuleList(
                lstm(init, f"m.lstm{k}.{way}", inputs, n)
                for k, inputs in enumerate((120, 2 * n, 2 * n), start=1)
            )
            for way in ("forward", "backward")
        )
        self.output = init.affine("m.output", 2 * n, SYMBOLS)
        self.lowest = [*self.forwards[0].parameters(), *self.backwards[0].parameters()]

    def forward(self, batch: Batch) -> Tensor:
        y, steps = batch.inputs, batch.inputs.shape[1]
        rows = torch.arange(ROWS, device=y.device)[:, None]
        turned = self.constant(
            "turned", lambda: (batch.lengths[:, None] - 1 - torch.arange(steps)) % steps, y
        )
        for forward, backward in zip(self.forwards, self.backwards, strict=True):
            y = torch.cat([forward(y)[0], backward(y[rows, turned])[0][rows, turned]], 2)
        return self.ctc(self.output(y), batch.labels, batch.lengths)


class PackedBlstmCtc(Recogniser):
    """The same in one call of cuDNN, which skips the padding and has both directions at hand."""

    def __init__(self) -> None:
        super().__init__()
        apart = BlstmCtc()
        self.rnn, self.output = nn.LSTM(120, 256, num_layers=3, bidirectional=True), apart.output
        for ending, layers in (("", apart.forwards), ("_reverse", apart.backwards)):
            for k, layer in enumerate(layers):
                for name, given in layer.named_parameters():
                    own = self.rnn.get_parameter(name.replace("_l0", f"_l{k}{ending}"))
                    own.requires_grad_(given.requires_grad).data.copy_(given)
        self.lowest = [p for name, p in self.rnn.named_parameters() if "_l0" in name]
        self.batch_sizes: Tensor | None = None

    def forward(self, batch: Batch) -> Tensor:
        steps = batch.inputs.shape[1]
        if self.batch_sizes is None:
            cells = torch.arange(ROWS * steps).view(ROWS, steps)
            order = pack_padded_sequence(cells, batch.lengths, True, enforce_sorted=False)
            self.places, self.batch_sizes = order.data.to(batch.inputs.device), order.batch_sizes
        frames = batch.inputs.flatten(0, 1).index_select(0, self.places)
        real = self.output(self.rnn(PackedSequence(frames, self.batch_sizes))[0].data)
        scores = real.new_zeros(ROWS * steps, SYMBOLS).index_copy_(0, self.places, real)
        return self.ctc(scores.view(ROWS, steps, SYMBOLS), batch.labels, batch.lengths)


def convolution(init: Init, layer: str, inputs: int, n: int, stride: int) -> nn.Conv1d:
    conv = nn.Conv1d(inputs, n, kernel_size=5, stride=stride, padding=2)
    conv.weight.data.copy_(init(f"{layer}_ltp", 5 * inputs, n).view(5, inputs, n).permute(2, 1, 0))
    conv.bias = nn.Parameter(init(f"{layer}_bp", 1, n)[0])
    return conv


class TdnnCtc(Recogniser):
    """Six convolutions of 192, two of stride 2, each with a batch norm over the real frames."""

    def __init__(self) -> None:
        super().__init__()
        init, n, layers = Init(0.035), 192, range(1, 7)
        self.convs = nn.ModuleList(
            convolution(init, f"m.conv{k}", 40 if k == 1 else n, n, stride=2 if k <= 2 else 1)
            for k in layers
        )
        self.norms = nn.ModuleList(with_bias(nn.BatchNorm1d(n), init, f"m.norm{k}") for k in layers)
        self.output = init.affine("m.output", n, SYMBOLS)
        self.lowest = [self.convs[0].weight]

    def forward(self, batch: Batch) -> Tensor:
        y, lengths = batch.inputs, batch.lengths
        for conv, norm in zip(self.convs, self.norms, strict=True):
            z, lengths = conv(y.mT).mT, -(-lengths // conv.stride[0])
            is_real, cells = real_frames(z.shape[1], lengths).flatten(), z.flatten(0, 1)
            real = self.constant(f"real of {z.shape[1]}", is_real.nonzero().flatten, z)
            frames = norm(cells.index_select(0, real)).relu()
            z = cells.new_zeros(cells.shape).index_copy_(0, real, frames).view(z.shape)
            y = z + y if conv.stride[0] == 1 else z
        return self.ctc(self.output(y), batch.labels, lengths)


WORKLOADS: dict[str, tuple[type[nn.Module], Callable[[int], Batch]]] = {
    "transformer_lm": (TransformerLm, text),
    "blstm_ctc": (BlstmCtc, utterances(120, 100, 150)),
    "tdnn_ctc": (TdnnCtc, utterances(40, 240, 360)),
}


def make_step(model: nn.Module, capturable: bool) -> Callable[[Batch], Tensor]:
    """AdamW, in which biases and gains do not decay."""
    params = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in params if p.dim() > 1], "weight_decay": 0.01},
        {"params": [p for p in params if p.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=3e-4, fused=True, capturable=capturable)

    def step(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = model(batch)
        torch.autograd.backward(loss / ROWS)
        nn.utils.clip_grad_norm_(params, 5, foreach=True)
        optimizer.step()
        return loss.detach()

    return step


def main() -> None:
    args = start(__doc__, list(WORKLOADS), packed="give blstm_ctc a PackedSequence")
    make_model, source = WORKLOADS[args.name]
    if args.packed and make_model is BlstmCtc:
        make_model = PackedBlstmCtc
    model = make_model().to(args.device)
    if isinstance(model, Recogniser) and (args.graph or args.device == "cuda"):
        model.constants, model.is_captured = {}, args.graph
    if args.compile:
        model.compile()
    pool = [
        (Batch(inputs.to(args.device), labels.to(args.device), lengths), int(lengths.sum()))
        for inputs, labels, lengths in map(source, range(1, POOL + 1))
    ]
    step = make_step(model, capturable=args.graph and args.device == "cuda")
    if args.graph:
        step = Replayed(step, args.device)
    report(args, time_steps(step, pool, model.lowest, args))


if __name__ == "__main__":
    main()
