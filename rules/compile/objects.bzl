"""Compiles a group of sources, or reuses the objects that all variants share.

Each group is two targets with the same attributes. One is analysed in the `shared` variant. The
other is analysed where it is used, and takes the first one's objects if the two would run the
same commands on the same files. They differ only where a `select` or a generated file follows
the variant, and then the second compiles for itself. A third serves a matrix of wheels, as
variants/python.bzl describes.
"""

load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":compile/action.bzl", "COMPILE_ACTION_ATTRS", "compile_action", "object_path", "short_name")
load(":compile/command_line.bzl", "COMMAND_LINE_ATTRS", "compiler_for")
load(":compile/options.bzl", "check_options", "expand")
load(":compile/pch.bzl", "TIERS", "glue_for", "pch_chain", "to_cuda_pch", "to_pch")
load(":cuda/actions.bzl", "compile_cuda")
load(":cuda/toolkit.bzl", "CudaInfo", "target_archs")
load(":repositories/distributions.bzl", "PythonInfo", "TorchInfo")
load(":tool.bzl", "add_each")
load(":variants/python.bzl", "to_own_python")
load(":variants/variant.bzl", "to_shared")

HEADER_SUFFIXES = (".cuh", ".def", ".h", ".h++", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tcc", ".tpp")
CXX_SUFFIXES = (".C", ".c++", ".cc", ".cpp", ".cxx")

ObjectsInfo = provider(
    doc = "The result of compiling a group of sources.",
    fields = {
        "archives": "A list of static libraries to link whole, from another rule's compile.",
        "device_link": "None, or what is needed to link the objects' relocatable device code.",
        "for_cuda": "Whether they were compiled with CUDA's headers.",
        "objects": "A list of object files.",
        "outputs": "The files of each action, as `compile_action` notes them.",
        "python": "The `PythonInfo` that they were compiled against.",
        "read": "A depset of the sources and the headers that they may include.",
        "recipe": "Equal for two targets that would make the same objects.",
        "sources": "The paths of the files that were compiled.",
    },
)

def _resources(_os, _inputs):
    return {"cpu": 1, "memory": 800}

def _in_any_variant(folder):
    """Leaves out which output folder it is in. The paths of the headers there still tell."""
    parts = folder.split("/")
    return "/".join(parts[:1] + parts[2:]) if parts[0] == "bazel-out" else folder

def _recipe(ctx, context, options, cuda_options, archs):
    folders = [context.quote_includes, context.includes, context.system_includes, context.external_includes]
    python = ctx.attr._python[PythonInfo].include
    return (
        [file.path for file in ctx.files.srcs + context.headers.to_list() if file != python],
        [{_in_any_variant(folder): None for folder in kind.to_list() if folder != python.path}.keys() for kind in folders],
        context.defines.to_list(),
        [options, cuda_options, archs, ctx.features, ctx.disabled_features],
        [ctx.attr.ptxasopts, ctx.attr.rdc, ctx.attr.pch, ctx.attr.lean_headers, bool(ctx.attr.cuda_pch)],
    )

def _compile_cxx(ctx, source, compiler, context, chain, history):
    output = ctx.actions.declare_file(object_path(ctx, source) + ".o")
    glue, args = glue_for(ctx.attr._pch[0], chain), ctx.actions.args()
    add_each(args, "glue", [compiled for compiled, _ in glue])
    compile_action(
        ctx,
        "compile",
        source,
        output,
        compiler,
        context,
        chain,
        history,
        args,
        inputs = [file for pair in glue for file in pair],
        mnemonic = "TorchCompile",
        progress_message = "Compiling %s" % short_name(ctx, source),
        resource_set = _resources,
    )
    return output

def _objects_impl(ctx):
    owner, torch = ctx.attr.owner, ctx.attr._torch[TorchInfo]
    private = cc_common.create_compilation_context(
        headers = depset([file for file in ctx.files.srcs if file.path.endswith(HEADER_SUFFIXES)]),
    )
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [private] + [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    options = ["-D" + define for define in expand(ctx, "local_defines")] + expand(ctx, "copts")
    cuda_options = expand(ctx, "cuda_copts")
    check_options(owner, "copts or local_defines", options, torch)
    check_options(owner, "the CUDA compiler's options", cuda_options, torch)
    check_options(owner, "defines, here or in a dependency,", ["-D" + d for d in context.defines.to_list()], torch)

    cuda = ctx.attr.toolkit[CudaInfo] if ctx.attr.toolkit else None
    archs = target_archs(owner, cuda, ctx.attr.archs, ctx.attr.local_gpu) if cuda else []
    recipe = _recipe(ctx, context, options, cuda_options, archs)
    if ctx.attr.shared and ctx.attr.shared[0][ObjectsInfo].recipe == recipe:
        return [ctx.attr.shared[0][ObjectsInfo]]

    python = ctx.attr._python[PythonInfo]
    earlier = ctx.attr.own_python[0][ObjectsInfo] if ctx.attr.own_python else None
    earlier = earlier if earlier and earlier.recipe == recipe else None
    if earlier and earlier.python.version == python.version:
        return [earlier]

    history = struct(earlier = earlier, outputs = {})
    compiler = compiler_for(ctx, options)
    every_option = options + ["-D" + define for define in context.defines.to_list()]
    objects, relocatable = [], []
    sources = [file for file in ctx.files.srcs if not file.path.endswith(HEADER_SUFFIXES)]
    if ctx.attr.only:
        sources = [file for file in sources if (file.extension == "cu") == (ctx.attr.only == "cu")]
    for source in sources:
        if source.path.endswith(CXX_SUFFIXES):
            chain = pch_chain(ctx.attr._pch[0], "c++", ctx.attr.pch, every_option)
            objects.append(_compile_cxx(ctx, source, compiler, context, chain, history))
        elif source.extension == "c":
            objects.append(_compile_cxx(ctx, source, compiler_for(ctx, options, "c"), context, [], history))
        elif source.extension == "cu" and cuda:
            objects.append(compile_cuda(ctx, source, cuda, archs, compiler, context, every_option, cuda_options, history))
            relocatable += objects[-1:] if ctx.attr.rdc else []
        elif source.extension == "cu":
            fail("%s: %s is a CUDA source. List it in cuda_srcs or in a torch_cuda_library." % (owner, source.short_path))
        else:
            fail("%s: srcs has %s, which is no C, C++ or CUDA source. Move it to hdrs or data." % (owner, source.short_path))
    return [ObjectsInfo(
        objects = objects,
        archives = [],
        for_cuda = ctx.attr.for_cuda,
        outputs = history.outputs,
        python = python,
        read = depset(ctx.files.srcs, transitive = [context.headers]),
        recipe = recipe,
        sources = [file.short_path for file in sources],
        device_link = struct(cuda = cuda, archs = archs, objects = relocatable) if relocatable else None,
    )]

torch_objects = rule(
    implementation = _objects_impl,
    attrs = COMMAND_LINE_ATTRS | COMPILE_ACTION_ATTRS | {
        "archs": attr.string(),
        "copts": attr.string_list(),
        "cuda_copts": attr.string_list(),
        "cuda_pch": attr.label(cfg = to_cuda_pch, doc = "Set when clang compiles CUDA."),
        "deps": attr.label_list(providers = [CcInfo]),
        "for_cuda": attr.bool(),
        "lean_headers": attr.bool(),
        "local_defines": attr.string_list(),
        "local_gpu": attr.label(),
        "only": attr.string(values = ["", "cu", "cxx"], doc = "Leaves the rest of srcs to another target."),
        "own_python": attr.label(cfg = to_own_python, providers = [ObjectsInfo]),
        "owner": attr.string(doc = "The user's target, for messages."),
        "pch": attr.string(values = ["none"] + TIERS),
        "ptxasopts": attr.string_list(),
        "rdc": attr.bool(),
        "shared": attr.label(cfg = to_shared, providers = [ObjectsInfo]),
        "srcs": attr.label_list(allow_files = True),
        "toolkit": attr.label(providers = [CudaInfo]),
        "_pch": attr.label(default = Label("//rules:pch"), cfg = to_pch),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
