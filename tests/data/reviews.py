"""A small table with free text."""

import numpy as np
import polars as pl

GOOD, BAD = ["great", "lovely", "perfect", "soft", "comfy"], ["awful", "itchy", "broken", "cheap", "returned"]
OTHER = ["the", "this", "dress", "shirt", "was", "is", "very", "and", "but", "fit", "size", "colour", "wore"]
OTHER += ["ordered", "blue", "red", "long", "short", "with", "for"]


def reviews(rows=600, seed=0):
    """`liked` follows the words of the review, and a little the price. Some reviews are missing."""
    random = np.random.default_rng(seed)
    liked, texts = random.random(rows) < 0.5, []
    for is_liked in liked:
        telling = [random.choice(GOOD if is_liked == (random.random() < 0.9) else BAD) for _ in range(3)]
        words = random.permutation([*telling, *random.choice(OTHER, random.integers(3, 12))])
        texts.append(" ".join(words) if random.random() < 0.95 else None)
    return pl.DataFrame({"review": texts, "price": random.normal(50 - 5 * liked, 10), "liked": liked})
