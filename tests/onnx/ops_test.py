"""Ops at the places that onnx's own node tests do not reach."""

import itertools
import random

import numpy as np
import onnx
import pytest
import torch
from onnx import defs

import fatwood
from fatwood.onnx import _checks
from tests.onnx.graphs import assert_agrees, ints, parse, saved


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_an_op_is_supported_in_every_opset_that_has_it():
    supported = {}
    for schema in defs.get_all_schemas_with_history():
        for opset in range(max(schema.since_version, 9), 30) if not schema.domain else ():
            operator = _checks.operator_of(onnx.NodeProto(op_type=schema.name), {"": opset})
            supported.setdefault(schema.name, set()).add(bool(operator))
    assert [name for name, answers in supported.items() if len(answers) > 1] == []


@pytest.mark.parametrize("opset", [9, 13, 17])
def test_activations_in_old_opsets(opset):
    model = parse(
        """(float[2,3] x, float[3] s) => (a, b, c, d) {
        a = PRelu(x, s) b = Selu(x) c = Shrink(x) d = Softsign(x) }""",
        opset,
    )
    assert_agrees(model, (torch.randn(2, 3), torch.randn(3)))


@pytest.mark.parametrize("counts_padding", [0, 1])
def test_a_padded_pool_of_an_input_smaller_than_its_kernel(counts_padding):
    window = f"kernel_shape=[3,3,3], pads=[1,1,1,1,1,1], count_include_pad={counts_padding}"
    model = parse(f"(float[1,2,D,H,4] x) => (y) {{ y = AveragePool<{window}>(x) }}")
    assert_agrees(model, torch.randn(1, 2, 2, 4, 4), torch.randn(1, 2, 5, 1, 4))


