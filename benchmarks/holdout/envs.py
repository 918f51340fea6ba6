"""Small envs for the hold-out tasks, each with a reference controller and, where it applies, its separate ways."""

import math
from itertools import permutations
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def _clip(value: float, limit: float = 1.0) -> float:
    return max(-limit, min(limit, float(value)))


def _box(*high: float) -> spaces.Box:
    return spaces.Box(-np.array(high, dtype=np.float32), np.array(high, dtype=np.float32))


class SmallEnv(gym.Env):
    """An env whose observation is its list of floats, ``state``."""

    #: Steps in an episode, at most.
    limit: ClassVar[int]
    #: The action that does nothing.
    idle: ClassVar[Any]
    state: list[float]

    def start(self) -> list[float]:
        """Return a first state."""
        raise NotImplementedError

    def move(self, action: Any) -> tuple[float, bool]:
        """Change the state, and return the reward and whether the episode has ended."""
        raise NotImplementedError

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        """Return the action of a controller that solves the task in the given way."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.start()
        return np.array(self.state, dtype=np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, terminated = self.move(action)
        return np.array(self.state, dtype=np.float32), reward, terminated, False, {}

    def jitter(self, size: float, n: int) -> list[float]:
        """Draw ``n`` numbers within ``size`` of zero."""
        return self.np_random.uniform(-size, size, n).tolist()


class Doors(SmallEnv):
    """Steer a point through one of four doors in a wall, to a goal behind it. Only the goal pays."""

    limit, idle = 80, (0.0, 0.0)
    observation_space, action_space = _box(1, 1), _box(1, 1)
    DOORS = (-0.75, -0.3, 0.3, 0.75)

    def start(self) -> list[float]:
        x, y = self.jitter(0.05, 2)
        return [x, y - 0.8]

    def move(self, action: Any) -> tuple[float, bool]:
        x, y = self.state
        x, new_y = _clip(x + 0.06 * _clip(action[0])), _clip(y + 0.06 * _clip(action[1]))
        if (y < 0) == (new_y < 0) or any(abs(x - door) < 0.1 for door in self.DOORS):
            y = new_y
        self.state = [x, y]
        arrived = math.hypot(x, y - 0.75) < 0.15
        return float(arrived), arrived

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        heading = np.array((Doors.DOORS[way], 0.05) if obs[1] < 0 else (0, 0.75)) - obs
        return heading / np.abs(heading).max()

    @staticmethod
    def way(path: np.ndarray) -> int | None:
        """The door by which it last crossed the wall."""
        crossings = np.flatnonzero((path[:-1, 1] < 0) & (path[1:, 1] >= 0))
        return int(np.abs(path[crossings[-1] + 1, 0] - Doors.DOORS).argmin()) if len(crossings) else None


class Lure(SmallEnv):
    """A cart earns a little at the centre and less with each step outwards, but most on a far ledge at either end."""

    limit, idle = 100, 1
    observation_space, action_space = _box(2, 1), spaces.Discrete(3)

    def start(self) -> list[float]:
        return [*self.jitter(0.1, 1), 0.0]

    def move(self, action: Any) -> tuple[float, bool]:
        x, speed = self.state
        speed = 0.95 * speed + 0.005 * (int(action) - 1)
        x += speed
        self.state = [x, speed]
        if abs(x) > 1.25:
            return -30.0, True
        return (1.0 if abs(x) > 1 else 0.2 - 0.7 * abs(x)), False

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        return 2 if obs[0] + 6 * obs[1] < (-1.12, 1.12)[way] else 0

    @staticmethod
    def way(path: np.ndarray) -> int | None:
        """The ledge on which it ended."""
        return int(path[-1, 0] > 0) if abs(path[-1, 0]) > 1 else None


class Haystack(SmallEnv):
    """Catch five falling balls with a paddle. Three observations matter, and the other 29 are noise."""

    limit, idle = 100, 1
    observation_space, action_space = _box(*[1] * 32), spaces.Discrete(3)
    PADDLE, BALL, HEIGHT = 7, 18, 26

    def start(self) -> list[float]:
        self.rows = iter(self.np_random.uniform(-1, 1, (self.limit + 1, 32)).tolist())
        self.balls, self.paddle, self.time = self.jitter(0.9, 6), 0.0, 0
        return self._observe()

    def _observe(self) -> list[float]:
        row, (ball, fallen) = next(self.rows), divmod(self.time, 20)
        row[self.PADDLE], row[self.BALL], row[self.HEIGHT] = self.paddle, self.balls[ball], 1 - fallen / 10
        return row

    def move(self, action: Any) -> tuple[float, bool]:
        self.paddle = _clip(self.paddle + 0.1 * (int(action) - 1))
        self.time += 1
        caught = self.time % 20 == 0 and abs(self.paddle - self.state[self.BALL]) < 0.25
        self.state = self._observe()
        return float(caught), self.time == self.limit

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        return 2 if obs[Haystack.BALL] > obs[Haystack.PADDLE] else 0


class Shop(SmallEnv):
    """Order stock, which comes a day late, for a random demand that follows a ten-day season."""

    limit, idle = 60, 0
    observation_space, action_space = _box(30, 8, 1, 1), spaces.Discrete(5)

    def start(self) -> list[float]:
        self.day = 0
        return [5.0, 0.0, 0.0, 1.0]

    def move(self, action: Any) -> tuple[float, bool]:
        stock, coming, season, _ = self.state
        sold, order = min(stock, self.np_random.poisson(3 + 2 * season)), 2.0 * int(action)
        self.day += 1
        angle = math.tau * self.day / 10
        self.state = [min(stock - sold + coming, 30.0), order, math.sin(angle), math.cos(angle)]
        return 2 * sold - order - 0.1 * (stock - sold) - 0.5 * (order > 0), False

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        shortfall = 11.5 + 3 * obs[2] + 3 * obs[3] - obs[0] - obs[1]
        return min(round(shortfall / 2), 4) if shortfall > 3 else 0


class Arm(SmallEnv):
    """Bring the tip of a two-link arm to a target that varies, elbow up or elbow down. Distance costs at each step."""

    limit, idle = 50, (0.0, 0.0)
    observation_space, action_space = _box(math.pi, math.pi, 2, 2), _box(1, 1)

    def start(self) -> list[float]:
        shoulder, elbow, x, y = self.jitter(0.2, 4)
        return [shoulder, elbow, 1 + x, y]

    def move(self, action: Any) -> tuple[float, bool]:
        shoulder, elbow, x, y = self.state
        shoulder = _clip(shoulder + 0.2 * _clip(action[0]), math.pi)
        elbow = _clip(elbow + 0.2 * _clip(action[1]), math.pi)
        self.state = [shoulder, elbow, x, y]
        wrist = shoulder + elbow
        return -math.hypot(math.cos(shoulder) + math.cos(wrist) - x, math.sin(shoulder) + math.sin(wrist) - y), False

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        elbow = (-2, 2)[way] * math.acos(math.hypot(obs[2], obs[3]) / 2)
        error = np.array([math.atan2(obs[3], obs[2]) - elbow / 2, elbow]) - obs[:2]
        return error / max(0.2, np.abs(error).max())

    @staticmethod
    def way(path: np.ndarray) -> int | None:
        """The side to which the elbow is bent at the end."""
        return int(path[-1, 1] > 0)


class Orbit(SmallEnv):
    """Drive a puck round a ring, in either direction, without leaving it. The net angle covered pays."""

    limit, idle = 120, (0.0, 0.0)
    observation_space, action_space = _box(2, 2, 1, 1), _box(1, 1)

    def start(self) -> list[float]:
        x, y = self.jitter(0.1, 2)
        self.angle = 0.0
        return [1 + x, y, 0.0, 0.0]

    def move(self, action: Any) -> tuple[float, bool]:
        x, y, dx, dy = self.state
        dx, dy = 0.9 * dx + 0.02 * _clip(action[0]), 0.9 * dy + 0.02 * _clip(action[1])
        self.state, before = [x + dx, y + dy, dx, dy], abs(self.angle)
        self.angle += math.atan2(x * dy - y * dx, x * (x + dx) + y * (y + dy))
        return abs(self.angle) - before, not 0.6 < math.hypot(x + dx, y + dy) < 1.4

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        position, radius = obs[:2], math.hypot(obs[0], obs[1])
        velocity = (-0.15, 0.15)[way] * np.array([-obs[1], obs[0]]) + (0.2 * (1 - radius) - 0.04) * position
        return np.clip(25 * (velocity - obs[2:]), -1, 1)

    @staticmethod
    def way(path: np.ndarray) -> int | None:
        """Clockwise or anticlockwise."""
        return int(np.sum(path[:, 0] * path[:, 3] - path[:, 1] * path[:, 2]) > 0)


class Errands(SmallEnv):
    """Walk to three sites in any order. Each pays once, and the observation says which are done."""

    limit, idle = 70, 0
    observation_space, action_space = _box(1, 1, 1, 1, 1), spaces.Discrete(5)
    SITES = ((-0.6, -0.4), (0.6, -0.4), (0.0, 0.7))
    MOVES = ((0.0, 0.0), (-0.1, 0.0), (0.1, 0.0), (0.0, -0.1), (0.0, 0.1))
    ORDERS = tuple(permutations(range(3)))

    def start(self) -> list[float]:
        return [*self.jitter(0.05, 2), 0.0, 0.0, 0.0]

    def move(self, action: Any) -> tuple[float, bool]:
        (x, y, *before), (dx, dy) = self.state, self.MOVES[int(action)]
        x, y = _clip(x + dx), _clip(y + dy)
        done = [was or float(math.dist((x, y), site) < 0.3) for was, site in zip(before, self.SITES, strict=True)]
        self.state = [x, y, *done]
        return sum(done) - sum(before), all(done)

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        site = next((site for site in Errands.ORDERS[way] if not obs[2 + site]), 0)
        return int(np.argmax(Errands.MOVES @ (Errands.SITES[site] - obs[:2])))

    @staticmethod
    def way(path: np.ndarray) -> int | None:
        """The order of the visits."""
        return Errands.ORDERS.index(tuple(np.argsort(-path[:, 2:].sum(0)))) if path[-1, 2:].all() else None


class Harbours(SmallEnv):
    """Steer a boat that cannot stop into any of three harbours, two of which lie behind it. Only a harbour pays."""

    limit, idle = 60, (0.0,)
    observation_space, action_space = _box(1.1, 1.1, 1, 1), _box(1)
    HARBOURS = ((0.6, 0.4), (-0.55, 0.55), (-0.3, -0.75))

    def start(self) -> list[float]:
        x, y, heading = self.jitter(0.1, 3)
        return [x, y, math.cos(heading), math.sin(heading)]

    def move(self, action: Any) -> tuple[float, bool]:
        x, y, east, north = self.state
        heading = math.atan2(north, east) + 0.25 * _clip(action[0])
        east, north = math.cos(heading), math.sin(heading)
        x, y = x + 0.05 * east, y + 0.05 * north
        self.state = [x, y, east, north]
        arrived = any(math.dist((x, y), harbour) < 0.12 for harbour in self.HARBOURS)
        return float(arrived), arrived or max(abs(x), abs(y)) > 1

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        bearing = complex(*(Harbours.HARBOURS[way] - obs[:2])) / complex(*obs[2:])
        return (_clip(4 * np.angle(bearing)),)

    @staticmethod
    def way(path: np.ndarray) -> int | None:
        """The harbour nearest to where it ended."""
        return int(np.linalg.norm(path[-1, :2] - Harbours.HARBOURS, axis=1).argmin())


class Swap(SmallEnv):
    """Two robots change places, passing left or right of each other. Distance costs, and a collision ends it."""

    limit, idle = 40, (0.0, 0.0, 0.0, 0.0)
    observation_space, action_space = _box(1, 1, 1, 1), _box(1, 1, 1, 1)
    GOALS = (0.6, 0.0, -0.6, 0.0)

    def start(self) -> list[float]:
        return [shift - goal for shift, goal in zip(self.jitter(0.05, 4), self.GOALS, strict=True)]

    def move(self, action: Any) -> tuple[float, bool]:
        self.state = [_clip(place + 0.1 * _clip(push)) for place, push in zip(self.state, action, strict=True)]
        if math.dist(self.state[:2], self.state[2:]) < 0.4:
            return -80.0, True
        return -math.dist(self.state, self.GOALS), False

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        aside = (-0.3, 0.3)[way] * (obs[0] - obs[2] < 0.4) * np.array([0, 1, 0, -1])
        return np.clip(10 * (Swap.GOALS + aside - obs), -1, 1)

    @staticmethod
    def way(path: np.ndarray) -> int | None:
        """The side on which they passed."""
        level = np.abs(path[:, 0] - path[:, 2]).argmin()
        return int(path[level, 1] > path[level, 3])


class Slalom(SmallEnv):
    """Ski close by three uneven posts, left or right of each. Each pays, and hitting one or going wide ends it."""

    limit, idle = 60, (0.0,)
    observation_space, action_space = _box(1, 1), _box(1)
    POSTS = ((0.02, -0.6), (0.2, -0.15), (-0.1, 0.6))

    @staticmethod
    def clears(offset: float) -> bool:
        """Whether a skier this far to the side of a post neither hits it nor goes wide."""
        return 0.1 < abs(offset) < 0.35

    def start(self) -> list[float]:
        return [*self.jitter(0.05, 1), -1.0]

    def move(self, action: Any) -> tuple[float, bool]:
        x, before = self.state
        x, y = _clip(x + 0.06 * _clip(action[0])), before + 0.03
        self.state = [x, y]
        for post_x, post_y in self.POSTS:
            if before < post_y <= y:
                cleared = self.clears(x - post_x)
                return float(cleared), not cleared or y >= self.POSTS[-1][1]
        return 0.0, False

    @staticmethod
    def reference(obs: np.ndarray, way: int) -> Any:
        post = sum(obs[1] >= y for _, y in Slalom.POSTS[:-1])
        return (_clip((Slalom.POSTS[post][0] + (-0.22, 0.22)[way >> post & 1] - obs[0]) / 0.06),)

    @staticmethod
    def way(path: np.ndarray) -> int | None:
        """One bit for each post, set if it passed on the right."""
        offsets = [path[path[:, 1] >= y][0, 0] - x for x, y in Slalom.POSTS if path[-1, 1] >= y]
        if sum(map(Slalom.clears, offsets)) < len(Slalom.POSTS):
            return None
        return sum(int(offset > 0) << post for post, offset in enumerate(offsets))


class Crate(gym.Env):
    """Push a crate to the middle of a 5 by 5 room, from random places. A crate against a wall can never get there."""

    limit = 60
    observation_space, action_space = spaces.Discrete(625), spaces.Discrete(4)
    CELLS, MOVES, GOAL = tuple(divmod(cell, 5) for cell in range(25)), ((-1, 0), (0, 1), (1, 0), (0, -1)), 12

    def __init__(self) -> None:
        pairs = [divmod(state, 25) for state in range(625)]
        self.P = [[[self._outcome(agent, crate, move)] for move in self.MOVES] for agent, crate in pairs]
        starts = np.array([crate in (6, 7, 8, 11, 13, 16, 17, 18) and agent != crate for agent, crate in pairs])
        self.initial_state_distrib = starts / starts.sum()

    def _outcome(self, agent: int, crate: int, move: tuple[int, int]) -> tuple[float, int, float, bool]:
        def beside(cell: int) -> int:
            place = (cell // 5 + move[0], cell % 5 + move[1])
            return self.CELLS.index(place) if place in self.CELLS else cell

        if (reached := beside(agent)) == crate:
            reached, crate = (agent, crate) if beside(crate) == crate else (crate, beside(crate))
        return 1.0, 25 * reached + crate, 20.0 if crate == self.GOAL else -1.0, crate == self.GOAL

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(625, p=self.initial_state_distrib))
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        _, self.state, reward, terminated = self.P[self.state][action][0]
        return self.state, reward, terminated, False, {}
