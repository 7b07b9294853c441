"""What `ledger record` runs inside each Python that the command starts.

This package is compiled afresh on every run. Start-up therefore loads only this module, `journal`, `imports`, `files`
and `process`, which import nothing that Python has not loaded already. The rest waits for the library that it concerns.
"""

import atexit
import os
import sys

from . import files, imports, journal, process

# Engines whose values are lost, unless the hook sees them used in a way that it knows.
_ENGINES = (
    "aphrodite ctranslate2 ctransformers exllamav2 exllamav3 gpt4all llama_cpp lmdeploy mlc_llm mlx_lm mlx_vlm "
    "onnxruntime_genai openvino_genai sglang tensorrt_llm"
)

# When the script has imported the first, the hook calls the third, a function in its module named by the second.
WATCHED = (
    ("random", "seeds", "seed_random"),
    ("numpy.random", "seeds", "seed_numpy"),
    ("torch", "seeds", "seed_torch"),
    ("multiprocessing.spawn", "seeds", "watch_spawn"),
    ("multiprocessing.forkserver", "seeds", "watch_fork_server"),
    ("datasets.data_files", "sources", "watch_datasets"),
    ("transformers.utils.hub", "sources", "watch_hub"),
    ("transformers.tokenization_utils_base", "prompts", "watch_tokenizers"),
    ("transformers.modeling_utils", "models", "watch_models"),
    ("transformers.integrations.peft", "models", "watch_built_in_adapters"),
    ("peft.peft_model", "models", "watch_peft"),
    ("peft.tuners.tuners_utils", "models", "watch_merges"),
    ("transformers.modeling_utils", "forward", "watch_models"),
    ("transformers.modeling_utils", "heads", "watch_models"),
    ("transformers.cache_utils", "forward", "watch_caches"),
    ("torch._dynamo.eval_frame", "forward", "watch_compiled"),
    ("transformers.generation.utils", "generate", "watch_generation"),
    ("lm_eval.api.model", "harness", "watch_backends"),
    ("lm_eval.models.utils", "harness", "watch_batches"),
    ("lm_eval.models.huggingface", "harness", "watch_trials"),
    ("lm_eval.utils", "harness", "watch_windows"),
    ("vllm.entrypoints.llm", "vllm_settings", "watch_llm"),
    ("vllm.entrypoints.llm", "vllm_requests", "watch_llm"),
    ("vllm.engine.llm_engine", "vllm_requests", "watch_engine"),
    ("vllm.v1.engine.llm_engine", "vllm_requests", "watch_engine"),
    ("vllm.v1.engine.async_llm", "vllm_requests", "watch_async_engine"),
    ("sglang.srt.entrypoints.engine", "sglang_requests", "watch_engine"),
    ("llama_cpp.llama", "llama_requests", "watch_llama"),
    ("httpx._client", "unseen", "watch_httpx"),
    ("aiohttp.client", "unseen", "watch_aiohttp"),
    *((name, "unseen", "engine") for name in _ENGINES.split()),
)

_first_path = [entry for entry in sys.path if entry != journal.HOME]


def start() -> None:
    """Begins to trace this process and to wait for the watched imports."""
    process.watch_ending()
    report_process()
    atexit.register(journal.write, "end")
    atexit.register(report_process)
    process.watch_variables()
    sys.addaudithook(files.audit)
    imports.watch(WATCHED)


def report_process() -> None:
    """Reports the interpreter and its libraries. Called again after slow steps, since a killed process has no exit."""
    try:
        # setuptools and Ray add folders of vendored packages, whose versions would shadow the installed ones.
        added = [entry for entry in sys.path if isinstance(entry, str) and "-packages/" not in entry]
        path = [os.path.abspath(entry) for entry in sys.path if entry in added or entry in _first_path]
        journal.write("python", sys.executable or "", sys.prefix, sys.version.split()[0], *path)
        journal.write("imports", *imports.asked)
        with open("/proc/self/maps", "rb") as maps:
            libraries = {line[line.find(b"/") : -1] for line in maps if b".so" in line}
        journal.write("libraries", *libraries)
    except OSError:
        pass