@pytest.mark.parametrize(
    ("coordinates", "rounding", "exact"),
    [
        ("asymmetric", "floor", lambda i, a, b: i * a // b),
        ("asymmetric", "ceil", lambda i, a, b: -(-i * a // b)),
        ("half_pixel", "round_prefer_ceil", lambda i, a, b: (2 * i + 1) * a // (2 * b)),
        ("half_pixel", "round_prefer_floor", lambda i, a, b: ((2 * i + 1) * a - 1) // (2 * b)),
        ("align_corners", "floor", lambda i, a, b: i * (a - 1) // (b - 1)),
    ],
)
def test_nearest_elements_are_those_of_whole_arithmetic(coordinates, rounding, exact):
    program = fatwood.onnx.load(
        parse(f"""(float[A] x, float[B] like) => (y) {{ s = Shape(like) y = Resize<
        coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}">(x, , , s) }}""")
    )
    for old, new in itertools.product(range(1, 45, 3), range(2, 100, 2)):
        expected = exact(torch.arange(new), old, new).clamp(0, old - 1)
        assert program(torch.arange(old).float(), torch.zeros(new)).tolist() == expected.tolist()


@pytest.mark.parametrize("scale", [0.6, 0.7, 1 / 3, 0.53, 2.5])
def test_resizing_by_a_scale_that_is_stored_or_given(scale, tmp_path):
    nearest = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    model = parse(f"""(float[1,N] x, float[2] given) => (y, z, w) <float[2] s = {{1, {scale}}}> {{
        y = Resize<{nearest}>(x, , s) z = Resize<{nearest}>(x, , given)
        w = Resize<mode="linear">(x, , s) }}""")
    inputs = [(torch.randn(1, n), torch.tensor([1, scale])) for n in (3, 5, 10, 33, 100)]
    assert_agrees(model, *inputs, program=saved(fatwood.onnx.load(model), tmp_path), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    ["antialias=1", *(f'keep_aspect_ratio_policy="not_{x}"' for x in ("larger", "smaller"))],
)
def test_resizing_any_image_to_one_size(settings, tmp_path):
    model = parse(f"""(float[1,1,H,W] x) => (y) {{
        s = {ints([6, 8])} y = Resize<mode="linear", axes=[2,3], {settings}>(x, , , s) }}""")
    inputs = [torch.randn(1, 1, *sizes) for sizes in [(20, 9), (4, 5), (13, 40)]]
    assert_agrees(model, *inputs, program=saved(fatwood.onnx.load(model), tmp_path))


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike<seed=7.0, mean=1.0, scale=2.0>(x)", 1, 2),
        ("RandomNormal<seed=0.0, shape=[1,4000]>()", 0, 1),
        ("RandomUniformLike<seed=7.0, low=1.0, high=4.0>(x)", 2.5, 0.866),
        ("RandomUniform<seed=7.0, shape=[1,4000]>()", 0.5, 0.289),
        ("Bernoulli<seed=7.0>(x)", 0.2, 0.4),
        ("Multinomial<seed=7.0, sample_size=4000>(logits)", 0.731, 0.443),
        ("Dropout<seed=7>(x, half, yes)", 0.2, 0.2),
    ],
)
def test_a_seed_decides_a_sequence_of_draws(node, mean, deviation, tmp_path):
    text = f"""(float[1,4000] x) => (y) <float[1,2] logits = {{0,1}}, float half = {{0.5}},
        bool yes = {{1}}> {{ y = {node} }}"""
    x, program = torch.full((1, 4000), 0.2), fatwood.onnx.load(parse(text))
    state = torch.get_rng_state()
    first, second = program(x), program(x)
    assert torch.equal(state, torch.get_rng_state())
    for other in (fatwood.onnx.load(parse(text)), saved(program, tmp_path)):
        assert torch.equal(other(x), first)
        assert torch.equal(other(x), second)
    reseeded = fatwood.onnx.load(parse(text.replace("seed=", "seed=1")))(x)
    correlations = torch.cat([first, second, reseeded, first.roll(1)]).double().corrcoef()
    assert (correlations - torch.eye(4)).abs().max() < 0.06
    np.testing.assert_allclose(
        torch.std_mean(first.double()), (deviation, mean), atol=deviation / 20
    )


def test_each_output_has_memory_of_its_own():
    model = parse(f"""(float[2] x) => (a, a, b, c, d, e, f, g, x) <float[2] w = {{1, 2}}> {{
        a = Add(x, x) b = Identity(a) s = {ints([1, 2])} c = Reshape(x, s) d = Identity(w)
        t = {ints([3, 2])} n = Neg(x) e = Expand(n, t) f = ConstantOfShape(t)
        g = Transpose(a) }}""")
    program, x = fatwood.onnx.load(model), torch.ones(2)
    expected = [output + 1 for output in program(x)]
    for _ in range(2):
        torch.testing.assert_close([output.add_(1) for output in program(x)], expected)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("is_centred", [0, 1])
def test_suppressing_random_boxes_and_using_those_kept(is_centred, tmp_path):
    model = parse(f"""(float[B,N,4] boxes, float[B,C,N] scores, int64[1] most, float[1] least)
        => (kept, picked) <float[1] overlap = {{0.3}}, int64 last = {{2}}> {{
        kept = NonMaxSuppression<center_point_box={is_centred}>(boxes, scores, most, overlap, least)
        places = Gather<axis=1>(kept, last) picked = Gather<axis=1>(boxes, places) }}""")
    program = saved(fatwood.onnx.load(model), tmp_path)
    assert "fatwood::non_max_suppression" in str(program)
    choose = random.Random(0).choice
    for _ in range(40):
        images, count = choose([1, 2]), choose([1, 2, 40])
        scores = torch.randint(8, (images, choose([1, 3]), count)) / 8
        limits = (
            torch.tensor([choose([1, 3, 2**62])]),
            torch.tensor([choose([0, 0.5, 2.0])]).float(),
        )
        assert_agrees(model, (torch.rand(images, count, 4), scores, *limits), program=program)


@pytest.mark.parametrize(
    ("opset", "settings"),
    [
        (10, "sampling_ratio=2"),
        (16, "sampling_ratio=0"),
        (16, 'mode="max", coordinate_transformation_mode="output_half_pixel"'),
    ],
)
def test_aligning_random_regions(opset, settings, tmp_path):
    model = parse(
        f"""(float[B,3,H,W] x, float[N,4] regions, int64[N] images) => (y) {{
        y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5, {settings}>
            (x, regions, images) }}""",
        opset,
    )
    program = saved(fatwood.onnx.load(model), tmp_path)
    assert "fatwood::roi_align" in str(program)
    for count in (1, 30):
        corners = (torch.rand(count, 2, 2) * 30 - 5).sort(1).values.reshape(count, 4)
        inputs = torch.randn(2, 3, 9, 7), corners, torch.randint(2, (count,))
        assert_agrees(model, inputs, program=program)
    with pytest.raises(IndexError, match="image 2 of 2"):
        program(*inputs[:2], torch.full((count,), 2))


@pytest.mark.parametrize("takes_max", [False, True])
def test_the_gradient_of_aligned_regions(takes_max):
    x = torch.randn(2, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    regions = torch.tensor([[0.3, 0.1, 3.2, 2.9], [-1, 1, 6, 3]]), torch.tensor([1, 0])
    settings = 2, 2, 0, 1.0, True, takes_max
    assert torch.autograd.gradcheck(
        lambda x: torch.ops.fatwood.roi_align(x, *regions, *settings), x
    )
