"""Precompiled torch headers, built once for each set of flags.

Every compile depends on the same target, through a transition that records the flags that
matter in a private setting. Bazel then makes one instance for each distinct value.
"""

load("@bazel_skylib//rules:common_settings.bzl", "BuildSettingInfo")
load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load(":compile/command_line.bzl", "COMMAND_LINE_ATTRS", "compiler_for", "include_flags", "torch_headers")
load(":compile/options.bzl", "pch_options", "uses_stable_abi")
load(":cuda/flags.bzl", "clang_flags", "clang_options")
load(":cuda/toolkit.bzl", "CudaInfo", "target_archs")
load(":repositories/distributions.bzl", "TorchInfo")
load(":tool.bzl", "ENV", "add_each", "run_tool")
load(":toolchain/cc.bzl", "for_cuda")
load(":variants/variant.bzl", "SHARED", "VARIANT")

# Each extends the one before. The files in tiers/ say with what.
TIERS = ["tensor", "aten", "library", "autograd", "torch", "python", "full"]

_KEY = str(Label("//rules:pch_key"))

PchInfo = provider(
    doc = "Chains of precompiled headers. Only the tiers that some compile asks for are built.",
    fields = {"chains": "Pass (c++, host or an architecture): (header, manifest) for each tier."},
)

def _options_of(attr):
    return pch_options(["-D" + define for define in attr.local_defines] + attr.copts)

def _to_pch_impl(_settings, attr):
    return {VARIANT: SHARED, _KEY: json.encode({"copts": _options_of(attr)})}

def _to_cuda_pch_impl(_settings, attr):
    return {VARIANT: SHARED, _KEY: json.encode({
        "archs": attr.archs,
        "copts": _options_of(attr),
        "cuda_copts": pch_options(clang_options(attr.cuda_copts).compiler),
        "rdc": attr.rdc,
    })}

to_pch = transition(implementation = _to_pch_impl, inputs = [], outputs = [VARIANT, _KEY])
to_cuda_pch = transition(implementation = _to_cuda_pch_impl, inputs = [], outputs = [VARIANT, _KEY])

def pch_chain(target, which, top, options):
    """Returns the (header, manifest) pairs that a compile may choose from.

    Args:
      target: A `precompiled_headers` target.
      which: The pass.
      top: The largest tier, or "none".
      options: The compile's options.

    Returns:
      A list, smallest tier first.
    """
    if top == "none" or uses_stable_abi(options):
        return []
    return target[PchInfo].chains.get(which, [])[:TIERS.index(top) + 1]

def _resources(_os, _inputs):
    return {"cpu": 1, "memory": 1000}

_EMIT = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-Xclang", "-emit-pch", "-S"]

def _chain(ctx, which, compiler, flags, files):
    headers = torch_headers(ctx)
    flags = include_flags(headers) + compiler.flags + flags + ["-x", "c++" if which == "c++" else "cuda"]
    inputs = depset(headers.files + files + ctx.files._tiers, transitive = [compiler.files])
    chain = []
    for tier, source in zip(TIERS, ctx.files._tiers):
        base = [header for header, _ in chain]
        output = ctx.actions.declare_file("%s/%s/%s.pch" % (ctx.label.name, which, tier))
        depfile, manifest = [ctx.actions.declare_file(output.basename + suffix, sibling = output) for suffix in (".d", ".json")]
        args = ctx.actions.args().add_all(flags + _EMIT).add_all("-include-pch", base[-1:])
        args.add("-MD").add("-MF", depfile).add("-o", output).add(source)
        ctx.actions.run(
            executable = compiler.path,
            arguments = [args],
            inputs = depset(base, transitive = [inputs]),
            outputs = [output, depfile],
            env = ENV,
            mnemonic = "TorchPrecompile",
            progress_message = "Precompiling torch's headers (%s, %s)" % (which, tier),
            resource_set = _resources,
            toolchain = None,
        )

        # An action of its own, so that the next tier need not wait for it.
        args = ctx.actions.args()
        args.add(output, format = "--pch=%s").add(depfile, format = "--depfile=%s")
        args.add(ctx.attr._torch[TorchInfo].include.path, format = "--torch_include=%s")
        args.add(compiler.path, format = "--compiler=%s")
        add_each(args, "flag", flags)
        add_each(args, "base", base)
        run_tool(
            ctx,
            "pch_manifest",
            [args],
            inputs = [inputs, depset([output, depfile] + [file for pair in chain for file in pair])],
            outputs = [manifest],
            mnemonic = "TorchPchManifest",
            progress_message = "Indexing torch's headers (%s, %s)" % (which, tier),
        )
        chain.append((output, manifest))
    return chain

def _precompiled_headers_impl(ctx):
    key = json.decode(ctx.attr._key[BuildSettingInfo].value)
    compiler = compiler_for(ctx, key.get("copts", []))
    if not compiler.gcc:
        return [PchInfo(chains = {})]
    if not ctx.attr.toolkit:
        return [PchInfo(chains = {"c++": _chain(ctx, "c++", compiler, [], [])})]

    cuda = ctx.attr.toolkit[CudaInfo]
    archs = target_archs(ctx.label, cuda, key.get("archs", ""), ctx.attr.local_gpu, strict = False)
    chains = {}
    for arch in archs + [None] if archs else []:
        flags = cuda.include_flags + clang_flags(cuda, archs, arch, key.get("rdc", False)) + key.get("cuda_copts", [])
        which = arch.name if arch else "host"
        chains[which] = _chain(ctx, which, for_cuda(compiler), flags, cuda.files)
    return [PchInfo(chains = chains)]

precompiled_headers = rule(
    implementation = _precompiled_headers_impl,
    attrs = COMMAND_LINE_ATTRS | {
        "local_gpu": attr.label(),
        "toolkit": attr.label(providers = [CudaInfo], doc = "Set for clang's CUDA passes."),
        "_key": attr.label(default = _KEY),
        "_tiers": attr.label_list(
            default = [Label("//rules:compile/tiers/%s.h" % tier) for tier in TIERS],
            allow_files = True,
        ),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
