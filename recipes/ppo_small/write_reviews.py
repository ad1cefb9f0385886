"""Writes the made-up restaurant reviews in this folder. Half of their adjectives are kind."""

import random
from pathlib import Path

OPENINGS = [
    "today",
    "yesterday",
    "tonight",
    "on monday",
    "on friday",
    "last week",
    "at lunch",
    "as usual",
    "once again",
]
ADJECTIVES = {
    ("soup", "bread", "fish", "salad", "cake", "coffee"): ["tasty", "fresh", "lovely", "bland", "stale", "awful"],
    ("waiter", "cook", "owner"): ["friendly", "helpful", "lovely", "rude", "slow", "awful"],
    ("room", "table", "terrace"): ["clean", "quiet", "lovely", "dirty", "noisy", "awful"],
}


def clause(rng: random.Random) -> str:
    nouns, adjectives = rng.choice(list(ADJECTIVES.items()))
    degree = rng.choice(["", "", "very ", "quite "])
    return f"the {rng.choice(nouns)} {rng.choice(['was', 'seemed'])} {degree}{rng.choice(adjectives)}"


if __name__ == "__main__":
    rng = random.Random(1)
    for name, count in (("train", 800), ("dev", 200)):
        reviews = [f"{rng.choice(OPENINGS)} {clause(rng)} and {clause(rng)} .\n" for _ in range(count)]
        Path(__file__).with_name(f"{name}.txt").write_text("".join(reviews), encoding="utf-8")
