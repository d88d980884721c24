"""Where trials' outputs, checkpoints and logs are kept: a folder, or S3."""
