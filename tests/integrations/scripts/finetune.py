import os

import torch
from faults import RUN, SETTINGS, strike
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from epochal.integrations.huggingface import EpochalCallback

if "LOCAL_RANK" in os.environ and "RANK" not in os.environ:
    os.environ |= {"RANK": os.environ["LOCAL_RANK"], "LOCAL_WORLD_SIZE": os.environ["WORLD_SIZE"]}


class Faults(TrainerCallback):
    def __init__(self, offset=0):
        self.offset = offset

    def on_step_begin(self, args, state, control, **kwargs):
        strike(self.offset + state.global_step + 1, callback.run)


torch.manual_seed(0)
data = [{"input_ids": ids, "labels": int(ids[0] > 9)} for ids in torch.randint(20, (24, 6))]
config = BertConfig(vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
model = BertForSequenceClassification(config)
args = TrainingArguments(
    "out", use_cpu=True, per_device_train_batch_size=4, learning_rate=0.01, hub_token="hf_secret", **SETTINGS["args"]
)

callback = EpochalCallback(**RUN, policy={"last": 1, "best": [{"metric": "eval/loss", "mode": "max"}]})
trainer = Trainer(model, args, train_dataset=data, eval_dataset=data, callbacks=[Faults(), callback])
trainer.train()
if SETTINGS.get("twice"):
    callback = EpochalCallback(**RUN)
    Trainer(model, args, train_dataset=data, eval_dataset=data, callbacks=[Faults(100), callback]).train()
if trainer.is_world_process_zero():
    torch.save(model.state_dict(), "final.pt")
if SETTINGS.get("evaluate"):
    callback.run.log({"final_loss": trainer.evaluate()["eval_loss"]}, 0)
