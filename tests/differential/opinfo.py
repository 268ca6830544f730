"""Compares Fatwood with eager torch on the samples of torch's own OpInfo database."""

import functools
import itertools
import random
import sys
from dataclasses import dataclass
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

from fatwood.training.artifacts import LossType
from tests.differential import command, files, isolation, operands, outcomes

PATIENCE = 120

# A bound on the time to make an op's samples. A few have thousands.
_MOST_SAMPLES = 200

# Eager torch is no oracle for these with other strides: it reads their rows as if they were dense.
_TRUSTS_STRIDES = {"torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"}
# Nor for these with other sizes: it goes past the end of a short operand, or leaves a result unset.
_TRUSTS_SIZES = {
    "_batch_norm_with_update",
    "_native_batch_norm_legit",
    "_segment_reduce.lengths",
    "_segment_reduce.offsets",
    "native_batch_norm",
    "nn.functional.ctc_loss",
    "nn.functional.multi_margin_loss",
    "nn.functional.multilabel_margin_loss",
}
# Other sizes repeat an operand's values. The core orders ties in its own way, which torch leaves
# open. It also treats bounds and offsets that no longer rise otherwise, and torch checks neither.
_DIFFER_IN_THE_CORE = {
    "argsort",
    "bucketize",
    "msort",
    "nn.functional.embedding_bag",
    "searchsorted",
    "sort",
    "topk",
}
# Their results hold whatever was in the memory. Torch 2.11's database does not mark them.
_LEAVES_UNSET = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}


@dataclass(frozen=True)
class Form:
    layouts: tuple  # The first that changes an operand is taken.
    is_symbolic: bool = False
    is_in_place: bool = False


FORMS = {
    "fixed": Form((operands.Plain(),)),
    "symbolic": Form((operands.Plain(),), is_symbolic=True),
    "transposed": Form((operands.Transposed(), operands.ChannelsLast())),
    "sliced": Form((operands.Sliced(),)),
    "in place": Form((operands.Plain(), operands.Transposed()), is_in_place=True),
}


class OneOp(torch.nn.Module):
    """Its inputs are the sample's tensors. The sample's other arguments are constants."""

    def __init__(self, function, sample, layout, is_in_place, is_backward):
        super().__init__()
        self.function, self.layout = function, layout
        self.copies_first = is_in_place and is_backward  # Autograd lets no op change a leaf.
        self.finish = sample.output_process_fn_grad if is_backward else lambda output: output
        self.leaves, self.structure = pytree.tree_flatten(_arguments(sample))

    def forward(self, *x):
        given = (self.layout.view(tensor.clone() if self.copies_first else tensor) for tensor in x)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return tuple(pytree.tree_leaves(self.finish(self.function(*args, **kwargs))))


def _arguments(sample):
    return (sample.input, *sample.args), dict(sample.kwargs)


def _named(prefix, values):
    return {f"{prefix} {index}": value for index, value in enumerate(values)}


class Forward:
    """Export. Outputs are compared, and so are the inputs after the call."""

    def __init__(self, model, tensors, portable):
        self.model, self.portable = model, portable
        self.draws_as_eager = not portable  # The core has a generator of its own.

    def capture(self, inputs, dynamic_shapes):
        self.program = files.reloaded_program(self.model, inputs, dynamic_shapes, self.portable)

    def eager(self, inputs):
        return self._call(self.model, inputs)

    def native(self, inputs, expected):
        return self._call(self.program, inputs)

    @staticmethod
    def _call(function, inputs):
        inputs = [operands.copied(tensor) for tensor in inputs]
        return _named("output", function(*inputs)) | _named("input", inputs)


class Backward:
    """Training artifacts with an external loss. Outputs and the inputs' gradients are compared."""

    draws_as_eager = False  # A step's random numbers follow from its checkpoint.

    def __init__(self, model, tensors, portable):
        self.model, self.portable = model, portable
        self.trained = {f"x_{i}": i for i, tensor in enumerate(tensors) if tensor.requires_grad}

    def capture(self, inputs, dynamic_shapes):
        self.module, _ = files.reloaded_training(
            self.model,
            inputs,
            dynamic_shapes,
            loss=LossType.External,
            requires_grad=list(self.trained),
            portable=self.portable,
        )

    def eager(self, inputs):
        inputs = [operands.copied(tensor) for tensor in inputs]
        leaves = {name: inputs[index].requires_grad_() for name, index in self.trained.items()}
        outputs = [output for output in self.model(*inputs) if torch.is_tensor(output)]
        roots = [output for output in outputs if output.requires_grad]
        torch.autograd.backward(roots, self._seeds(roots))
        gradients = {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}
        if not gradients:
            raise ValueError("Nothing has a gradient.")
        return _named("output", outputs) | gradients

    def native(self, inputs, expected):
        outputs = self.module(*map(operands.copied, inputs))
        roots = [value for value in expected.values() if value.requires_grad]
        self.module.backward(*self._seeds(roots))
        gradients = self.module.input_gradients().items()
        # For an operand without elements, some of eager's formulas give no gradient at all.
        kept = {name: found for name, found in gradients if found.numel() or name in expected}
        return _named("output", pytree.tree_leaves(outputs)) | kept

    @staticmethod
    def _seeds(roots):
        draw = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
        kinds = (torch.complex64 if root.is_complex() else torch.float32 for root in roots)
        return [draw(x.shape, dtype=kind).to(x.dtype) for x, kind in zip(roots, kinds, strict=True)]


PASSES = {"forward": Forward, "backward": Backward}
COLUMNS = [f"{direction}, {form}" for direction in PASSES for form in FORMS]


