"""The GPT-2 example, against `transformers`."""

import importlib
import json
import re
import shutil

import numpy as np
import pytest

import gputensor as gt

WORDS = [f"w{number}" for number in range(37)]
TOKENS = np.array([[3, 11, 3, 36, 0, 20], [7, 7, 30, 2, 11, 9]])  # with repeats, whose gradients must add up
PROMPT, POSITIONS = TOKENS[0, :5], 24


@pytest.fixture(scope="module")
def gpt2():
    pytest.importorskip("transformers")
    return importlib.import_module("examples.gpt2")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def reference(gpt2, torch):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": len(WORDS), "n_positions": POSITIONS, "n_embd": 12, "n_layer": 2, "n_head": 3}
    model = GPT2LMHeadModel(GPT2Config(**sizes, layer_norm_epsilon=0.01, bos_token_id=None, eos_token_id=None))
    # The usual initial values would hide faults: biases of 0, gains of 1, and attention that is nearly uniform.
    rng = np.random.default_rng(2)
    for name, parameter in model.named_parameters():
        spread = 0.2 if "bias" in name else 0.7
        parameter.data = torch.tensor(rng.normal(0, spread, parameter.shape), dtype=torch.float32)
    return model.eval()


@pytest.fixture(scope="module")
def folder(reference, tmp_path_factory):
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("gpt2")
    reference.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def by_their_names(weights):
    layers = {
        f"h.{number}.{name}": pair for number, each in enumerate(weights["blocks"]) for name, pair in each.items()
    }
    found = {"wte.weight": weights["tokens"], "wpe.weight": weights["positions"]}
    for name, (weight, bias) in {**layers, "ln_f": weights["ln_f"]}.items():
        found |= {f"{name}.weight": weight, f"{name}.bias": bias}
    return found


def their_generation(model, torch, prompt, count):
    return model.generate(torch.tensor(prompt)[None], max_new_tokens=count, do_sample=False)[0, len(prompt) :].tolist()


def test_logits_loss_and_gradients_match(gpt2, torch, reference, folder, device):
    config, weights = gpt2.load(folder)
    tokens = gt.asarray(TOKENS)
    expected = reference(torch.tensor(TOKENS), labels=torch.tensor(TOKENS))
    names, parameters = zip(*reference.transformer.named_parameters())

    logits = gpt2.logits(config, weights, tokens)
    assert (logits.device, logits.dtype) == (device, gt.float32)
    np.testing.assert_allclose(logits.numpy(), expected.logits.detach(), atol=1e-4)

    loss, gradients = gt.value_and_grad(gpt2.loss)(weights, config, tokens)
    assert float(loss) == pytest.approx(expected.loss.item(), rel=1e-5)
    gradients = by_their_names(gradients)
    assert set(gradients) == set(names)
    for name, slope in zip(names, torch.autograd.grad(expected.loss, parameters)):
        np.testing.assert_allclose(gradients[name].numpy(), slope, atol=1e-5, err_msg=name)


def test_cached_generation_matches_uncached_and_theirs(gpt2, torch, reference, folder, device):
    config, weights = gpt2.load(folder)
    prompt = gt.asarray(PROMPT)
    cached = gpt2.generate(config, weights, prompt, 10)
    assert len(set(cached.tolist())) > 3  # a model that repeats itself would test little
    uncached = gt.argmax(gpt2.logits(config, weights, gt.concat([prompt, cached[:-1]])), axis=-1)[len(prompt) - 1 :]
    assert cached.tolist() == uncached.tolist() == their_generation(reference, torch, PROMPT, 10)


def test_decoding_writes_one_position_of_the_cache_in_place(gpt2, folder, device):
    config, weights = gpt2.load(folder)
    tokens = gt.asarray(PROMPT)
    stepwise, at_once = (gpt2.empty_caches(config, weights, 14) for _ in range(2))
    views = [x[...] for x in gt.tree.leaves(stepwise)]
    gpt2.advance(config, weights, at_once, tokens, 0)
    for position in range(len(tokens)):
        gpt2.decode(config, weights, stepwise, tokens[position : position + 1], gt.asarray(position))
    for view, expected in zip(views, gt.tree.leaves(at_once), strict=True):
        np.testing.assert_allclose(view.numpy(), expected.numpy(), atol=1e-4)
        assert view.numpy().any(axis=(0, 2)).tolist() == [True] * 5 + [False] * 9


