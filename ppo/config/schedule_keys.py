"""How a schedule is written: a number, or a mapping with a `decay_type`."""

import itertools
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    model_validator,
)

from ppo.config.scalars import (
    AnyCase,
    Count,
    Fraction,
    NonNegative,
    Number,
    Positive,
    parse_number,
)
from ppo.config.section import Section, validate
from ppo.errors import ConfigError

SCHEDULE_SECTIONS = ("ppo.", "options.", "env.schedules.")  # the keys below these may be schedules
INITIAL_STD = 0.5  # of a trainable std that names none
_KEYS_OF_EVERY_TYPE = ("decay_type", "initial_value", "integer", "verbose")
_KEYS_BY_TYPE = {
    "constant": (),
    "linear": ("min_value", "decay_steps", "decay_rate"),
    "exponential": ("min_value", "decay_steps", "decay_rate", "decay_factor"),
    "cosine": ("min_value", "decay_steps"),
    "piecewise": ("points", "decay_steps"),
    "trainable": ("state_dependent",),
    "adaptive": ("min_value", "max_value", "target_kl"),
}
_ONLY_FOR = {"trainable": "ppo.std", "adaptive": "learning rates"}

Point = tuple[Fraction, Number]  # a share of the run, and the value there
_POINTS: TypeAdapter[list[Point]] = TypeAdapter(Annotated[list[Point], Field(min_length=1)])


class ScheduleConfig(Section):
    """A schedule that is written as a mapping. None means that the key was not written."""

    decay_type: Annotated[
        Literal[
            "constant", "linear", "exponential", "cosine", "piecewise", "trainable", "adaptive"
        ],
        AnyCase,
    ] = "linear"
    initial_value: Number
    min_value: Number | None = None
    decay_steps: Count | None = None
    decay_rate: NonNegative | None = None
    decay_factor: Annotated[Positive, Field(le=1)] | None = None
    max_value: Positive | None = None
    target_kl: Positive | None = None
    points: list[Point] | None = None
    state_dependent: bool = False
    integer: bool = False
    verbose: bool = False

    @property
    def relevant_keys(self) -> tuple[str, ...]:
        """The keys that have a meaning for this decay type."""
        return _KEYS_OF_EVERY_TYPE + _KEYS_BY_TYPE[self.decay_type]

    @property
    def rate(self) -> float | None:
        """The decay rate, under whichever of its two names it was written."""
        return self.decay_factor if self.decay_rate is None else self.decay_rate

    @property
    def peak_value(self) -> float:
        """The highest point of a piecewise schedule, and the initial value of any other."""
        return max(value for _, value in self.points) if self.points else self.initial_value

    @model_validator(mode="before")
    @classmethod
    def _complete_piecewise(cls, written: Any) -> Any:
        """Fill in a piecewise schedule, for which `points` says everything."""
        if not isinstance(written, Mapping):
            return written
        if written.get("points") is not None:
            written = {"decay_type": "piecewise", **written}
        if str(written.get("decay_type")).strip().lower() != "piecewise":
            return written
        points = _parse_points(written.get("points"))
        start = interpolate(points, 0.0)
        if written.get("initial_value", start) != start:
            raise ConfigError("is the first point's value. Leave it out", "initial_value")
        return {**written, "points": points, "initial_value": start}

    @model_validator(mode="before")
    @classmethod
    def _complete_trainable(cls, written: Any) -> Any:
        """Fill in a trainable std, which needs neither of its other keys to be written."""
        if not isinstance(written, Mapping):
            return written
        if written.get("state_dependent") is True:
            written = {"decay_type": "trainable", **written}
        if str(written.get("decay_type")).strip().lower() == "trainable":
            written = {"initial_value": INITIAL_STD, **written}
        return written

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, value in self:
            if key not in self.relevant_keys and value is not None and value is not False:
                raise ConfigError(f"has no meaning for decay_type {self.decay_type}", key)
        if self.decay_rate is not None and self.decay_factor is not None:
            raise ConfigError("is another name for decay_rate; give only one", "decay_factor")
        if (
            self.decay_type not in ("constant", "piecewise")
            and (self.min_value or 0) > self.initial_value
        ):
            key = "initial_value" if self.min_value is None else "min_value"
            raise ConfigError(
                f"min_value ({self.min_value or 0}) is above initial_value ({self.initial_value}). "
                "This type only falls; a schedule that rises takes points, such as "
                f"{{points: [[0, {self.initial_value}], [1, {self.min_value or 0}]]}}",
                key,
            )
        if self.max_value is not None and self.max_value < self.initial_value:
            raise ConfigError(f"must be at least initial_value ({self.initial_value})", "max_value")
        if self.decay_type == "exponential" and self.rate is not None and not 0 < self.rate <= 1:
            raise ConfigError(f"must be above 0 and at most 1, got {self.rate}", "decay_rate")
        return self


