"""Runs a package's tests again on each older torch."""

load("//rules:repositories/declare.bzl", "TORCH_VERSIONS")

_FLAG = "//config:torch"

_to_torch = transition(implementation = lambda _, attr: {_FLAG: attr.torch}, inputs = [], outputs = [_FLAG])

def _on_torch_test_impl(ctx):
    (test,) = ctx.attr.test
    executable = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = executable, target_file = test[DefaultInfo].files_to_run.executable, is_executable = True)
    return [
        DefaultInfo(executable = executable, runfiles = test[DefaultInfo].default_runfiles),
        test[RunEnvironmentInfo],
    ]

_on_torch_test = rule(
    implementation = _on_torch_test_impl,
    attrs = {
        "test": attr.label(mandatory = True, cfg = _to_torch),
        "torch": attr.string(mandatory = True),
    },
    test = True,
)

def tests_on_each_torch(name):
    """Defines a manual suite `<name>_<version>` for each locked torch. Call it last in a package.

    Args:
      name: Prefixes the suites, which hold the package's tests that are not manual.
    """
    tests = [rule for rule in native.existing_rules().values() if rule["kind"].endswith("_test") and "manual" not in rule["tags"]]
    for version in TORCH_VERSIONS:
        members = [test["name"] for test in tests]
        if version != TORCH_VERSIONS[0]:  # A transition to the default would compile it again.
            members = ["%s_on_%s" % (member, version) for member in members]
            for member, test in zip(members, tests):
                _on_torch_test(
                    name = member,
                    size = test["size"],
                    args = test["args"],
                    tags = list(test["tags"]) + ["manual"],
                    test = test["name"],
                    torch = version,
                )
        native.test_suite(
            name = "%s_%s" % (name, version),
            tags = ["manual"],
            tests = members,
            visibility = ["//tests:__pkg__"],
        )
