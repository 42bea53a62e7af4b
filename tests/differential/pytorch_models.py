"""Seeded random PyTorch models, converted at one size and batch and run at others. Each must match or be rejected.

    python tests/differential/pytorch_models.py FIRST_SEED END_SEED

A model is the source text of a forward(), so that TorchScript can compile it and a failure can be read.
"""

import collections
import gc
import linecache
import math
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import octavo
import torch
import torch.nn.functional as F

CHANNEL_COUNT = 4
PROGRESS_INTERVAL = 50  # in seeds
ROUTES = ("live", "traced", "live", "scripted") if hasattr(torch.jit, "trace") else (*["live"] * 7, "exported")

# Each statement leaves y with 4 channels. x is the input, in multiples of 1/256 so that comparisons are exact.
# {a|b} is a choice, and {f}, {i} and {k} stand for a scale factor, a small integer and a modulus.
LAYERS = [
    "y = F.conv2d(y, self.dense, self.bias, {1|1|2}, {0|1|2}, {1|1|2})",
    "y = F.conv2d(y, self.depthwise, None, 1, 1, 1, 4)",
    "y = F.conv2d(y, self.dense[:, :, :2], padding='same')",
    "y = F.conv_transpose2d(y, self.dense, self.bias, 2, {0|1}, {0|1})",
    "y = F.max_pool2d(y, {2|3}, {1|2|3}, {0|1}, ceil_mode={True|False})",
    "y = F.avg_pool2d(y, {2|3}, {1|2|3}, {0|1}, {True|False}, {True|False})",
    "y = F.adaptive_{avg|max}_pool2d(y, {[1, 1]|[3, 5]|[h // 2, w // 3]|[h, 4]}) + 0",
    "y = y * F.avg_pool2d(y, [h, w])",
    "y = F.{relu|silu|mish|elu|selu|celu|gelu|hardswish|hardsigmoid|softsign|leaky_relu|relu6}(y)",
    "y = {torch.tanh(y)|y.square()|(y * y + 1).rsqrt()|y ** 3|(y.abs() + 1) ** -0.5|y.softmax(1)|2 ** y.tanh()}",
    "y = F.{group_norm(y, 2, self.bias)|instance_norm(y, eps=0.1)|normalize(y, eps=0.1)}",
    "y = F.layer_norm(y.permute(0, 2, 3, 1), [4], self.bias, self.bias, 0.01).permute(0, 3, 1, 2)",
    "y = y - y.{mean|sum|amax|amin}({[1]|[2, 3]|[1, 2, 3]|[2]|[3]}, keepdim=True) / 8",
    "y = y * y.{std|var}({[1]|[2, 3]}, unbiased={True|False}, keepdim=True)",
    "y = {y.flip(1)|y[:, [2, 0, 1, 1]]|y.roll(1, 1)|F.channel_shuffle(y, 2)|torch.cat(y.chunk(2, 1)[::-1], 1)}",
    "y = {y[:, :1].expand(-1, 4, -1, -1)|y[:, 1].unsqueeze(1).repeat(1, 4, 1, 1)|torch.stack(y.unbind(1), 1)}",
    "y = F.pixel_shuffle(y.repeat_interleave(4, 1) * self.ramp, 2)",
    "y = F.pixel_unshuffle(y[:, :1, : h // 2 * 2, : w // 2 * 2], 2)",
    "y = y.view(b, 2, 2, h, w).transpose(1, 2).reshape({b|-1}, 4, h, w)",
]
RESIZES = [
    "y = F.interpolate(y, scale_factor={f}, mode={'nearest'|'nearest-exact'|'bilinear'|'bicubic'})",
    "y = F.interpolate(y, scale_factor=[{f}, {f}], mode={'nearest'|'bilinear'}, recompute_scale_factor=True)",
    "y = F.interpolate(y, scale_factor={f}, mode={'bilinear'|'bicubic'}, align_corners=True)",
    "y = F.interpolate(y, [h + {i}, w * {i} // {i} + 1], mode={'nearest'|'nearest-exact'|'bilinear'|'bicubic'})",
    "y = F.interpolate(y, [int(h * {f}) + 1, math.ceil(w / {k}) * 3], mode={'nearest'|'bilinear'})",
    "y = F.interpolate(y, [x.size(2), x.size(3)], mode={'nearest'|'bilinear'}) + x",
]
SIZES = [
    "y = F.pad(y, [0, ({k} - w % {k}) % 4, 0, -h % {k}], {'constant'|'replicate'})",
    "y = F.pad(y, [{i}, -1, 1, (h - 1) // {k} % 2], {'constant'|'reflect'|'replicate'})",
    "y = y[:, :, : h - h % {k}, w % 3 :]",
    "y = y[..., h // 3 :, : -(w % {k}) - 1 : {1|2}]",
    "y = y[..., : w - int(w % {k} != 0)]",
    "y = y.narrow(2, {0|1|-3}, 3)",
    "y = y[:, :, : min(h, {5|12|w})]",
    "if w % 4 != 0:\n    y = F.pad(y, [0, {-w % 4|4 - w % 4|1}, 0, 0])",
    "if h % 2 == 1 or w % 2 == 1:\n    y = y[:, :, : h // 2 * 2, : w // 2 * 2]",
    "if y.shape != x.shape:\n    y = F.interpolate(y, [x.size(2), x.size(3)], mode='bilinear')",
    "if {h > 15|w == 17|h < w|h > 300}:\n    y = y * 2",
    "y = y * {h|w / 8|float(h * w) / 99|(h % 3)}",
    "y = y + torch.arange(w) / w",
    "y = y + torch.{ones|zeros}([b, 1, h, w]) * torch.full_like(y, 0.5)",
]
BATCHES = [
    "y = {y / b|y[:1]|y[0].unsqueeze(0)|y - y.mean()|y.flip(0)|y * len(y)|y + y.amax([0], keepdim=True)}",
    "if b {> 1|== 3}:\n    y = y + 1",
    "y = y.reshape(int(b), 4, h, w) + self.bias.view(1, 4, 1, 1).expand(b, -1, -1, -1)",
]
IN_PLACE = [
    "y = y.clone()\ny{ += 1| *= y|.relu_()|.clamp_(-0.5, 0.5)|.data.mul_(2)|.detach().neg_()|.sub_(y.sigmoid())}",
    "z = y * 1\ny = z{|.contiguous()|.clone()|.float()|[:, :]|.view(b, 4, h, w)}\nz.mul_(2)\ny = y + z",
    "y = y * 1\ny[:, {:2|1:3|::2}] = y[:, 2:] * 3",
    "y = y * 1\ny[:, {0|-1|1:}] {+= 1|*= 2|= 0.5}",
    "y = y * 1\nz = y[:, 1:3]\ny{.add_(1)|[:, 2:].neg_()}\ny = y + torch.cat([z, z], 1)",
    "y = y * 1\ny.{permute(0, 2, 3, 1)[..., :2]|flatten(2)|transpose(2, 3)|chunk(2, 1)[1]}.mul_(3)",
    "y = y * 1\ny[:, :, {:2|-1}] = 0",
    "z = torch.{zeros|empty}_like(y)\nz[:, :2] = y[:, 2:]\nz[:, 2:] = y[:, :2].tanh()\ny = z",
    "y = x * 1\ny[x > 0.3] = 0.25",
]
VALUES = [
    "y = ((x > 0.3) {+|*|&|^} (x != 0.5)) * x",
    "y = torch.where(x <= 0.4, x, -x).masked_fill(x == 0.25, 1.0)",
    "y = torch.fake_quantize_per_tensor_affine(x * 3, 0.125, 3, 0, {15|255})",
    "y = y * {y.max().item()|float(y.mean())|y.amax([1, 2, 3], keepdim=True)}",
    "if y.mean() > 0.1:\n    y = -y",
]
STATEMENT_GROUPS, GROUP_WEIGHTS = (LAYERS, RESIZES, SIZES, BATCHES, IN_PLACE, VALUES), (12, 6, 6, 1, 4, 1)

