"""Decides where each source goes, and which switches it needs."""

load("@bazel_skylib//lib:sets.bzl", "sets")
load(":compile/objects.bzl", "HEADER_SUFFIXES")

_CONFLICTS = [("cpu_srcs", "cuda_srcs"), ("cpu_srcs", "nccl_srcs"), ("training_srcs", "interop_srcs")]

def is_header(label):
    return label.name.endswith(HEADER_SUFFIXES)

def group(srcs, device = "cpu", training = "off"):
    """Sources that are built when the variant has at least that device and that much training."""
    return struct(srcs = srcs, device = device, training = training)

# buildifier: disable=unnamed-macro
def names_of(files):
    """Lists a set of labels for a message."""
    here = native.package_relative_label(":x")
    return ", ".join(sorted([
        label.name if (label.workspace_name, label.package) == (here.workspace_name, here.package) else str(label)
        for label in sets.to_list(files)
    ]))

def split_sources(owner, **lists):
    """Computes the source sets.

    Args:
      owner: The user's target, for messages.
      **lists: `srcs` and the other lists of `add_torch_libs`.

    Returns:
      A struct. `cpu`, `cuda` and `rest` are lists of groups, each with all the private headers.
      `in_libraries` is the set of the first two's sources, and `errors` are messages.
    """
    for attribute, value in lists.items():
        if type(value) not in ("list", "tuple"):
            fail(("%s: %s must be a list, not a %s, because the sets are computed while the package " +
                  "loads. Use the lists for each switch, or the macro's parts.") % (owner, attribute, type(value)))
    labels = {attribute: [native.package_relative_label(src) for src in value] for attribute, value in lists.items()}
    headers = sets.make([label for value in labels.values() for label in value if is_header(label)])
    given = {attribute: sets.difference(sets.make(value), headers) for attribute, value in labels.items()}

    errors = []
    for first, second in _CONFLICTS:
        both = sets.intersection(given[first], given[second])
        if sets.length(both):
            errors.append("%s: %s and %s both have %s. Keep each file in one of them." % (owner, first, second, names_of(both)))

    def by_training(files, device):
        gated = sets.union(given["training_srcs"], given["interop_srcs"])
        levels = {
            "off": sets.difference(files, gated),
            "apis": sets.intersection(files, given["training_srcs"]),
            "full": sets.intersection(files, given["interop_srcs"]),
        }
        return [group(sets.to_list(srcs) + sets.to_list(headers), device, level) for level, srcs in levels.items() if sets.length(srcs)]

    in_libraries = sets.union(given["cpu_srcs"], given["cuda_srcs"], given["nccl_srcs"])
    rest = sets.difference(sets.union(*given.values()), in_libraries)
    return struct(
        cpu = by_training(given["cpu_srcs"], "cpu"),
        cuda = by_training(sets.difference(given["cuda_srcs"], given["nccl_srcs"]), "cuda") + by_training(given["nccl_srcs"], "nccl"),
        rest = by_training(rest, "cpu"),
        in_libraries = in_libraries,
        errors = errors,
    )
