"""A build of Fatwood's core that holds only what one application needs.

    load("@fatwood//:core.bzl", "fatwood_core_library")

    fatwood_core_library(name = "core", programs = glob(["*.fw"]), max_size_kb = 600)

docs/how-to/small-core.md is the guide.
"""

load("//csrc/library:library.bzl", _fatwood_core_library = "fatwood_core_library")

fatwood_core_library = _fatwood_core_library
