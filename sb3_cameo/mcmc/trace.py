"""A record of each chain's draws, in bounded memory."""


class Trace[Draw]:
    """
    Keeps evenly spaced draws of each chain, doubling that chain's spacing whenever it has ``capacity`` of them.

    :param n_chains: Number of chains
    :param capacity: Most draws kept for one chain
    """

    def __init__(self, n_chains: int, capacity: int):
        self.capacity = capacity
        self.iterations = [0] * n_chains
        self.kept: list[list[tuple[int, Draw]]] = [[] for _ in range(n_chains)]

    def record(self, chain: int, draw: Draw) -> None:
        """Count one iteration of a chain, whether or not it moved."""
        iteration = self.iterations[chain]
        self.iterations[chain] += 1
        stride = self._stride(iteration)
        if iteration % stride == 0:
            self.kept[chain].append((iteration, draw))
            if len(self.kept[chain]) > self.capacity:
                self.kept[chain] = [item for item in self.kept[chain] if item[0] % stride == 0]

    def aligned(self, burn_in: int = 0) -> list[list[tuple[int, Draw]]]:
        """
        Equally many (iteration, draw) pairs from each chain, from iteration ``burn_in`` on.

        Chains that keep pace are cut at the same iteration, because those that got further did so by having shorter
        episodes. Chains that run at very different speeds each give their latest draws.
        """
        chains = [[item for item in items if item[0] >= burn_in] for items in self.kept]
        if max(self.iterations) <= 2 * min(self.iterations):
            stride, end = self._stride(max(self.iterations) - 1), min(self.iterations)
            chains = [[item for item in items if item[0] % stride == 0 and item[0] < end] for items in chains]
        length = min(map(len, chains))
        return [items[len(items) - length :] for items in chains]

    def _stride(self, iteration: int) -> int:
        return 1 << (iteration // self.capacity).bit_length()
