"""Run trials in containers, with Docker, Podman or Apptainer."""
