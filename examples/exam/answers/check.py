"""Exits with 0 if the output is the input's prime factors, in any order, and otherwise with 1."""

import math
import sys
from pathlib import Path

words = Path("output").read_text(errors="replace").split()
factors = [int(word) for word in words if word.isdecimal() and len(word) < 20]
if len(factors) != len(words) or math.prod(factors) != int(Path("input").read_text()):
    print("their product is not the input")
    sys.exit(1)
if any(n < 2 or any(n % d == 0 for d in range(2, math.isqrt(n) + 1)) for n in factors):
    print("one of them is not a prime")
    sys.exit(1)
