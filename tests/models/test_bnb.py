import sys
from types import ModuleType

from agentmw.models.bnb import import_bitsandbytes

AS_ON_AVX512 = """
try:
    from kernels import get_kernel
    get_kernel()
except ImportError:
    pass
"""


def test_importing_bitsandbytes_fetches_no_kernel(tmp_path, monkeypatch):
    (tmp_path / "bitsandbytes.py").write_text(AS_ON_AVX512)
    kernels, fetched = ModuleType("kernels"), []
    kernels.get_kernel = lambda: fetched.append(True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "kernels", kernels)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)  # So that the real one, or none, is put back.
    del sys.modules["bitsandbytes"]
    import_bitsandbytes()
    assert sys.modules["bitsandbytes"].__file__ == str(tmp_path / "bitsandbytes.py")
    assert not fetched and sys.modules["kernels"] is kernels
