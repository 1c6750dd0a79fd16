import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

torch.manual_seed(0)
data = [{"input_ids": ids, "labels": int(ids[0] > 9)} for ids in torch.randint(20, (24, 6))]
train_set, eval_set = data[:16], data[16:]
config = BertConfig(vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
model = BertForSequenceClassification(config)
args = TrainingArguments("out", learning_rate=0.01, logging_steps=1, eval_strategy="epoch", save_strategy="epoch")
trainer = Trainer(model, args, train_dataset=train_set, eval_dataset=eval_set)
trainer.train()
torch.save(model.state_dict(), "final.pt")
