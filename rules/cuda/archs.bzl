"""Parses lists of CUDA architectures, as torch, CMake or rules_cuda spell them."""

# As in torch.utils.cpp_extension.
_NAMES = {
    "ada": "8.9+PTX",
    "ampere": "8.0;8.6+PTX",
    "ampere+tegra": "8.7",
    "blackwell": "10.0;10.3;12.0;12.1+PTX",
    "blackwell+tegra": "11.0",
    "hopper": "9.0+PTX",
    "maxwell": "5.0;5.2+PTX",
    "maxwell+tegra": "5.3",
    "pascal": "6.0;6.1+PTX",
    "rubin": "10.7+PTX",
    "turing": "7.5+PTX",
    "volta": "7.0+PTX",
    "volta+tegra": "7.2",
}

def _words(text):
    text = text.lower()
    for separator in (";", ",", ":", "\t", "\r", "\n"):
        text = text.replace(separator, ": " if separator == ":" else " ")
    text = " ".join([word for word in text.split(" ") if word])
    return [word for word in text.replace(" +", "+").replace("+ ", "+").replace(" :", ":").split(" ") if word]

def _parse_word(word):
    """Returns (name, has machine code, has PTX)."""
    if word.startswith(("sm_", "compute_")):
        return word.partition("_")[2], word.startswith("sm_"), word.startswith("compute_")
    if "." in word:
        major, _, minor = word.removesuffix("+ptx").partition(".")
        return major + minor if len(minor.rstrip("af")) == 1 else word, True, word.endswith("+ptx")

    # In CMake, a bare number means both.
    return word.removesuffix("-real").removesuffix("-virtual"), not word.endswith("-virtual"), not word.endswith("-real")

def _dotted(number):
    return "%d.%d" % (number // 10, number % 10)

def _names(supported):
    """The names, each with those of its GPUs that the toolkit has. CUDA 12.8 lacks two Blackwells."""
    known = [_dotted(number) for number in supported]
    names = {}
    for name, text in _NAMES.items():
        kept = [word for word in text.removesuffix("+PTX").split(";") if word in known]
        if kept:
            names[name] = ";".join(kept) + ("+PTX" if text.endswith("+PTX") else "")
    return names

def parse_archs(text, supported, keywords = {}):
    """Parses a list of architectures.

    Args:
      text: Such as `8.0;9.0+PTX`, `80-real,90` or `sm_80;compute_90:sm_90`.
      supported: The numbers that the toolkit accepts, in order, such as [75, 80].
      keywords: Further words, and the lists that they stand for.

    Returns:
      A struct of `archs` and `error`, which is None or a message. Each architecture, oldest
      first, is a struct of `name` (90a), `number` (90), and the bools `sass` and `ptx`.
    """
    majors = [number for number in supported if number % 10 == 0 or number == supported[0]]
    keywords = keywords | {
        "all": ";".join([_dotted(number) for number in supported]) + "+PTX",
        "all-major": ";".join([_dotted(number) for number in majors]) + "+PTX",
    }
    names = _names(supported)

    # Suffix: the oldest architecture that takes it. `f` came with 10.3, in CUDA 12.9.
    suffixes = {"": 0, "a": 90} | ({"f": 100} if 103 in supported else {})
    valid = "Valid: %s, each with an optional +PTX and, from 9.0, the suffix a%s; %s." % (
        " ".join([_dotted(number) for number in supported]),
        " (from 10.0, also f)" if "f" in suffixes else "",
        ", ".join([name.title() for name in names] + sorted(keywords)),
    )

    found = {}
    words = [part for word in _words(text) for part in _words((names | keywords).get(word, word))]
    for index, word in enumerate(words):
        # rules_cuda's `compute_80:sm_86` names the code to embed after the colon.
        prefix = word.startswith("compute_") and word.endswith(":") and index + 1 < len(words)
        name, sass, ptx = _parse_word(word.removesuffix(":") if prefix else word)
        digits = name[:-1] if name.endswith(("a", "f")) else name
        number = int(digits) if digits.isdigit() and not digits.startswith("0") else 0
        suffix = name[len(digits):]
        if number not in supported or suffix not in suffixes or number < suffixes[suffix]:
            return struct(archs = [], error = "%r is no architecture of this CUDA toolkit. %s" % (word, valid))
        if not prefix:
            before = found.get((number, name), (False, False))
            found[(number, name)] = (before[0] or sass, before[1] or ptx)
    return struct(
        archs = [struct(name = name, number = number, sass = sass, ptx = ptx) for (number, name), (sass, ptx) in sorted(found.items())],
        error = None if found else "no architecture is listed. " + valid,
    )

def arch_list_macro(archs):
    """The value of `__CUDA_ARCH_LIST__`, which CUB and Thrust put into their symbols' names."""
    return ",".join({"%d0" % arch.number: None for arch in archs})
