"""The toy system with a termination condition."""

from dataclasses import replace

from helpers import toy


def make_terminating_arrays():
    """The toy system, where an episode ends once the first coordinate passes 0.6. Next states there are resets."""
    arrays = toy.arrays(episodes=60)
    arrays["terminals"] = arrays["next_observations"][:, 0] > 0.6
    arrays["next_observations"][arrays["terminals"]] = 50.0
    return arrays


def make_terminating_dataset(termination="failure"):
    arrays = make_terminating_arrays()
    flags = {"terminals": arrays["terminals"], "has_next_observation": ~arrays["terminals"]}
    data = toy.dataset(episodes=60)
    spec = replace(data.spec, termination=termination)
    return replace(data, next_observations=arrays["next_observations"], spec=spec, **flags)
