"""Turns symbolic sizes into integers that are equal, or divide each other, only if they always do.

Each factor of a size that has no factors itself, such as `batch` or `length - 1`, becomes a prime
larger than any real size. Rules that were written for fixed shapes then hold for all shapes.
"""

import math
from collections.abc import Collection
from typing import Any

import sympy

from fatwood._graph.expressions import Expression, symbols_in


class Sizes:
    def __init__(self, batch: Collection[str]) -> None:
        """All the symbols in `batch` stand for the number of rows."""
        self._names = frozenset(batch)
        self.symbol = sympy.Symbol("the batch size")
        self._primes: dict[Any, int] = {}
        self._known: dict[str, int] = {}
        self._opaque: dict[Any, Expression] = {}  # By their symbols.
        self._irregular = {self.symbol}  # Symbols for what follows from the batch size.
        self._uneven = 1  # The product of the primes that do, other than its own.
        self.batch = self._prime(self.symbol)

    def of(self, expression: Expression) -> int:
        if isinstance(expression, int):
            return expression
        key = repr(expression)
        if key not in self._known:
            polynomial = self.polynomial(expression)
            scale, factors = (1, [(polynomial, 1)])
            if not polynomial.is_Symbol:
                scale, factors = sympy.factor_list(polynomial)
            primes = (self._prime(factor) ** int(power) for factor, power in factors)
            self._known[key] = abs(int(scale)) * math.prod(primes)
        return self._known[key]

    def factors_of(self, size: int) -> list[Expression]:
        """The reverse of `of`, but for signs: a whole number, and what it is multiplied by."""
        found = []
        for factor, prime in self._primes.items():
            while size and size % prime == 0:
                size //= prime
                found.append(self._expression(factor))
        return [size, *found]

    def _expression(self, polynomial: Any) -> Expression:
        if polynomial.is_Integer:
            return int(polynomial)
        if polynomial.is_Symbol:
            return self._opaque.get(polynomial, polynomial.name)
        function = "+" if polynomial.is_Add else "*" if polynomial.is_Mul else "pow"
        return function, *map(self._expression, polynomial.args)

    def mentions_batch(self, expression: Expression) -> bool:
        return not self._names.isdisjoint(symbols_in(expression))

    def has_rows(self, size: int) -> bool:
        """Whether it is a multiple of the batch size."""
        return size != 0 and size % self.batch == 0

    def is_regular(self, shape: Collection[int]) -> bool:
        """Whether the batch size is a factor of at most one size, and is nowhere else."""
        count = math.prod(size or 1 for size in shape)
        return count % self.batch**2 != 0 and math.gcd(count, self._uneven) == 1

    def _prime(self, factor: Any) -> int:
        if factor not in self._primes:
            self._primes[factor] = int(sympy.nextprime(max(self._primes.values(), default=2**63)))
            if factor != self.symbol and factor.free_symbols & self._irregular:
                self._uneven *= self._primes[factor]
        return self._primes[factor]

    def polynomial(self, expression: Expression) -> Any:
        """It has whole coefficients. What is no such polynomial becomes a symbol."""
        match expression:
            case int():
                return sympy.Integer(expression)
            case str():
                return self.symbol if expression in self._names else sympy.Symbol(expression)
            case ["+", *terms]:
                return sympy.Add(*map(self.polynomial, terms))
            case ["*", *factors]:
                return sympy.Mul(*map(self.polynomial, factors))
            case ["pow", base, int(power)] if power >= 0:
                return self.polynomial(base) ** power
            case ["//", above, below] if below != 0:
                quotient = sympy.cancel(self.polynomial(above) / self.polynomial(below))
                if quotient.as_numer_denom()[1] == 1:
                    return quotient
        symbol = sympy.Symbol(repr(expression))
        self._opaque[symbol] = expression
        if self.mentions_batch(expression):
            self._irregular.add(symbol)
        return symbol
