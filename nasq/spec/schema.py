"""The JSON Schema of a job file."""

from typing import Any

from nasq.spec.fields import INTERNAL_KEYS
from nasq.spec.job import NasJobSpec


def _also_accept(field: dict[str, Any], *others: dict[str, Any]) -> None:
    """Change a field's schema in place, so that it also accepts the schemas in `others`."""
    annotations: dict[str, Any] = {
        key: field.pop(key) for key in ("title", "description", "default") if key in field
    }
    forms = field.pop("anyOf", None) or [dict(field)]
    field.clear()
    field.update(annotations, anyOf=[*forms, *others])


def job_schema() -> dict[str, Any]:
    """Return the JSON Schema of a job file.

    This is pydantic's schema of `NasJobSpec`, plus the shorthands that a job file may use, such as a plain
    list for a choice.
    """
    schema = NasJobSpec.model_json_schema()
    models = schema["$defs"]
    for node in (models["Space"]["additionalProperties"], models["Repeat"]["properties"]["of"]):
        _also_accept(node, {"type": "array", "minItems": 1})
    _also_accept(models["Branch"]["properties"]["options"]["additionalProperties"], {"type": "null"})
    for decision in ("Choice", "Int", "Float", "Subset", "Repeat", "Branch"):
        models[decision]["required"].append("type")
    for name in ("warm_start", "include", "secrets"):
        _also_accept(schema["properties"][name], {"type": "string"})
    _also_accept(schema["properties"]["data"]["additionalProperties"], {"type": "string"})
    del models["StoredData"]
    for model in (schema, *models.values()):
        for key in INTERNAL_KEYS:
            model.get("properties", {}).pop(key, None)
    _also_accept(schema["properties"]["notify"], {"type": "string"}, {"type": "null"})
    models["CurveStopping"]["required"] = ["max_step"]  # without it, the mapping means successive halving
    _also_accept(models["SearchTrialSpec"]["properties"]["early_stopping"], {"type": "boolean"})
    for stage in ("search", "train"):
        model, alias = models[f"{stage.title()}TrialSpec"], f"{stage}_trial_job_spec"
        model["properties"][alias] = model["properties"]["job"]
        model["required"].remove("job")
        model["oneOf"] = [{"required": ["job"]}, {"required": [alias]}]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
