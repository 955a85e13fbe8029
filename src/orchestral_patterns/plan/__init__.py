"""Plans: pipelines written as data, in JSON or YAML."""

from ._document import PlanFile, PlanParameter, PlanSlot, plan_file_json_schema
from ._files import CompiledPlan, PlanCheck, check_plan, check_plan_file, compile_plan, load_plan
from ._mermaid import plan_to_mermaid
from ._metas import PLAN_PATTERN_ID, create_plan_meta, plan_to_meta
from ._pattern import PlanPattern
from ._preflight import (
    PlanAlternative,
    PlanPreflight,
    PlanRouting,
    PreflightStep,
    format_plan_preflight,
    preflight_plan,
)
from ._problems import PlanDiagnostic, PlanInvalid, PlanProblem
from ._run import run_plan
from ._validate import PlanOptions, assert_plan_valid, validate_plan
from ._wire import Plan, PlanAsset, PlanExport, PlanExports, PlanOutput, PlanStep, PlanStepCost

__all__ = [
    "PLAN_PATTERN_ID",
    "CompiledPlan",
    "Plan",
    "PlanAlternative",
    "PlanAsset",
    "PlanCheck",
    "PlanDiagnostic",
    "PlanExport",
    "PlanExports",
    "PlanFile",
    "PlanInvalid",
    "PlanOptions",
    "PlanOutput",
    "PlanParameter",
    "PlanPattern",
    "PlanPreflight",
    "PlanProblem",
    "PlanRouting",
    "PlanSlot",
    "PlanStep",
    "PlanStepCost",
    "PreflightStep",
    "assert_plan_valid",
    "check_plan",
    "check_plan_file",
    "compile_plan",
    "create_plan_meta",
    "format_plan_preflight",
    "load_plan",
    "plan_file_json_schema",
    "plan_to_mermaid",
    "plan_to_meta",
    "preflight_plan",
    "run_plan",
    "validate_plan",
]
