"""The places that torch can come from."""

def torch_lock(file, cuda_file = None, python_version = ""):
    """A torch that Fatwood downloads by a lock.

    Args:
      file: The label of a `.json` lock, or of a requirements file with hashes.
      cuda_file: Another such label, used in place of `file` when CUDA is on.
      python_version: Such as "3.12". A requirements file needs it.

    Returns:
      A value for the `torch` of `fatwood_repositories`.
    """
    locks = {}
    for suffix, label in {"": file, ".cuda": cuda_file}.items():
        if not label:
            continue
        is_own_format = str(label).lower().endswith(".json")
        if not is_own_format and not python_version:
            fail("fatwood: %s is a requirements file, which does not say what Python it is for. Set python_version." % label)
        locks[suffix] = {"lock": label, "python_version": "" if is_own_format else python_version}
    return struct(locks = locks, existing = None)

def torch_installed(python = "python3", cuda_home = ""):
    """The torch that is installed in an interpreter of this machine.

    Args:
      python: A program on `PATH`, an absolute path, or a path from the workspace's root.
      cuda_home: The absolute path of a CUDA toolkit, for a torch that has none in wheels.

    Returns:
      A value for the `torch` of `fatwood_repositories`.
    """
    if cuda_home and not cuda_home.startswith("/"):
        fail("fatwood: cuda_home is %r. Give an absolute path." % cuda_home)
    return struct(locks = {}, existing = {"cuda_home": cuda_home, "python": python})

def torch_pip(torch, python_version):
    return struct(locks = {}, existing = {"hub": torch, "python_version": python_version})
