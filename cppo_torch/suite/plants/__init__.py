"""The plants, by name. A new plant is a module of this package that defines a `Plant`, and a line in `_CLASSES`."""

from pkgutil import resolve_name

from cppo_torch.suite.plant import Plant

_CLASSES = (
    "tank:QuadrupleTank",
    "kiln:Kiln",
    "inventory:Inventory",
    "maglev:Maglev",
    "platoon:Platoon",
    "mountain_car:MountainCar",
    "server_queue:ServerQueue",
    "reactor:Reactor",
    "ball_beam:BallBeam",
)

PLANTS: dict[str, Plant] = {plant.name: plant for plant in (resolve_name(f"{__name__}.{path}")() for path in _CLASSES)}
