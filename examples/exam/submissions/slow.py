"""Divides by every number, which takes too long for a large prime."""

n, divisor = int(input()), 2
while divisor < n:
    if n % divisor:
        divisor += 1
    else:
        print(divisor, end=" ")
        n //= divisor
print(n)
