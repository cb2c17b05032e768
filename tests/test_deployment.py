"""What can be known of cluster.yaml and the Dockerfile without a cloud or a Docker engine."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import ray
import yaml
from packaging.requirements import Requirement
from packaging.version import Version
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start

ROOT = Path(__file__).parents[1]


@pytest.fixture
def config():
    """cluster.yaml with Ray's defaults filled in, as `ray up` reads it."""
    return prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))


def test_cluster_yaml_passes_rays_schema(config):
    validate_config(config)
    with pytest.raises(Exception, match="auth_mod"):
        validate_config(config | {"auth_mod": "token"})


def test_the_cluster_needs_a_token_and_shows_its_dashboard_to_no_one(config):
    command = config["head_start_ray_commands"][-1].partition("ray start")[2]
    options = start.make_context("start", command.split()).params
    assert (options["dashboard_host"], options["disable_usage_stats"]) == ("127.0.0.1", True)
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]


def test_set_up_is_valid_shell_and_installs_no_nightly(config):
    for command in config["head_setup_commands"] + config["worker_start_ray_commands"]:
        subprocess.run(["bash", "-n", "-c", command], check=True)
        assert "ray-wheels" not in command


def test_nodes_and_the_image_get_the_same_whole_package(config):
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    linked = {link.resolve().name for link in (ROOT / "nextstop").iterdir() if link.is_symlink()}
    assert linked < set(allowed) == set(config["file_mounts"].values())
    assert all((ROOT / name).exists() for name in allowed)


def test_the_image_has_the_projects_ray_and_is_not_root():
    dockerfile = (ROOT / "Dockerfile").read_text()
    pinned = re.search(r"^ray==(.+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert re.findall(r"^FROM rayproject/ray:(.+?)-", dockerfile, re.MULTILINE) == [pinned] * 2
    assert f'rayVersion: "{pinned}"' in (ROOT / "docs" / "clusters.md").read_text()
    assert pinned == ray.__version__
    assert re.findall(r"^USER (.+)", dockerfile, re.MULTILINE) == ["1000"]


def test_everything_names_the_python_that_the_tests_run_on(config):
    version = "{}.{}".format(*sys.version_info)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (ROOT / ".python-version").read_text() == f"{version}\n"
    assert project["requires-python"] == f"=={version}.*"
    assert (ROOT / "Dockerfile").read_text().count(f"-py{version.replace('.', '')}-") == 2
    assert any(f"--python {version} " in command for command in config["head_setup_commands"])


def test_the_gpu_image_has_the_cuda_that_torch_asks_for():
    toolkits = [need for need in metadata.requires("torch") if need.startswith("cuda-toolkit")]
    if not toolkits:
        pytest.skip("this torch is a build for CPUs")
    major = re.search(r"==\s*(\d+)", toolkits[0])[1]
    assert re.search(rf"-cu{major}\d AS gpu", (ROOT / "Dockerfile").read_text())


def test_declared_ranges_admit_only_patches_of_the_releases_under_test():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"^(.+)==(.+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    for need in map(Requirement, project["dependencies"]):
        tested = Version(pins[need.name])
        assert [Version(clause.version) for clause in need.specifier] == [tested]
        assert f"{tested.major}.{tested.minor + 1}" not in need.specifier or need.name == "tzdata"
