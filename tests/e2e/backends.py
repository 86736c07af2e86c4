"""Real model servers for the end-to-end tests."""

import os
import re
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

from tokenweir.demo.server_process import HOST, free_port, server_process
from tokenweir.demo.servers import MODEL, llamacpp_server
from tokenweir.demo.weights import download_checkpoint, prepare_gguf
from tokenweir.errors import SetupError

CPU_INFO = Path("/proc/cpuinfo")


class UnsupportedProcessor(Exception):
    """The one reason for which llama.cpp may stand in for vLLM."""


@dataclass(frozen=True)
class Backend:
    kind: str
    url: str
    running_gauge: str
    generated_counter: str

    def running_requests(self):
        return self._metric(self.running_gauge)

    def generated_tokens(self):
        return self._metric(self.generated_counter)

    def _metric(self, name):
        families = text_string_to_metric_families(httpx.get(f"{self.url}/metrics").text)
        [value] = [s.value for family in families for s in family.samples if s.name == name]
        return value


@contextmanager
def real_vllm(environment, folder):
    if not (CPU_INFO.exists() and re.search(r"\bavx2\b", CPU_INFO.read_text())):
        raise UnsupportedProcessor("it needs Linux on a processor with AVX2")
    python = environment / "bin" / "python"
    if not python.exists():
        raise SetupError(f"{python} is missing. Run .ci/install-vllm {environment}")

    port, log = free_port(), folder / "vllm.log"
    command = [
        # This build's own `vllm` command crashes.
        *(str(python), "-m", "vllm.entrypoints.openai.api_server"),
        *("--model", str(download_checkpoint("135m")), "--served-model-name", MODEL),
        *("--host", HOST, "--port", str(port), "--dtype", "float32", "--enforce-eager"),
        *("--max-model-len", "2048", "--max-num-seqs", "4"),
        *("--kv-cache-memory-bytes", "500000000", "--gpu-memory-utilization", "0.2"),
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
        "--enable-prompt-tokens-details",
    ]
    variables = os.environ | {
        "VLLM_HOST_IP": HOST,
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "1",
        "LD_PRELOAD": str(environment / "lib" / "libiomp5.so"),
        # Makes a worker that meets an illegal instruction say so in the log.
        "PYTHONFAULTHANDLER": "1",
    }
    with server_process("vLLM", command, port=port, log=log, env=variables) as server:
        try:
            server.wait_until_ready("/health", seconds=480)
        except SetupError as error:
            if "Illegal instruction" in log.read_text(errors="replace"):
                raise UnsupportedProcessor("it met an illegal instruction") from error
            raise
        yield Backend(
            "vllm", server.url, "vllm:num_requests_running", "vllm:generation_tokens_total"
        )


@contextmanager
def real_llamacpp(folder):
    with llamacpp_server(prepare_gguf("135m", Console(quiet=True)), folder) as server:
        yield Backend(
            "llamacpp",
            server.url,
            "llamacpp:requests_processing",
            "llamacpp:tokens_predicted_total",
        )
