"""A matrix of wheels, as an index that pip installs from."""

load("@fatwood_torch//:split.bzl", "SPLIT")
load(":package/action.bzl", "PACKAGING_TOOL_ATTRS")
load(":package/wheel.bzl", "WheelInfo")
load(":tool.bzl", "run_tool")
load(":variants/python.bzl", "MATRIX_PYTHON", "OWN", "PYTHON_VERSIONS")
load(":variants/variant.bzl", "DEVICES", "VARIANT")

_CUDA, _NCCL, _TORCH = [str(Label("//config:" + flag)) for flag in ("cuda", "nccl", "torch")]

def _to_cells_impl(settings, attr):
    cells = {}
    for torch in attr.torch or [settings[_TORCH]]:
        for python in attr.python or [OWN]:
            for device in attr.devices:
                # As in `to_variant`, the public flags are left alone unless they choose the lock.
                cuda = torch in SPLIT and device != "cpu"
                flags = {MATRIX_PYTHON: python, VARIANT: device, _CUDA: cuda, _NCCL: False, _TORCH: torch}
                cells[str(1000 + len(cells))] = flags
    return cells

_to_cells = transition(implementation = _to_cells_impl, inputs = [_TORCH], outputs = [MATRIX_PYTHON, VARIANT, _CUDA, _NCCL, _TORCH])

def _index_impl(ctx):
    output = ctx.actions.declare_directory(ctx.label.name)
    wheels, args = {}, ctx.actions.args().add(output.path)
    for _, targets in sorted(ctx.split_attr.wheels.items()):
        for info in [target[WheelInfo] for target in targets]:
            # With a stable ABI, several cells have one name. Only the first is built.
            args.add(info.channel).add(wheels.setdefault(info.file.basename, info.file))
    run_tool(
        ctx,
        "index",
        [args],
        inputs = [depset(wheels.values())],
        outputs = [output],
        mnemonic = "TorchIndex",
        progress_message = "Indexing %d wheels" % len(wheels),
    )
    return [DefaultInfo(files = depset([output]), runfiles = ctx.runfiles([output]))]

_index = rule(
    implementation = _index_impl,
    attrs = PACKAGING_TOOL_ATTRS | {
        "devices": attr.string_list(allow_empty = False),
        "python": attr.string_list(),
        "torch": attr.string_list(),
        "wheels": attr.label_list(allow_empty = False, cfg = _to_cells, providers = [WheelInfo]),
    },
)

def torch_wheel_index(name, wheels, *, torch = [], python = [], devices = ["cpu"], **kwargs):
    """A folder with a wheel for each torch, Python and device, and pages that pip installs from.

    Each wheel gets a local version, as in `1.0+torch2.16.cu132`. A file that reads none of
    Python's headers compiles once for all Pythons, and one without CUDA once for all devices.

    Args:
      name: The target's name and the folder's.
      wheels: `torch_wheel` targets, whose `variant` names no device.
      torch: Values of `--torch`. By default that of the command line.
      python: Versions from "3.10" to "3.13". By default each torch's own.
      devices: Some of "cpu", "cuda" and "nccl".
      **kwargs: Attributes that all rules have. By default it has the tag `manual`.
    """
    for attribute, values, known in [("python", python, PYTHON_VERSIONS), ("devices", devices, DEVICES)]:
        for value in values:
            if value not in known:
                fail("%s: %s has %r. There are: %s." % (name, attribute, value, ", ".join(known)))
    _index(name = name, wheels = wheels, torch = torch, python = python, devices = devices, **({"tags": ["manual"]} | kwargs))
