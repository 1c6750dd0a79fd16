"""What training and evaluation share: a pretrained MiniLM that learns which team a support message is for."""

import itertools
import random

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEAMS = {
    "billing": ["my invoice is wrong", "I was charged twice", "the refund never came", "my card was declined"],
    "shipping": ["my parcel is late", "the box came damaged", "the courier left no note", "nothing was delivered"],
    "accounts": ["I forgot my password", "I cannot sign in", "my profile is locked", "the login code has expired"],
}
OPENINGS = ["", "Hello, ", "Sorry, but ", "Since Monday ", "Once again ", "Please help, "]
ENDINGS = [".", "!", ", what now?", ", thanks.", " and I need it fixed."]


def messages(split: str) -> list[tuple[str, int]]:
    """Each team's last complaint is kept out of training, and divided between `val` and `test`."""
    found = [
        (f"{opening}{complaint}{ending}", label)
        for label, complaints in enumerate(TEAMS.values())
        for complaint in (complaints[:-1] if split == "train" else complaints[-1:])
        for opening, ending in itertools.product(OPENINGS, ENDINGS)
    ]
    random.Random(0).shuffle(found)
    return {"train": found, "val": found[:24], "test": found[24:]}[split]


class Classifier(torch.nn.Module):
    """Its last layer and its head are trained. It takes messages with their labels, and gives loss and accuracy."""

    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.network = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(TEAMS))
        self.network.bert.embeddings.requires_grad_(False)
        self.network.bert.encoder.layer[:-1].requires_grad_(False)

    def forward(self, batch: list[tuple[str, int]]) -> tuple[torch.Tensor, torch.Tensor]:
        device = self.network.device
        tokens = self.tokenizer([text for text, _ in batch], padding=True, return_tensors="pt").to(device)
        labels = torch.tensor([label for _, label in batch], device=device)
        output = self.network(**tokens, labels=labels)
        return output.loss, (output.logits.argmax(1) == labels).float().mean()
