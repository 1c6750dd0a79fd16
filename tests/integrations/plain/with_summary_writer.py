from tensorboardX import SummaryWriter

with SummaryWriter("runs/first-try") as writer:
    for step in range(100):
        writer.add_scalar("loss", 1 / 2 ** (step % 20), step)
