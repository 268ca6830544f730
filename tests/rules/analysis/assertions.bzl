"""Analysis tests, which check the rules without compiling anything."""

load("@bazel_skylib//lib:unittest.bzl", "analysistest", "asserts")

_ActionsInfo = provider(doc = "The actions that a target's files come from.", fields = ["actions"])

_EDGES = ["objects", "shared", "deps", "implementation_deps", "cuda_deps", "_pch", "cuda_pch", "actual", "srcs"]

def _actions_impl(target, ctx):
    found = []
    for name in _EDGES:
        value = getattr(ctx.rule.attr, name, None) or []
        found += [dep[_ActionsInfo].actions for dep in (value if type(value) == "list" else [value]) if _ActionsInfo in dep]
    own = [
        struct(mnemonic = a.mnemonic, line = " ".join(a.argv or []) + " ", outputs = a.outputs, inputs = a.inputs)
        for a in target.actions
    ]
    return [_ActionsInfo(actions = depset(own, transitive = found))]

_actions = aspect(implementation = _actions_impl, attr_aspects = _EDGES)

def _needed_actions(target):
    """The actions that building `target` runs."""
    makers = {output: a for a in target[_ActionsInfo].actions.to_list() for output in a.outputs.to_list()}
    pending, needed = target.files.to_list(), {}
    for _ in range(len(makers)):
        if not pending:
            break
        fresh = [makers[file] for file in pending if file in makers and makers[file].outputs.to_list()[0] not in needed]
        needed |= {action.outputs.to_list()[0]: action for action in fresh}
        pending = [file for action in fresh for file in action.inputs.to_list()]
    return needed.values()

def _actions_test_impl(ctx):
    env = analysistest.begin(ctx)
    actions = _needed_actions(analysistest.target_under_test(env))
    for query, expected in ctx.attr.counts.items():
        mnemonic, _, text = query.partition(" ")
        found = [a for a in actions if a.mnemonic == mnemonic and all([part in a.line for part in text.split(" & ")])]
        asserts.equals(env, int(expected), len(found), "actions that match %r" % query)
    for header, expected in ctx.attr.readers.items():
        readers = [a.line for a in actions if header in [file.short_path for file in a.inputs.to_list()]]
        folders = {line.partition("--source=")[2].partition(" ")[0].rpartition("/")[0]: None for line in readers}
        asserts.equals(env, expected, sorted(folders), "the folders whose cache keys have " + header)
    for action in actions:
        for prefix in (" /", "=/", "-I/", "-isystem/"):
            asserts.false(env, prefix in action.line.replace("=/proc/self/cwd", "").replace("=//", ""), "an absolute path in " + action.line)
    return analysistest.end(env)

def _failure_test_impl(ctx):
    env = analysistest.begin(ctx)
    asserts.expect_failure(env, ctx.attr.message)
    return analysistest.end(env)

def _settings(**values):
    defaults = {"cuda": False, "cuda_archs": "8.0;9.0+PTX", "cuda_compiler": "nvcc", "nccl": False, "training": "full"}
    return {str(Label("//config:" + flag)): value for flag, value in (defaults | values).items()}

def _make(**values):
    return analysistest.make(
        _actions_test_impl,
        attrs = {
            "counts": attr.string_dict(doc = "`MNEMONIC TEXT & TEXT`: how many actions match."),
            "readers": attr.string_list_dict(doc = "A header: the folders of our own rules' compiles that have it as an input."),
        },
        config_settings = _settings(**values),
        extra_target_under_test_aspects = [_actions],
    )

cpu_actions_test = _make()
inference_actions_test = _make(training = "off")
nccl_apis_actions_test = _make(nccl = True, training = "apis")
cuda_actions_test = _make(cuda = True)
clang_actions_test = _make(cuda = True, cuda_compiler = "clang")

failure_test = analysistest.make(
    _failure_test_impl,
    attrs = {"message": attr.string(mandatory = True)},
    config_settings = _settings(cuda = True),
    expect_failure = True,
)

def _for_platform(platform, **values):
    return _settings(**values) | {"//command_line_option:platforms": str(Label("//config:" + platform))}

def _platform_failure_test(platform, **values):
    return analysistest.make(
        _failure_test_impl,
        attrs = {"message": attr.string(mandatory = True)},
        config_settings = _for_platform(platform, **values),
        expect_failure = True,
    )

windows_failure_test = _platform_failure_test("windows-x86_64")
installed_for_arm_failure_test = _platform_failure_test("linux-aarch64", torch = "installed")

def fails(name, macro, message, **kwargs):
    """Tests that analysing `macro(**kwargs)` fails with `message`."""
    macro(name = name, tags = ["manual"], **kwargs)
    failure_test(name = name + "_test", size = "small", target_under_test = name, message = message)
