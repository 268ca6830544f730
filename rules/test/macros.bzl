"""Test macros for pytest and for C++."""

load("@rules_python//python:py_binary.bzl", "py_binary")
load(":daily/debugger.bzl", "starter")
load(":link/rules.bzl", "torch_program")
load(":macros/source_sets.bzl", "group")
load(":macros/sources.bzl", "TORCH", "define_headers", "define_objects", "helper_attrs", "owner_label")
load(":test/variant_test.bzl", "variant_test")
load(":variants/variant.bzl", "check_variant")

_PYTEST_MAIN = Label("//tools:testing/pytest_main.py")

def _define_tests(name, variants, **kwargs):
    if not variants:
        variant_test(name = name, **kwargs)
        return
    names = {}
    for variant in variants:
        check_variant(owner_label(name), variant)
        names["%s_%s" % (name, variant.replace("+", "_"))] = variant
    for test, variant in names.items():
        variant_test(name = test, variant = variant, **kwargs)
    native.test_suite(
        name = name,
        tests = names.keys(),
        tags = [tag for tag in kwargs.get("tags", []) if tag == "manual"],
        visibility = kwargs.get("visibility"),
    )

def torch_py_test(name, srcs, *, deps = [], imports = [], variants = [], **kwargs):
    """Runs pytest on `srcs`, with the locked torch.

    `--test_filter` takes a `-k` expression or a node id, `--test_arg` takes pytest's options, and
    sharding and Bazel's XML work. Collecting no test fails. Tests marked `gpu` are skipped, with
    that reason, on a machine without one.

    Args:
      name: The test's name, or with `variants` that of a suite of `<name>_<variant>`.
      srcs: The test files, and any `conftest.py`.
      deps: Any targets with `PyInfo`.
      imports: As in `py_library`.
      variants: Configs joined by `+`, such as `["cpu", "nccl+inference", "cuda_clang"]`. The
        test runs once in each. What a variant leaves open follows the command line.
      **kwargs: Attributes that all tests have, with `data`, `env` and `env_inherit`.
    """
    program = "_%s.pytest" % name
    py_binary(
        name = program,
        srcs = srcs + [_PYTEST_MAIN],
        main = _PYTEST_MAIN,
        imports = imports,
        legacy_create_init = False,
        deps = deps + [Label("//rules:pytest")],
        **helper_attrs(kwargs | {"testonly": True})
    )
    _define_tests(name, variants, program = program, starter = starter(), test_files = srcs, **kwargs)

def torch_cc_test(
        name,
        srcs,
        *,
        deps = [],
        includes = [],
        local_defines = [],
        copts = [],
        linkopts = [],
        pch = "torch",
        lean_headers = True,
        variants = [],
        requires_gpu = False,
        **kwargs):
    """A C++ program that uses torch, run as a test. Bring any framework in `deps`, or a `main`.

    Args:
      name: As in `torch_py_test`.
      srcs: C and C++ sources, and headers.
      deps: As in `torch_cpu_library`.
      includes: As in `torch_cpu_library`.
      local_defines: As in `torch_cpu_library`.
      copts: As in `torch_cpu_library`.
      linkopts: As in `torch_cpu_library`.
      pch: As in `torch_cpu_library`.
      lean_headers: As in `torch_cpu_library`.
      variants: As in `torch_py_test`.
      requires_gpu: Whether to report the test as skipped on a machine without a GPU.
      **kwargs: As in `torch_py_test`.
    """
    common = kwargs | {"testonly": True}
    deps = define_headers(name, [], includes, [], common) + deps
    program = "_%s.program" % name
    torch_program(
        name = program,
        objects = define_objects(name, [group(srcs)], deps, common, copts = copts, local_defines = local_defines, pch = pch, lean_headers = lean_headers),
        deps = deps + [TORCH],
        linkopts = linkopts,
        **helper_attrs(common)
    )
    _define_tests(name, variants, program = program, requires_gpu = requires_gpu, **kwargs)

def torch_opcheck_test(name, extensions, samples, *, skip = [], checks = [], deps = [], data = [], env = {}, **kwargs):
    """Runs `torch.library.opcheck` on every operator that `extensions` register.

    An operator with no sample fails, so a new one cannot go unchecked.

    Args:
      name: As in `torch_py_test`.
      extensions: Extension targets.
      samples: A Python file with a function `samples(device)`, which yields `(operator, args)` or
        `(operator, args, kwargs)`. It imports whatever registers fake kernels and gradients.
      skip: Operators to leave out, such as `"ops::version"`.
      checks: Some of opcheck's `test_utils`, such as `["test_schema"]`. By default all.
      deps: What `samples` imports.
      data: Files needed at run time.
      env: Variables for the test.
      **kwargs: As in `torch_py_test`, with `variants`.
    """
    torch_py_test(
        name = name,
        srcs = [Label("//tools:testing/check_operators.py")],
        data = data + extensions + [samples],
        env = env | {
            "FATWOOD_OPCHECK": json.encode({"checks": checks, "skip": skip}),
            "FATWOOD_OPCHECK_EXTENSIONS": ":".join(["$(rootpath %s)" % each for each in extensions]),
            "FATWOOD_OPCHECK_SAMPLES": "$(rootpath %s)" % samples,
        },
        deps = depset(deps + extensions).to_list(),
        **kwargs
    )
