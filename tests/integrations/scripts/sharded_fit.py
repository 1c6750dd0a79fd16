"""Lightning's sharding strategies. The subclasses lift their demand for a GPU, and change nothing else."""

import os

import lightning
import torch
from faults import RUN, SETTINGS, strike
from hosts import import_deepspeed, keep
from lightning.pytorch import strategies
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.utils.data import DataLoader

from epochal.integrations.lightning import EpochalCheckpoint

KIND, OPTION = SETTINGS["strategy"]


class FSDP(strategies.FSDPStrategy):
    def _setup_model(self, model):
        return FullyShardedDataParallel(model, device_id=self.root_device, **self.kwargs)


class DeepSpeed(strategies.DeepSpeedStrategy):
    root_device = torch.device("cpu", 0)

    def setup_environment(self):
        strategies.deepspeed._validate_device_index_selection = lambda _: None
        strategies.DDPStrategy.setup_environment(self)


class Note:
    """torch does not load a class like this unless it is told to."""


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 2))

    def configure_model(self):
        if KIND == "parallel":
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch, index):
        strike(self.global_step, self.logger.run)
        self.logger.run.flush()
        self.log("loss", loss := self.net(batch).square().mean())
        self.log("lr", self.optimizers().param_groups[0]["lr"])
        return loss

    def on_save_checkpoint(self, checkpoint):
        checkpoint["note"] = Note()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), SETTINGS.get("lr", 0.05))
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


if KIND == "deepspeed":
    deepspeed = import_deepspeed()
    strategy = DeepSpeed(stage=OPTION, reduce_bucket_size=1000, allgather_bucket_size=1000, overlap_comm=False)
elif KIND == "fsdp":
    strategy = FSDP(state_dict_type=OPTION)
else:
    sizes = {"data_parallel_size": int(os.environ["WORLD_SIZE"]), "tensor_parallel_size": 1}
    strategy = strategies.ModelParallelStrategy(**sizes, save_distributed_checkpoint=OPTION == "sharded")

lightning.seed_everything(0)
loader, model = DataLoader(torch.randn(32, 4), batch_size=4, shuffle=True), Model()
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    num_nodes=2,
    strategy=strategy,
    max_epochs=3,
    log_every_n_steps=1,
    logger=False,
    enable_checkpointing=False,
    callbacks=[EpochalCheckpoint(**RUN, every_n_steps=3, policy={"last": 1})],
)
trainer.fit(model, loader, weights_only=False)
if KIND == "deepspeed":
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        keep(model.state_dict())
elif KIND == "fsdp":
    with FullyShardedDataParallel.summon_full_params(strategy.model):
        keep(dict(model.named_parameters()))
else:
    keep(model.state_dict())
