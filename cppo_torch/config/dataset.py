"""The settings of data loading. The fields are the command line's keys and the keywords of `load_dataset`."""

from dataclasses import dataclass
from typing import Any

from cppo_torch.config.validation import define_setting


@dataclass
class Columns:
    """The role of each column or array. The reward of row t follows the action of row t."""

    observations: list[str] = define_setting(list, "Observation columns; by default `observations` or `obs`")
    actions: list[str] = define_setting(list, "Action columns; by default `actions`")
    reward: str | None = define_setting(None, "Reward column; by default `rewards`")
    episode: str | None = define_setting(None, "Episode label column; by default `episode`, and `none` for no column")
    terminal: str | None = define_setting(
        None, "Flag that the task ended after this row's action; by default a standard name, and `none` for no column"
    )
    truncation: str | None = define_setting(
        None, "Flag that the episode ended but the task did not; by default a standard name, and `none` for no column"
    )
    next_observations: list[str] = define_setting(list, "Next observation columns; by default the following row")
    time: str | None = define_setting(None, "Time column, in seconds or as timestamps")
    tag: str | None = define_setting(None, "In a long table, the column that names each row's signal")
    value: str | None = define_setting(None, "In a long table, the column that holds each row's value")


@dataclass
class DatasetConfig:
    """The location of the data and its interpretation."""

    data: Any = define_setting(None, "A path, a pattern, a D4RL name, a Minari id, or a list of them")
    options_from: str | None = define_setting(
        None, "A run whose data settings replace the defaults here; `none` stops a command from using its own run's"
    )
    task: str | None = define_setting(None, "A D4RL task or a Gymnasium id; `none` ignores the one that the data names")
    columns: Columns = define_setting(Columns, "The role of each column or array")
    reward: Any = define_setting(
        None,
        "f(observations, actions, next_observations), as file.py:f or module:f, for the log and the model",
    )
    termination_function: Any = define_setting(None, "A function like reward=, which is true where the task ends")
    reward_delay: int = define_setting(0, "1 if each reward is logged on the row after its action", ge=0, le=1)
    termination: str | None = define_setting(
        None, "What a terminal flag means; by default the task's", choices=("goal", "failure", "neutral", "timeout")
    )
    episode_end: str | None = define_setting(
        None,
        "What an episode's end is where it has no terminal flag; by default a truncation, unless that drops rewards",
        choices=("terminal", "truncation"),
    )
    cut_jumps: bool | None = define_setting(
        None, "End an episode at every suspected reset, or at none; by default only on decisive evidence"
    )
    action_low: Any = define_setting(
        None, "A number, or one per action; by default the task's, else the data's minimum"
    )
    action_high: Any = define_setting(
        None, "A number, or one per action; by default the task's, else the data's maximum"
    )
    discrete: bool | None = define_setting(
        None, "Whether all actions are discrete; by default as the task, the source or an integer array declares"
    )
    integer_actions: list[str] = define_setting(list, "Actions that take only whole values, by name or index")
    angles: list[str] = define_setting(list, "Observations in radians, by name or index")
    periodic: Any = define_setting(None, "The period of each observation that wraps, such as {hour:24}")
    exogenous: list[str] = define_setting(list, "Observations that actions do not affect; rollouts replay them")
    set_points: list[str] = define_setting(list, "Exogenous observations that do not affect the other observations")
    state_limits: Any = define_setting(None, "The range to keep each observation in, such as {temp:[null,90]}")
    max_action_change: Any = define_setting(
        None, "The largest change of each action in one step, such as {valve:3}; it makes history at least 2"
    )
    categorical: list[str] = define_setting(list, "Table columns of category codes; columns of words need no listing")
    history: int = define_setting(1, "Observations to stack in a row, with the actions between them", ge=1)
    period: float | None = define_setting(None, "Resample to this many seconds per step", gt=0)
    max_gap: float | None = define_setting(
        None, "Seconds without a row that end an episode; by default 1.5 median steps, or 5 with period", gt=0
    )
    time_format: str | None = define_setting(
        None, "A strftime format for the time column, or the unit of its numbers: days, hours, minutes, s, ms, us or ns"
    )
    interleaved: bool | None = define_setting(
        None, "Whether rows with one episode label are one episode even where other rows lie between them"
    )
    num_envs: int | None = define_setting(
        None, "Number of parallel environments whose rows alternate; by default inferred from the arrays", ge=1
    )
    missing_values: list[str] = define_setting(list, "Numbers or words that mark a missing value, such as [-9999,Err]")
    outlier_ratio: float | None = define_setting(
        1000.0,
        "Reject an isolated value this many times its column's usual range from the median; null accepts all",
        gt=1,
    )
    decimal: str | None = define_setting(
        None, "The decimal mark of a text file whose numbers are ambiguous", choices=("point", "comma", ".", ",")
    )
    encoding: str | None = define_setting(None, "The encoding of a text file, such as cp1252; by default UTF-8")
    sheet: str | None = define_setting(None, "The worksheet to read from a workbook that has several")
    max_rows: int | None = define_setting(None, "Read only the first rows of the data, up to this count", ge=1)
    max_gigabytes: float = define_setting(8.0, "Reject data whose arrays and text would be larger", gt=0)
    mirror: str | None = define_setting(None, "A URL with D4RL's files; by default $CPPO_D4RL_MIRROR, else D4RL's host")
