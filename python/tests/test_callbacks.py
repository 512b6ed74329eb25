"""The callbacks on the real Lightning and transformers, with DDP on two ranks and tiny models. make trainers runs this."""

from __future__ import annotations

import pytest
from conftest import Scripts

# Both scripts call after_step. In the first generation, rank 1 alone hears of a request, and later fails. A callback that did
# not let the ranks agree would save on that rank only, and hang.
FAULTS = """
import hashlib
import torch

FIRST = os.environ["MUSTER_GENERATION"] == "1" and "CALM" not in os.environ
steps = []
if RANK == 0:
    heard = muster.checkpoint_wanted
    muster.checkpoint_wanted = lambda: heard() and 0

def after_step(step):
    steps.append(step)
    if FIRST and RANK == 1 and step == 5:
        until(lambda: shown().get("total") == 16 and shown().get("step") >= 4)
        cli("checkpoint")
        until(muster.checkpoint_wanted)
    if FIRST and RANK == 1 and step == 7:
        until(muster.checkpoint_latest)
        os._exit(3)

def report(model):
    weights = torch.cat([parameter.detach().flatten() for parameter in model.parameters()])
    result = {"weights": hashlib.sha256(weights.numpy().tobytes()).hexdigest(), "first step": steps[0]}
    muster.barrier("reported")
    until(lambda: muster.checkpoint_latest() == 16)
    result["saved"] = [event["checkpoint"] for event in history("checkpoint_saved")]
    print("\\nRESULT", json.dumps(result))
"""

LIGHTNING = """
import importlib
from muster.lightning import MusterCallback
L = importlib.import_module(os.environ["PACKAGE"])

class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        # Lightning starts an interrupted epoch's data again, so the data goes by the step.
        inputs = torch.randn(8, 4, generator=torch.Generator().manual_seed(2 * self.global_step + RANK))
        return (self.layer(inputs) - inputs.sum(dim=1, keepdim=True)).square().mean()

    def validation_step(self, batch, index):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)

class Faults(L.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if index % 2 == 1:
            after_step(trainer.global_step)

torch.manual_seed(0)
model, data = Model(), torch.utils.data.DataLoader(range(200))
callback = MusterCallback(os.environ.get("CALM", "rough"), every_n_steps=8)
plugins = [L.plugins.AsyncCheckpointIO()] if "ASYNC" in os.environ else []
trainer = L.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_steps=16, accumulate_grad_batches=2, limit_val_batches=1, plugins=plugins,
    callbacks=[Faults(), callback], logger=False, enable_checkpointing=False, enable_progress_bar=False,
)
trainer.fit(model, data, data, ckpt_path=callback.resume_path)
report(model)
"""

TRANSFORMERS = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from muster.transformers import MusterCallback, resume_path

class Faults(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        after_step(state.global_step)

# With DDP on CPUs the Trainer loads its optimizer to the device "cpu:0", which torch.load does not know.
torch.serialization.register_package(5, lambda storage: None, lambda storage, device: storage if device == "cpu:0" else None)

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0))
data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (256, 8))]
args = TrainingArguments(
    os.environ.get("CALM", "rough"), use_cpu=True, ddp_backend="gloo", max_steps=16, per_device_train_batch_size=2,
    gradient_accumulation_steps=2, save_steps=8, save_total_limit=2, report_to="none", disable_tqdm=True,
)
trainer = Trainer(model, args, train_dataset=data, callbacks=[Faults(), MusterCallback()])
trainer.train(resume_from_checkpoint=resume_path(args.output_dir))
report(model)
"""

FLAGS = ("--on-failure", "restart-all", "--max-restarts", "1", "--progress-timeout", "60s", "--first-progress-timeout", "200s")


def check_resumes_from_a_requested_save(scripts: Scripts, script: str, **env: str) -> None:
    calm = scripts.results(scripts.run(FAULTS + script, *FLAGS, workers=2, CALM="calm", **env))
    rough = scripts.results(scripts.run(FAULTS + script, *FLAGS, workers=2, **env))
    weights = calm[0]["weights"]
    assert calm == [{"weights": weights, "first step": 1, "saved": [8, 16]}] * 2
    assert rough == [{"weights": weights, "first step": 6, "saved": [5, 8, 16]}] * 2


@pytest.mark.parametrize("env", [{"PACKAGE": "lightning.pytorch"}, {"PACKAGE": "pytorch_lightning", "ASYNC": "1"}])
def test_lightning(scripts: Scripts, env: dict[str, str]) -> None:
    check_resumes_from_a_requested_save(scripts, LIGHTNING, **env)
    kept = {path.name for path in (scripts.folder / "rough").iterdir()}
    assert "muster-16.ckpt" in kept
    assert "muster-5.ckpt" not in kept


def test_transformers(scripts: Scripts) -> None:
    check_resumes_from_a_requested_save(scripts, TRANSFORMERS, HF_HUB_OFFLINE="1")