CLASS_TEMPLATE = """\
class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = torch.nn.Parameter(torch.randn(4, 4, 3, 3) / 6)
        self.depthwise = torch.nn.Parameter(torch.randn(4, 1, 3, 3) / 3)
        self.bias = torch.nn.Parameter(torch.randn(4))
        self.register_buffer("ramp", torch.arange(16.0).view(1, 16, 1, 1) / 8)

    def forward(self, x):
        y = x
{}
        return y
"""


def generate_source(rng):
    def choose_alternative(match):
        if match[1] == "f":
            return str(rng.choice([0.5, 0.7, 0.9, 1.0, 1.1, 1.2, 1.25, 4 / 3, 1.5, 1.7, 2.0, 2.3, 3.0]))
        return rng.choice({"i": "1|2|3|4", "k": "2|3|4|8"}.get(match[1], match[1]).split("|"))

    lines = []
    for statements in rng.choices(STATEMENT_GROUPS, GROUP_WEIGHTS, k=rng.randint(1, 4)):
        statement = re.sub(r"\{(.*?)\}", choose_alternative, rng.choice(statements))
        lines += ["b, h, w = y.size(0), y.size(2), y.size(3)", *statement.splitlines()]
    return CLASS_TEMPLATE.format("\n".join(8 * " " + line for line in lines))


