import os
import subprocess
import sys

KERNEL = (
    "from nextstop.compiled import kernel\n{imports}\n@kernel\ndef {name}():\n    return {value}\n"
)
RUN = "from outer import outer; print(outer(), sum(outer.stats.cache_hits.values()))"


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
