import random


def mangled(data, count, seed=0):
    """Copies of `data` with a few bytes changed, removed or added, most often near the start, where the header is."""
    rng = random.Random(seed)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(rng.choice([min(40, len(copy)), len(copy)]))
            removed, added = rng.choice([(1, 1), (1, 1), (4, 4), (1, 0), (0, 1)])
            copy[at : at + removed] = rng.randbytes(added)
        yield bytes(copy)
