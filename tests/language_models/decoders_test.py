import concurrent.futures
import copy

import pytest
import torch
import transformers

import fatwood
from tests.language_models import small

CALLS = (7, 1, 1, 3, 1, 12, 1)


def decoded(session, tokens, calls=CALLS):
    return torch.cat([session(part) for part in tokens.split(calls, 1)])


@torch.no_grad()
def at_once(model, tokens, calls=CALLS, **inputs):
    """Eager torch's logits, with no cache."""
    name = "decoder_input_ids" if inputs else "input_ids"
    logits = model(**{name: tokens}, **inputs, use_cache=False).logits
    return logits[0, torch.tensor(calls).cumsum(0) - 1].float()


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "model.fw"
    fatwood.export_decoder(small.causal(), 4096 // 2, portable=True).save(path)
    return fatwood.load(path)


@pytest.mark.parametrize("name", small.ARCHITECTURES)
def test_each_architecture_gives_eager_torchs_logits(name):
    model, tokens = small.causal(name), small.tokens(sum(CALLS))
    session = fatwood.export_decoder(model, max_length=40, portable=name != "qwen2").session()
    close(decoded(session, tokens), at_once(model, tokens))
    assert model.config._attn_implementation == "eager"
    ops = small.ops_run_by(lambda: session(tokens[:, :1]))
    assert "node fatwood::cached_attention" in ops
    assert "fatwood::cached_attention" not in ops


def test_torchs_ops_give_the_same():
    model, tokens = small.causal("gemma2"), small.tokens(sum(CALLS))
    program = fatwood.export_decoder(model, 40, passes=fatwood.Passes(direct_kernels=False))
    close(decoded(program, tokens), at_once(model, tokens))


@pytest.mark.parametrize(
    ("dtype", "options", "share"),
    [
        (torch.bfloat16, {}, 0.1),
        (torch.float32, {"precision": "bfloat16"}, 0.1),
        (torch.bfloat16, {"quantize": "int8"}, 0.1),
        (torch.float32, {"quantize": "int4"}, 0.5),
    ],
)
def test_narrow_weights(dtype, options, share):
    model, tokens = small.causal(initializer_range=0.05).to(dtype), small.tokens(sum(CALLS))
    program = fatwood.export_decoder(model, 40, portable=True, **options)
    expected = at_once(copy.deepcopy(model).float(), tokens)
    assert 0 < (decoded(program, tokens) - expected).norm() < share * expected.norm()
    assert ("aten::mm" in str(program)) == ("quantize" not in options)


def test_greedy_tokens_are_those_of_generate(llama):
    prompt, session = small.tokens(5), llama.session()
    expected = small.causal().generate(
        prompt, max_new_tokens=20, min_new_tokens=20, do_sample=False
    )
    found = [prompt]
    for _ in range(20):
        found.append(session(found[-1]).argmax(1, keepdim=True))
    assert torch.cat(found, 1).equal(expected)


def test_eight_sessions_on_eight_threads_give_what_each_gives_alone(llama):
    def run(seed):
        return decoded(llama.session(), small.tokens(100, seed), [20] + [1] * 80)

    alone = list(map(run, range(8)))
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        torch.testing.assert_close(list(threads.map(run, range(8))), alone, rtol=0, atol=0)


def test_a_session_is_copied_saved_and_reset(llama, tmp_path):
    session, (first, second) = llama.session(), small.tokens(12).split(6, 1)
    start = session(first)
    session.save(tmp_path / "session")
    twin, expected, loaded = session.copy(), session(second), llama.session()
    loaded(small.tokens(30, 1))
    loaded.load(tmp_path / "session")
    assert twin(second).equal(expected)
    assert loaded(second).equal(expected)
    session.reset()
    assert session(first).equal(start)
    assert (tmp_path / "session").stat().st_size < 6 * 4 * 32 * 4 + 2000  # Only the tokens held.


def test_a_session_of_another_model_is_refused(llama, tmp_path):
    other = fatwood.export_decoder(small.causal(seed=1), 2048, portable=True).session()
    other.save(tmp_path / "other")
    session, twin = llama.session(), llama.session()
    session(small.tokens(3)), twin(small.tokens(3))
    with pytest.raises(fatwood.FormatError, match="session of another program"):
        session.load(tmp_path / "other")
    assert session(small.tokens(1)).equal(twin(small.tokens(1)))


def test_the_file_holds_no_cache(llama, tmp_path):
    llama.save(tmp_path / "model.fw")
    weights = sum(weight.nbytes for weight in small.causal().parameters())
    assert (tmp_path / "model.fw").stat().st_size < weights + 100_000


def test_a_failed_call_leaves_the_session_as_it_was():
    model, tokens = small.causal("gpt2"), small.tokens(40)
    session = fatwood.export_decoder(model, 40).session()
    session(tokens[:, :38])
    with pytest.raises(ValueError, match=r"holds 38 tokens, and 3 more .* max_length of 40"):
        session(tokens[:, :3])
    with pytest.raises(IndexError):
        session(torch.tensor([[small.VOCABULARY]]))
    with pytest.raises(ValueError, match="tokens"):
        session(tokens[:, :0])
    close(session(tokens[:, 38:]), at_once(model, tokens, [40]))


def test_whisper_has_an_entry_point_for_its_encoder(tmp_path):
    torch.manual_seed(0)
    sizes = {
        f"{side}_{name}": 2
        for side in ("encoder", "decoder")
        for name in ("layers", "attention_heads")
    }
    config = transformers.WhisperConfig(
        d_model=32,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_mel_bins=8,
        max_source_positions=70,
        init_std=0.2,
        **sizes,
    )
    model, sounds = (
        transformers.WhisperForConditionalGeneration(config).eval(),
        torch.randn(2, 1, 8, 140),
    )
    fatwood.export_decoder(model, 40, encoder_input=sounds[0], portable=True).save(
        tmp_path / "m.fw"
    )
    session, tokens = fatwood.load(tmp_path / "m.fw").session(), small.tokens(sum(CALLS))
    with pytest.raises(ValueError, match="`encode` first"):
        session(tokens)
    for sound in sounds:
        assert session.entry("encode")(sound) is None
        close(decoded(session, tokens), at_once(model, tokens, input_features=sound))


@pytest.mark.parametrize("name", ["bloom", "mamba"])
def test_a_model_that_a_cache_would_change_is_refused(name):
    config = transformers.AutoConfig.for_model(
        name, vocab_size=50, hidden_size=16, num_hidden_layers=1
    )
    with pytest.raises(fatwood.CaptureError, match=r"fatwood\.export"):
        fatwood.export_decoder(transformers.AutoModelForCausalLM.from_config(config), 16)


def test_a_window_that_only_a_mask_applies_is_refused():
    model = small.causal("phimoe", sliding_window=8, num_local_experts=2)
    with pytest.raises(fatwood.CaptureError, match="max_length of at most 8"):
        fatwood.export_decoder(model, 40)


def test_wrong_arguments():
    model = small.causal("gpt2")
    with pytest.raises(TypeError, match="AutoModelForCausalLM"):
        fatwood.export_decoder(model.transformer, 8)
    for length, options, message in (
        (0, {}, "whole number"),
        (41, {}, "only 40 positions"),
        (8, {"quantize": "int2"}, "'int8', 'int4'"),
        (8, {"encoder_input": torch.ones(1)}, "encoder_input"),
    ):
        with pytest.raises(ValueError, match=message):
            fatwood.export_decoder(model, length, **options)
