"""LiteLLM's own virtual environment, so that its dependencies never mix with ours."""

import subprocess
import sys
import venv
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from benchmarks.overhead.errors import BenchmarkError

VERSION = "1.108.22"


def litellm_command() -> Path:
    """The `litellm` program, installed on first use."""
    home = user_cache_path("tokenweir", ensure_exists=True) / f"litellm-{VERSION}"
    # Written last, so that an interrupted install starts again.
    installed = home / "installed"
    with FileLock(f"{home}.lock"):
        if not installed.exists():
            print(f"Installing LiteLLM {VERSION} in {home}; this happens once.", file=sys.stderr)
            venv.create(home, clear=True, symlinks=True, with_pip=True)
            pip = [f"{home}/bin/python", "-m", "pip", "--disable-pip-version-check", "--quiet"]
            install = [*pip, "install", f"litellm[proxy]=={VERSION}"]
            if subprocess.run(install, stdout=sys.stderr).returncode:
                raise BenchmarkError("pip couldn't install LiteLLM; --contenders can leave it out")
            installed.touch()
    return home / "bin/litellm"
