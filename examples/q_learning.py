"""Tabular Q-learning finds the way along a cliff. It needs no torch, and logs without steps.

As a script:  python q_learning.py --id cliff    (run it again to go on)
As a job:     epochal submit epsilon=0.2 -- python q_learning.py
"""

import argparse
from collections.abc import Iterator

import numpy as np

import epochal

# From S to G. A move costs 1, and a step into the cliff costs 100 and leads back to S. The best return is -13.
WORLD = [
    "............",
    "............",
    "............",
    "S##########G",
]
START, GOAL = (3, 0), (3, 11)
MOVES = {"^": (-1, 0), "v": (1, 0), "<": (0, -1), ">": (0, 1)}
TIME_LIMIT = 200

Cell = tuple[int, int]


def move(cell: Cell, action: int) -> tuple[Cell, int]:
    down, right = list(MOVES.values())[action]
    row = min(max(cell[0] + down, 0), len(WORLD) - 1)
    column = min(max(cell[1] + right, 0), len(WORLD[0]) - 1)
    return (START, -100) if WORLD[row][column] == "#" else ((row, column), -1)


def play(q: np.ndarray, epsilon: float, generator: np.random.Generator) -> Iterator[tuple[Cell, int, int, Cell]]:
    """The steps of one episode, a share `epsilon` of them at random."""
    cell = START
    for _ in range(TIME_LIMIT):
        action = int(generator.integers(len(MOVES)) if generator.random() < epsilon else q[cell].argmax())
        reached, reward = move(cell, action)
        yield cell, action, reward, reached
        if reached == GOAL:
            return
        cell = reached


def arrows(q: np.ndarray) -> str:
    """The world, with the best move in each free cell."""
    best = np.array(list(MOVES))[q.argmax(axis=2)]
    world = np.array([list(row) for row in WORLD])
    return "\n".join("".join(row) for row in np.where(np.isin(world, ["#", "G"]), world, best))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--id", help="the run to start or to go on with")
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--lr", type=float, default=0.5)
    parser.add_argument("--epsilon", type=float, default=0.1, help="the share of random moves")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    policy = {"last": 1, "best": [{"metric": "eval/reward", "mode": "max"}]}
    with epochal.init(project="examples", id=args.id, resume="allow", config=args, policy=policy) as run:
        q = np.zeros((len(WORLD), len(WORLD[0]), len(MOVES)))
        generator = np.random.default_rng(args.seed)

        state = {"q": q, "generator": generator}
        restored = run.restore(state)
        for episode in range(restored.step + 1 if restored else 1, args.episodes + 1):
            rewards = []
            for cell, action, reward, reached in play(q, args.epsilon, generator):
                # Nothing is ever learned for the goal, so its value stays 0.
                error = reward + q[reached].max() - q[cell][action]
                q[cell][action] += args.lr * error
                rewards.append(reward)
                # Without a step, each name counts on from its own last point, across resumes too.
                run.log({"move/td_error": error})
            run.log({"episode/reward": sum(rewards), "episode/length": len(rewards)})

            metrics = {}
            if episode % 25 == 0 or episode == args.episodes:
                metrics["eval/reward"] = sum(reward for _, _, reward, _ in play(q, 0, generator))
                run.log_text("policy", arrows(q))

            stopping = run.should_stop
            if metrics or stopping:
                run.save(state, step=episode, metrics=metrics)
            if stopping:
                break
        print(arrows(q))


if __name__ == "__main__":
    main()
