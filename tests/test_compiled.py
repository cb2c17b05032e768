import os
import subprocess
import sys

import pytest

KERNEL = (
    "from nextstop.compiled import kernel\n{imports}\n@kernel\ndef {name}():\n    return {value}\n"
)
RUN = "from outer import outer; print(outer(), sum(outer.stats.cache_hits.values()))"


@pytest.mark.slow
def test_a_kernel_is_cached_until_a_callee_in_another_file_changes(tmp_path):
    def write(name, value, imports=""):
        (tmp_path / f"{name}.py").write_text(KERNEL.format(name=name, value=value, imports=imports))

    def value_and_cache_hits():
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-Bc", RUN], cwd=tmp_path, env=env).split()

    write("inner", 1)
    write("outer", "inner()", "from inner import inner")
    assert value_and_cache_hits() == [b"1", b"0"]
    assert value_and_cache_hits() == [b"1", b"1"]
    write("inner", 22)
    assert value_and_cache_hits() == [b"22", b"0"]


@pytest.mark.parametrize(("mode", "hits"), [(None, b"1"), (0o777, b"0")])
@pytest.mark.slow
def test_without_a_writable_home_the_cache_is_a_private_temporary_folder(mode, hits, tmp_path):
    (tmp_path / "outer.py").write_text(KERNEL.format(name="outer", value=7, imports=""))
    (tmp_path / "__pycache__").touch()  # As in an installed copy, Numba cannot write here.
    private = tmp_path / f"nextstop-kernels-{os.getuid()}"
    if mode:
        private.mkdir()
        private.chmod(mode)
    env = {"HOME": "/proc/nobody", "TMPDIR": str(tmp_path)}
    runs = [
        subprocess.check_output([sys.executable, "-Bc", RUN], cwd=tmp_path, env=env) for _ in "12"
    ]
    assert [run.split() for run in runs] == [[b"7", b"0"], [b"7", hits]]
    assert any(private.iterdir()) == (mode is None)
