"""Assets are what a machine prepares for a job before it takes its trials: environments, images and data."""
