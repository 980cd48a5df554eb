"""A control suite for offline RL: simulated plants, each with a logged controller and a best known controller.

Importing this package registers every plant with Gymnasium, under `Plant.env_id`. It does not import torch.
"""

from cppo_torch.suite.environment import register_plants
from cppo_torch.suite.neorl2 import NEORL2_TASKS, NeoRL2Task
from cppo_torch.suite.plant import Plant
from cppo_torch.suite.plants import PLANTS

__all__ = ["NEORL2_TASKS", "PLANTS", "NeoRL2Task", "Plant"]

register_plants()
