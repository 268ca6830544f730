"""What a project's build would compile and link."""

import os
from dataclasses import dataclass, field


@dataclass
class Extension:
    """An extension, or a part of one, with absolute paths."""

    file: str = ""  # In the wheel.
    sources: list[str] = field(default_factory=list)
    cxx: list[str] = field(default_factory=list)
    nvcc: list[str] = field(default_factory=list)
    link: list[str] = field(default_factory=list)
    arch_list: str = ""  # TORCH_CUDA_ARCH_LIST, which setup.py may have set.
    device_link: bool = False
    libraries: list[str] = field(default_factory=list)
    library_dirs: list[str] = field(default_factory=list)
    include_dirs: list[str] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)  # Names of CMake's libraries that it links.
    is_from_cmake: bool = False
    cython: dict[str, str] = field(default_factory=dict)  # Directives, for its .pyx files.
    is_cxx: bool = False  # Whether those become C++.

    @property
    def module(self) -> str:
        folder, name = os.path.split(self.file)
        return os.path.join(folder, name.partition(".")[0]).replace("/", ".")
