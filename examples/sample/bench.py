"""Prints how long median() takes. Like any timing, it differs from run to run."""

import random
import time

from stats import median

values = random.Random(1).sample(range(10**6), 40)
start = time.perf_counter()
for _ in range(600):
    median(values)
print(f"{1000 * (time.perf_counter() - start):.2f} ms")
