"""What can be known of cluster.yaml and the Dockerfile without a cloud or a Docker engine."""

import re
import subprocess
from pathlib import Path

import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start

ROOT = Path(__file__).parents[2]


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
    assert f"FROM rayproject/ray:{pinned}-" in dockerfile
    assert f'rayVersion: "{pinned}"' in (ROOT / "docs" / "clusters.md").read_text()
    assert pinned == ray.__version__
    assert re.findall(r"^USER (.+)", dockerfile, re.MULTILINE) == ["1000"]
