"""Each of the nine builds has what its switches say, and names the config for what it lacks."""

import os

import pytest
import torch

import fatwood

VARIANT = os.environ["TEST_TARGET"].partition(":variant_test_")[2].partition("_on_")[0]
DEVICE, TRAINING = VARIANT.split("_", 1)


def lacks(config):
    return pytest.raises(fatwood.NotBuiltError, match=rf"--config={config}\.$")


def test_build_info():
    info = fatwood.build_info()
    assert bool(info.pop("cuda_archs")) == (DEVICE != "cpu")
    assert info == {
        "cuda": DEVICE != "cpu",
        "nccl": DEVICE == "nccl",
        "training": {"training": "full", "training_apis": "apis", "inference": "off"}[TRAINING],
        "torch": torch.__version__.partition("+")[0],
    }


def test_cuda():
    if DEVICE == "cpu":
        for mode in ("cuda", "nvtx"):
            with lacks("cuda"), fatwood.profiler.profile(mode):
                pass
    else:
        with fatwood.profiler.profile("nvtx") as profile, fatwood.profiler.span("range"):
            pass
        assert "range" in profile.summary()


def test_nccl():
    with pytest.raises(ValueError, match="128") if DEVICE == "nccl" else lacks("nccl"):
        fatwood.nccl.Communicator(b"short", 0, 1, 0)


def test_training_apis():
    param, zeros = torch.ones(2), [torch.zeros(2) for _ in range(2)]
    arguments = ([param], [torch.ones(2)], zeros[:1], zeros[1:], [1])
    if TRAINING == "inference":
        with lacks("training_apis"):
            fatwood.training.adamw_step(*arguments)
    else:
        fatwood.training.adamw_step(*arguments, lr=0.5, weight_decay=0)
        assert param.tolist() == pytest.approx([0.5, 0.5])
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key("fatwood::adamw_step_", "CUDA")
        assert has_kernel == (DEVICE != "cpu")


def test_programs_run_in_every_build_and_train_only_with_the_apis(tmp_path):
    model, x = torch.nn.Linear(2, 1), torch.ones(3, 2)
    torch.testing.assert_close(fatwood.export(model, x)(x), model(x))
    load = fatwood.training.api.CheckpointState.load_checkpoint
    with lacks("training_apis") if TRAINING == "inference" else pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")


def test_interop():
    if TRAINING == "training":
        assert isinstance(fatwood.optim.AdamW([torch.ones(1)]), torch.optim.Optimizer)
    else:
        with lacks("training"):
            fatwood.optim.AdamW([torch.ones(1)])
