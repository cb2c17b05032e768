# A Ray cluster on AWS. Set ImageId below, then from this folder:
#
#   ray up cluster.yaml
#   ray dashboard cluster.yaml      # an SSH tunnel to http://127.0.0.1:8265
#   nextstop submit --address http://127.0.0.1:8265 -- predict s3://... --out s3://...
#   ray down cluster.yaml
cluster_name: nextstop
max_workers: 10
idle_timeout_minutes: 5

# `ray up` gives every node the token in ~/.ray/auth_token, and makes one if there is none.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # It reads the data, fits and writes the result, so it has the memory and runs no workers.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: r7i.2xlarge
      # Ubuntu 24.04 with NVIDIA's driver. This prints its id in your region:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image ami-SET-THIS
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}

  # Spot instances: a job survives losing one.
  cpu:
    resources: {CPU: 32}
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: m7i.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      BlockDeviceMappings: *disk

  gpu:
    resources: {CPU: 48, GPU: 4}
    min_workers: 0
    max_workers: 2
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *image
      BlockDeviceMappings: *disk

# The package by its parts, so that data in the checkout stays on this machine.
file_mounts:
  ~/source/LICENSE: LICENSE
  ~/source/README.md: README.md
  ~/source/constraints.txt: constraints.txt
  ~/source/pyproject.toml: pyproject.toml
  ~/source/actors: actors
  ~/source/models: models
  ~/source/nextstop: nextstop
  ~/source/pipelines: pipelines
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - >-
    sudo apt-get update -qq &&
    sudo apt-get install -y -qq -o DPkg::Lock::Timeout=600 python3-venv libgomp1
  # Ubuntu 24.04 has Python 3.12, so uv downloads 3.14.
  - test -e ~/uv/bin/uv || { python3 -m venv ~/uv && ~/uv/bin/pip install uv; }
  - test -e ~/venv/bin/pip || ~/uv/bin/uv venv --seed --python 3.14 ~/venv
  - grep -qs venv/bin/activate ~/.bashrc || echo '. ~/venv/bin/activate' >> ~/.bashrc
  # A node without a GPU does without the gigabytes of CUDA libraries in PyPI's torch.
  - >-
    nvidia-smi ||
    ~/venv/bin/pip install --no-deps --constraint ~/source/constraints.txt
    --index-url https://download.pytorch.org/whl/cpu torch
  - ~/venv/bin/pip install --constraint ~/source/constraints.txt ~/source
head_setup_commands:
  - ~/venv/bin/pip install --constraint ~/source/constraints.txt boto3

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
