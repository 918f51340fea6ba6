"""
RL Zoo's own commands, with CAMEO as one more algorithm.

    python examples/zoo/zoo.py train --algo cameo --env CartPole-v1 --conf-file examples/zoo/cameo.yml
    python examples/zoo/zoo.py train --algo cameo --env CartPole-v1 --conf-file examples/zoo/cameo.yml \\
        --trained-agent logs/cameo/CartPole-v1_1/CartPole-v1.zip
    python examples/zoo/zoo.py enjoy --algo cameo --env CartPole-v1 --folder logs --no-render
"""

import sys

import rl_zoo3
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train

from sb3_cameo import CAMEO

rl_zoo3.ALGOS["cameo"] = CAMEO

if __name__ == "__main__":
    {"train": train, "enjoy": enjoy}[sys.argv.pop(1)]()
