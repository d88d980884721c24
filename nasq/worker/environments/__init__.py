"""The Python environments that workers build for jobs with `requirements`."""
