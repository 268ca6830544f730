"""The action that compiles one file, or runs one pass over a CUDA file."""

load(":compile/command_line.bzl", "add_compiler", "include_flags", "torch_headers")
load(":repositories/distributions.bzl", "PythonInfo", "TorchInfo")
load(":tool.bzl", "add_each", "run_tool")

COMPILE_ACTION_ATTRS = {"_tiers": attr.label(default = Label("//rules:tiers"))}

def short_name(ctx, source):
    """The path of `source`, from the root of the target's repository if it is in that."""
    return source.short_path.removeprefix("../%s/" % ctx.label.workspace_name).replace("../", "external/")

def object_path(ctx, source):
    """Where the outputs for `source` go, without a suffix."""
    return "_objs/%s/%s" % (ctx.label.name, short_name(ctx, source))

def compile_action(ctx, program, source, output, compiler, context, chain, history, args, inputs = [], outputs = [], **kwargs):
    """Registers the action.

    Args:
      ctx: The context of a `torch_objects` target.
      program: The folder of `tools/` to run.
      source: The file to compile.
      output: The main output.
      compiler: The result of `compiler_for`.
      context: The `CcCompilationContext` with all the headers that may be included.
      chain: The precompiled headers that the file may use.
      history: A struct of `outputs`, a dict in which the action's are noted, and `earlier`, which
        is None or the `ObjectsInfo` of the same sources for another Python.
      args: An `Args`, with any arguments that are peculiar to the program.
      inputs: Further inputs. Headers may be read from those that are folders.
      outputs: Further outputs.
      **kwargs: For `ctx.actions.run`.
    """
    headers = torch_headers(ctx)
    unused = ctx.actions.declare_file(output.basename + ".unused", sibling = output)
    args.add(ctx.attr.owner, format = "--label=%s")
    args.add(source, format = "--source=%s")
    args.add(output, format = "--output=%s")
    args.add(unused, format = "--unused=%s")
    args.add(ctx.attr._torch[TorchInfo].include.path, format = "--torch_include=%s")
    args.add(ctx.attr._python[PythonInfo].include.path, format = "--python_include=%s")
    key, reusable = (source.short_path, output.basename), []
    history.outputs[key] = struct(files = [output] + outputs, unused = unused)
    if history.earlier:
        earlier = history.earlier.outputs[key]
        reusable = earlier.files + [earlier.unused]
        args.add(earlier.unused, format = "--earlier_unused=%s")
        args.add(history.earlier.python.include.path, format = "--earlier_python=%s")
        add_each(args, "earlier_output", earlier.files)
        add_each(args, "in_place_of", [output] + outputs)
    if ctx.attr.lean_headers:
        args.add("--lean")
    add_compiler(args, compiler)
    add_each(args, "include_flag", include_flags(headers, context))
    add_each(args, "pch", [header for header, _ in chain])

    precompiled = [file for pair in chain for file in pair] + (ctx.files._tiers if chain else [])
    fixed = headers.files + inputs + precompiled
    add_each(args, "system_dir", headers.first + compiler.system_dirs + [file.path for file in fixed])

    declared = ctx.actions.args().use_param_file("--declared=%s", use_always = True)
    declared.set_param_file_format("multiline").add_all(context.headers, expand_directories = False)
    run_tool(
        ctx,
        program,
        [args, declared],
        inputs = [depset([source] + fixed + reusable), context.headers, compiler.files],
        outputs = [output, unused] + outputs,
        unused_inputs_list = unused,
        env = compiler.env,
        **kwargs
    )
