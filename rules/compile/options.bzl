"""Checks and sorts the compiler options that users give."""

_STANDARDS = {"0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26, "98": 0}
_ABI = "_GLIBCXX_USE_CXX11_ABI"
_TAKES_OPERAND = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")

# Options that cannot change a precompiled header. OpenMP is decided file by file.
_IRRELEVANT = _TAKES_OPERAND + ("-W", "-w", "-g", "-pedantic", "-fdiagnostics", "-fopenmp")

# Defines that are meant for torch's headers or the system's, and so get a precompiled header of
# their own. Any other is checked against the headers when a file is compiled.
_FOR_HEADERS = ("_", "AT_", "C10_", "CAFFE2_", "CCCL_", "CUB_", "FMT_", "NDEBUG", "PYBIND11_", "THRUST_", "TORCH_", "USE_C10D", "USE_DISTRIBUTED")
_NOT_FOR_HEADERS = ("TORCH_EXTENSION_NAME", "TORCH_API_INCLUDE_EXTENSION_H")

def join_operands(options):
    """Spells `-D X` as `-DX`, and so on, so that each item is a whole option.

    Args:
      options: A list of arguments.

    Returns:
      A list of options.
    """
    joined = []
    for option in options:
        if joined and joined[-1] in _TAKES_OPERAND:
            joined[-1] += option
        else:
            joined.append(option)
    return joined

def standard_of(option):
    """Returns the year of `-std=c++NN`, or None for another option.

    Args:
      option: One option.

    Returns:
      An int such as 20, or None.
    """
    if not option.lstrip("-").startswith(("std=c++", "std=gnu++")):
        return None
    year = option.partition("++")[2]
    return _STANDARDS.get(year, int(year) if year.isdigit() else None)

def check_options(label, attribute, options, torch, check_standard = True):
    """Fails if `options` contradict how the locked torch was built.

    Args:
      label: The target, for the message.
      attribute: Where the options came from, for the message.
      options: A list of arguments.
      torch: A `TorchInfo`.
      check_standard: Whether a C++ standard that is too old is an error.
    """
    abi = "1" if torch.cxx11_abi else "0"
    for option in join_operands(options):
        name, _, value = option[2:].partition("=")
        if option.startswith("-D") and name == _ABI and (value or "1") != abi:
            fail("%s: %s has %s, but torch %s was built with %s=%s. Remove the option." %
                 (label, attribute, option, torch.version, _ABI, abi))
        year = standard_of(option)
        if check_standard and year != None and year < torch.cxx_standard:
            fail("%s: %s has %s, but torch %s needs C++%d or later. Remove the option." %
                 (label, attribute, option, torch.version, torch.cxx_standard))

def pch_options(options):
    """Returns the options that a precompiled header has to be built with.

    Args:
      options: A list of arguments.

    Returns:
      A list of options.
    """
    return [
        option
        for option in join_operands(options)
        if "$" not in option and (not option.startswith(_IRRELEVANT) or _is_for_headers(option))
    ]

def _is_for_headers(option):
    name = option[2:]
    return option.startswith(("-D", "-U")) and name.startswith(_FOR_HEADERS) and not name.startswith(_NOT_FOR_HEADERS)

def uses_stable_abi(options):
    """Whether `options` forbid the headers that are precompiled."""
    return any([option.startswith(("-DTORCH_TARGET_VERSION", "-DTORCH_STABLE_ONLY")) for option in join_operands(options)])

def expand(ctx, attribute, targets = []):
    """A list attribute with `$(location)`, Make variables and `$$` expanded, as in `cc_library`."""
    return [
        ctx.expand_make_variables(attribute, ctx.expand_location(option, targets), {}) if "$" in option else option
        for option in getattr(ctx.attr, attribute)
    ]
