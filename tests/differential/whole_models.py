"""Compares export, a training step and the wrapper with eager torch, on tiny models."""

import copy
import functools
import importlib.metadata
import sys
import warnings

import torch
from torch.utils import _pytree as pytree

import fatwood
from tests.differential import command, files, isolation, outcomes
from tests.differential.architectures import ARCHITECTURES

PATIENCE = 900

# A batch size and a length. No two of the example's sizes are equal by chance.
CALLS = {"example": (3, 9), "second size": (5, 14), "batch of 1": (1, 6)}

# As a share of a tensor's largest element.
_TOLERANCE = 1e-4
# Some gradients are 0 but for rounding, such as that of a bias before a batch norm. So none is
# taken to be smaller than this share of the model's largest.
_SMALLEST_GRADIENT = 1e-2


class Insensitive(Exception):
    """The model is so built that a comparison could not fail."""


def _built(architecture, seed):
    """Libraries start many weights at or near 0, which would hide whole branches."""
    torch.manual_seed(seed)
    model = architecture.build()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() > 1:
                parameter.normal_(std=min(parameter.shape[1:].numel() ** -0.5, 0.5))
            else:
                parameter.normal_(1.0 if parameter.any() else 0.0, 0.2)
        for name, buffer in model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                buffer.add_(torch.rand_like(buffer), alpha=0.3)
    return model


def _inputs(architecture, is_training):
    makers = [architecture.inputs, *[architecture.labels] * is_training]
    return {
        call: {name: value for make in makers for name, value in make(*sizes).items()}
        for call, sizes in CALLS.items()
    }


def _dynamic_shapes(calls):
    def varying(first, second):
        pairs = enumerate(zip(first.shape, second.shape, strict=True))
        return {dim: torch.export.Dim.AUTO for dim, (one, other) in pairs if one != other}

    return pytree.tree_map(varying, calls["example"], calls["second size"])


def _tensors(tree, prefix):
    leaves = pytree.tree_leaves_with_path(tree)
    return {prefix + pytree.keystr(path): leaf for path, leaf in leaves if torch.is_tensor(leaf)}


def loss_of(output):
    """The model's own, if it was given labels. Otherwise one that weighs elements unequally."""
    if isinstance(output, dict) and "loss" in output:
        return output["loss"]
    floats = [x for x in _tensors(output, "").values() if x.is_floating_point()]
    return sum((x + 1).square().mean() + x.sin().mean() for x in floats)


def _inference(model, inputs):
    with torch.no_grad():
        return _tensors(model(**inputs), "output")


def _step(model, inputs):
    model.zero_grad()
    loss = loss_of(model(**inputs))
    loss.backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return _stepped(loss, gradients, model.state_dict())


def _stepped(loss, gradients, state):
    tensors = {"loss": loss} | _tensors(gradients, "gradient") | _tensors(dict(state), "state")
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _scale(tensor):
    finite = tensor[tensor.isfinite()]
    return float(finite.abs().max()) if finite.numel() else 0.0


def _tolerances(expected):
    """Raises if they are too wide to show a fault."""
    scales = {name: _scale(x) for name, x in expected.items() if x.is_floating_point()}
    gradients = {name: scale for name, scale in scales.items() if name.startswith("gradient")}
    floor = _SMALLEST_GRADIENT * max(gradients.values(), default=0.0)
    hidden = [name for name, scale in gradients.items() if scale <= 10 * _TOLERANCE * floor]
    if 4 * len(hidden) > len(gradients):
        raise Insensitive(f"These vanish: {hidden}.")
    for name, tensor in expected.items():
        is_flat = (
            tensor.numel() > 1
            and tensor.is_floating_point()
            and not tensor.std() > 1e-2 * scales[name]
        )
        if name.startswith("output") and (is_flat or not tensor.numel()):
            raise Insensitive(f"`{name}` is empty or constant.")
    scales |= {name: max(scale, floor) for name, scale in gradients.items()}
    return {name: {"rtol": 0, "atol": _TOLERANCE * scale} for name, scale in scales.items()}


