"""The Weights & Biases dashboard."""

from wandb_workspaces.reports.v2 import LinePlot
from wandb_workspaces.workspaces import Config, RunsetSettings, Section, Workspace

from cppo_torch.reporting.training_curves import PANELS, Panel
from cppo_torch.storage.metrics import get_step_key

GROUP_KEYS = ("data", "algo", "variant")  # config keys; runs that agree on all of them are the seeds of one method


def build_workspace(entity: str, project: str) -> Workspace:
    """Return a view that plots the mean and the standard deviation over each method's seeds."""
    panels = [
        LinePlot(
            title=panel.title,
            x=get_step_key(panel.keys[0]),
            y=list(panel.keys),
            log_y=panel.log_scale,
            groupby_aggfunc="mean",
            groupby_rangefunc="stddev",
        )
        for panel in (Panel("Score", ("eval/score",)), *PANELS)
    ]
    sections = [Section(name="CPPO", panels=[*panels], is_open=True)]
    runset_settings = RunsetSettings(groupby=[Config(key) for key in GROUP_KEYS])
    return Workspace(entity, project, name="CPPO", sections=sections, runset_settings=runset_settings)
