"""Lets a matrix of wheels choose the Python that extensions are compiled against.

torch's headers and libraries are the same for every Python, so only Python's own headers and the
extensions' file names follow the private flag `//rules:matrix_python`. Whether a file reads those
headers is known only once it is compiled. So it is first compiled for torch's own Python, and the
action for another takes that result unless it did.
"""

load(":platforms.bzl", "PLATFORMS")

PYTHON_VERSIONS = ["3.10", "3.11", "3.12", "3.13"]

MATRIX_PYTHON = str(Label("//rules:matrix_python"))

# The flag's value in a matrix that names no Python. Outside any, it is empty.
OWN = "own"

def _to_own_python_impl(_settings, _attr):
    return {MATRIX_PYTHON: ""}

to_own_python = transition(implementation = _to_own_python_impl, inputs = [], outputs = [MATRIX_PYTHON])

def in_a_matrix(label):
    """The value for an attribute with `to_own_python`."""
    return select({Label("//rules:outside_a_matrix"): None, "//conditions:default": label})

def python_repositories():
    """For each platform and version: its name in `@fatwood_platforms`, the platform and the version."""
    return [("%s/python%s" % (platform, version), platform, version) for platform, row in PLATFORMS.items() if "markers" in row for version in PYTHON_VERSIONS]

def define_python_choices(name):
    """Defines `name` and `name_stand_in`, which follow the flag.

    Args:
      name: The target with `PythonInfo`.
    """
    native.config_setting(name = "outside_a_matrix", flag_values = {MATRIX_PYTHON: ""})
    for choice, platform, version in python_repositories():
        native.config_setting(name = choice, constraint_values = PLATFORMS[platform]["constraints"], flag_values = {MATRIX_PYTHON: version})
    for alias, target, own in [(name, "distribution", "python"), (name + "_stand_in", "api", "python_api")]:
        choices = {choice: "@fatwood_platforms//:%s/%s" % (choice, target) for choice, _, _ in python_repositories()}
        native.alias(name = alias, actual = select(choices | {"//conditions:default": "@fatwood_torch//:" + own}))
