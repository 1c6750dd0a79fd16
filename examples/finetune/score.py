"""Scores a checkpoint of train.py: epochal submit --after RUN --input model=RUN:best -- python score.py"""

import torch
from task import Classifier, messages

import epochal


def main() -> None:
    with epochal.init(project="examples") as run, torch.no_grad():
        classifier, checkpoint = Classifier().eval(), run.inputs["model"]
        checkpoint.load({"model": epochal.trainable(classifier)})
        loss, accuracy = classifier(messages("test"))
        scores = {"test/loss": loss.item(), "test/accuracy": accuracy.item()}
        run.log(scores)
        checkpoint.score(scores)
        print(f"Step {checkpoint.step}: {scores}")


if __name__ == "__main__":
    main()