def _eager(side, inputs):
    """What eager torch gives and whether it drew random numbers, or None if it refuses."""
    before = torch.manual_seed(0).get_state()
    try:
        with isolation.in_eager():
            return side.eager(inputs), not torch.equal(before, torch.get_rng_state())
    except Exception:
        return None


def _compare(op, side, inputs, expected, is_random):
    torch.manual_seed(0)
    found = side.native(inputs, expected)
    if op.full_name in _LEAVES_UNSET or (is_random and not side.draws_as_eager):
        outcomes.require_same_forms(found, expected)
        return "shapes and types only"

    def reference(change):
        answer = _eager(side, list(map(change, inputs)))
        return answer[0] if answer else {}

    # In float64 it would draw other numbers.
    changes = [outcomes.nudged] if is_random else [outcomes.widened, outcomes.nudged]
    references = [functools.partial(reference, change) for change in changes]
    return outcomes.require_same(found, expected, references=references)


def _calls(op, side, form, example, chance):
    """Yields the name, the inputs and eager's answer of each call after the example's."""
    layout, takes_strides = operands.Transposed(), op.full_name not in _TRUSTS_STRIDES
    keeps_sizes = _TRUSTS_SIZES | _DIFFER_IN_THE_CORE if side.portable else _TRUSTS_SIZES
    if form.is_symbolic and op.full_name not in keeps_sizes:
        choices = operands.other_sizes(example, chance)
    elif form is FORMS["fixed"] and any(map(layout.changes, example)) and takes_strides:
        choices = [("caller's strides", [[layout.view(layout.stored(x)) for x in example]])]
    else:
        choices = []
    for call, candidates in choices:
        for inputs in candidates:
            if answer := _eager(side, inputs):
                yield call, inputs, answer
                break


def _check_sample(op, direction, form, sample, chance, portable):
    """Yields nothing if the form does not suit the sample, or if eager torch refuses it."""
    tensors = list(filter(torch.is_tensor, pytree.tree_leaves(_arguments(sample))))
    layouts = [layout for layout in form.layouts if any(map(layout.changes, tensors))]
    varies = any(size >= 2 for tensor in tensors for size in tensor.shape)
    if form is not FORMS["fixed"] and not (layouts and varies):
        return
    layout = chance.choice(layouts or form.layouts)
    function = op.inplace_variant if form.is_in_place else op.op
    model = OneOp(function, sample, layout, form.is_in_place, direction is Backward)
    side = direction(model, tensors, portable)
    example = tuple(layout.stored(tensor) for tensor in tensors)
    if not (answer := _eager(side, example)):
        return

    def shown(inputs):
        constants = pytree.tree_map_only(torch.Tensor, lambda _: ..., _arguments(sample))
        return f"{type(layout).__name__} {', '.join(map(outcomes.describe, inputs))} in {constants}"

    sizes = tuple(dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO) for tensor in example)
    try:
        side.capture(example, sizes if form.is_symbolic else (None,) * len(example))
    except Exception as error:
        yield outcomes.failure(error, "capture", shown(example))
        return
    others = _calls(op, side, form, example, chance)
    for call, inputs, eagers in itertools.chain([("example", example, answer)], others):
        check = functools.partial(_compare, op, side, inputs, *eagers)
        yield outcomes.judge(check, call, shown(inputs))


@functools.lru_cache(maxsize=1)
def _samples(name, dtype, seed):
    op = OPS[name]
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    torch.manual_seed(seed)
    with isolation.in_eager():
        samples = op.sample_inputs("cpu", dtype, requires_grad=has_gradient, set_seed=False)
        return list(itertools.islice(samples, _MOST_SAMPLES))


def _check(op, dtype, direction, form, count, seed, portable):
    chance = random.Random(f"{seed} {op.full_name} {direction} {form}")
    samples = _samples(op.full_name, dtype, seed)
    # OpInfo seeds a random op inside the call. Here both sides are seeded before it.
    with mock.patch.object(
        common_methods_invocations, "wrapper_set_seed", lambda op, *args, **kw: op(*args, **kw)
    ):
        for sample in chance.sample(samples, len(samples)):
            has_run = False
            for result in _check_sample(
                op, PASSES[direction], FORMS[form], sample, chance, portable
            ):
                has_run = True
                yield result
            count -= has_run
            if not count:
                break


# Those without a CPU kernel are left out.
OPS = {op.full_name: op for op in common_methods_invocations.op_db if op.supported_dtypes("cpu")}


def checks(names, seed, samples=1, dtype=None, portable=False):
    """With no `dtype` an op takes float32, or failing that another type that it has."""
    for name in names:
        op = OPS[name]
        supported = op.supported_dtypes("cpu")
        liked = [dtype] if dtype else [torch.float32, torch.int64, *sorted(supported, key=str)]
        chosen = next((kind for kind in liked if kind in supported), None)
        for direction, form in itertools.product(PASSES, FORMS) if chosen else ():
            lacks_variant = FORMS[form].is_in_place and not op.inplace_variant
            lacks_oracle = name in _TRUSTS_STRIDES and form not in ("fixed", "symbolic")
            if not (lacks_variant or lacks_oracle) and (
                direction == "forward" or op.supports_autograd
            ):
                run = functools.partial(
                    _check, op, chosen, direction, form, samples, seed, portable
                )
                yield isolation.Check(name, f"{direction}, {form}", run)


def main():
    parser = command.parser(__doc__, "ops", COLUMNS)
    parser.add_argument("--samples", type=int, default=1, help="for each op and column")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), help="such as int64")
    options, names = command.parse(parser, OPS)
    chosen = checks(names, options.seed, options.samples, options.dtype, options.portable)
    return command.run(chosen, options, "ops", PATIENCE, f"torch {torch.__version__}")


if __name__ == "__main__":
    sys.exit(main())
