"""`record --endpoint` and `replay --endpoint` against real `vllm serve` and `llama-server`, on the CPU."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

pytestmark = pytest.mark.slow

VLLM_ON_A_CPU = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


@contextlib.contextmanager
def serving(project, *command, env=()):
    """Starts a server on loopback, and gives its base URL once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    log = project.root.parent / "server.log"
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as out:
        server = subprocess.Popen(command, env={**project.env, **dict(env)}, stdout=out, stderr=out)
    try:
        while True:
            assert server.poll() is None, log.read_text()[-3000:]
            with contextlib.suppress(OSError):
                build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health").close()
                break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.terminate()
        server.wait()


def record(project, url, out, *flags):
    shutil.copy(Path(__file__).parent / "scripts/ask.py", project.root)
    done = project.ledger(
        "record", "--endpoint", url, "--logprobs", 5, "--out", out, "--", "python", "ask.py", "smol", *flags
    )
    assert [repr(row["text"]) for row in project.readouts(out)] == done.stdout.splitlines()
    project.ledger("gate", "--require-scores", out)
    return project.report("show", out)["facts"]


def vllm(project, model):
    program = Path(os.environ["VLLM_PYTHON"]).absolute().with_name("vllm")
    flags = "--served-model-name smol --dtype float32 --enforce-eager --max-model-len 512"
    return serving(project, program, "serve", model, *flags.split(), env=VLLM_ON_A_CPU)


def test_vllm_is_recorded_and_replay_tells_altered_weights(project, smollm2, tmp_path):
    from safetensors.torch import load_file, save_file

    model = shutil.copytree(smollm2, tmp_path / "model")
    with vllm(project, model) as url:
        facts = record(project, url, "whole.json")
        assert (facts["server.engine.name"], facts["server.settings.engine.max_model_len"]) == ("vllm", 512)
        assert record(project, url, "streamed.json", "--stream")["measurement.first_token_ms"] > 0
        assert project.report("verify", "whole.json", "streamed.json")["numbers"]["max_abs_delta"] < 1e-3
        same = project.report("replay", "streamed.json", "--endpoint", url, "--dtype", "float32")
        assert same["numbers"]["compared"] == same["a"]["summary"]["logprobs"]
    assert project.report("replay", "whole.json", "--model", model)["numbers"]["max_abs_delta"] < 1e-3

    weights = load_file(model / "model.safetensors")
    weights["model.layers.11.mlp.down_proj.weight"] *= 1.5
    save_file(weights, model / "model.safetensors", metadata={"format": "pt"})
    with vllm(project, model) as url:
        altered = project.report("replay", "streamed.json", "--endpoint", url, code=1)
    assert (altered["verdict"], altered["changes"]) == ("drift", [])


def write_f16_gguf(folder, path):
    """A Llama checkpoint as llama.cpp wants it, which turns neighbouring coordinates where transformers turns halves."""
    import gguf
    from safetensors.torch import load_file

    config, tokenizer, chat = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    width = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    for key, source in {
        "block_count": "num_hidden_layers",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
    }.items():
        writer.add_uint32(f"llama.{key}", config[source])
    writer.add_float32("llama.rope.freq_base", config["rope_theta"])
    writer.add_float32("llama.attention.layer_norm_rms_epsilon", config["rms_norm_eps"])
    tokens = [text for text, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda entry: entry[1])]
    controls = {token["content"] for token in tokenizer["added_tokens"]}
    for key, value in {
        "ggml.model": "gpt2",
        "ggml.pre": "smollm",
        "ggml.tokens": tokens,
        "ggml.token_type": [int(gguf.TokenType["CONTROL" if text in controls else "NORMAL"]) for text in tokens],
        "ggml.merges": tokenizer["model"]["merges"],
        "ggml.add_bos_token": False,
        "chat_template": chat["chat_template"],
    }.items():
        writer.add_key_value(f"tokenizer.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            tensor = tensor.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        values = tensor.half() if tensor.ndim == 2 else tensor.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values.numpy())
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()


def test_swapping_f16_for_q4_0_behind_one_name_is_drift(project, smollm2, tmp_path):
    programs, model = Path(os.environ["LLAMA_CPP_BIN"]).absolute(), tmp_path / "smol.gguf"
    command = [programs / "llama-server", "-m", model, "--alias", "smol", "-c", 512, "-np", 1, "--offline"]
    write_f16_gguf(smollm2, model)
    with serving(project, *command) as url:
        assert record(project, url, "f16.json")["server.engine.name"] == "llama.cpp"
        project.ledger("replay", "f16.json", "--endpoint", url)

    project.run(programs / "llama-quantize", model, tmp_path / "q4.gguf", "Q4_0")
    (tmp_path / "q4.gguf").replace(model)
    with serving(project, *command) as url:
        record(project, url, "q4.json", "--stream")
        assert project.report("replay", "f16.json", "--endpoint", url, code=1)["verdict"] == "drift"
    report = project.report("verify", "f16.json", "q4.json", code=1)
    assert report["verdict"] == "drift"
    assert "server.model.bytes" in [change["path"] for change in report["changes"]]


@pytest.mark.parametrize(
    ("flags", "planted"),
    [
        ("", None),
        ("--rope-freq-base 23000", "rope-base"),
        ("--cache-type-k q8_0 --cache-type-v q8_0", "cache-quantised"),
        ("--cache-type-k q4_0 --cache-type-v q4_0", "cache-quantised"),
    ],
)
def test_explain_names_a_flag_of_llama_server_or_claims_nothing(project, smollm2, tmp_path, flags, planted):
    programs, model = Path(os.environ["LLAMA_CPP_BIN"]).absolute(), tmp_path / "smol.gguf"
    command = [programs / "llama-server", "-m", model, "--alias", "smol", "-c", 512, "-np", 1, "--offline"]
    write_f16_gguf(smollm2, model)
    with serving(project, *command, *flags.split()) as url:
        record(project, url, "run.json")
    report = project.report("explain", "run.json", "--model", model, code=None)
    print(report["reason"], report["explanations"], report["unseen"])
    assert {found["id"] for found in report["explanations"]} <= {planted}
    assert planted not in report["ruled_out"]
    if planted is None:
        assert report["verdict"] == "consistent"
    if planted == "rope-base":
        assert report["explanations"][0]["parameters"]["base"] == pytest.approx(23000, rel=0.05)
