import pytest

from agentmw.sandbox import MAX_CODE, SandboxError, sandbox


def test_values_and_host_functions_cross_and_names_stay(capfd):
    with sandbox() as box:
        box.run("total = add(a, 2)\nprint('noise')", {"a": 1}, {"add": lambda x, y: x + y})
        assert box.run("{'total': total}") == {"total": 3}
    assert capfd.readouterr().out == ""


def test_each_sandbox_starts_empty_and_repeats_itself():
    draws = []
    for _ in range(2):
        with sandbox() as box:
            draws.append(box.run("import random, time\nkept = 1\nrandom.random(), time.time()"))
    assert draws[0] == draws[1]
    with sandbox() as box, pytest.raises(SandboxError, match="NameError"):
        box.run("kept")


@pytest.mark.parametrize(
    "code",
    ["open(path).read()", "from pathlib import Path\nPath(path).read_text()", "open(path, 'w').write('')"],
)
def test_files_are_out_of_reach(code, tmp_path):
    (path := tmp_path / "note.txt").write_text("mine")
    with sandbox() as box, pytest.raises(SandboxError, match="Permission"):
        box.run(code, {"path": str(path)})
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("while True: pass", "TimeoutError"),
        ("while True:\n  try:\n    while True: pass\n  except BaseException: pass", "Timeout"),
        ("'x' * 10**10", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("import subprocess", "subprocess"),
        ("x = 1\nx / 0", r"ZeroDivisionError.*line 2: x / 0"),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_a_failure_is_named_and_ends_the_sandbox(code, message):
    with sandbox(seconds=0.1) as box:
        with pytest.raises(SandboxError, match=message):
            box.run(code)
        with pytest.raises(SandboxError, match="already failed"):
            box.run("1")


def test_host_calls_and_code_size_are_limited():
    with sandbox(host_calls=5) as box:
        with pytest.raises(SandboxError, match="Shorten"):
            box.run("#" * (MAX_CODE + 1))
        with pytest.raises(SandboxError, match="suspension"):
            box.run("while True: act()", functions={"act": lambda: None})
