"""Divides by each number up to the square root."""

n, divisor = int(input()), 2
while divisor * divisor <= n:
    if n % divisor:
        divisor += 1
    else:
        print(divisor, end=" ")
        n //= divisor
print(n)
