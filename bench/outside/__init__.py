"""The peers that need an environment of their own. Each runs in a worker process, which has NumPy but not rowkit."""

from dataclasses import dataclass

FBGEMM, TORCHREC, MINDSPORE = "FBGEMM", "TorchRec", "MindSpore"


@dataclass(frozen=True)
class Environment:
    """`folder` is in the repository's root. `module` holds the peer's spellings, and its `configure`."""

    folder: str
    module: str
    packages: tuple[str, ...]


ENVIRONMENTS = {
    FBGEMM: Environment(".venv-fbgemm", "bench.outside.fbgemm", ("fbgemm-gpu-cpu", "torch")),
    TORCHREC: Environment(".venv-fbgemm", "bench.outside.torchrec", ("torchrec", "fbgemm-gpu-cpu", "torch")),
    MINDSPORE: Environment(".venv-mindspore", "bench.outside.mindspore", ("mindspore",)),
}
