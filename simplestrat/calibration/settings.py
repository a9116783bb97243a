"""Stored settings of the calibration job."""

from pydantic import Field

from core.answers.answer_set import AnswerSet
from core.backends.model_spec import Model
from core.frozen_model import FrozenModel
from simplestrat.jobs.settings import JobSettings
from simplestrat.planning.settings import PlanningSettings

DEFAULT_CALL_BUDGET = 500  # until the number of answers is known
SCALED_BUDGET_RANGE = (150, 1_000)


class CalibrationConfig(FrozenModel):
    """The parameters of one calibration, within any kind of job."""

    model: Model  # the sampled model, which the weights are fitted for
    planner: Model
    temperature: float | None
    seed: int
    budget: int = DEFAULT_CALL_BUDGET
    target: AnswerSet | None = None  # the user's answers and shares, in place of a survey
    scales_budget: bool = False  # `budget` is the default, and follows the number of answers
    exact: bool = True  # use probabilities instead of samples if the model provides them


class CalibrationSettings(JobSettings):
    kind = "calibrate"

    version_id: int | None
    plan: PlanningSettings | None  # set if `version_id` is None
    config: CalibrationConfig = Field(alias="order")
    refitted_job: int | None = None  # the calibration whose measurements are fitted to the target
    output: str | None  # path of the calibrated prompt file
    survey_output: str | None = Field(alias="survey")  # path of the candidate list
