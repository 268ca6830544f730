"""Requirements files, as pip-compile and uv write them and as editors save them."""

import random
import re
from pathlib import Path

import pytest

from tools.errors import UserError
from tools.fetch import requirements
from tools.fetch.lockfile import MAX_BYTES, Package

SAMPLE = Path(__file__).with_name("data") / "requirements.txt"
HASH = f" --hash=sha256:{'a' * 64}"
EXPECTED = {
    "cuda-toolkit": Package("cuda-toolkit", "13.0.3.0", "b" * 64),
    "numpy": Package("numpy", "2.4.6", f"{'d' * 64} {'e' * 64}"),
    "torch": Package("torch", "2.13.0+cpu", "f" * 64),
}
HABITS = [
    lambda text: text.replace("cuda-toolkit", "CUDA_Toolkit").replace("numpy", "NumPy"),
    lambda text: re.sub(r"(?<=\w)==(?=\d)", " == ", text),
    lambda text: re.sub("[a-f]{64}", lambda match: match[0].upper(), text),
    lambda text: text.replace("\\\n", "\\  \n"),
    lambda text: text.replace("    ", "\t"),
    lambda text: text.replace("--hash=", "--hash "),
    lambda text: text.rstrip() + "  # café",
    lambda text: "\n\n" + text,
]


def test_markers_follow_the_python():
    assert requirements.pins(SAMPLE, "3.11.9") == EXPECTED
    assert requirements.pins(SAMPLE, "3.10.4")["numpy"].version == "2.2.6"


@pytest.mark.parametrize("seed", range(40))
def test_any_way_of_saving_it_gives_the_same_pins(tmp_path, seed):
    chance, text = random.Random(seed), SAMPLE.read_text()
    for habit in chance.sample(HABITS, 4):
        text = habit(text)
    text = text.replace("\n", chance.choice(["\n", "\r\n", "\r"]))
    path = tmp_path / "saved.txt"
    path.write_bytes(text.encode(chance.choice(["utf-8", "utf-8-sig", "cp1252"])))
    assert requirements.pins(path, "3.11.9") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named_and_never_misread(tmp_path, encoding):
    (tmp_path / "wide.txt").write_text(SAMPLE.read_text(), encoding)
    with pytest.raises(UserError, match=r"wide.txt:\d: this is not UTF-8. Save"):
        list(requirements.lines(tmp_path / "wide.txt"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\ntorch>=2" + HASH, r"bad.txt:3: torch is not pinned"),
        ("torch==2.*" + HASH, "is not pinned"),
        ("torch==2.14.1", "has no SHA-256 sum.*--generate-hashes"),
        ("-e ./local", "is no pinned package"),
        (f"a==1{HASH}\nA==2{HASH}", "pinned to both 1 and 2"),
        ("a==1 ; " + "(" * 5000 + HASH, "is no pinned package"),
        ("#" * (MAX_BYTES + 1), "larger than 4 MiB"),
    ],
    ids=range(7),
)
def test_bad_input(tmp_path, text, message):
    (tmp_path / "bad.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        requirements.pins(tmp_path / "bad.txt", "3.11.9")
