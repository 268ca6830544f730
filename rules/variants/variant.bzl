"""Lets a test choose its variant, while each source is still compiled once.

A transition moves every action beneath it to another output folder. So tests leave the public
flags alone and set one private flag, `//rules:variant`, which overrides them. The edges to
compiles set that flag to `shared`, which leads to one folder from every variant.
"""

load("@bazel_skylib//rules:common_settings.bzl", "BuildSettingInfo")
load("@fatwood_torch//:split.bzl", "SPLIT")
load(":variants/platform.bzl", "HOST_OPTION", "PLATFORMS_OPTION", "platforms_for")

VARIANT = str(Label("//rules:variant"))
SHARED = "shared"

DEVICES = ["cpu", "cuda", "nccl"]

# Config: the value of --training, from least to most.
TRAINING = {"inference": "off", "training_apis": "apis", "training": "full"}

_CLANG = "cuda_clang"

def check_variant(name, variant):
    """Fails unless `variant` is configs joined by +, at most one of each kind.

    Args:
      name: The target, for the message.
      variant: Such as `nccl+inference`.
    """
    parts = variant.split("+")
    counts = [len([p for p in parts if p in kind]) for kind in (DEVICES, TRAINING, [_CLANG])]
    if max(counts) > 1 or counts[0] + counts[1] + counts[2] != len(parts) or ("cpu" in parts and _CLANG in parts):
        fail("%s: %r is no variant. Join with + at most one each of: %s; %s; %s." % (
            name,
            variant,
            ", ".join(DEVICES),
            ", ".join(TRAINING),
            _CLANG,
        ))

def checked_variant(name, variant):
    """`variant`, which may also be empty."""
    if variant:
        check_variant(name, variant)
    return variant

def _effective_impl(ctx):
    parts = ctx.attr._variant[BuildSettingInfo].value.split("+")
    cuda, nccl, training, compiler = [
        flag[BuildSettingInfo].value
        for flag in (ctx.attr._cuda, ctx.attr._nccl, ctx.attr._training, ctx.attr._cuda_compiler)
    ]
    for part in parts:
        if part in DEVICES:
            cuda, nccl = part != "cpu", part == "nccl"
        training = TRAINING.get(part, training)
    cuda = cuda or nccl or _CLANG in parts
    value = {
        "apis": training != "off",
        "cuda": cuda,
        # Compiles analyse their dependencies in `shared`, and need the headers of CUDA libraries.
        "cuda_allowed": cuda or SHARED in parts,
        "cuda_clang": compiler == "clang" or _CLANG in parts,
        "interop": training == "full",
        "nccl": nccl,
    }[ctx.attr.switch]
    return [config_common.FeatureFlagInfo(value = "on" if value else "off")]

effective_switch = rule(
    doc = "One switch after implications and the override, for a `config_setting` to match.",
    implementation = _effective_impl,
    attrs = {
        "switch": attr.string(mandatory = True),
        "_cuda": attr.label(default = Label("//config:cuda")),
        "_cuda_compiler": attr.label(default = Label("//config:cuda_compiler")),
        "_nccl": attr.label(default = Label("//config:nccl")),
        "_training": attr.label(default = Label("//config:training")),
        "_variant": attr.label(default = VARIANT),
    },
)

def _to_shared_impl(settings, attr):
    # The CUDA compiler is the one part of a variant that changes objects.
    keep = getattr(attr, "only", "") == "cu" and _CLANG in settings[VARIANT].split("+")
    return {VARIANT: SHARED + "+" + _CLANG if keep else SHARED}

to_shared = transition(implementation = _to_shared_impl, inputs = [VARIANT], outputs = [VARIANT])

_CUDA, _NCCL, _TORCH = [str(Label("//config:" + flag)) for flag in ("cuda", "nccl", "torch")]

def _to_variant_impl(settings, attr):
    result = {VARIANT: attr.variant or settings[VARIANT], _CUDA: settings[_CUDA], _NCCL: settings[_NCCL]}

    # With a lock for each device, the public flags choose torch. The devices then share nothing.
    devices = [part for part in attr.variant.split("+") if part in DEVICES + [_CLANG]]
    if devices and settings[_TORCH] in SPLIT:
        result |= {_CUDA: "cpu" not in devices, _NCCL: settings[_NCCL] and devices == [_CLANG]}
    return result

to_variant = transition(
    implementation = _to_variant_impl,
    inputs = [VARIANT, _CUDA, _NCCL, _TORCH],
    outputs = [VARIANT, _CUDA, _NCCL],
)

def _to_package_impl(settings, attr):
    return _to_variant_impl(settings, attr) | {PLATFORMS_OPTION: platforms_for(attr.platform, settings)}

# The same, for a rule that also has a `platform`.
to_package = transition(
    implementation = _to_package_impl,
    inputs = [VARIANT, _CUDA, _NCCL, _TORCH, HOST_OPTION, PLATFORMS_OPTION],
    outputs = [VARIANT, _CUDA, _NCCL, PLATFORMS_OPTION],
)

def requires_cuda():
    """A value for `target_compatible_with`, which drops a target from builds without CUDA.

    Returns:
      A `select`.
    """
    return select({
        Label("//rules:cuda_allowed"): [],
        "//conditions:default": [Label("//config:needs_config_cuda")],
    })

def condition(device, training):
    """The `select` key for variants with at least that device and that value of --training."""
    if (device, training) == ("cpu", "off"):
        return "//conditions:default"
    return Label("//rules:at_least_%s_%s" % (device, training))

def define_conditions(name):
    """Defines the switches, and the settings that `condition` returns.

    Args:
      name: Prefixes the switches' names.
    """
    for switch in ("apis", "cuda", "cuda_allowed", "cuda_clang", "interop", "nccl"):
        effective_switch(name = "%s_%s" % (name, switch), switch = switch)
    for switch in ("cuda_allowed", "cuda_clang"):
        native.config_setting(name = switch, flag_values = {"%s_%s" % (name, switch): "on"})
    for device, device_switches in zip(DEVICES, ([], ["cuda"], ["cuda", "nccl"])):
        for training, switches in zip(TRAINING.values(), ([], ["apis"], ["apis", "interop"])):
            if device_switches or switches:
                native.config_setting(
                    name = condition(device, training).name,
                    flag_values = {"%s_%s" % (name, switch): "on" for switch in device_switches + switches},
                )