def build_model(source, seed):
    name = f"<model {seed}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name  # TorchScript reads it there
    namespace = {"torch": torch, "F": F, "math": math, "__name__": __name__}
    exec(compile(source, name, "exec"), namespace)
    torch.manual_seed(seed)
    return namespace["Network"]().eval().requires_grad_(False)


def generate_input(rng):
    return torch.randint(256, (rng.randint(1, 3), CHANNEL_COUNT, rng.randint(8, 26), rng.randint(8, 26))) / 256


def run_reference(model, x):
    try:
        with torch.jit.optimized_execution(False):
            y = model(x.clone()).numpy()
    except (RuntimeError, ValueError, IndexError, ZeroDivisionError, AssertionError, torch.jit.Error):
        return None
    return y if y.size and np.isfinite(y).all() else None


def record_model(model, example, route):
    if route == "exported":
        dynamic_shapes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)]
        return torch.export.export(model, (example,), dynamic_shapes=dynamic_shapes).module()
    if route != "live":
        model = torch.jit.trace(model, example, check_trace=False) if route == "traced" else torch.jit.script(model)
        model.save_to_buffer()
    return model


def check_seed(seed, path):
    """Returns the route, the outcome (correct, rejected or invalid) and the reason. Asserts on a mismatch."""
    rng = random.Random(seed)
    source = generate_source(rng)
    model, example, route = build_model(source, seed), generate_input(rng), ROUTES[seed % len(ROUTES)]
    if run_reference(model, example) is None:
        return route, "invalid", ""
    try:
        model = record_model(model, example, route)  # from here on this is the source, with whatever it has frozen
    except Exception:
        return route, "invalid", ""
    outcome, reason = "correct", ""
    try:
        octavo.convert(model, path, example=example, options=["--allow-unquantized"])
    except octavo.Error as error:
        return route, "rejected", str(error)
    converted_model = octavo.Model(path, threads=1)
    for x in (example, *(generate_input(rng) for _ in range(3))):
        if (expected := run_reference(model, x)) is None:
            continue
        try:
            actual = converted_model.run(x.numpy())
        except octavo.Error as error:
            outcome, reason = "rejected at other sizes", str(error)
            continue
        context = f"seed {seed}, {route}, converted at {list(example.shape)}, run at {list(x.shape)}:\n{source}"
        assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}, for {context}"
        error = np.abs(actual - expected).max() / max(np.abs(expected).max(), 1)
        assert error < 2e-4, f"an error of {error:.3g} for {context}"
    return route, outcome, reason


def print_summary(outcome_counts, end_seed):
    model_count = outcome_counts.total() - outcome_counts["invalid"]
    counts = [f"{n} {name} ({n / model_count:.1%})" for name, n in outcome_counts.most_common() if name != "invalid"]
    print(f"{model_count} models before seed {end_seed}:", ", ".join(counts), flush=True)


def main(first_seed, end_seed):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    gc.set_threshold(200_000)  # at the default, collection takes a sixth of the time
    outcome_counts, reason_counts = collections.Counter(), collections.Counter()
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(first_seed, end_seed):
            try:
                route, outcome, reason = check_seed(seed, Path(directory, "model.octavo"))
            except Exception as error:  # a mismatch, or a crash of the converter
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
                outcome, reason = "WRONG", ""
            outcome_counts[outcome] += 1
            if reason:
                reason_counts[re.sub(r"\d+", "N", " ".join([route, *reason.split()]))[:200]] += 1
            if (seed + 1) % PROGRESS_INTERVAL == 0:
                print_summary(outcome_counts, seed + 1)
            if seed == first_seed:
                gc.freeze()  # the collector would keep traversing all that PyTorch has imported by now
    gc.unfreeze()
    for reason, count in reason_counts.most_common():
        print(f"{count:5} {reason}")
    print_summary(outcome_counts, end_seed)
    return 1 if outcome_counts["WRONG"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
