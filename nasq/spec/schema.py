"""The JSON Schema of a job file: the models' own, with the short forms that they also accept."""

from typing import Any

from nasq.spec.job import NasJobSpec


def _or(field: dict[str, Any], *others: dict[str, Any]) -> None:
    about: dict[str, Any] = {
        key: field.pop(key) for key in ("title", "description", "default") if key in field
    }
    forms = field.pop("anyOf", None) or [dict(field)]
    field.clear()
    field.update(about, anyOf=[*forms, *others])


def job_schema() -> dict[str, Any]:
    schema = NasJobSpec.model_json_schema()
    models = schema["$defs"]
    for node in (models["Space"]["additionalProperties"], models["Repeat"]["properties"]["of"]):
        _or(node, {"type": "array", "minItems": 1})
    _or(models["Branch"]["properties"]["options"]["additionalProperties"], {"type": "null"})
    for decision in ("Choice", "Int", "Float", "Subset", "Repeat", "Branch"):
        models[decision]["required"].append("type")
    _or(schema["properties"]["warm_start"], {"type": "string"})
    _or(models["SearchTrialSpec"]["properties"]["early_stopping"], {"type": "boolean"})
    for stage in ("search", "train"):
        model, alias = models[f"{stage.title()}TrialSpec"], f"{stage}_trial_job_spec"
        model["properties"][alias] = model["properties"]["job"]
        model["required"].remove("job")
        model["oneOf"] = [{"required": ["job"]}, {"required": [alias]}]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
