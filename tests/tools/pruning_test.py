"""What nvcc's device passes are spared of torch's headers."""

import random

import pytest

from tools.cuda.pruning import prune

TORCH = '# 1 "inc/torch/c10/a.h" 1 3\n'


def pruned(text, marker=TORCH):
    result = prune(marker + text, "inc/torch")
    assert result.count("\n") == (marker + text).count("\n")
    return " ".join(result.removeprefix(marker).split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("inline int f(int a = g()) {\n return '}' + \"{\"[0];\n}", "inline int f(int a = g()) ;"),
        (
            "namespace a { inline void f(T t = {}) noexcept { { } } }",
            "namespace a { inline void f(T t = {}) noexcept ; }",
        ),
        (
            "struct A : B { public: int f() const & { return 1; } };",
            "struct A : B { public: int f() const & ; };",
        ),
        ("struct A { A(int a) : x{a}, y(a) { f(); } int x; };", "struct A { A(int a) ; int x; };"),
        (
            "struct A { bool operator()(int) const { f(); } ~A() { g(); } };",
            "struct A { bool operator()(int) const ; ~A() ; };",
        ),
        ("inline T A::f() const {\n#pragma unroll\n g(); }\nint x;", "int x;"),
        (
            "template <> inline int A::to<int>() && { f(); }",
            "template <> inline int A::to<int>() && ;",
        ),
    ],
)
def test_a_host_function_loses_its_body(text, expected):
    assert pruned(text) == expected


KEPT = [
    "template <class T> void f(T t) { t(); }",
    "template <class T> struct A { void f() { g(); } };",
    "constexpr int f() { return 1; }",
    "inline auto f() { return 1; }",
    "inline __attribute__((host)) __attribute__((device)) int f() { return 1; }",
    "struct A { friend bool operator==(A, A) { return true; } };",
    "enum class E : int { a, b };",
    "const int table[] = {f(1), 2};",
    "static T value = [](int) { return 1; }(2);",
]


@pytest.mark.parametrize("seed", range(20))
def test_all_else_stays_among_functions_that_do_not(seed):
    chance = random.Random(seed)
    pairs = [(text, text) for text in KEPT] + [
        ("inline void h() {\n i();\n}", "inline void h() ;")
    ] * 4
    chance.shuffle(pairs)
    texts, expected = zip(*pairs, strict=True)
    assert pruned("\n".join(texts)) == " ".join(expected)


@pytest.mark.parametrize("name", ["mine.h", "inc/torch/a.cuh", "inc/torch/ATen/native/cuda/a.h"])
def test_files_that_may_launch_kernels_stay(name):
    assert pruned("inline void f() { g(); }", f'# 1 "{name}"\n') == "inline void f() { g(); }"
