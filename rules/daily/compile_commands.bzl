"""Writes compile_commands.json from the actions that the build would run."""

load("@rules_python//python:py_binary.bzl", "py_binary")
load(":compile/objects.bzl", "HEADER_SUFFIXES")
load(":macros/sources.bzl", "helper_attrs")

_CommandsInfo = provider(
    doc = "The compiles under a target.",
    fields = {"commands": "A depset of command lines as JSON.", "generated": "A depset of the generated headers that they read."},
)

_MNEMONICS = ("CppCompile", "CudaHostCompile", "TorchCompile")
_RUN = Label("//tools:run.py")

def _commands_impl(target, ctx):
    values = [getattr(ctx.rule.attr, name, None) for name in _EDGES]
    deps = [dep for value in values for dep in (value if type(value) == "list" else [value])]
    below = [dep[_CommandsInfo] for dep in deps if type(dep) == "Target" and _CommandsInfo in dep]

    # Only the workspace's own sources are edited there.
    actions = [] if target.label.workspace_name else [a for a in target.actions if a.mnemonic in _MNEMONICS]
    inputs = [file for action in actions for file in action.inputs.to_list()]
    return [_CommandsInfo(
        commands = depset([json.encode(action.argv) for action in actions], transitive = [each.commands for each in below]),
        generated = depset(
            [file for file in inputs if not file.is_source and file.path.endswith(HEADER_SUFFIXES)],
            transitive = [each.generated for each in below],
        ),
    )]

_EDGES = ["cuda_deps", "data", "deps", "implementation_deps", "objects", "program", "shared", "tests"]
_commands = aspect(implementation = _commands_impl, attr_aspects = _EDGES)

def _command_list_impl(ctx):
    infos = [target[_CommandsInfo] for target in ctx.attr.targets]
    output = ctx.actions.declare_file(ctx.label.name + ".jsonl")
    lines = ctx.actions.args().set_param_file_format("multiline")
    ctx.actions.write(output, lines.add_all(depset(transitive = [info.commands for info in infos])))
    generated = depset([output], transitive = [info.generated for info in infos])
    return [DefaultInfo(files = depset([output]), runfiles = ctx.runfiles(transitive_files = generated))]

_command_list = rule(implementation = _command_list_impl, attrs = {"targets": attr.label_list(aspects = [_commands])})

def torch_compile_commands(name, targets, **kwargs):
    """`bazel run :name` writes compile_commands.json at the workspace's root, for clangd.

    It lists the workspace's own C, C++ and CUDA sources under `targets`, in the variant of that
    command line, and compiles none of them.

    Args:
      name: The target's name.
      targets: Extensions, libraries, tests, or Python targets that depend on them.
      **kwargs: Attributes that all rules have.
    """
    kwargs = {"tags": ["manual"], "testonly": True} | kwargs
    commands = "_%s.commands" % name
    _command_list(name = commands, targets = targets, **helper_attrs(kwargs))
    py_binary(
        name = name,
        srcs = [_RUN],
        main = _RUN,
        args = ["compile_commands", "$(rootpath :%s)" % commands],
        data = [commands],
        legacy_create_init = False,
        deps = [Label("//tools:programs")],
        **kwargs
    )
