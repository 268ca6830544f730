"""The actions for a CUDA file: one for each architecture, then one for the host."""

load(":compile/action.bzl", "compile_action", "object_path", "short_name")
load(":compile/command_line.bzl", "add_compiler", "compiler_for")
load(":compile/pch.bzl", "pch_chain")
load(":cuda/archs.bzl", "arch_list_macro")
load(":cuda/flags.bzl", "NVCC_FLAGS", "clang_flags", "clang_options")
load(":tool.bzl", "add_each", "run_tool")
load(":toolchain/cc.bzl", "for_cuda")

# Peaks for a file with all of torch/extension.h.
def _nvcc_resources(_os, _inputs):
    return {"cpu": 1, "memory": 3000}

def _clang_resources(_os, _inputs):
    return {"cpu": 1, "memory": 1200}

def compile_cuda(ctx, source, cuda, archs, compiler, context, options, cuda_options, history):
    """Registers the actions for one file.

    Args:
      ctx: The context of a `torch_objects` target.
      source: The .cu file.
      cuda: A `CudaInfo`.
      archs: The target's architectures.
      compiler: The host's compiler, from `compiler_for`.
      context: The `CcCompilationContext`.
      options: The host compiler's options and defines.
      cuda_options: nvcc's options.
      history: As for `compile_action`.

    Returns:
      The object file.
    """
    use_clang = bool(ctx.attr.cuda_pch)
    if use_clang and not compiler.gcc:
        fail("%s: --config=cuda_clang needs Fatwood's C++ toolchain. Register @fatwood//toolchains:cc." % ctx.attr.owner)
    translated = clang_options(cuda_options)
    stem = object_path(ctx, source)

    # nvcc also hands these to fatbinary, which keeps them for the driver's compiler of PTX.
    for_ptxas = ["-Xptxas=" + option.replace(",", "\\,") for option in ctx.attr.ptxasopts]

    def run_pass(arch, output, args, **kwargs):
        args.add("--pass=" + ("device" if arch else "host"))
        args.add("--cuda_compiler=" + ("clang" if use_clang else "nvcc"))
        args.add("--toolkit=" + cuda.path)
        args.add("--identity=%s %s" % (ctx.attr.owner, source.short_path))
        args.add("--arch=" + (arch or archs[-1]).name)
        args.add("--arch_list=" + arch_list_macro(archs))
        args.add_all(["--rdc"] if ctx.attr.rdc else [])
        add_each(args, "include_flag", cuda.include_flags)
        chain = []
        if use_clang:
            add_each(args, "cuda_flag", clang_flags(cuda, archs, arch, ctx.attr.rdc) + translated.compiler)
            add_each(args, "ptxas_flag", translated.ptxas + ctx.attr.ptxasopts)
            chain = pch_chain(ctx.attr.cuda_pch[0], arch.name if arch else "host", ctx.attr.pch, options + cuda_options)
        else:
            add_each(args, "cuda_flag", NVCC_FLAGS + cuda_options + for_ptxas)
        compile_action(
            ctx,
            "cuda",
            source,
            output,
            for_cuda(compiler),  # Under nvcc too, for the sake of compile_commands.json.
            context,
            chain,
            history,
            args,
            mnemonic = "CudaDeviceCompile" if arch else "CudaHostCompile",
            progress_message = "Compiling %s for %s" % (short_name(ctx, source), "sm_" + arch.name if arch else "the host"),
            resource_set = _clang_resources if use_clang else _nvcc_resources,
            **kwargs
        )

    host_args, host_inputs, stub = ctx.actions.args(), [], None
    for arch in archs:
        args = ctx.actions.args()
        ptx = ctx.actions.declare_file("%s.sm_%s.ptx" % (stem, arch.name))
        images, outputs = {"ptx": ptx} if arch.ptx else {}, []
        if arch.sass:
            images["elf"] = ctx.actions.declare_file("%s.sm_%s.cubin" % (stem, arch.name))
            outputs.append(images["elf"])
            args.add(images["elf"], format = "--cubin=%s")
        if not use_clang:
            stub = ctx.actions.declare_file("%s.sm_%s.stub.c" % (stem, arch.name))
            outputs.append(stub)
            args.add(stub, format = "--stub=%s")
        run_pass(arch, ptx, args, inputs = cuda.files, outputs = outputs)
        for kind, image in sorted(images.items()):
            host_args.add(image, format = "--image=%s:%s:%%s" % (kind, arch.name))
            host_inputs.append(image)

    # As in nvcc's own plan, the launch stubs are those of the newest architecture.
    if stub:
        host_args.add(stub, format = "--stub=%s")
        host_inputs.append(stub)
    output = ctx.actions.declare_file(stem + ".o")
    run_pass(None, output, host_args, inputs = cuda.files + host_inputs)
    return output

def device_link(ctx, parts):
    """Links relocatable device code.

    Args:
      ctx: The context of the target that is being linked.
      parts: The `device_link` of each group of objects.

    Returns:
      The object file, and CUDA's device runtime.
    """
    cuda = parts[0].cuda
    names = {" ".join([arch.name for arch in part.archs if arch.sass]): None for part in parts}
    if len(names) > 1 or "" in names:
        fail("%s: with rdc, a target and its rdc dependencies need the same architectures, as machine code. They have %s." % (ctx.label, names.keys()))
    objects = [file for part in parts for file in part.objects]
    output = ctx.actions.declare_file("_objs/%s/device_link.o" % ctx.label.name)
    compiler = compiler_for(ctx, ["-w"] + cuda.include_flags)
    args = ctx.actions.args()
    args.add(str(ctx.label), format = "--label=%s")
    args.add(output, format = "--output=%s")
    args.add("--toolkit=" + cuda.path)
    add_compiler(args, compiler)
    add_each(args, "arch", names.keys()[0].split(" "))
    add_each(args, "object", objects)
    run_tool(
        ctx,
        "device_link",
        [args],
        inputs = [depset(objects + cuda.files), compiler.files],
        outputs = [output],
        env = compiler.env,
        mnemonic = "CudaDeviceLink",
        progress_message = "Linking the device code of %{label}",
    )
    return [output, cuda.device_runtime]
