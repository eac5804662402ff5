"""Merges a stream of partials as a tree, whose shape follows their order and sizes alone."""

from cubetally.engine.partial import Partial, merge

FAN_IN = 256


class Fold:
    def __init__(self, state_bytes: int) -> None:
        self._state_bytes = state_bytes
        self._leaves: list[Partial] = []
        self._leaf_bytes = 0
        self._branches: list[tuple[int, Partial]] = []  # with their heights, the highest first
        self.nbytes = 0  # of the branches

    def add(self, partial: Partial) -> None:
        self._leaves.append(partial)
        self._leaf_bytes += partial.nbytes
        if len(self._leaves) >= FAN_IN or self._leaf_bytes > self._state_bytes // 4:
            self._grow()

    def _grow(self) -> None:
        branches = self._branches
        branches.append((0, merge(self._leaves)))
        self._leaves, self._leaf_bytes = [], 0
        while True:
            self.nbytes = sum(branch.nbytes for _, branch in branches)
            if len(branches) < 2 or (branches[-2][0] > branches[-1][0] and self.nbytes <= self._state_bytes):
                return
            (height, earlier), (_, later) = branches[-2:]
            branches[-2:] = [(height + 1, merge([earlier, later]))]

    def drain(self) -> Partial | None:
        """All that was added since the last call."""
        parts = [branch for _, branch in self._branches] + self._leaves
        self._branches, self._leaves, self._leaf_bytes, self.nbytes = [], [], 0, 0
        return merge(parts) if parts else None
