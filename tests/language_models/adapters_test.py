import shutil
from pathlib import Path

import peft
import pytest
import torch

import fatwood
from examples.language_model import prepare
from fatwood._passes.quantization import packing
from fatwood.training import api, artifacts
from tests.language_models import example, small
from tests.training.runs import Run

TOKENS = small.tokens(24)


def start(folder, model, **options):
    artifacts.generate_artifacts(
        model,
        example_kwargs={"input_ids": TOKENS, "labels": TOKENS, "use_cache": False},
        dynamic_shapes={},
        optimizer=artifacts.AdamW(lr=0.01),
        artifact_directory=folder,
        **options,
    )
    return Run(folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Over a base that is not quantised."""
    run = start(tmp_path_factory.mktemp("trained"), small.adapted(small.causal()))
    for _ in range(3):
        run.step(TOKENS, TOKENS)
    run.save("adapter", with_optimizer=False)
    return run


def round_like_fatwood(model, bits):
    """So that eager torch has the weights that the kernels see."""
    for name, weight in model.named_parameters():
        if weight.dim() == 2 and not weight.requires_grad:
            packed = packing.rounded(weight, 8 if "embed" in name else bits)
            weight.data = torch.ops.fatwood.quantized_embedding(torch.arange(len(weight)), *packed)


@pytest.mark.parametrize(("bits", "portable"), [(4, True), (8, False)])
def test_gradients_over_a_quantised_base_follow_eager_torch(tmp_path, bits, portable):
    model = small.adapted(small.causal(initializer_range=0.05))
    run = start(tmp_path, model, quantize=f"int{bits}", portable=portable)
    ops = small.ops_run_by(lambda: run.module(TOKENS, TOKENS))
    names = ("quantized_mm", "quantized_transposed_mm", "quantized_cross_entropy")
    assert {f"node fatwood::{name}" for name in names} <= ops
    assert not any(op.startswith("fatwood::quantized") for op in ops)

    round_like_fatwood(model, bits)
    loss = model(TOKENS, labels=TOKENS).loss
    loss.backward()
    assert run.module.eval()(TOKENS, TOKENS).item() == pytest.approx(loss.item(), rel=1e-3)
    for name, parameter in run.state.parameters:
        right = model.get_parameter(name).grad
        assert (torch.from_numpy(parameter.grad) - right).norm() < 0.04 * right.norm(), name


def test_a_checkpoint_holds_only_the_adapter(trained):
    own = {
        name: x for name, x in small.adapted(small.causal()).named_parameters() if "lora" in name
    }
    assert trained.state.state_dict().keys() == own.keys()
    size = (trained.folder / "adapter").stat().st_size
    assert size < sum(weight.nbytes for weight in own.values()) + 4000


def test_an_adapter_loads_into_peft_and_serves_with_no_new_export(trained, tmp_path):
    model = small.adapted(small.causal())
    decoder = fatwood.export_decoder(model, 40)
    before = decoder.session()(TOKENS)
    assert not model.load_state_dict(trained.state.state_dict(), strict=False).unexpected_keys
    model.save_pretrained(tmp_path)
    served = peft.PeftModel.from_pretrained(small.causal(), tmp_path)
    expected = served(TOKENS).logits[:, -1].detach()
    assert not torch.allclose(before, expected, atol=0.1)
    # A model that peft has loaded for serving takes adapters too.
    for program in (decoder, fatwood.export_decoder(served, 40)):
        found = program.with_adapter(trained.folder / "adapter").session()(TOKENS)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert decoder.session()(TOKENS).equal(before)


def test_an_adapter_for_something_else_is_refused(trained, tmp_path):
    adapter, other = trained.folder / "adapter", small.adapted(small.causal(seed=1))
    for model, message in (
        (other, f"the base `{trained.state.base}`"),
        (small.adapted(small.causal(), rank=2), "the adapter has"),
        (small.adapted(small.causal(), lora_alpha=32), "same lora_alpha"),
        (small.causal(), "no place for"),
    ):
        with pytest.raises(fatwood.FormatError, match=message):
            fatwood.export_decoder(model, 40).with_adapter(adapter)
    start(tmp_path, other)
    with pytest.raises(fatwood.FormatError, match="same model"):
        api.Module(tmp_path / "training_model.fw", api.CheckpointState.load_checkpoint(adapter))


def test_a_checkpoint_has_the_part_of_an_adapter_that_is_not_trained(tmp_path):
    model = small.adapted(small.causal())
    start(tmp_path, model, requires_grad=[x for x, _ in model.named_parameters() if "_B" in x])
    other = small.adapted(small.causal())
    for name, weight in other.named_parameters():
        weight.data *= 1 + ("lora" in name)
    program = fatwood.export_decoder(other, 40)
    session = program.with_adapter(tmp_path / "checkpoint").session()
    expected = model(TOKENS).logits[:, -1].detach()
    torch.testing.assert_close(session(TOKENS), expected, rtol=1e-3, atol=1e-4)
    session.save(tmp_path / "session")
    with pytest.raises(fatwood.FormatError, match="with the same adapter"):
        program.session().load(tmp_path / "session")


def test_the_base_can_stay_in_the_checkpoint(tmp_path):
    model = small.adapted(small.causal())
    run = start(tmp_path, model, separate_base=False)
    run.assert_weights(model)
    assert not run.state.base


def test_the_example_resumes_to_the_last_bit_and_generates_what_it_learnt(tmp_path):
    text = small.tokens(16)[0].tolist() * 5
    prepare.prepare(small.causal(), text, tmp_path, "int4")
    example.kill_after_a_save(tmp_path, 400)
    assert 0 < len(example.finetune(tmp_path, 400)) < 80
    resumed = Path(shutil.move(tmp_path / "adapter", tmp_path / "resumed")).read_bytes()
    assert len(example.finetune(tmp_path, 400)) == 80
    assert (tmp_path / "adapter").read_bytes() == resumed
    assert example.generate(tmp_path, "adapter", 12, text[:4]) == text[4:16]
    assert example.generate(tmp_path, "-", 12, text[:4]) != text[4:16]


def test_stored_files_still_open():
    folder = Path(__file__).with_name("version_2")
    state = api.CheckpointState.load_checkpoint(folder / "adapter")
    session = fatwood.load(folder / "decoder.fw").with_adapter(folder / "adapter").session()
    session.load(folder / "session")
    expected = [float(word) for word in state.properties["logits"].split()]
    assert session(torch.tensor([[5]]))[0].tolist() == pytest.approx(expected, abs=0.02)
