"""Makes Windows' DLLs fit to ship."""

import os
import re
import subprocess
from pathlib import Path

from tools.errors import UserError
from tools.package.contents import Contents
from tools.package.spec import Spec

# The kernel's and the C library's, which every Windows from 10 on has.
_SYSTEM = re.compile(r"(?:advapi32|kernel32|ucrtbase|api-ms-win-[\w-]+)\.dll", re.IGNORECASE)


def add(spec: Spec, contents: Contents, sources: list[str]) -> Contents:
    """Puts them in bin/, stripped. Returns copies with their symbols, for a debugger."""
    symbols, scratch = Contents(spec.label), Path(spec.sizes + ".tmp")
    own = {os.path.basename(source).lower() for source in sources}
    for source in sources:
        listing = subprocess.check_output([spec.objdump, "-p", source], text=True)
        for name in re.findall(r"DLL Name: (\S+)", listing):
            if spec.manylinux and name.lower() not in own and not _SYSTEM.fullmatch(name):
                raise UserError(
                    f"{spec.label}: {source} needs {name}, which is neither built here nor part of "
                    "every Windows. List it in libraries, or set manylinux = False."
                )
        # It would otherwise write the time into the header.
        env = {**os.environ, "SOURCE_DATE_EPOCH": "0"}
        subprocess.check_call([spec.objcopy, "--strip-all", source, scratch], env=env)
        place = f"bin/{os.path.basename(source)}"
        contents.write(place, scratch.read_bytes(), source, executable=True)
        symbols.copy(place, source)
        scratch.unlink()
    return symbols
