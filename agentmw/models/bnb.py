"""Import bitsandbytes without its download.

PEFT imports it for any adapter, if it is installed. On a CPU with AVX-512 BF16, that import would fetch a
kernel from the Hugging Face Hub and run it. The kernel only speeds up inference in 4 bits, which we never do.
"""

import logging
import sys
import threading
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_importing = threading.Lock()


def import_bitsandbytes() -> None:
    """Call it before PEFT or transformers can import it. The package that would download is hidden."""
    modules: dict[str, Any] = sys.modules
    with _importing:
        if "bitsandbytes" in modules or not find_spec("bitsandbytes"):
            return
        kernels, advice = modules.get("kernels"), logging.getLogger("bitsandbytes.backends.cpu.ops")
        modules["kernels"], advice.disabled = None, True  # It would advise installing that package.
        try:
            import_module("bitsandbytes")
        finally:
            advice.disabled = False
            del modules["kernels"]
            if kernels:
                modules["kernels"] = kernels
