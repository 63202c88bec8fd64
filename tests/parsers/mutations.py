"""Seeded damage to valid text, which reaches deeper into a parser than random text does."""

import random

ODDITIES = [
    *"0123456789 .,:;-+/*#?\"'[]{}()\\\t\r\n\x00",
    *"\u00b2\u0663\u017f\u0130\u212a\u00a0\ud800",
    "9" * 30,
]


def mutations(samples, count, seed=1):
    rng = random.Random(seed)
    for _ in range(count):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            other = rng.choice(samples)
            start, source = rng.randint(0, len(text)), rng.randint(0, len(other))
            patch = rng.choice(["", rng.choice(ODDITIES), other[source : source + rng.randint(1, 6)]])
            text = text[:start] + patch + text[start + rng.randint(0, 2) :]
        yield text