def _compare(model, eager, native, calls):
    """`eager` takes a model and inputs. Its copy of the model keeps its buffers between calls.

    The copy is made after the capture, and so shows any harm that the capture did to the model.
    """
    reference = copy.deepcopy(model)

    def check(inputs):
        before = copy.deepcopy(reference)
        found, remark = native(inputs)  # A refused call must change neither side.
        expected = eager(reference, inputs)
        tolerances = _tolerances(expected)
        exact = functools.cache(
            lambda: eager(before.double(), pytree.tree_map(outcomes.widened, inputs))
        )
        settled = outcomes.require_same(
            found, expected, lambda name: tolerances.get(name, {}), [exact]
        )
        return ", ".join(filter(None, [remark, settled]))

    for call, inputs in calls.items():
        shown = ", ".join(map(outcomes.describe, pytree.tree_leaves(inputs)))
        yield outcomes.judge(functools.partial(check, inputs), call, shown)


def check_export(architecture, seed, portable=False):
    model = _built(architecture, seed).eval()
    calls = _inputs(architecture, False)
    program = files.reloaded_program(model, calls["example"], _dynamic_shapes(calls), portable)
    yield from _compare(model, _inference, lambda inputs: (_inference(program, inputs), ""), calls)


def check_training(architecture, seed, portable=False):
    model = _built(architecture, seed).train()
    calls = _inputs(architecture, True)
    example, sizes = calls["example"], _dynamic_shapes(calls)
    module, state = files.reloaded_training(model, example, sizes, loss=loss_of, portable=portable)

    def native(inputs):
        module.lazy_reset_grad()
        leaves = pytree.tree_leaves_with_path(inputs)
        named = {
            ".".join(str(getattr(key, "key", None) or key.idx) for key in path): leaf
            for path, leaf in leaves
        }
        loss = module(**named)
        gradients = {
            name: torch.as_tensor(p.grad) for name, p in state.parameters if p.grad is not None
        }
        return _stepped(loss, gradients, state.state_dict()), ""

    yield from _compare(model, _step, native, calls)


def check_wrapper(architecture, seed):
    model = _built(architecture, seed).train()
    calls = _inputs(architecture, True)
    del calls["batch of 1"]  # It would be a third capture, and the slowest part of the suite.
    torch.compiler.reset()
    wrapped = fatwood.training.TorchModule(copy.deepcopy(model))
    complaints = []  # It warns once, of what it then leaves to eager torch on every call.

    def native(inputs):
        with (
            fatwood.profiler.profile(record_ops=False) as profile,
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("always")
            found = _step(wrapped, inputs)
        complaints.extend(x.message for x in caught if str(x.message).startswith("Fatwood runs"))
        if any(name.startswith("node ") for name in profile.totals()):
            return found, "ran in part eagerly, with a warning" if complaints else "ran natively"
        if complaints:
            return found, "ran wholly eagerly, with a warning"
        raise outcomes.Mismatch("No op ran natively, and no warning said so.")

    yield from _compare(model, _step, native, calls)


COLUMNS = {"export": check_export, "training": check_training, "wrapper": check_wrapper}
# The wrapper runs inside torch, so it has no portable form.
PORTABLE_COLUMNS = {
    column: functools.partial(COLUMNS[column], portable=True) for column in ("export", "training")
}


def checks(names, seed, portable=False):
    for name in names:
        for column, check in (PORTABLE_COLUMNS if portable else COLUMNS).items():
            yield isolation.Check(name, column, functools.partial(check, ARCHITECTURES[name], seed))


def main():
    parser = command.parser(__doc__, "architectures", list(COLUMNS))
    options, names = command.parse(parser, ARCHITECTURES)
    packages = ("torch", "transformers", "timm", "torchvision")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    chosen = checks(names, options.seed, options.portable)
    return command.run(chosen, options, "architectures", PATIENCE, versions)


if __name__ == "__main__":
    sys.exit(main())
