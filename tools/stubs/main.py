"""Writes the stubs of a module: main.py MODULE FOLDER."""

import sys

import pybind11_stubgen

if __name__ == "__main__":
    module, folder = sys.argv[1:]
    pybind11_stubgen.main([module, f"--output-dir={folder}"])
