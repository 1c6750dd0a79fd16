"""Shuffling, dropout, accumulation and a plateau scheduler: all that a careless resume gets wrong."""

import importlib
from pathlib import Path

import torch
from faults import RUN, SETTINGS, strike
from torch.utils.data import DataLoader, TensorDataset

package = SETTINGS.get("package", "lightning")
L = importlib.import_module(package)
integration = importlib.import_module(f"epochal.integrations.{package}")


class Model(L.LightningModule):
    def __init__(self, lr=0.05, data=Path("data")):
        super().__init__()
        self.save_hyperparameters({"lr": lr, "data": data})
        self.net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))

    def loss(self, batch):
        return (self.net(batch[0]) - batch[1]).square().mean()

    def training_step(self, batch, index):
        strike(self.trainer.fit_loop.total_batch_idx, self.loggers[-1].run)
        self.log("loss", loss := self.loss(batch))
        self.log("lr", self.optimizers().param_groups[0]["lr"])
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", self.loss(batch), sync_dist=True)

    def test_step(self, batch, index):
        self.log("test_loss", self.loss(batch), sync_dist=True)
        self.loggers[-1].experiment.add_text("verdict", "fine", 0)
        self.loggers[-1].log_hyperparams({"lr": 9, "late": 1})

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "loss"}}


L.seed_everything(0)
inputs = torch.randn(32, 4)
data = TensorDataset(inputs, inputs.sum(1, keepdim=True))
train_loader, val_loader = DataLoader(data, batch_size=4, shuffle=True), DataLoader(data, batch_size=16)
model = Model()

if SETTINGS.get("logger_only"):
    ours = {"logger": integration.EpochalLogger(**RUN)}
else:
    policy = {"last": 1, "best": [{"metric": "val_loss", "mode": "max"}]}
    ours = {"logger": False, "callbacks": [integration.EpochalCheckpoint(**RUN, policy=policy)]}
trainer = L.Trainer(accelerator="cpu", log_every_n_steps=1, **ours, **SETTINGS["trainer"])
trainer.fit(model, train_loader, val_loader)
trainer.test(model, val_loader)
if trainer.is_global_zero:
    torch.save(model.state_dict(), "final.pt")
