"""The benchmark: plait beside its peers, on the test bed. docs/performance.md has the method.

plan says what runs where, runner takes the samples, targets judges them, tables shows them.
"""
