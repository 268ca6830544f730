import collections

import pytest
import tokenizers
import torch

import fatwood
from fatwood._cli.main import main
from fatwood._decoding import sampling
from tests.language_models import small


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("generate"), small.causal()
    fatwood.export_decoder(model, 12).save(folder / "model.fw")
    words = {f"w{number}": number for number in range(small.VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    text = tokenizer.to_str(pretty=True).replace("\n", "\r\n")
    (folder / "tokenizer.json").write_text(text, "utf-8-sig")
    return folder


@pytest.fixture
def generate(folder, capsys):
    def run(*options, prompt="w5 w9", code=0):
        assert main(["generate", str(folder / "model.fw"), "--prompt", prompt, *options]) == code
        return capsys.readouterr()[code]

    return run


def test_it_prints_the_likeliest_tokens_until_the_session_is_full(generate):
    prompt = torch.tensor([[5, 9]])
    expected = small.causal().generate(prompt, max_new_tokens=11, do_sample=False)[0, 2:]
    words = [f"w{number}" for number in expected.tolist()]
    assert generate().split() == words
    assert generate("--max-tokens", "3").split() == words[:3]


def test_a_seed_repeats_a_text(generate):
    first, again, other = (generate("--temperature", "2", "--seed", seed) for seed in "112")
    assert first == again != other


def test_wrong_options(generate):
    assert "top-p" in generate("--top-p", "0", code=1)
    assert "takes 1 to 12" in generate(prompt="w1 " * 13, code=1)
    assert "takes 1 to 12" in generate(prompt="", code=1)
    assert "--tokenizer" in generate("--tokenizer", __file__, code=1)


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [(1, 1, [0.1, 0.5, 0.1, 0.3]), (1, 0.7, [0, 0.625, 0, 0.375]), (0.5, 0.1, [0, 1, 0, 0])],
)
def test_draws_follow_the_chances(temperature, top_p, expected):
    logits, draws = torch.tensor([0.1, 0.5, 0.1, 0.3]).log(), torch.Generator().manual_seed(0)
    counts = collections.Counter(
        sampling.choose(logits, temperature, top_p, draws) for _ in range(2000)
    )
    assert [counts[token] / 2000 for token in range(4)] == pytest.approx(expected, abs=0.04)
    assert all(expected[token] for token in counts)
