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
load(":variants/python.bzl", "in_a_matrix", "to_own_python")
load(":variants/variant.bzl", "SHARED", "VARIANT")

# Each extends the one before. The files in tiers/ say with what.
TIERS = ["tensor", "aten", "library", "autograd", "torch", "python", "full"]

# Those that have a sample of glue.
_GLUE_TIERS = ["autograd", "python"]

# With these, a compile does its own optimising: the code is for other processors than its
# neighbours' in a link, is instrumented, or is not yet machine code.
_WITHOUT_GLUE = ("-m", "--coverage", "-fcoverage", "-flto", "-fprofile", "-fsanitize", "-gsplit-dwarf")

_KEY = str(Label("//rules:pch_key"))

PchInfo = provider(
    doc = "Chains of precompiled headers. Only the tiers that some compile asks for are built.",
    fields = {
        "chains": "Pass (c++, host or an architecture): (header, manifest) for each tier.",
        "glue": "Tier: the object with its share of torch's glue, and the list of its functions.",
    },
)

def _options_of(attr):
    lean = ["-DFATWOOD_WITHOUT_OPERATORS"] if attr.lean_headers or attr.pch == "none" else []
    return pch_options(["-D" + define for define in attr.local_defines] + attr.copts) + lean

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
      target: A target of `pch_targets`.
      which: The pass.
      top: The largest tier, or "none".
      options: The compile's options.

    Returns:
      A list, smallest tier first.
    """
    if top == "none" or uses_stable_abi(options):
        return []
    return target[PchInfo].chains.get(which, [])[:TIERS.index(top) + 1]

def glue_for(target, chain):
    """Returns the pairs of `PchInfo.glue` that go with a chain of the pass c++."""
    return [pair for tier, pair in target[PchInfo].glue.items() if tier in TIERS[:len(chain)]]

def _resources(_os, _inputs):
    return {"cpu": 1, "memory": 1000}

_EMIT = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-Xclang", "-emit-pch", "-S"]

def _without_python(ctx):
    """In a matrix, what is built for torch's own Python. The tiers before `python` suit any."""
    return ctx.attr.own_python[0][PchInfo] if ctx.attr.own_python else PchInfo(chains = {}, glue = {})

def _chain(ctx, which, compiler, flags, files):
    headers = torch_headers(ctx)
    flags = include_flags(headers) + compiler.flags + flags + ["-x", "c++" if which == "c++" else "cuda"]
    inputs = depset(headers.files + files + ctx.files._tiers, transitive = [compiler.files])
    chain = _without_python(ctx).chains.get(which, [])[:TIERS.index("python")]
    for tier, source in zip(TIERS, ctx.files._tiers)[len(chain):]:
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

def _glue(ctx, compiler, chain):
    levels = [flag for flag in compiler.flags if flag.startswith("-O")]
    if levels[-1] not in ("-O2", "-O3") or [flag for flag in compiler.flags if flag.startswith(_WITHOUT_GLUE)]:
        return {}
    headers, source = torch_headers(ctx), ctx.file._glue
    result = {tier: pair for tier, pair in _without_python(ctx).glue.items() if tier != "python"}
    for tier in _GLUE_TIERS[len(result):]:
        base = [header for header, _ in chain[:TIERS.index(tier) + 1]]
        output, names = [ctx.actions.declare_file("%s/glue/%s%s" % (ctx.label.name, tier, suffix)) for suffix in (".o", ".o.names")]
        args = ctx.actions.args().add(source, format = "--source=%s").add(output, format = "--output=%s")
        args.add(compiler.path, format = "--compiler=%s").add(compiler.gcc.removesuffix("g++") + "nm", format = "--nm=%s")
        add_each(args, "flag", include_flags(headers) + compiler.flags + ["-include-pch", base[-1].path, "-DFATWOOD_SAMPLE=fatwood_%s_sample" % tier])
        run_tool(
            ctx,
            "glue",
            [args],
            inputs = [depset([source] + base + headers.files + ctx.files._tiers), compiler.files],
            outputs = [output, names],
            mnemonic = "TorchGlue",
            progress_message = "Compiling torch's glue (%s)" % tier,
            resource_set = _resources,
        )
        result[tier] = (output, names)
    return result

def _precompiled_headers_impl(ctx):
    key = json.decode(ctx.attr._key[BuildSettingInfo].value)
    compiler = compiler_for(ctx, key.get("copts", []))
    if not compiler.gcc:
        return [PchInfo(chains = {}, glue = {})]
    if not ctx.attr.toolkit:
        chain = _chain(ctx, "c++", compiler, [], [])
        return [PchInfo(chains = {"c++": chain}, glue = _glue(ctx, compiler, chain))]

    cuda = ctx.attr.toolkit[CudaInfo]
    archs = target_archs(ctx.label, cuda, key.get("archs", ""), ctx.attr.local_gpu, strict = False)
    chains = {}
    for arch in archs + [None] if archs else []:
        flags = cuda.include_flags + clang_flags(cuda, archs, arch, key.get("rdc", False)) + key.get("cuda_copts", [])
        which = arch.name if arch else "host"
        chains[which] = _chain(ctx, which, for_cuda(compiler), flags, cuda.files)
    return [PchInfo(chains = chains, glue = {})]

_precompiled_headers = rule(
    implementation = _precompiled_headers_impl,
    attrs = COMMAND_LINE_ATTRS | {
        "local_gpu": attr.label(),
        "own_python": attr.label(cfg = to_own_python),
        "toolkit": attr.label(providers = [CudaInfo], doc = "Set for clang's CUDA passes."),
        "_glue": attr.label(default = Label("//rules:compile/glue.cpp"), allow_single_file = True),
        "_key": attr.label(default = _KEY),
        "_tiers": attr.label_list(
            default = [Label("//rules:compile/tiers/%s.h" % tier) for tier in TIERS],
            allow_files = True,
        ),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def pch_targets(name, **kwargs):
    twin = name + "_for_own_python"
    _precompiled_headers(name = twin, tags = ["manual"], **kwargs)
    _precompiled_headers(name = name, own_python = in_a_matrix(twin), tags = ["manual"], **kwargs)
