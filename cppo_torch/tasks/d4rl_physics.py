"""Give a Gymnasium v4 model the physics of MuJoCo 2.1.0 and earlier, under which D4RL was recorded.

Those versions computed the mass of a capsule as that of a cylinder one radius longer than its straight part, where
current ones use the exact volume. They also had other contact margins; see `restore_legacy_margins`.
"""

from typing import Any

import mujoco
import numpy as np


def restore_d4rl_physics(env: Any, total_mass: float | None = None) -> None:
    """Edit `env.model` in place. `total_mass` is for a model whose file sets `settotalmass`."""
    model = env.model
    for body in range(1, model.nbody):
        if model.body_geomnum[body]:
            _recompute_body_inertia(model, body)
    model.geom_sameframe[:] = model.site_sameframe[:] = 0
    if total_mass is not None:
        mujoco.mj_setTotalmass(model, total_mass)
    restore_legacy_margins(model)
    mujoco.mj_setConst(model, env.data)


def restore_legacy_margins(model: Any) -> None:
    """MuJoCo 3.5 sums two geoms' margins, where earlier versions took the larger. This is exact for equal margins."""
    model.geom_margin[:] /= 2


def _compute_geom_properties(model: Any, geom: int) -> tuple[float, float, np.ndarray]:
    """Return a geom's exact volume, its old volume, and its old inertia per unit mass in the body's frame."""
    radius, half_length = model.geom_size[geom, :2]
    sphere_volume = 4 / 3 * np.pi * radius**3
    if model.geom_type[geom] == int(mujoco.mjtGeom.mjGEOM_SPHERE):
        return sphere_volume, sphere_volume, 0.4 * radius**2 * np.eye(3)
    height = 2 * half_length + radius
    transverse_inertia = (3 * radius**2 + height**2) / 12
    rotation = np.empty((3, 3))
    mujoco.mju_quat2Mat(rotation.reshape(9), model.geom_quat[geom])
    inertia = rotation @ np.diag([transverse_inertia, transverse_inertia, radius**2 / 2]) @ rotation.T
    return np.pi * radius**2 * 2 * half_length + sphere_volume, np.pi * radius**2 * height, inertia


def _recompute_body_inertia(model: Any, body: int) -> None:
    """Recombine a body's geoms at their present density: center of mass, parallel axes, principal axes."""
    geoms = model.body_geomadr[body] + np.arange(model.body_geomnum[body])
    exact_volumes, old_volumes, inertias = map(
        np.array, zip(*(_compute_geom_properties(model, geom) for geom in geoms), strict=True)
    )
    masses = old_volumes * model.body_mass[body] / exact_volumes.sum()
    center = masses @ model.geom_pos[geoms] / masses.sum()
    inertia = np.zeros((3, 3))
    for mass, geom_inertia, offset in zip(masses, inertias, model.geom_pos[geoms] - center, strict=True):
        inertia += mass * (geom_inertia + offset @ offset * np.eye(3) - np.outer(offset, offset))
    moments, axes = np.linalg.eigh(inertia)
    axes[:, 0] *= np.sign(np.linalg.det(axes))  # a rotation, not a reflection
    model.body_mass[body], model.body_ipos[body], model.body_inertia[body] = masses.sum(), center, moments
    mujoco.mju_mat2Quat(model.body_iquat[body], axes.ravel())
    model.body_sameframe[body] = 0
