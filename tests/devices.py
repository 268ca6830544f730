"""Runs a test on the CPU and, in a build with CUDA, on a GPU."""

import pytest

import fatwood

DEVICES = ["cpu"]
if fatwood.build_info()["cuda"]:
    DEVICES.append(pytest.param("cuda", marks=pytest.mark.gpu))
on_each_device = pytest.mark.parametrize("device", DEVICES)
