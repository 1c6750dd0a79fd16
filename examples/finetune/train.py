"""Fine-tunes on as many hosts as the job has: epochal submit --nodes 2 -- torchrun train.py"""

import os

import torch
from task import Classifier, messages
from torch import distributed

import epochal


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    defaults = {"lr": 5e-4, "steps": 60, "batch_size": 8, "eval_every": 10}
    policy = {"last": 1, "best": [{"metric": "val/loss", "mode": "min"}]}
    with epochal.init(project="examples", config=defaults, policy=policy) as run:
        config, examples = run.config, messages("train")
        torch.manual_seed(run.rank)  # Each rank draws its own batches. DDP copies rank 0's weights.
        classifier = Classifier().to(device)
        model = torch.nn.parallel.DistributedDataParallel(classifier)
        optimizer = torch.optim.AdamW([own for own in model.parameters() if own.requires_grad], lr=config["lr"])

        state = {"model": epochal.trainable(classifier), "optimizer": optimizer}
        restored = run.restore(state)
        for step in range(restored.step + 1 if restored else 1, config["steps"] + 1):
            batch = [examples[index] for index in torch.randint(len(examples), (config["batch_size"],))]
            classifier.train()
            loss, _ = model(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"train/loss": loss}, step=step)

            metrics = {}
            if step % config["eval_every"] == 0:
                with torch.no_grad():
                    metrics["val/loss"], metrics["val/accuracy"] = classifier.eval()(messages("val"))
            stopping = run.should_stop
            if metrics or stopping:
                run.save(state, step=step, metrics=metrics)
            if stopping:
                break
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