def test_a_warm_token_is_one_graph_launch_with_the_eager_choice(gpt2, folder, simulator, monkeypatch):
    config, weights = gpt2.load(folder)
    prompt, tokens = gt.asarray(PROMPT), []

    def counted(*arguments, decode=gpt2.decode):
        with simulator.count() as counts:
            chosen = decode(*arguments)
        tokens.append((counts.graph_launches, counts.direct_launches, counts.syncs, counts.d2d_bytes))
        return chosen

    monkeypatch.setattr(gpt2, "decode", counted)
    compiled = gpt2.generate(config, weights, prompt, 10).tolist()
    assert tokens[1:] == [(1, 0, 0, 0)] * 8
    monkeypatch.setattr(gpt2, "decode", gpt2.advance)
    assert compiled == gpt2.generate(config, weights, prompt, 10).tolist()


def test_one_trace_serves_every_token_of_texts_of_one_length(gpt2, folder, programs):
    config, weights = gpt2.load(folder)
    gpt2.generate(config, weights, gt.asarray(PROMPT), 10)
    programs.clear()
    gpt2.generate(config, weights, gt.asarray(PROMPT[:3]), 12)
    assert len(programs) <= 1  # for the prompt, unless another test has had one as long


def test_compiled_fine_tuning_follows_pytorchs_adam(gpt2, torch, reference, folder, device):
    config, weights = gpt2.load(folder)
    step = gpt2.trainer(config, weights, 0.01)
    losses = [float(step(gt.asarray(TOKENS))) for _ in range(3)]

    model, tokens, expected = type(reference).from_pretrained(folder), torch.tensor(TOKENS), []
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        optimiser.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        expected.append(loss.item())
    assert losses[0] > losses[1] > losses[2]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)


def test_generates_up_to_the_last_position(gpt2, folder):
    config, weights = gpt2.load(folder)
    prompt = gt.arange(POSITIONS)
    assert gpt2.generate(config, weights, prompt, 1).shape == (1,)
    with pytest.raises(ValueError, match="attend to 24 tokens, and 25 are needed"):
        gpt2.generate(config, weights, prompt, 2)


def test_loads_a_model_that_was_saved_without_its_head(gpt2, reference, folder, tmp_path):
    reference.transformer.save_pretrained(tmp_path)
    gt.tree.map(np.testing.assert_array_equal, gpt2.load(tmp_path)[1], gpt2.load(folder)[1])


def test_a_variant_with_other_arithmetic_is_refused(gpt2, folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    settings = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**settings, "activation_function": "relu"}))
    with pytest.raises(ValueError, match="activation_function='relu'"):
        gpt2.load(tmp_path)


def test_the_command_generates_and_lowers_the_loss(gpt2, torch, reference, folder, capsys):
    prompt = " ".join(WORDS[token] for token in PROMPT)
    arguments = ["--model", str(folder), "--prompt", prompt, "--text", prompt, "--tokens", "10", "--steps", "1"]
    assert gpt2.main(arguments) == 0
    output = capsys.readouterr().out
    expected = [*PROMPT, *their_generation(reference, torch, PROMPT, 10)]
    assert output.splitlines()[1].split() == [WORDS[token] for token in expected]
    before, after = map(float, re.findall(r"Loss.*: ([\d.]+)", output))
    assert after < before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--prompt", ""], "needs a prompt"),
        (["--tokens", "0"], "at least 1"),
        (["--tokens", "99"], "can attend to 24"),
        (["--text", "w1"], "from 2 to 24 tokens"),
        (["--steps", "-1"], "at least 0"),
        (["--device", "tpu"], "unknown"),
    ],
)
def test_bad_options_are_explained(gpt2, folder, arguments, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        gpt2.main(["--model", str(folder), "--text", "w1 w2", *arguments])
    assert cause in capsys.readouterr().err


@pytest.mark.exhaustive
def test_the_published_weights(gpt2, torch, device):
    from transformers import GPT2LMHeadModel

    folder = gpt2.locate("distilbert/distilgpt2")
    config, weights = gpt2.load(folder)
    model = GPT2LMHeadModel.from_pretrained(folder)
    text = gpt2.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(gpt2.TEXT).ids
    tokens = gt.asarray(text)

    expected = model(torch.tensor([text])).logits[0].detach()
    np.testing.assert_allclose(gpt2.logits(config, weights, tokens).numpy(), expected, rtol=0, atol=1e-3)
    assert gpt2.generate(config, weights, tokens[:4], 20).tolist() == their_generation(model, torch, text[:4], 20)
    before = float(gpt2.trainer(config, weights, 1e-4)(tokens))
    assert float(gpt2.loss(weights, config, tokens)) < before - 0.5
