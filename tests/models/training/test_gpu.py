"""The CUDA path: mixed precision, NCCL with DDP, resume and prediction. Skipped without a GPU."""

import numpy as np
import pytest
import torch
from lines import same_weights
from torch import distributed

from nextstop.data.io.storage import Location
from nextstop.data.questions import masked_task
from nextstop.data.synthetic.city import synthesize
from nextstop.models import registry
from nextstop.models.forecaster import Request
from nextstop.models.training import Observer, run_plan

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.parametrize("preset", ["default", "paper"]),
]


@pytest.fixture(scope="module")
def task():
    return masked_task(synthesize(40, masked_users=12, seed=1, days=20)[0])


@pytest.fixture(scope="module")
def nccl():
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def on_gpu(preset):
    model = registry.create("adversarial", {"preset": preset, "epochs": 3})
    model.use_gpu()
    return model


def test_a_model_trained_on_a_gpu_answers_alike_on_a_cpu_and_alone(task, preset, tmp_path):
    model = on_gpu(preset)
    model.fit([task])
    model.save(tmp_path)
    city, on_cpu = model.prepare(task), registry.load(tmp_path)
    together = model.predict(city, task.users, Request())
    assert np.mean(together.cells() == on_cpu.predict(city, task.users, Request()).cells()) > 0.9
    alone = model.predict(city, task.users[5:6], Request())
    assert np.array_equal(alone.cells(), together.cells()[together.rows(5)])


def test_ddp_over_nccl_trains_in_bfloat16_and_resumes(task, preset, nccl, tmp_path):
    class Interrupt(Observer):
        def finished_epoch(self, measures):
            raise KeyboardInterrupt

    model, folder, seen = on_gpu(preset), Location.of(tmp_path), set()
    plan = model.plan([task]).share(0, 1)

    def note(module, inputs, output):
        seen.add((type(module).__name__, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        unbroken = run_plan(plan, model.device)
    assert {("Linear", torch.bfloat16), ("DistributedDataParallel", torch.float32)} <= seen
    with pytest.raises(KeyboardInterrupt):
        run_plan(plan, model.device, folder, Interrupt())
    assert same_weights(run_plan(plan, model.device, folder), unbroken)
