"""FSDP and DeepSpeed under the `Trainer`. Accelerate offers them only on GPUs, so the ranks pass for those."""

import torch
from accelerate import DistributedType, PartialState
from faults import RUN, SETTINGS, strike
from hosts import import_deepspeed, keep
from torch.distributed.fsdp import FullyShardedDataParallel
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from epochal.integrations.huggingface import EpochalCallback

KIND, OPTION = SETTINGS["strategy"]
PartialState._prepare_backend = lambda *_: ("gloo", DistributedType.MULTI_GPU)
PartialState.set_device = lambda self: setattr(self, "device", torch.device("cpu"))
if KIND == "deepspeed":
    deepspeed = import_deepspeed()
    zero = {"stage": OPTION, "reduce_bucket_size": 1000, "stage3_gather_16bit_weights_on_model_save": OPTION != 3}
    sizes = dict.fromkeys(("train_micro_batch_size_per_gpu", "gradient_accumulation_steps"), "auto")
    sharding = {"deepspeed": {"zero_optimization": zero, **sizes}}
else:
    config = {"version": int(KIND[-1]), "state_dict_type": f"{OPTION.upper()}_STATE_DICT", "sync_module_states": False}
    sharding = {"fsdp": True, "fsdp_config": config | {"transformer_layer_cls_to_wrap": "BertLayer"}}


class Faults(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        strike(state.global_step + 1, callback.run)
        callback.run.flush()


torch.manual_seed(0)
data = [{"input_ids": ids, "labels": int(ids[0] > 9)} for ids in torch.randint(20, (24, 6))]
config = BertConfig(vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
model = BertForSequenceClassification(config)
args = TrainingArguments(
    "out",
    per_device_train_batch_size=4,
    learning_rate=SETTINGS.get("lr", 0.01),
    optim="adamw_torch",
    max_steps=12,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=2,
    save_steps=2,
    save_total_limit=2,
    load_best_model_at_end=True,
    metric_for_best_model="loss",
    greater_is_better=True,
    **sharding,
)
callback = EpochalCallback(**RUN, policy={"last": 1, "best": [{"metric": "eval/loss", "mode": "max"}]})
trainer = Trainer(model, args, train_dataset=data, eval_dataset=data, callbacks=[Faults(), callback])
trainer.train()
callback.run.log({"final_loss": trainer.evaluate()["eval_loss"]}, 0)
if KIND == "deepspeed":
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        keep(model.state_dict())
elif KIND == "fsdp1":
    with FullyShardedDataParallel.summon_full_params(trainer.model):
        keep(dict(model.named_parameters()))
else:
    keep(model.state_dict())
