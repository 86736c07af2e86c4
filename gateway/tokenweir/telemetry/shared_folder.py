"""The folder in which one gateway's workers keep their metrics, so any of them can sum them."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tokenweir.errors import SetupError

# prometheus_client reads this once, when it is imported.
FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


@contextmanager
def metrics_folder(state_dir: Path) -> Iterator[None]:
    """Give the processes started within a folder of their own, locked for as long as it is used."""
    folder = state_dir / "metrics" / secrets.token_hex(8)
    with ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(folder.parent)
            stack.enter_context(FileLock(folder.with_suffix(".lock")))
            folder.mkdir()
        except OSError as error:
            message = f"cannot write in {state_dir} ({error.strerror}); set another state_dir"
            raise SetupError(message) from None
        stack.callback(_remove, folder)
        os.environ[FOLDER_VARIABLE] = str(folder)
        yield


def forget_dead_workers(folder: str) -> None:
    """A dead worker's counts stand, but its requests are no longer in flight."""
    for gauges in Path(folder).glob("gauge_livesum_*.db"):
        try:
            os.kill(int(gauges.stem.rpartition("_")[2]), 0)
        except ProcessLookupError:
            gauges.unlink(missing_ok=True)


def _remove_abandoned(parent: Path) -> None:
    for lock in parent.glob("*.lock"):
        with suppress(Timeout), FileLock(lock, blocking=False):
            _remove(lock.with_suffix(""))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)