def _parse_points(written: Any) -> list[Point]:
    try:
        points = _POINTS.validate_python(written)
    except ValueError:
        raise ConfigError(
            "expected pairs of a share of the run, from 0 to 1, and a value, such as "
            f"[[0, 0.1], [0.5, 1.0]], got {written!r:.80}",
            "points",
        ) from None
    if any(first[0] > second[0] for first, second in itertools.pairwise(points)):
        raise ConfigError("the shares of the run must not fall from point to point", "points")
    return points


def interpolate(points: Sequence[Point], share: float) -> float:
    """Return the value on the lines through `points`. At a jump it is the later value."""
    passed = bisect_right(points, share, key=lambda point: point[0])
    if passed in (0, len(points)):
        return points[max(passed - 1, 0)][1]
    (start, first), (end, second) = points[passed - 1], points[passed]
    return first + (second - first) * (share - start) / (end - start)


_NUMBER: TypeAdapter[float] = TypeAdapter(Number)


def _parse(value: Any) -> float | ScheduleConfig:
    if isinstance(value, Mapping | ScheduleConfig):
        return ScheduleConfig.model_validate(value)
    if isinstance(value, str):
        text = value.strip().lower()
        if text == "trainable":
            return ScheduleConfig(decay_type="trainable", initial_value=INITIAL_STD)
        if text.startswith("lin_") and parse_number(start := text[len("lin_") :]) is not None:
            ours = f"{{decay_type: linear, initial_value: {start}}}"
            raise ValueError(f"{value} is RL Zoo's spelling. Here, write {ours}")
    return _NUMBER.validate_python(value)


def _dump(schedule: float | ScheduleConfig) -> Any:
    if not isinstance(schedule, ScheduleConfig):
        return schedule
    keys = set(schedule.relevant_keys)
    if not schedule.integer:
        keys.remove("integer")
    if schedule.points is not None:
        keys.remove("initial_value")  # it follows from the points, also after they are edited
    return schedule.model_dump(include=keys, mode="json")


def as_mapping(schedule: float | ScheduleConfig) -> ScheduleConfig:
    """Turn a number into the constant schedule that it stands for."""
    if isinstance(schedule, ScheduleConfig):
        return schedule
    return ScheduleConfig(decay_type="constant", initial_value=schedule)


def _limited(special_type: str = "", lowest: Any = Number, rounds: bool = False) -> AfterValidator:
    """Allow one of the special decay types, values of the type `lowest`, and perhaps `integer`."""
    bounds: TypeAdapter[float] = TypeAdapter(lowest)

    def check(schedule: float | ScheduleConfig) -> float | ScheduleConfig:
        mapping = as_mapping(schedule)
        if mapping.decay_type in _ONLY_FOR and mapping.decay_type != special_type:
            owner = _ONLY_FOR[mapping.decay_type]
            raise ConfigError(f"{mapping.decay_type} is only for {owner}", "decay_type")
        if mapping.integer and not rounds:
            raise ConfigError("is only for env.schedules", "integer")
        for _, value in mapping.points or [(0, mapping.initial_value)]:
            bounds.validate_python(value)
        if lowest is not Number and (mapping.min_value or 0) < 0:
            raise ConfigError(f"must not be negative, got {mapping.min_value}", "min_value")
        return schedule

    return AfterValidator(check)


_PARSER = PlainValidator(_parse)
_AnySchedule = Annotated[float | ScheduleConfig, _PARSER, PlainSerializer(_dump)]

Schedule = Annotated[_AnySchedule, _limited()]
EnvSchedule = Annotated[_AnySchedule, _limited(rounds=True)]
ClipSchedule = Annotated[_AnySchedule, _limited(lowest=Positive)]
CoefficientSchedule = Annotated[_AnySchedule, _limited(lowest=NonNegative)]
LearningRateSchedule = Annotated[_AnySchedule, _limited("adaptive", NonNegative)]
StdSchedule = Annotated[_AnySchedule, _limited("trainable", Positive)]

ScheduleLike = float | str | Mapping[str, Any] | ScheduleConfig


class _Lone(Section):
    schedule: _AnySchedule


def parse_schedule(schedule: ScheduleLike) -> float | ScheduleConfig:
    """Validate a schedule that is given from Python, outside any config."""
    return validate(_Lone, {"schedule": schedule}).schedule


def schedule_names(section: type[Section]) -> list[str]:
    """The keys of a section whose type is `Schedule` or `Schedule | None`."""
    return [
        name
        for name, field in section.model_fields.items()
        if _PARSER in field.metadata or Schedule in get_args(field.annotation)
    ]


def is_whole_schedule(key: str, written: Mapping[str, Any]) -> bool:
    """Whether the mapping written for a dotted key replaces a schedule instead of changing it."""
    has_values = "initial_value" in written or "points" in written
    return key.startswith(SCHEDULE_SECTIONS) and "decay_type" in written and has_values


def is_trainable(schedule: ScheduleLike) -> bool:
    """Whether this std is learned by gradient descent instead of following a formula."""
    return as_mapping(parse_schedule(schedule)).decay_type == "trainable"
