"""Running a tensor-only step on one of the engines, and falling back to its Python if need be."""

from ppo.engines.choice import EngineChoice
from ppo.engines.program import Program
from ppo.engines.proof import BuildError, build_proven, describe_failure
from ppo.engines.rehearser import Rehearser
from ppo.engines.table import ENGINES, FALLBACK
from ppo.errors import CaptureError, PPOError, warn

__all__ = ["Engine", "Program"]

MOST_REBUILDS = 3  # each may take as long as the first compilation


class Engine:
    """Runs a program's step as it was chosen to run.

    Call `prepare` whenever Python code has had a chance to change the program, then `step`.
    """

    def __init__(self, program: Program, choice: EngineChoice) -> None:
        self.program = program
        self.name, self.reason = choice.name, choice.reason
        self.kind = ENGINES[choice.name]
        self.step = program.step
        self.fallback: str | None = None  # why the engine that was chosen gave way
        self.rebuilds = 0
        self._choice = choice
        self._rehearser = Rehearser(program)
        self._built = False
        self._leader: Engine | None = None  # only one whose step can change
        self._giving_way: list[Engine] = []  # those that have called `give_way_with` on this one
        self._followers: list[Engine] = []

    @property
    def replays(self) -> bool:
        """Whether `step` runs a recording in place of the program's Python."""
        return self.kind.replays

    def follow(self, leader: "Engine") -> None:
        """Tie this engine to one whose step runs some of the same Python, such as the network's.

        It falls back whenever `leader` does, and its step can change if the leader's can.
        """
        leader._followers.append(self)
        if leader.program.can_change:
            self.program.can_change, self._leader = True, leader

    def give_way_with(self, other: "Engine") -> None:
        """Go on eagerly, and silently, as soon as `other` leaves the engine that it began with."""
        other._giving_way.append(self)

    def prepare(self) -> None:
        """Build and prove a fast step the first time; later, check that it is still right."""
        if not self.replays:
            return
        if self._leader is not None:
            # A leader that replays is rehearsed, and so notices what the owners do not show.
            self.program.trusts_owners = self._leader.replays
        try:
            self._bring_up_to_date()
        except BuildError as error:
            self._try_alternative(error)
        except CaptureError as error:
            self._give_up(str(error), error)
        except PPOError:
            raise  # the step's own, which the eager engine would raise too
        except Exception as error:  # from a changed torch, say
            self._give_up(describe_failure(error), error)

    def resume_on(self, name: str) -> None:
        """Use the engine that a resumed run has had so far, if it is one to fall back to."""
        if self.replays and name in (*self._choice.alternatives, FALLBACK):
            self._switch_to(name, "the run has used it so far")

    def use_eager(self, reason: str) -> None:
        """Run the program's own Python from now on, also in an engine that follows this one."""
        self._switch_to(FALLBACK, reason)
        self.fallback = reason
        for follower in self._followers:
            if follower.replays:
                follower.use_eager(reason)

    def _switch_to(self, name: str, reason: str) -> None:
        self.name, self.kind, self.reason = name, ENGINES[name], reason
        self.step, self._built = self.program.step, False
        for engine in self._giving_way:
            engine.use_eager(reason)

    def _try_alternative(self, error: BuildError) -> None:
        """Go on with the next engine that `auto` found suitable, or else give up."""
        names = [self._choice.name, *self._choice.alternatives]
        if self.name not in names[:-1]:
            self._give_up(str(error), error)
            return
        alternative = names[names.index(self.name) + 1]
        warn(f"{self._cannot_run(str(error))} Using the {alternative} engine.")
        self._switch_to(alternative, str(error))
        self.prepare()

    def _cannot_run(self, cause: str) -> str:
        return f"The {self.name} engine cannot run the {self.program.name}: {cause}."

    def _give_up(self, cause: str, error: Exception) -> None:
        line = self._cannot_run(cause)
        if self._choice.required:
            raise PPOError(f"{line} Or set run.engine={FALLBACK}.") from error
        warn(f"{line} Using the {FALLBACK} engine.")
        self.use_eager(cause)

    def _bring_up_to_date(self) -> None:
        program = self.program
        if self._built and program.settings() != self._settings:
            if self.rebuilds >= MOST_REBUILDS:
                raise CaptureError(
                    "a weight's tensor, its being frozen or an optimizer setting has changed more "
                    f"than {MOST_REBUILDS} times"
                )
            self.rebuilds += 1
            self._built = False
        if self._built and not program.can_change:
            return
        with program.rehearsing(), program.mode(), self._rehearser.undoing_on_failure():
            if self._built:
                self._rehearser.verify()
            else:
                self._build()

    def _build(self) -> None:
        assert self.kind.build is not None
        recorded = self._rehearser.record()
        if self.program.must_be_pure and not recorded.is_pure:
            self.use_eager("it changes a tensor, or draws random numbers")
            return
        step, tolerance = self.program.step, self._choice.tolerance
        self.step = build_proven(step, recorded, self.kind.build, tolerance)
        self._settings, self._built = self.program.settings(), True
